"""`hf/NAME`: a transformers model in this process, batched across concurrent episodes."""

import asyncio
import queue
import random
import sys
import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from evoharness.core.components import Model
from evoharness.core.errors import InfraError, UserError
from evoharness.core.records import Reply
from evoharness.core.requests import Ask
from evoharness.core.settings import ModelSpec
from evoharness.models.endpoints import model_name
from evoharness.models.pretrained import loading, locate

if TYPE_CHECKING:
    from evoharness.models.generator import Generator

_BATCH = 32
_GATHER_S = 0.005  # Episodes that were answered together ask again a moment apart.
_UNUSED = ("api_key_env", "effort", "retries", "timeout_s")


@dataclass(frozen=True, slots=True)
class _Job:
    ask: Ask
    future: Future[Reply] = field(default_factory=Future)


class HFModel(Model):
    """Loads on its first call. Override `load` to take the weights from somewhere else."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._loaded = self._closed = False

    @classmethod
    def check(cls, spec: ModelSpec) -> list[str]:
        if spec.model.startswith("hf/"):
            locate(model_name(spec))
        elif "/" not in spec.model and ".py:" not in spec.model:
            model_name(spec)
        for name in ("base_url", "serve"):
            if getattr(spec, name):
                raise UserError(f"{name}: this model runs in process; for a server use openai/NAME")
        if not isinstance(spec.thinking, bool | None):
            raise UserError("thinking: a model in process takes no budget; use true or false")
        for key, value in spec.extra_body.items():
            if key != "chat_template_kwargs" or not isinstance(value, dict):
                raise UserError(
                    "extra_body: in process it takes only a chat_template_kwargs mapping"
                )
        if "" in spec.stop:
            raise UserError("stop: an empty string would end every reply at once")
        defaults = ModelSpec.model_fields
        return [name for name in _UNUSED if getattr(spec, name) != defaults[name].default]

    def load(self) -> tuple[Any, Any]:
        """The tokenizer and the network. It runs once, on the model's own thread."""
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        name, revision = locate(model_name(self.spec)), self.spec.revision
        gpu = torch.cuda.is_available()
        place = {"dtype": "auto", "device_map": "auto"} if gpu else {"dtype": torch.float32}
        return (
            AutoTokenizer.from_pretrained(name, revision=revision),
            AutoModelForCausalLM.from_pretrained(name, revision=revision, **place),
        )

    async def reply(self, ask: Ask) -> Reply:
        if self._closed:
            raise InfraError(f"{self.spec.model} is closed")
        if self._thread is None:
            # A daemon, so that Ctrl-C need not wait for a download.
            self._thread = threading.Thread(target=self._work, name=self.spec.model, daemon=True)
            self._thread.start()
        self._jobs.put(job := _Job(ask))
        return await asyncio.wrap_future(job.future)

    async def close(self) -> None:
        self._closed = True
        self._jobs.put(None)
        if self._thread and self._loaded:
            await asyncio.to_thread(self._thread.join)
            sys.modules["torch"].cuda.empty_cache()

    def _work(self) -> None:
        try:
            with loading(self.spec.model):
                from evoharness.models.generator import Generator

                generator = Generator(*self.load(), self.spec)
        except UserError as error:
            while jobs := self._gather():
                _fail(jobs, UserError(str(error)))
            return
        self._loaded = True
        while jobs := self._gather():
            self._answer(generator, jobs)

    def _gather(self) -> list[_Job]:
        """The next batch, or nothing once the model is closed."""
        jobs = [self._jobs.get()]
        time.sleep(_GATHER_S)
        while len(jobs) < (self.spec.concurrency or _BATCH) and not self._jobs.empty():
            jobs.append(self._jobs.get())
        if None in jobs:
            self._jobs.put(None)
        return [job for job in jobs if job]

    def _answer(self, generator: "Generator", jobs: list[_Job]) -> None:
        jobs = [job for job in jobs if not job.future.done()]
        seeds = [random.getrandbits(31) if j.ask.seed is None else j.ask.seed for j in jobs]
        try:
            for n, reply in generator.replies(
                [job.ask for job in jobs], seeds, lambda n: jobs[n].future.cancelled()
            ):
                with suppress(InvalidStateError):
                    jobs[n].future.set_result(reply)
            return
        except Exception as error:
            failure = f"{self.spec.model}: {type(error).__name__}: {error}"
        # Halves may fit in memory, and one bad request must not fail its neighbours.
        if len(jobs) > 1:
            self._answer(generator, jobs[::2])
            self._answer(generator, jobs[1::2])
        else:
            _fail(jobs, InfraError(failure))


def _fail(jobs: list[_Job], error: Exception) -> None:
    for job in jobs:
        with suppress(InvalidStateError):
            job.future.set_exception(error)
