import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evoharness.benchmarks.alfworld import writer
from evoharness.benchmarks.alfworld.files import MAX_BYTES, GameFile, read
from evoharness.benchmarks.alfworld.generator import generate
from evoharness.benchmarks.alfworld.native import NativeEngine
from evoharness.benchmarks.alfworld.parser import NeedsOfficial, parse
from evoharness.core.errors import UserError
from tests.support.games import kitchen, walk


def file_of(game):
    return GameFile(Path("g.tw-pddl"), "", True, *writer.parts(game).values())


KITCHEN = file_of(kitchen())


def edited(part, old, new):
    assert old in getattr(KITCHEN, part)
    return KITCHEN._replace(**{part: getattr(KITCHEN, part).replace(old, new, 1)})


@given(st.integers(0, 10**6), st.sampled_from(["put", "move"]))
def test_a_written_game_reads_back_the_same(index, wording):
    game = generate(0, "train", index, wording)
    parsed = parse(file_of(game))
    assert parsed == game
    assert (list(parsed.places), list(parsed.things)) == (list(game.places), list(game.things))


@given(st.data(), st.sampled_from(["problem", "problem", "domain", "grammar"]))
def test_a_damaged_game_is_refused_by_name_or_can_be_played(data, part):
    tokens = re.findall(r"[()]|[^\s()]+|\s+", getattr(KITCHEN, part))
    words = [index for index, token in enumerate(tokens) if token.strip()]
    for _ in range(data.draw(st.integers(1, 3))):
        new = data.draw(st.sampled_from(sorted(set(tokens))) | st.text(max_size=4))
        tokens[data.draw(st.sampled_from(words))] = new
    try:
        game = parse(KITCHEN._replace(**{part: "".join(tokens)}))
    except UserError as error:
        assert str(error).startswith("g.tw-pddl: ")
    else:
        assert all("look" in state.admissible for _, state in walk(NativeEngine(game), 0, 40))


@given(st.data())
def test_a_game_with_other_ids_in_its_facts_is_refused_or_can_be_played(data):
    ids = list(re.finditer(r"\w+_bar_\w+", KITCHEN.problem))
    old, new = data.draw(st.sampled_from(ids)), data.draw(st.sampled_from(ids))
    problem = KITCHEN.problem[: old.start()] + new[0] + KITCHEN.problem[old.end() :]
    try:
        game = parse(KITCHEN._replace(problem=problem))
    except UserError as error:
        assert str(error).startswith("g.tw-pddl: ")
    else:
        assert all("look" in state.admissible for _, state in walk(NativeEngine(game), 0, 80))


@pytest.mark.parametrize(
    "restyle",
    [
        str.upper,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", " ; a (comment\n\n\t"),
        lambda text: text.replace("(", "( ").replace(")", " )"),
    ],
)
def test_case_comments_and_spacing_in_pddl_do_not_count(restyle):
    file = KITCHEN._replace(domain=restyle(KITCHEN.domain), problem=restyle(KITCHEN.problem))
    assert parse(file) == kitchen()


def test_the_objective_and_help_come_from_the_file():
    game = kitchen()
    game = replace(game, objective="chill out.", rules=game.rules._replace(help="Ask a friend."))
    assert parse(file_of(game)) == game


@pytest.mark.parametrize(
    ("part", "old", "new", "reason"),
    [
        ("domain", "(not (holdsany ?a)) (or", "(or", "its domain"),
        ("grammar", "You close", "You slam", "known release"),
        ("grammar", "put a apple", "put #task#", "no plain task"),
        ("problem", "(:init", "(:init (opened fridge_bar_998)", "opened"),
        ("problem", "(:init", "(:init (= (total-cost) 0)", "the fact"),
        ("problem", "(inreceptacle ?o ?r)", "(issliced ?o)", "six known shapes"),
        ("problem", "(atlocation agent1 loc_bar_998)", "", "one player"),
        ("problem", "(objecttype knife_bar_998 knifetype)", "", "has no type"),
    ],
)
def test_unknown_rules_point_to_the_official_engine(part, old, new, reason):
    with pytest.raises(NeedsOfficial, match=f"{reason}.*engine: official"):
        parse(edited(part, old, new))


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("(:init", "(:start", "needs the sections"),
        ("(:goal", "(:goal (", "brackets do not match"),
        ("(:goal", "(:goal " + "(" * 100_000 + ")" * 100_000, "nested more than 32"),
        ("knife_bar_998 - object", "", "knife_bar_998 is not declared"),
    ],
    ids=["sections", "brackets", "nesting", "undeclared"],
)
def test_a_broken_problem_is_not_sent_to_the_official_engine(old, new, reason):
    with pytest.raises(UserError, match=reason) as caught:
        parse(edited("problem", old, new))
    assert not isinstance(caught.value, NeedsOfficial)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_again_by_an_editor_reads_the_same(tmp_path, encoding):
    text = json.dumps(json.loads(writer.dumps(kitchen())), indent=4, sort_keys=True)
    (tmp_path / "g").write_text(f"\n{text}\n", encoding, newline="\r\n")
    assert parse(read(tmp_path / "g")) == kitchen()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "JSON is broken"),
        (b"\xff\xfe\xfd", "JSON is broken"),
        (writer.dumps(kitchen())[:-40].encode(), "JSON is broken"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[]", "no text under `pddl_domain`"),
        (b'{"pddl_domain": "", "grammar": 3}', "no text under `grammar`"),
        (writer.dumps(kitchen()).replace("true}", '"no"}').encode(), "true or false"),
        (b" " * (MAX_BYTES + 1), "larger than the limit of 2 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_game_file_is_refused(tmp_path, content, reason):
    (tmp_path / "g").write_bytes(content)
    with pytest.raises(UserError, match=f"{tmp_path}/g: .*{reason}"):
        read(tmp_path / "g")
