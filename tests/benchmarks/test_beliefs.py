import pytest

from evoharness.benchmarks.beliefs import CodeBelief, ToolBelief
from evoharness.core.records import Action, Observation


def see(belief, tool, text="", ok=True, **arguments):
    belief.update(Action(f"{tool} {arguments}", tool, arguments), Observation(text, ok=ok))
    return belief.summary("")


@pytest.mark.parametrize(
    ("command", "summary"),
    [
        ("cd /testbed && cat /testbed/a.py ./b.py | head -20", "Read: a.py, b.py"),
        ("sed -n 1,20p src/a.py", "Read: src/a.py"),
        ("grep -n -A 3 os.path a.py 2>/dev/null", "Read: a.py"),
        ("sed -i 's/a.b/c.d/' a.py", "Changed: a.py"),
        ("cat > new.py <<'END'\ncat other.py > third.py\nEND", "Changed: new.py"),
        ("git apply <<END\n--- a/x.py\n+++ b/x.py\nEND", "Changed: x.py"),
        ("python run.py > out.txt; cp a.py b.py", "Changed: out.txt, b.py"),
        ("python -c 'print(1 > 0)'", ""),
        ("echo 'unclosed", ""),
    ],
)
def test_commands_show_which_files_were_read_and_changed(command, summary):
    assert see(CodeBelief(), "bash", command=command) == summary


def test_a_failed_edit_changes_nothing():
    belief = CodeBelief()
    see(belief, "read_file", path="a.py")
    assert see(belief, "edit_file", ok=False, path="a.py") == "Read: a.py"
    assert belief.track("a.py") == "Read a.py at step 1."
    assert belief.track("b.py").startswith("You have not read or changed 'b.py'.")


@pytest.mark.parametrize(
    ("command", "output", "result"),
    [
        (
            "python -m pytest -rA",
            "FAILED t.py::test_a - boom\n=== 1 failed, 2 passed in 0.1s ===",
            "1 failed, 2 passed in 0.1s. Failing: t.py::test_a",
        ),
        (
            "./tests/runtests.py auth",
            "FAIL: test_b (auth.T)\nRan 3 tests in 1s\n\nFAILED (failures=1)",
            "Ran 3 tests; FAILED (failures=1). Failing: test_b",
        ),
        ("bin/test", "== tests finished: 4 passed, in 1 s ==", "tests finished: 4 passed, in 1 s"),
    ],
)
def test_the_last_test_results_are_kept_and_go_stale(command, output, result):
    belief = CodeBelief()
    assert see(belief, "bash", output, False, command=command) == f"Last tests (step 1): {result}"
    see(belief, "write_file", path="a.py")
    assert belief.track("tests") == f"Last tests (step 1, before your latest change): {result}"


def test_tool_results_are_counted_and_can_be_looked_up():
    belief = ToolBelief()
    assert belief.summary("") == ""
    see(belief, "maps_route", "12 km")
    assert see(belief, "maps_route", "no road", ok=False).startswith("Calls: maps_route ×2\n")
    assert belief.track("km") == "- maps_route {} -> 12 km"
