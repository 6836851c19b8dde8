import io
import tarfile
import zipfile

import pytest

from evoharness.benchmarks.alfworld import unpack as module
from evoharness.benchmarks.alfworld.files import MAX_BYTES
from evoharness.benchmarks.alfworld.unpack import unpack
from evoharness.core.errors import UserError

GAME = "json_2.1.1/valid_seen/task-1/trial_1/game.tw-pddl"
OTHER = GAME.replace("valid_seen", "train")


@pytest.fixture(params=["zip", "tar"])
def pack(request, tmp_path):
    def pack(files):
        path = tmp_path / "archive"
        if request.param == "zip":
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
                for name, content in files.items():
                    archive.writestr(name, content)
        else:
            with tarfile.open(path, "w:gz") as archive:
                for name, content in files.items():
                    member = tarfile.TarInfo(name)
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
        return path

    return pack


def written(tmp_path):
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != "archive"]
    return {str(path.relative_to(tmp_path)): path.read_bytes() for path in files}


@pytest.mark.parametrize(
    "name",
    [
        GAME,
        f"./{GAME}",
        f"alfworld/{GAME}",
        GAME.replace("/", "\\"),
        GAME.replace("2.1.1", "2.1.2"),
    ],
)
def test_games_land_in_the_official_layout(pack, tmp_path, name):
    litter = {"README": b"", f"__MACOSX/{GAME.replace('game', '._game')}": b""}
    assert unpack(pack({name: b"game"} | litter), tmp_path / "data") == {"valid_seen": 1}
    assert written(tmp_path) == {f"data/{GAME}": b"game"}


def test_no_name_leads_out_of_the_folder(pack, tmp_path):
    names = ["../out", f"{tmp_path}/out", "train/../../game.tw-pddl", f"../../{GAME}"]
    unpack(pack(dict.fromkeys(names, b"x")), tmp_path / "a" / "b" / "data")
    assert written(tmp_path) == {f"a/b/data/{GAME}": b"x"}


def test_a_link_is_refused(tmp_path):
    link = tarfile.TarInfo(GAME)
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "archive")
    with tarfile.open(tmp_path / "archive", "w") as archive:
        archive.addfile(link)
    with pytest.raises(UserError, match="not a plain file"):
        unpack(tmp_path / "archive", tmp_path / "data")


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"notes.txt": b""}, "holds no json_2.1.1"),
        ({GAME: b"new", OTHER: bytes(MAX_BYTES + 1)}, "more than 2,000,000 bytes"),
        ({GAME: b"new", f"copy/{GAME}": b"newer"}, "twice"),
        ({GAME: b"new", "a": b"", "b": b"", "c": b""}, "more than 3 files"),
    ],
)
def test_a_bad_archive_changes_nothing(pack, tmp_path, monkeypatch, files, reason):
    monkeypatch.setattr(module, "MAX_MEMBERS", 3)
    unpack(pack({GAME: b"old"}), tmp_path / "data")
    with pytest.raises(UserError, match=reason):
        unpack(pack(files), tmp_path / "data")
    assert written(tmp_path) == {f"data/{GAME}": b"old"}


def test_an_archive_cut_anywhere_is_refused_or_gives_every_game(pack, tmp_path):
    archive = pack({GAME: bytes(range(256)), OTHER: bytes(range(256))[::-1]})
    whole = archive.read_bytes()
    for length in range(0, len(whole), 7):
        archive.write_bytes(whole[:length])
        try:
            assert unpack(archive, tmp_path / "data").total() == 2
        except UserError as error:
            assert "damaged" in str(error)


def test_a_plain_tar_cut_between_two_games_is_refused(tmp_path):
    with tarfile.open(tmp_path / "archive", "w") as archive:
        archive.addfile(tarfile.TarInfo(GAME))
        archive.addfile(tarfile.TarInfo(OTHER))
    (tmp_path / "archive").write_bytes((tmp_path / "archive").read_bytes()[:600])
    with pytest.raises(UserError, match="damaged"):
        unpack(tmp_path / "archive", tmp_path / "data")
