import pytest

from evoharness.benchmarks.skillsbench import SkillsBench
from tests.support.tool_tasks import opened, skillsbench, use


@pytest.fixture
def terminal(tmp_path):
    with opened(SkillsBench(**skillsbench(tmp_path), max_output=200)) as environment:
        yield environment


def test_files_are_written_edited_and_read_under_any_name(terminal):
    path = "new folder/-it's $(odd).txt"
    assert use(terminal, "write_file", path=path, content="a\r\né\nb\nb\n").ok
    assert use(terminal, "edit_file", path=path, old="é", new="$HOME").ok
    assert use(terminal, "read_file", path=path, start="1", end=2).text == "1\ta\r\n2\t$HOME"
    twice = use(terminal, "edit_file", path=path, old="b", new="c")
    assert not twice.ok and "occurs 2 times" in twice.text


def test_misuse_is_explained_to_the_model(terminal):
    for tool, arguments, told in [
        ("bash", {"cmd": "ls"}, "bash needs `command`"),
        ("bash", {"command": "echo no; exit 3"}, "no\n[exit code 3]"),
        ("read_file", {"path": "/dev/zero"}, "no readable file"),
        ("read_file", {"path": "trees.txt", "start": "top"}, "whole number"),
        ("read_file", {"path": "trees.txt", "start": 9}, "has 3 lines"),
        ("write_file", {"path": "/usr/bin/x", "content": "\ud800"}, "Read-only"),
        ("contents", {"path": "trees.txt"}, "no tool contents"),
    ]:
        seen = use(terminal, tool, **arguments)
        assert not seen.ok and told in seen.text


def test_long_output_keeps_both_ends(terminal):
    text = use(terminal, "bash", command="seq 10000").text
    assert text.startswith("1\n2\n") and text.endswith("\n10000") and "characters cut" in text
    assert len(text) < 250
