import pytest

from evoharness.benchmarks.alfworld.belief import MAX_EDGES, HouseholdBelief
from evoharness.benchmarks.alfworld.benchmarks import GameEnvironment
from evoharness.benchmarks.alfworld.native import NativeEngine
from evoharness.core.records import Action, Observation
from tests.support.games import kitchen

APPLE = "go to countertop 1; take apple 1 from countertop 1"


def believed(script, wording="move"):
    environment, belief = GameEnvironment(NativeEngine(kitchen(wording))), HouseholdBelief()
    for action in map(Action, script.split("; ")):
        belief.update(action, environment.step(action))
    return belief


def test_it_knows_only_what_was_seen():
    belief = believed("go to countertop 1; go to drawer 1")
    assert belief.track("Apple") == "- apple 2: on countertop 1\n- apple 1: on countertop 1"
    assert belief.track("drawer") == "- drawer 1: visited, closed"
    assert belief.track("knife") == "You have not seen knife. Visited: countertop 1, drawer 1."


@pytest.mark.parametrize(
    ("wording", "place"),
    [("put", "put apple 1 in/on fridge 1"), ("move", "move apple 1 to fridge 1")],
)
def test_a_placed_object_is_no_longer_held(wording, place):
    script = f"{APPLE}; go to fridge 1; open fridge 1"
    assert believed(script, wording).track("apple 1") == "- apple 1: held by you"
    assert believed(f"{script}; {place}", wording).track("apple 1") == "- apple 1: in fridge 1"


def test_a_held_object_stays_held_when_a_second_place_lists_it():
    assert believed(f"{APPLE}; go to sinkbasin 1").track("apple 1") == "- apple 1: held by you"


def test_a_failed_action_changes_nothing():
    belief = believed(f"{APPLE}; heat apple 1 with microwave 1; move apple 1 to fridge 1")
    assert belief.track("world") == believed(APPLE).track("world")


def test_cooling_undoes_heating():
    heat = "go to microwave 1; heat apple 1 with microwave 1"
    belief = believed(f"{APPLE}; {heat}; go to fridge 1; cool apple 1 with fridge 1")
    assert belief.track("apple 1") == "- apple 1: held by you, cooled"


def test_contents_belong_to_the_place_that_lists_them():
    belief = believed("go to drawer 2; open drawer 1; open drawer 2; examine drawer 1")
    assert belief.track("drawer 1") == "- drawer 1: open\n- knife 1: in drawer 1"


def test_the_oldest_sightings_go_but_not_what_is_held():
    belief = believed(APPLE)
    for n in range(1, MAX_EDGES + 1):
        belief.update(Action("look"), Observation(f"On the shelf 1, you see a pen {n}."))
    assert belief.track("shelf").count("\n") + 1 == MAX_EDGES - 1
    assert belief.track("pen 1") == "- pen 1: seen"
    assert belief.track("apple 1") == "- apple 1: held by you"


def test_the_summary_puts_the_task_first_and_then_the_newest():
    belief = believed("go to countertop 1")
    for n in range(1, 20):
        belief.update(Action("look"), Observation(f"On the shelf 1, you see a pen {n}."))
    lines = belief.summary("put a bowl in fridge.").splitlines()
    assert (len(lines), lines[:2]) == (10, ["- bowl 1: on countertop 1", "- pen 19: on shelf 1"])
