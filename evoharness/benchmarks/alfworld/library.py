"""Lists the games in a data folder, with an index so that unchanged files are not read again."""

import contextlib
import logging
import os
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from evoharness.benchmarks.alfworld.files import GAME_FILE, read
from evoharness.benchmarks.alfworld.parser import NeedsOfficial, parse
from evoharness.core.errors import UserError
from evoharness.core.identity import derive_seed, digest
from evoharness.core.records import Split, Task

ROOT = "json_2.1.1"
FOLDERS = {"train": "train", "val": "train", "seen": "valid_seen", "unseen": "valid_unseen"}
PUBLISHED = {"train": 3553, "valid_seen": 140, "valid_unseen": 134}
VAL_ONE_IN = 25

_INDEX_VERSION = 1
"""Raised whenever the parser would judge a file differently."""
_FAMILIES = {
    "pick_and_place_simple": "pick",
    "look_at_obj_in_light": "look",
    "pick_clean_then_place_in_recep": "clean",
    "pick_heat_then_place_in_recep": "heat",
    "pick_cool_then_place_in_recep": "cool",
    "pick_two_obj_and_place": "pick2",
}


class _Card(NamedTuple):
    stamp: tuple[int, int, int]
    """The file's size, mtime and ctime. The last shows a copy that kept the other two."""
    digest: str
    family: str
    status: Literal["native", "official", "unsolvable"]


def default_folder() -> Path:
    return Path(os.environ.get("ALFWORLD_DATA") or "~/.cache/alfworld").expanduser().absolute()


def game_path(data: Path, task: Task) -> Path:
    return data / ROOT / task.id / GAME_FILE


def list_tasks(data: Path, split: Split, *, native: bool) -> list[Task]:
    """The games marked solvable, as the official loader chooses them, sorted by path."""
    folder = data / ROOT / FOLDERS[split]
    if not folder.is_dir():
        raise UserError(
            f"there is no folder {folder}: run `evoharness data alfworld`, or set `data` (or "
            f"ALFWORLD_DATA) to the folder that holds {ROOT}"
        )
    cards = {id_: card for id_, card in _cards(folder).items() if card.status != "unsolvable"}
    tasks = [Task(id_, card.family, card.digest) for id_, card in cards.items()]
    if folder.name == "train":
        # Each game decides by its own name, so adding or removing one moves no other.
        tasks = [t for t in tasks if (derive_seed(t.id) % VAL_ONE_IN == 0) == (split == "val")]
    if not tasks:
        raise UserError(f"{folder} holds no solvable game for the split `{split}`")
    for task in tasks:
        if native and cards[task.id].status == "official":
            parse(read(game_path(data, task)))  # Raises, with the reason.
    if len(cards) != (published := PUBLISHED[folder.name]):
        logging.getLogger(__name__).warning(
            f"warning: {folder} holds {len(cards):,} solvable games where the official release "
            f"has {published:,}, so scores on `{split}` cannot be compared with published ones"
        )
    return tasks


def _cards(folder: Path) -> dict[str, _Card]:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    index = cache / "evoharness" / f"games-{digest(_INDEX_VERSION, str(folder.resolve()))}.json"
    codec = TypeAdapter(dict[str, _Card])
    known: dict[str, _Card] = {}
    with contextlib.suppress(OSError, ValueError):
        known = codec.validate_json(index.read_bytes())
    cards = {}
    try:
        for task in _subfolders(folder):
            for trial in _subfolders(task):
                id_ = f"{folder.name}/{task.name}/{trial.name}"
                if card := _card(Path(trial.path, GAME_FILE), known.get(id_)):
                    cards[id_] = card
    except OSError as error:
        raise UserError(f"cannot read {error.filename}: {error.strerror}") from error
    if cards != known:
        # The index only saves time, so a full or read-only disk is no reason to stop.
        with contextlib.suppress(OSError):
            index.parent.mkdir(parents=True, exist_ok=True)
            draft = index.with_suffix(f".{os.getpid()}")
            draft.write_bytes(codec.dump_json(cards))
            draft.replace(index)
    return cards


def _subfolders(folder: os.PathLike[str]) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        found = [entry for entry in entries if entry.is_dir() and not entry.name.startswith(".")]
    return sorted(found, key=lambda entry: entry.name)


def _card(path: Path, known: _Card | None) -> _Card | None:
    try:
        stat = path.stat()
    except FileNotFoundError:
        # The full release also has ALFRED trials for which no text game was ever made.
        if path.with_name("traj_data.json").exists():
            return None
        raise UserError(f"{path} is missing: `evoharness data alfworld` restores it") from None
    stamp = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    if known and known.stamp == stamp:
        return known
    file = read(path)
    if not file.solvable:
        return _Card(stamp, file.digest, "", "unsolvable")
    try:
        return _Card(stamp, file.digest, parse(file).goal.family, "native")
    except NeedsOfficial:
        family = _FAMILIES.get(path.parents[1].name.partition("-")[0], "")
        return _Card(stamp, file.digest, family, "official")
