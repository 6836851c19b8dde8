"""Carries out many runs at once.

Runs that only need a CPU go to worker processes. Those that call a model stay in this process's
event loop, where they share one budget, each endpoint's limits and a local model's batches.
"""

import asyncio
from collections.abc import Coroutine, Iterable
from contextlib import aclosing, closing, suppress
from typing import Any, TypeVar

from evoharness.core import registry
from evoharness.core.errors import Halt, InfraError, UserError
from evoharness.study import progress
from evoharness.study.budget import Budget
from evoharness.study.driver import Driver, Setting
from evoharness.study.evolution import carry_out
from evoharness.study.runs import Run
from evoharness.study.workers import Workers, cores

T = TypeVar("T")
_WORTH_WORKERS = 500
"""Episodes. Fewer are done here in the time that it takes to start a process."""
_OPEN_RUNS = 64
"""Each holds up to three files open."""


def execute(
    runs: Iterable[Run], setting: Setting, budget: Budget | None, title: str
) -> dict[str, str]:
    """Do what the journal lacks. Returns, by id, why each unfinished run is so."""
    parts = {run.id: (run, progress.tallies([run], setting.results)) for run in runs}
    todo = [run for run, tallies in parts.values() if not all(t.finished for t in tallies)]
    if not todo:
        return {}
    tallies = [tally for _, found in parts.values() for tally in found]
    return run_loop(_execute(todo, tallies, setting, budget, title))


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, raising the error that stopped the work rather than a group of them."""
    try:
        return asyncio.run(main)
    except BaseExceptionGroup as group:
        first: BaseException = group.subgroup((Halt, UserError)) or group
        while isinstance(first, BaseExceptionGroup):
            first = first.exceptions[0]
        raise first from None


async def _execute(
    runs: list[Run],
    tallies: list[progress.Tally],
    setting: Setting,
    budget: Budget | None,
    title: str,
) -> dict[str, str]:
    left = sum(tally.total - tally.done for tally in tallies)
    spread = cores() > 1 and len(runs) > 1 and left >= _WORTH_WORKERS
    room = asyncio.Semaphore(max(_OPEN_RUNS, min(setting.concurrency, 256)))
    started: dict[str, asyncio.Task[str]] = {}

    async def one(run: Run) -> str:
        if donor := started.get(run.agent.start.after):
            await asyncio.wait([donor])
        if spread and _needs_only_a_cpu(run):
            try:
                return await workers.submit(_alone, run, setting)
            except InfraError as error:
                return str(error)
        async with room:
            return await carry_out(run, driver)

    display = asyncio.create_task(progress.show(title, tallies))
    try:
        with closing(Workers()) as workers:
            async with aclosing(Driver(setting, budget)) as driver, asyncio.TaskGroup() as group:
                # Evolving runs are the longest chains, so they start first.
                for run in sorted(runs, key=lambda run: run.method is None):
                    started[run.id] = group.create_task(one(run))
    finally:
        display.cancel()
        with suppress(asyncio.CancelledError):
            await display
    return {run_id: problem for run_id, task in started.items() if (problem := task.result())}


def _needs_only_a_cpu(run: Run) -> bool:
    free = all(registry.model_class(spec.model).free for spec in run.models())
    return free and not run.benchmark.blocking


def _alone(run: Run, setting: Setting) -> str:
    async def main() -> str:
        async with aclosing(Driver(setting)) as driver:
            return await carry_out(run, driver)

    return run_loop(main())
