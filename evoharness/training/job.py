"""One training: a policy and a seed, with all that it needs. It pickles, and loads no torch."""

import os
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from evoharness.core import episode
from evoharness.core.components import Benchmark, Evolver
from evoharness.core.errors import UserError
from evoharness.core.identity import digest
from evoharness.core.records import Task
from evoharness.core.settings import ModelSpec
from evoharness.core.templates import prompts_digest
from evoharness.store import journal
from evoharness.training import checkpoints
from evoharness.training.checkpoints import Checkpoint
from evoharness.training.launch import launch
from evoharness.training.spec import NANO, PolicySpec

VERSION = 1
"""Raised whenever the same recipe would give other weights."""
_SAMPLED_BYTES = 2**24

Stage = Literal["sft", "grpo"]


@dataclass(frozen=True)
class Training:
    """`dataclasses.replace(job, policy=...)` with another reward is a trial that shares its SFT."""

    policy: PolicySpec
    seed: int
    results: Path
    benchmark: Benchmark
    train: tuple[Task, ...]
    val: tuple[Task, ...]
    demos: Path | None = None
    """The journal file of the teacher's finished run."""
    evolver: Evolver | None = None
    evolver_model: ModelSpec | None = None
    identities: dict[str, Any] = field(default_factory=dict)
    """What stands for the `base`, `benchmark`, `demos` and `evolver` in this job's ids."""
    name: str = "policy"
    study: str = ""
    allowance_usd: float | None = None
    """The most that this start may spend on the evolver and the judge."""

    @cached_property
    def sft_id(self) -> str:
        """Names the model and bank that GRPO starts from, whether or not SFT made them."""
        policy = self.policy
        return digest(
            VERSION,
            [episode.VERSION, prompts_digest("evoharness.core")],
            [self.identities.get(part) for part in ("base", "benchmark", "demos")],
            _content(self.train),
            policy.agent.identity(),
            policy.sft and policy.sft.identity(),
            self.seed,
        )

    @cached_property
    def id(self) -> str:
        policy = self.policy
        if policy.grpo is None:
            return self.sft_id
        recipe = policy.grpo.identity(), policy.reward.identity(), self.identities.get("evolver")
        return digest(self.sft_id, recipe, _content(self.val))

    @property
    def nano(self) -> bool:
        return self.policy.base == NANO

    def stage_id(self, stage: Stage) -> str:
        return self.sft_id if stage == "sft" else self.id

    def folder(self, stage: Stage = "grpo") -> Path:
        return self.results / "policies" / self.stage_id(stage)

    def finished(self, stage: Stage = "grpo") -> bool:
        return checkpoints.finished(self.folder(stage))

    def writer(self, stage: Stage) -> journal.Writer:
        """The stage's journal file, and so its lock. Waits while another process holds it."""
        path = self.results / "journal" / "training" / f"{self.stage_id(stage)}.jsonl"
        while True:
            try:
                return journal.Writer(path)
            except journal.Busy:
                time.sleep(0.2)

    def run(self, gpus: Sequence[int] | None = None, until: Stage = "grpo") -> Checkpoint:
        """Do what is missing, and return the best checkpoint, whose `val` holds its scores.

        `gpus` count among those that this process can see; left out, they are the first ones.
        Raises `Diverged`. Call it outside any running event loop.
        """
        stages: tuple[Stage, ...] = ("sft",) if until == "sft" else ("sft", "grpo")
        for stage in stages:
            if not self.finished(stage):
                checkpoints.saved(self.folder(stage))  # A newer format is refused first.
                self.writer(stage).close()
            if not self.finished(stage):
                launch(self, stage, gpus)
        return checkpoints.read(self.folder(until) / checkpoints.BEST)


def base_identity(policy: PolicySpec) -> list[Any]:
    """A Hub name with its revision. A folder is named by its files' sizes and two ends."""
    if policy.base == NANO or not Path(found := hub_or_folder(policy.base)).is_absolute():
        return [policy.base, policy.revision]
    files = []
    for path in sorted(path for path in Path(found).iterdir() if path.is_file()):
        with path.open("rb") as file:
            sample = file.read(_SAMPLED_BYTES)
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - _SAMPLED_BYTES, 0))
            files.append([path.name, size, zlib.crc32(sample + file.read())])
    return files


def hub_or_folder(base: str) -> str:
    """Unlike an `hf/` model, a base needs no torch to be planned with."""
    if not base.startswith(("/", "./", "../", "~")):
        return base
    folder = Path(base).expanduser().absolute()
    if not (folder / "config.json").is_file():
        raise UserError(f"base: {folder} is not a folder with a config.json")
    return str(folder)


def _content(tasks: Sequence[Task]) -> str:
    return digest(sorted((task.id, task.digest) for task in tasks))
