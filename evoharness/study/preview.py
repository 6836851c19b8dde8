"""--dry-run: what a study would do, and roughly what it would cost."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from evoharness.core import registry
from evoharness.core.records import Usage
from evoharness.core.settings import ModelSpec
from evoharness.models import prices
from evoharness.store import journal
from evoharness.store.events import Cell, PartStarted, StudyStarted
from evoharness.study.plan import Planned
from evoharness.study.progress import tallies
from evoharness.study.runs import Run

HEADER = ("benchmark", "agent", "evolver", "seed", "status", "episodes", "est. cost", "cause")
ASSUMPTION = (
    "Costs are measured where a run has begun. Otherwise they assume that every episode uses all "
    "its steps, with 1,000 prompt tokens (500 more each turn if context accumulates) and 200 "
    "reply tokens a turn, and 2,000 and 500 an episode for an evolver or a judge."
)


def preview(study: str, cells: list[Planned], results: Path) -> tuple[list[tuple[str, ...]], str]:
    """A row for each selected cell, and a line of totals."""
    before = _last_map(study, results)
    rows: list[tuple[str, ...]] = []
    work: dict[str, tuple[int, float | None]] = {}
    for planned in cells:
        if not planned.selected:
            continue
        cell, run = planned.cell, planned.run
        parts = tallies([run], results)
        done, left = sum(p.done for p in parts), sum(p.total - p.done for p in parts)
        old = before.get((cell.benchmark, cell.agent, cell.evolver, cell.seed))
        if all(part.finished for part in parts):
            status, cause = "reused", ""
        elif old and (cause := _cause(old, planned, results)):
            status = "changed"
        else:
            status, cause = ("resumed", f"{done} episodes done") if done else ("new", "")
        measured = done and not any(part.unpriced for part in parts)
        each = sum(part.spent for part in parts) / done if measured else _assumed(run)
        cost = 0.0 if not left else None if each is None else each * left
        work[run.id] = (left, cost)
        labels = (cell.benchmark, cell.agent, cell.evolver, str(cell.seed))
        rows.append((*labels, status, str(left), _dollars(cost), cause))
    costs = [cost for _, cost in work.values()]
    total = f"{len(work)} runs, {sum(left for left, _ in work.values()):,} episodes to play, "
    total += f"about {_dollars(sum(cost or 0.0 for cost in costs))}"
    return rows, total + (", and runs whose price is unknown." if None in costs else ".")


def _dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:,.2f}"


def _assumed(run: Run) -> float | None:
    turns, settings = run.benchmark.max_steps, run.agent.settings
    grows = settings.few_shot or (settings.context or run.benchmark.context) == "accumulated"
    playing = Usage(1000 * turns + grows * 250 * turns * (turns - 1), 200 * turns)
    agent, *others = run.models()
    costs = [_cost(agent, playing), *(_cost(spec, Usage(2000, 500)) for spec in others)]
    return None if None in costs else sum(cost or 0.0 for cost in costs)


def _cost(spec: ModelSpec, usage: Usage) -> float | None:
    free = registry.model_class(spec.model).free
    return 0.0 if free else prices.cost(prices.price_of(spec), usage)


def _last_map(study: str, results: Path) -> dict[tuple[str, str, str, int], Cell]:
    for path in reversed(journal.files(results, f"studies/{study}")):
        for event in journal.read(path):
            if isinstance(event, StudyStarted):
                return {(c.benchmark, c.agent, c.evolver, c.seed): c for c in event.cells}
    return {}


def _cause(old: Cell, new: Planned, results: Path) -> str:
    if old.run_id == new.run.id:
        known = {part.part_id for part in old.parts}
        added = [f"{p.phase} {p.split}" for p in new.cell.parts if p.part_id not in known]
        return f"new tasks: {', '.join(added)}" if added else ""
    for path in journal.files(results, f"runs/{old.run_id}"):
        for event in journal.read(path, {PartStarted}):
            assert isinstance(event, PartStarted)
            changes = _differences(event.identity, to_jsonable_python(new.run.identity))
            return ", ".join(changes) or "--fresh"
    return ""


def _differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            values = old.get(key, "default"), new.get(key, "default")
            yield from _differences(*values, f"{path}.{key}".lstrip("."))
    elif old != new:
        yield f"{path}: {old!s:.30} → {new!s:.30}"
