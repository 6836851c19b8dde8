"""Time, memory and disk of whole studies of 10,000 and 100,000 episodes, and of `--help`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.studies import command, write_study

TASKS = 500


def timed(*arguments, folder=None):
    """Wall seconds, and the peak memory in MiB of the largest process."""
    began = time.monotonic()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command(*arguments), cwd=folder, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.monotonic() - began, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 1024)


def study(episodes):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path = write_study(
            folder,
            benchmarks={"household": {"max_steps": 30}},
            agents={"a": {"model": "rules"}},
            evolvers={"miner": {}},
            protocol={"evolve": {"tasks": TASKS - 100, "batch": 50}, "evaluate": {"tasks": 50}},
            seeds=list(range(episodes // (2 * TASKS))),
        )
        seconds, memory = timed("run", path, folder=folder)
        journal, database = (
            sum(file.stat().st_size for file in folder.rglob(pattern)) / episodes / 1000
            for pattern in ("*.jsonl", "*.duckdb")
        )
    print(
        f"{episodes:>7,} episodes: {seconds:.0f} s, peak {memory:.0f} MiB; each episode takes "
        f"{journal:.1f} kB of journal and {database:.1f} kB of database"
    )
    return seconds, memory


if __name__ == "__main__":
    print(f"--help: {min(timed('--help')[0] for _ in range(5)):.2f} s (target 0.5 s at most)")
    small, large = study(10_000), study(100_000)
    print(
        f"10× the episodes: {large[0] / small[0]:.1f}× the time, "
        f"{large[1] / small[1]:.2f}× the memory"
    )
