import pickle
import re
from collections import Counter

import pytest

from evoharness.benchmarks.alfworld import ALFWorld, Household, writer
from evoharness.benchmarks.alfworld.game import FAMILIES
from evoharness.benchmarks.alfworld.native import NativeEngine
from evoharness.core.identity import digest
from evoharness.core.records import Action, Outcome
from tests.support.games import run, write_games

HOUSEHOLD = Household()


def games(split, count=None):
    return [HOUSEHOLD.game(task) for task in HOUSEHOLD.tasks(split)[:count]]


def test_an_environment_hides_help_and_reports_failure_and_the_win():
    task = HOUSEHOLD.tasks("seen")[0]
    environment = HOUSEHOLD.open(task)
    assert environment.objective == HOUSEHOLD.game(task).objective
    assert "help" in NativeEngine(HOUSEHOLD.game(task)).state.admissible
    assert "help" not in environment.opening.admissible
    assert not environment.step(Action("dance")).ok
    assert environment.grade("") == Outcome(False, 0.0)
    turns = run(Household(max_steps=99), task, mode="none").turns
    steps = [environment.step(Action(turn.action)) for turn in turns]
    assert [step.done for step in steps] == [False] * (len(steps) - 1) + [True]
    assert environment.grade("") == Outcome(True, 1.0)


def test_only_the_official_engine_blocks():
    assert [Household(engine=engine).blocking for engine in ("native", "official")] == [False, True]


def test_generated_games_change_only_with_the_version():
    problems = [writer.parts(game)["pddl_problem"] for game in games("train", 24)]
    found = digest(problems, [game.objective for game in games("unseen", 24)])
    assert (Household.version, found) == (1, "ecc58f308558610d")


def test_sizes_add_games_and_the_seed_changes_them():
    small = pickle.loads(pickle.dumps(Household(sizes={"seen": 12})))
    assert small.tasks("seen") == HOUSEHOLD.tasks("seen")[:12]
    assert Counter(task.family for task in small.tasks("seen")) == dict.fromkeys(FAMILIES, 2)
    other = Household(seed=1)
    assert other.tasks("seen")[0].digest != small.tasks("seen")[0].digest
    assert other.game(other.tasks("seen")[0]) != games("seen", 1)[0]


def test_unseen_rooms_are_kept_apart():
    def rooms(split, count=None):
        return {
            tuple((name, place.location) for name, place in game.places.items())
            for game in games(split, count)
        }

    assert len(rooms("train", 900)) == 100
    assert rooms("seen") | rooms("val") <= rooms("train", 900)
    assert not rooms("unseen") & rooms("train", 900)


def test_no_game_is_won_at_the_start_or_called_alfworld():
    for game in games("train", 600):
        state = NativeEngine(game).state
        assert not state.won
        assert not re.search("alf|textworld", state.observation, re.I)


def test_things_have_usual_places():
    eggs = Counter(
        place.kind
        for game in games("train", 600)
        for place in game.places.values()
        for thing in place.contents
        if thing.startswith("egg")
    )
    assert eggs["fridge"] > eggs.total() * 0.4
    assert len(eggs) > 3 and "drawer" not in eggs


@pytest.mark.parametrize(("wording", "other"), [("put", "move"), ("move", "put")])
def test_examples_are_of_the_family_and_in_the_wording_of_the_task(tmp_path, wording, other):
    write_games(tmp_path, wording, seen=6)
    benchmark = ALFWorld(data=tmp_path)
    for task in benchmark.tasks("seen"):
        first, second = benchmark.examples(task)
        assert first != second
        for example in first, second:
            verbs = Counter(re.findall(r"^> (\w+)", example, re.M))
            assert verbs["think"] >= 2 and not verbs[other]
            assert verbs[wording] == {"look": 0, "pick2": 2}.get(task.family, 1)
            assert {"clean", "heat", "cool"} & set(verbs) <= {task.family}
            assert "Nothing happens" not in example
