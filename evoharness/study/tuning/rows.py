"""The journal rows behind the views of store/sql/50_trials.sql."""

import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from evoharness.analysis.intervals import ANY, POSITIVE, Matrix, estimate, rate
from evoharness.store import journal
from evoharness.store.events import Row

Values = dict[str, Any]
_KEYS = ("tuning_id", "trial_id", "price", "point", "seed")


class Records:
    """One study's rows. Only those that changed are written, so a start without work adds none."""

    def __init__(self, study: str, results: Path) -> None:
        self._study, self._folder = study, results / "journal" / "tuning" / study
        self._latest: dict[tuple[Any, ...], Row] = {}
        for path in journal.files(results, f"tuning/{study}"):
            rows = (event for event in journal.read(path) if isinstance(event, Row))
            self._latest |= {_key(row): row for row in rows}

    def write(self, tables: Mapping[str, list[Values]]) -> None:
        rows = [
            Row(table, to_jsonable_python({"study": self._study} | values))
            for table, listed in tables.items()
            for values in listed
        ]
        if changed := [row for row in rows if self._latest.get(_key(row)) != row]:
            with journal.Writer(self._folder / f"{time.time_ns()}-{os.getpid()}.jsonl") as writer:
                writer.append(*changed)
                writer.sync()
            self._latest |= {_key(row): row for row in changed}


def figures(success: Matrix, cost: Matrix, calls: Matrix) -> Values:
    """One point's part of `frontier`."""
    n_seeds, n_tasks = success.shape
    return {
        **rate(success).named("success"),
        **estimate(cost, bounds=POSITIVE).named("cost", "cost_low", "cost_high"),
        **estimate(calls, bounds=POSITIVE).named("harness_calls", "calls_low", "calls_high"),
        "n_seeds": n_seeds,
        "n_tasks": n_tasks,
        "interval_kind": "seeds × tasks" if n_seeds > 1 else "one harness",
    }


def ranks(rewards: Mapping[str, Matrix]) -> Iterator[Values]:
    """One price's part of `price_ranks`."""
    means = {point: round(float(matrix.mean()), 12) for point, matrix in rewards.items()}
    order = sorted(means, key=lambda point: -means[point])
    for point in order:
        row = {"point": point, "rank": 1 + sum(mean > means[point] for mean in means.values())}
        row |= estimate(rewards[point], bounds=ANY).named("reward")
        if rival := next((other for other in order if other != point), None):
            lead = estimate(rewards[point] - rewards[rival], bounds=ANY)
            row |= lead.named("lead", "lead_low", "lead_high")
        yield row


def _key(row: Row) -> tuple[Any, ...]:
    return (row.table,) if row.table == "tunings" else (row.table, *map(row.values.get, _KEYS))
