"""The other models that a training calls: its evolver's, its benchmark's judge and embeddings."""

import asyncio
import threading
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from evoharness.core import registry
from evoharness.core.components import Model
from evoharness.core.errors import Halt, UserError
from evoharness.core.identity import derive_seed, digest
from evoharness.core.records import Reply
from evoharness.core.requests import Ask, Embed, Request
from evoharness.core.settings import ModelSpec
from evoharness.models import prices
from evoharness.store import journal
from evoharness.store.events import Replied, Role

if TYPE_CHECKING:
    from evoharness.models.embeddings import Embedder
    from evoharness.training.job import Training


class Services:
    """Replies are journalled, so an update that is redone after a kill buys none of them again."""

    def __init__(self, job: "Training", writer: journal.Writer) -> None:
        self._job, self._writer = job, writer
        self._models: dict[Role, Model] = {}
        self._runner, self._lock = asyncio.Runner(), threading.Lock()
        found = journal.read(writer.path, {Replied})
        self._bought = {event.key: event.reply for event in found if isinstance(event, Replied)}
        self._spent = 0.0

    def evolver(self, request: Request, seed: int) -> Reply:
        return self._ask("evolver", self._job.evolver_model, request, seed)

    def judge(self, request: Request) -> Reply:
        return self._ask("judge", self._job.benchmark.judge_model(), request, self._job.seed)

    def embed(self, request: Embed) -> list[list[float]]:
        return self._embedder.embed(request.model, request.texts)

    def close(self) -> None:
        for model in self._models.values():
            self._runner.run(model.close())
        self._runner.close()

    @cached_property
    def _embedder(self) -> "Embedder":
        from evoharness.models.embeddings import Embedder

        return Embedder(self._job.results / "cache" / "embeddings")

    def _ask(self, role: Role, spec: ModelSpec | None, ask: Request, seed: int) -> Reply:
        if spec is None or not isinstance(ask, Ask):
            raise UserError(f"the {role} has no model that could answer {ask!r:.80}")
        ask = ask if ask.seed is not None else replace(ask, seed=derive_seed(seed, role))
        key = f"{role}/{digest(ask.seed, ask.tools, ask.messages)}"
        with self._lock:
            if key in self._bought:
                return self._bought[key]
            allowance = self._job.allowance_usd
            if allowance is not None and self._spent + prices.ceiling(spec, ask) > allowance:
                raise Halt(f"budget_usd: the {role}'s next call could pass it. Raise it to go on.")
            if role not in self._models:
                self._models[role] = registry.model_class(spec.model)(spec)
            reply = self._runner.run(self._models[role].reply(ask))
            cost = prices.cost(prices.price_of(spec), reply.usage)
            self._spent += cost or 0.0
            usage = replace(reply.usage, cost_usd=cost)
            reply = replace(reply, usage=usage, token_ids=(), logprobs=())
            self._writer.append(Replied(key, role, reply, self._job.study))
            return reply
