"""Seeded splits for benchmarks that come as one list of tasks."""

import math
from collections.abc import Mapping, Set
from typing import Any, Self, get_args

from pydantic import Field, model_validator

from evoharness.core.errors import UserError
from evoharness.core.identity import digest
from evoharness.core.records import Split
from evoharness.core.settings import Settings

SPLITS: tuple[Split, ...] = get_args(Split)


class Splits(Settings):
    """Shares of the tasks. Once one is given, those left out are 0: `{train: 1}` is everything."""

    train: float = Field(0.5, ge=0, le=1)
    val: float = Field(0.1, ge=0, le=1)
    seen: float = Field(0.2, ge=0, le=1)
    """Held out by task: its repositories, domains or servers all occur in `train`."""
    unseen: float = Field(0.2, ge=0, le=1)
    """Held out by repository, domain or server, so this share is met only roughly."""
    hold_out: tuple[str, ...] = ()
    """The repositories, domains or servers of `unseen`, in place of a seeded choice."""
    seed: int = 0

    @model_validator(mode="before")
    @classmethod
    def _the_rest_get_nothing(cls, given: Any) -> Any:
        shared = isinstance(given, dict) and any(split in given for split in SPLITS)
        return dict.fromkeys(SPLITS, 0) | given if shared else given

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        total = self.train + self.val + self.seen + self.unseen
        if not math.isclose(total, 1, abs_tol=0.011):
            raise ValueError(f"the shares add up to {total:g}, and must add up to 1")
        return self

    def assign(self, groups: Mapping[str, Set[str]]) -> dict[str, Split]:
        """Each task's split, given what it draws on. The order of `groups` does not count."""
        held = self._held_out(groups)
        found: dict[str, Split] = {task: "unseen" for task in groups if groups[task] & held}
        rest = sorted(groups.keys() - found.keys(), key=self._rank)
        if not (total := self.train + self.val + self.seen):
            return dict.fromkeys(groups, "unseen")
        covered: set[str] = set()
        spare = []
        for task in rest:
            if self.train and not groups[task] <= covered:
                covered |= groups[task]
            else:
                spare.append(task)
        shares: dict[Split, float] = {"seen": self.seen, "val": self.val}
        for split, share in shares.items():
            count = max(1, round(len(rest) * share / total)) if share else 0
            found |= dict.fromkeys(spare[:count], split)
            del spare[:count]
        remainder: Split = "train" if self.train else "seen" if self.seen else "val"
        return {task: found.get(task, remainder) for task in groups}

    def _held_out(self, groups: Mapping[str, Set[str]]) -> set[str]:
        names = {name for drawn in groups.values() for name in drawn}
        if unknown := sorted(set(self.hold_out) - names):
            raise UserError(
                f"splits.hold_out: no task is from {unknown[0]}; "
                f"there are {', '.join(sorted(names))}"
            )
        if self.hold_out or not self.unseen:
            return set(self.hold_out)
        target = self.unseen * len(groups)

        def miss(held: set[str]) -> float:
            count = sum(bool(drawn & held) for drawn in groups.values())
            return abs(count - target) if 0 < count < len(groups) else math.inf

        held: set[str] = set()
        ranked = sorted(names, key=self._rank)
        for name in ranked:
            if miss(held | {name}) < min(miss(held), target):
                held.add(name)
        # Where every group overshoots, the smallest is still better than none.
        nearest = min(({name} for name in ranked), key=miss, default=held)
        return held or (nearest if miss(nearest) < math.inf else set())

    def _rank(self, name: str) -> str:
        return digest(self.seed, name)
