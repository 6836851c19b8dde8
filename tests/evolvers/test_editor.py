import json

import pytest

from evoharness.core.harness import Harness
from evoharness.core.records import Reply, ToolCall, Turn
from evolvers.editor import Editor
from tests.support.evolving import entry, episode, step

START = Harness("Be brief.", (entry("s", "skill", "washing", "Rinse it."),))
FINISH = {"tool": "finish"}


def write(path, text="New.", **more):
    return {"tool": "write", "path": path, "text": text, **more}


def as_text(*calls):
    return {"calls": calls}


def as_native(*calls):
    made = (
        ToolCall(str(n), call["tool"], json.dumps({k: v for k, v in call.items() if k != "tool"}))
        for n, call in enumerate(calls)
    )
    return Reply(tool_calls=tuple(made))


def edited(*calls, **settings):
    return step(Editor(**settings), START, [episode()], as_native(*calls, FINISH))


@pytest.mark.parametrize(("protocol", "say"), [("native", as_native), ("text", as_text)])
def test_it_reads_and_edits_all_three_layers(protocol, say):
    done = step(
        Editor(tool_calls=protocol),
        START,
        [episode("t", True, "wave hello")],
        say(*({"tool": "read", "path": p} for p in ("skills/washing/SKILL.md", "episodes/1"))),
        say(
            write("prompts/system.md", "Be careful."),
            write("skills/heating/SKILL.md", "Zap it.", description="For hot things."),
            write("memory/memories.jsonl", "Eggs are in the fridge."),
            {"tool": "delete", "path": "skills/washing"},
        ),
        "That is all.",
    )
    assert bool(done.asks[0].tools) == (protocol == "native")
    assert "Rinse it." in done.prompts[1] and "You wave hello." in done.prompts[1]
    assert done.harness.prompt == "Be careful." and not done.problems
    assert [(e.kind, e.title, e.text, e.data) for e in done.harness.entries] == [
        ("skill", "heating", "Zap it.", {"description": "For hot things."}),
        ("memory", "", "Eggs are in the fridge.", {}),
    ]


def test_read_only_layers_are_refused_edit_by_edit():
    calls = write("prompts/system.md"), write("memory/a.jsonl"), write("skills/washing/SKILL.md")
    done = edited(*calls, layers=["skills"])
    assert done.problems == ["the prompt layer is read-only", "the memory layer is read-only"]
    assert done.harness.prompt == START.prompt and done.texts("skill") == ["New."]
    assert "- prompts/system.md:" not in done.prompts[0]


@pytest.mark.parametrize(
    "path",
    ["/skills/a/SKILL.md", "../x", "skills/../SKILL.md", "skills/a/../../x", "tools/a.py", ""],
)
def test_a_path_outside_the_harness_is_refused(path):
    done = edited(write(path), {"tool": "delete", "path": path})
    assert [p.endswith("is outside the harness") for p in done.problems] == [True, True]
    assert done.harness.entries == START.entries


def test_memory_is_append_only_and_keeps_the_latest_ten():
    calls = [write("memory/memories.jsonl", f"fact {n}") for n in range(12)]
    done = edited(*calls, {"tool": "delete", "path": "memory/memories.jsonl"})
    assert done.texts("memory") == [f"fact {n}" for n in range(2, 12)] and len(done.problems) == 1


def test_front_matter_becomes_the_description():
    done = edited(write("skills/a/SKILL.md", "---\nname: a\ndescription: Why.\n---\n\nHow."))
    assert (done.harness.entries[-1].text, done.harness.entries[-1].data["description"]) == (
        "How.",
        "Why.",
    )


def test_the_model_is_told_of_a_rejection_and_may_try_again():
    cut = Reply(tool_calls=(ToolCall("1", "write", '{"path": "skills/a", "text": "ha'),))
    long = as_native(write("prompts/system.md", "x" * 4001))
    done = step(Editor(), START, [episode()], cut, long, as_native(write("skills/a"), FINISH))
    assert "not whole JSON" in done.prompts[1] and "4,000 characters" in done.prompts[2]
    assert len(done.problems) == 2 and done.texts("skill") == ["Rinse it.", "New."]


def test_a_model_that_never_finishes_or_never_calls_is_stopped():
    looping = as_native({"tool": "read", "path": "nothing"})
    assert len(step(Editor(max_turns=7), START, [episode()], forever=looping).asks) == 7
    assert len(step(Editor(), START, [episode()], forever="Well, well.").problems) == 3


def test_episodes_are_compressed():
    failing = Turn("make", "make", "no rule", ok=False)
    actions = "a1", "a2", "a3", "MIDDLE", failing, failing, failing, "z1", "z2", "z3"
    (prompt,) = step(Editor(), START, [episode("t", False, *actions)], as_native(FINISH)).prompts
    assert "10 commands, 3 errors\nFirst: a1; a2; a3\nLast: z1; z2; z3" in prompt
    assert "Repeated 3 times: make\nError: make -> no rule\n" in prompt and "MIDDLE" not in prompt


def test_the_order_of_layers_is_no_part_of_a_runs_identity():
    assert Editor(layers=["memory", "skills"]) == Editor(layers=["skills", "memory"])
