"""The native engine on the published games and transcripts."""

import json
import lzma
import re
from collections import Counter
from random import Random

import pytest

from evoharness.benchmarks.alfworld import ALFWorld, library
from evoharness.benchmarks.alfworld.files import read
from evoharness.benchmarks.alfworld.game import FAMILIES
from evoharness.benchmarks.alfworld.native import NativeEngine
from evoharness.benchmarks.alfworld.parser import NeedsOfficial, parse
from evoharness.benchmarks.alfworld.rooms import ROOMS
from evoharness.core.records import Task
from evolvers.miner import Miner
from tests.support.games import evolve, run

pytestmark = pytest.mark.slow


def test_every_expert_transcript_replays_and_wins(shared_data, put_games):
    with lzma.open(shared_data / "transcripts" / "expert-train.jsonl.xz", "rt") as lines:
        transcripts = [json.loads(line) for line in lines]
    assert len(transcripts) == 3553
    for transcript in transcripts:
        engine = NativeEngine(parse(read(library.game_path(put_games, Task(transcript["game"])))))
        opening, *turns = (message["value"] for message in transcript["conversations"])
        assert engine.state.observation == opening
        for command, expected in zip(turns[::2], turns[1::2], strict=True):
            observation = engine.step(command).observation
            assert re.sub(r"^You arrive at loc \d+\. ", "", observation) == expected
        assert engine.state.won


def test_the_splits_have_the_published_sizes_and_the_miner_helps(put_games, caplog):
    benchmark = ALFWorld(data=put_games)
    train, val, seen, unseen = map(benchmark.tasks, ("train", "val", "seen", "unseen"))
    assert (len(train), len(val), caplog.text) == (3405, 148, "")
    for tasks, sizes in (seen, (35, 13, 27, 16, 25, 24)), (unseen, (24, 18, 31, 23, 21, 17)):
        assert Counter(task.family for task in tasks) == dict(zip(FAMILIES, sizes, strict=True))
    harness = evolve(benchmark, Miner(), Random(0).sample(train, 64))
    before = sum(run(benchmark, task).success for task in seen)
    after = sum(run(benchmark, task, harness).success for task in seen)
    assert after > before + 14


def test_the_games_with_an_older_domain_are_refused(put_games):
    files = map(read, (put_games / library.ROOT / "valid_unseen").rglob("*.tw-pddl"))
    older = [file for file in files if "(forall (?re - receptacle)" in file.domain]
    assert len(older) == 3
    for file in older:
        with pytest.raises(NeedsOfficial, match="its domain"):
            parse(file)


def test_generated_games_use_the_official_vocabulary(move_games):
    games = [parse(read(path)) for path in move_games.rglob("*.tw-pddl")]
    known = {name.split()[0] for game in games for name in (*game.places, *game.things)}
    for room in ROOMS.values():
        assert {*room.furniture, *room.things} <= known
        assert set(" ".join(room.things.values()).split()) <= set(room.furniture)
