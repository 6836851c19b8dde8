"""Worker processes on this machine. None outlives the study, however that ends."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from evoharness.core import registry
from evoharness.core.errors import InfraError
from evoharness.store.secrets import protect

T = TypeVar("T")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    async def submit(self, work: Callable[..., T], *arguments: Any) -> T:
        self._pool = self._pool or ProcessPoolExecutor(
            cores(), multiprocessing.get_context("spawn"), _prepare, (registry.loaded_files(),)
        )
        try:
            return await asyncio.wrap_future(self._pool.submit(work, *arguments))
        except BrokenProcessPool:
            raise InfraError("a worker process died") from None

    def close(self) -> None:
        """At once: all that a worker has finished is in the journal."""
        if self._pool:
            for process in list(self._pool._processes.values()):
                process.kill()
            self._pool.shutdown(cancel_futures=True)
            self._pool = None


def _prepare(plug_ins: list[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    protect()
    for file in plug_ins:
        registry.load_file(file)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
