import shutil

import pytest

from evoharness.core.errors import UserError
from evoharness.report import build
from tests.support.database import cli
from tests.support.journals import Study
from tests.support.studies import write_study


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    results = tmp_path_factory.mktemp("results")
    for name in ("older", "newer"):
        Study(results, name).arm("a", "none", [[1, 0]]).start()
    return results


def test_the_study_is_the_latest_or_a_name_or_the_name_in_a_file(results, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = write_study(tmp_path, benchmarks={"household": {}}, agents={"a": {"model": "rules"}})
    file.write_text(file.read_text().replace("{", '{"name": "older",', 1))
    for arguments, name in (([], "newer"), (["older"], "older"), ([file.stem], "older")):
        path = results / name / "report.html"
        assert cli(results, "report", *arguments).stdout == f"{path}\n"
        assert f"<h1>{name}</h1>" in path.read_text(encoding="utf-8")
        assert list(path.parent.iterdir()) == [path]
        path.unlink()


def test_a_mistake_names_its_cause(results, tmp_path):
    with pytest.raises(UserError, match="no study named 'oldr'; it has older, newer"):
        cli(results, "report", "oldr")
    with pytest.raises(UserError, match=r"no study file gone\.yaml"):
        cli(results, "report", "gone.yaml")
    with pytest.raises(UserError, match="there are no results in"):
        cli(tmp_path / "nowhere", "report")


def test_a_copied_database_is_enough_and_a_failed_write_leaves_nothing(results, tmp_path):
    build(results)
    copy = shutil.copy(results / "results.duckdb", tmp_path / "copy.duckdb")
    path = tmp_path / "older" / "report.html"
    path.mkdir(parents=True)
    with pytest.raises(UserError, match=r"cannot write .*report\.html"):
        build(copy, "older")
    assert list(path.parent.iterdir()) == [path]
    path.rmdir()
    assert build(copy, "older") == path
