"""Runs the manual's examples.

A block that starts with `# file: NAME` is saved under that name. In a `console` block each `$` line
is run, and each line below it must appear in its output.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "\n# file: " in page.read_text()], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    programs = {"python": [sys.executable], "evoharness": [sys.executable, "-m", "evoharness"]}
    for language, text in blocks(page):
        if named := re.match(r"# file: (\S+)", text):
            (tmp_path / named[1]).write_text(text)
        for example in re.split(r"^\$ ", text, flags=re.M)[1:] if language == "console" else ():
            line, *expected = example.splitlines()
            program, *arguments = shlex.split(line)
            done = subprocess.run(
                programs[program] + arguments, cwd=tmp_path, capture_output=True, text=True
            )
            assert done.returncode == 0, f"{line}\n{done.stderr}"
            for output in expected:
                assert output in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_promise_about_failures_names_a_real_test():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    named = re.findall(r"`(test_\w+)`", (ROOT / "docs" / "failures.md").read_text())
    assert named
    assert [name for name in named if f"def {name}" not in tests] == []
