"""The native engine against the official one: the same episodes, in CPU time, loading included.

    python tests/perf/bench_engine.py [GAMES]

Both start from the game's file, in this process, and must give the same states. The time to import
either engine is left out.
"""

import importlib.util
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from evoharness.benchmarks.alfworld import ALFWorld, library, official_worker
from evoharness.benchmarks.alfworld.files import read
from evoharness.benchmarks.alfworld.native import NativeEngine
from evoharness.benchmarks.alfworld.parser import parse
from tests.support.games import run, unpack_games

TARGET = 1000
NATIVE_PASSES = 9


def native(path, commands):
    engine = NativeEngine(parse(read(path)))
    states = [engine.state, *map(engine.step, commands)]
    engine.close()
    return states


def official(path, commands):
    engine = official_worker.start(read(path).parts)
    states = [engine.reset(), *(engine.step(command)[0] for command in commands)]
    return [(s.feedback, tuple(s.admissible_commands), bool(s.won)) for s in states]


def timed(engine, episodes):
    start = time.process_time()
    states = [engine(*episode) for episode in episodes]
    return time.process_time() - start, states


def find_games(scratch):
    shared = Path(os.environ.get("EVOHARNESS_TEST_DATA", Path(__file__).parents[3] / "shared/data"))
    if (shared / "alfworld-move.tar.xz").is_file():
        return unpack_games(shared, "move", scratch, lambda name: "valid_seen" in name)
    data = library.default_folder()
    return data if (data / library.ROOT / "valid_seen").is_dir() else None


def main(games=5):
    if importlib.util.find_spec("alfworld") is None:
        return print("engine: skipped, as the `alfworld` extra is not installed")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        if (data := find_games(Path(scratch))) is None:
            return print("engine: skipped, as there are no games: run `evoharness data alfworld`")
        benchmark = ALFWorld(data=data)
        tasks = benchmark.tasks("seen")
        episodes = [
            (library.game_path(data, t), [x.action for x in run(benchmark, t, mode="none").turns])
            for t in tasks[:: max(len(tasks) // games, 1)][:games]
        ]
        official(episodes[0][0], [])
        slow, expected = timed(official, episodes)
        # One native pass is too short to time well. Each reads and parses the files again.
        passes = [timed(native, episodes) for _ in range(NATIVE_PASSES)]
    if any(states != expected for _, states in passes):
        return "engine: the two engines disagree"
    fast = statistics.median(seconds for seconds, _ in passes)
    steps = sum(len(commands) for _, commands in episodes)
    print(f"engine: {len(episodes)} episodes of `rules` on seen games, {steps} steps")
    print(f"  official {slow / len(episodes) * 1e3:9.2f} ms an episode")
    print(f"  native   {fast / len(episodes) * 1e3:9.2f} ms an episode")
    print(f"  ratio    {slow / fast:9,.0f}× (target {TARGET:,}×)")
    return None if slow / fast >= TARGET else "engine: below the target"


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
