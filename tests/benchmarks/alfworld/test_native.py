"""The expected texts are the official engine's: `test_official.py` plays this kitchen on both."""

import pytest

from evoharness.benchmarks.alfworld.game import Goal
from evoharness.benchmarks.alfworld.native import NativeEngine
from tests.support.games import kitchen


def after(script, **changes):
    engine = NativeEngine(kitchen(**changes))
    for command in filter(None, script.split("; ")):
        assert engine.step(command).observation != "Nothing happens.", command
    return engine


APPLE = "go to countertop 1; take apple 1 from countertop 1"
KNIFE = "go to drawer 1; open drawer 1; take knife 1 from drawer 1"
SLICED = f"{KNIFE}; go to countertop 1; slice apple 1 with knife 1; move knife 1 to countertop 1"
HEAT = "go to microwave 1; heat apple 1 with microwave 1"
COOL = "go to fridge 1; cool apple 1 with fridge 1"
CLEAN = "go to sinkbasin 1; clean apple 1 with sinkbasin 1"
STORE = "go to fridge 1; open fridge 1; move apple 1 to fridge 1"


def test_the_opening_lists_the_room_and_the_task():
    assert after("").state.observation.split("\n\n")[1:] == [
        "You are in the middle of a room. Looking quickly around you, you see a countertop 1, "
        "a drawer 2, a drawer 1, a fridge 1, a microwave 1, and a sinkbasin 1.",
        "Your task is to: put a apple in fridge.",
    ]


@pytest.mark.parametrize(
    ("script", "observation"),
    [
        ("go to fridge 1", "You arrive at fridge 1. The fridge 1 is closed."),
        (
            "go to fridge 1; open fridge 1",
            "You open the fridge 1. The fridge 1 is open. In it, you see nothing.",
        ),
        ("go to fridge 1; open fridge 1; close fridge 1", "You close the fridge 1."),
        (
            "go to countertop 1; examine countertop 1",
            "On the countertop 1, you see a apple 2, a apple 1, a bowl 1, and a desklamp 1.",
        ),
        ("look", "You are in the middle of a room. Looking quickly around you, you see nothing."),
        ("inventory", "You are not carrying anything."),
        (f"{APPLE}; inventory", "You are carrying: a apple 1."),
        (f"{APPLE}; {HEAT}", "You heat the apple 1 using the microwave 1."),
        (f"{APPLE}; examine apple 1", "There's nothing special about apple 1."),
        (f"{APPLE}; {HEAT}; {COOL}; examine apple 1", "This is a cold apple 1."),
        (f"{APPLE}; {COOL}; {CLEAN}; examine apple 1", "This is a cool and clean apple 1."),
        (
            f"{SLICED}; take apple 1 from countertop 1; {CLEAN}; {HEAT}; examine apple 1",
            "This is a hot and clean sliced apple 1.",
        ),
        (
            "go to countertop 1; take bowl 1 from countertop 1; examine bowl 1",
            "This is a normal bowl 1. In it, you see a apple 2.",
        ),
        ("go to countertop 1; use desklamp 1; use desklamp 1", "You turn on the desklamp 1."),
        (
            f"{KNIFE}; look",
            "You are facing the drawer 2, and drawer 1. Next to it, you see nothing.",
        ),
        (
            f"{KNIFE}; open drawer 2; move knife 1 to drawer 2; look",
            "You are facing the drawer 2, and drawer 1. Next to it, you see a knife 1.",
        ),
        (
            f"{APPLE}; go to sinkbasin 1; examine sinkbasin 1",
            "On the sinkbasin 1, you see a apple 1.",
        ),
    ],
)
def test_observations(script, observation):
    assert after(script).state.observation == observation


def test_the_old_wording_names_locations_and_has_no_help():
    engine = after("go to fridge 1", wording="put")
    assert engine.state.observation == "You arrive at loc 4. The fridge 1 is closed."
    assert engine.step("help").observation == "Nothing happens."
    engine = after(f"{APPLE}; put apple 1 in/on countertop 1", wording="put")
    assert engine.state.observation == "You put the apple 1 in/on the countertop 1."


def test_places_that_share_a_location_are_reached_together():
    assert after(KNIFE).state.admissible == (
        *("close drawer 1", "examine drawer 1", "examine drawer 2", "examine knife 1"),
        *("go to countertop 1", "go to fridge 1", "go to microwave 1", "go to sinkbasin 1"),
        *("help", "inventory", "look", "move knife 1 to drawer 1", "open drawer 2"),
    )


@pytest.mark.parametrize(
    "command",
    ["", "LOOK", "go to countertop 1", "examine apple 2", "take apple 2 from countertop 1"],
)
def test_an_inadmissible_command_changes_nothing(command):
    engine = after(APPLE)
    before = engine.state
    assert engine.step(command) == before._replace(observation="Nothing happens.")


SECOND = "go to countertop 1; take apple 2 from countertop 1; go to fridge 1"


@pytest.mark.parametrize(
    ("family", "script", "won"),
    [
        ("pick", f"{APPLE}; {STORE}", True),
        ("pick", f"{APPLE}; {STORE}; take apple 1 from fridge 1", False),
        ("clean", f"{APPLE}; {STORE}", False),
        ("clean", f"{APPLE}; {CLEAN}; {STORE}", True),
        ("heat", f"{APPLE}; {HEAT}; {STORE}", True),
        ("cool", f"{APPLE}; {COOL}; {HEAT}; {STORE}", False),
        ("cool", f"{APPLE}; {HEAT}; {COOL}; open fridge 1; move apple 1 to fridge 1", True),
        ("pick2", f"{APPLE}; {STORE}", False),
        ("pick2", f"{APPLE}; {STORE}; {SECOND}; move apple 2 to fridge 1", True),
        ("look", f"{APPLE}; use desklamp 1", True),
        ("look", f"{APPLE}; use desklamp 1; go to fridge 1", False),
        ("look", "go to countertop 1; use desklamp 1", False),
    ],
)
def test_goals(family, script, won):
    goal = Goal(family, "apple", "desklamp" if family == "look" else "fridge")
    assert after(script, goal=goal).state.won is won


def test_two_objects_must_be_in_the_same_place():
    script = (
        f"{APPLE}; go to drawer 1; open drawer 1; open drawer 2; move apple 1 to drawer 1; "
        "go to countertop 1; take apple 2 from countertop 1; go to drawer 1; move apple 2 to drawer"
    )
    goal = Goal("pick2", "apple", "drawer")
    assert [after(f"{script} {n}", goal=goal).state.won for n in (1, 2)] == [True, False]


def test_playing_leaves_the_game_as_it_was():
    game = kitchen()
    engine = NativeEngine(game)
    for command in f"{SLICED}; take apple 1 from countertop 1; {HEAT}".split("; "):
        engine.step(command)
    assert game == kitchen()
