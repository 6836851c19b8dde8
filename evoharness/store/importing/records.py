"""Turns a sheet into records: one for each episode, or one for each published rate."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from evoharness.core.errors import UserError
from evoharness.store.importing import cells, sheets
from evoharness.store.importing.sheets import Cells, Sheet, column_name

DEFAULTS = {
    "benchmark": "imported",
    "evolver": "none",
    "seed": 0,
    "phase": "evaluate",
    "split": "all",
}
COUNTS = ("steps", "harness_calls", "input_tokens", "output_tokens")
FIELDS = (*DEFAULTS, "agent", "task", "success", "family", "score", "cost_usd", *COUNTS)
FIELDS += ("rate", "n_tasks")
_RATE = re.compile(r"((pass|success)_?)?rate(_?(pct|percent))?|(pass|success)_?(pct|percent)")
_MAX_COUNT = 2**31 - 1


class Key(NamedTuple):
    benchmark: str
    agent: str
    evolver: str
    seed: int
    phase: str
    split: str
    item: str
    """The task or, for a published rate, the family."""

    def __str__(self) -> str:
        return f"{self.benchmark} / {self.agent} / {self.evolver} / seed {self.seed} / " + (
            f"{self.split} / {self.item}"
        )


@dataclass(frozen=True, slots=True)
class Record:
    key: Key
    values: dict[str, Any]
    """`success` and what else is known of an episode, or `rate` and `n_tasks`."""
    place: str = field(default="", compare=False)

    @property
    def published(self) -> bool:
        return "rate" in self.values


def parse_map(pairs: Sequence[str]) -> dict[str, str]:
    """From `agent=run,task=instance_id`, the column that holds each field. Either order will do."""
    mapping: dict[str, str] = {}
    for pair in (pair for text in pairs for pair in text.split(",") if pair.strip()):
        ours, _, theirs = map(column_name, pair.partition("="))
        if ours not in FIELDS:
            ours, theirs = theirs, ours
        if ours not in FIELDS or not theirs:
            raise UserError(f"--map {pair}: write FIELD=COLUMN. The fields: {', '.join(FIELDS)}")
        if mapping.setdefault(ours, theirs) != theirs:
            raise UserError(f"--map gives {ours} two columns: {mapping[ours]} and {theirs}")
    return mapping


def read(path: Path, mapping: dict[str, str]) -> tuple[list[Record], list[str]]:
    """The records, and notes on how the file was read."""
    sheet = sheets.read(path, lambda names: len(_columns(names, mapping)))
    columns = _checked(path, sheet, mapping)
    reader = _Reader(columns, sheet)
    records = []
    for place, row in sheet.rows:
        try:
            if record := reader.record(row, place):
                records.append(record)
        except ValueError as error:
            raise UserError(f"{path}, {place}: {error}.") from None
    if not records:
        raise UserError(f"{path} has no results under its header")
    notes = []
    if unscored := len(sheet.rows) - len(records):
        notes.append(f"Rows with no result, which stay unscored: {unscored:,}.")
    if unused := [name for name in sheet.columns if name and name not in columns.values()]:
        notes.append(f"Columns not used: {', '.join(dict.fromkeys(unused))}.")
    if records[0].published:
        records, unit = _as_fractions(path, records, columns["rate"])
        notes.append(f"Rates were read as {unit}.")
    return records, notes


def _columns(names: Collection[str], mapping: dict[str, str]) -> dict[str, str]:
    """The column for each field that has one. Spaces and underscores in a name do not count."""
    spelt = {name.replace("_", ""): name for name in names}
    taken = {name.replace("_", "") for name in mapping.values()}
    wanted = {name: name for name in FIELDS if name.replace("_", "") not in taken} | mapping
    found = {ours: spelt.get(theirs.replace("_", ""), "") for ours, theirs in wanted.items()}
    if not found.get("rate") and "rate" not in mapping:
        rates = [name for name in names if _RATE.fullmatch(name)]
        found["rate"] = rates[0] if len(set(rates)) == 1 else ""
    return {ours: theirs for ours, theirs in found.items() if theirs}


def _checked(path: Path, sheet: Sheet, mapping: dict[str, str]) -> dict[str, str]:
    columns = _columns(sheet.columns, mapping)
    published = "rate" in columns and "success" not in columns and "task" not in columns
    required = ("agent", "rate") if published or "rate" in mapping else ("agent", "task", "success")
    if lacking := [name for name in dict.fromkeys((*required, *mapping)) if name not in columns]:
        raise UserError(
            f"{path} has no column for {', '.join(lacking)}. Its columns: "
            f"{', '.join(filter(None, sheet.columns))[:500] or 'none'}. Name yours with "
            f"--map {','.join(f'{name}=COLUMN' for name in lacking)}"
        )
    if "rate" in required:
        used = (*DEFAULTS, "agent", "family", "rate", "n_tasks")
    else:
        used = tuple(name for name in FIELDS if name not in ("rate", "n_tasks"))
    columns = {ours: theirs for ours, theirs in columns.items() if ours in used}
    for name in columns.values():
        if sheet.columns.count(name) > 1:
            raise UserError(f"{path} has two columns named {name}. Remove or rename one.")
    return columns


class _Reader:
    def __init__(self, columns: dict[str, str], sheet: Sheet) -> None:
        self.columns = columns
        self.published = "rate" in columns
        comma = sheet.separator == ";"
        parsers: dict[str, Callable[[str], Any]] = {
            "seed": cells.whole,
            "phase": _phase,
            "split": lambda text: cells.folded(cells.label(text)),
            "success": cells.success,
            "score": lambda text: _percent(text, comma),
            "cost_usd": lambda text: _cost(text, comma),
            "rate": lambda text: (cells.number(text.removesuffix("%"), True), text.endswith("%")),
        } | dict.fromkeys((*COUNTS, "n_tasks"), _count)
        # Most cells repeat, and so cost one look-up.
        self.parsers = {name: cache(parsers.get(name, cells.label)) for name in columns}

    def record(self, row: Cells, place: str) -> Record | None:
        values: dict[str, Any] = dict(DEFAULTS)
        for name, column in self.columns.items():
            text = row.get(column)
            if name in ("agent", "task") or (name in DEFAULTS and text is not None):
                values[name] = self._parse(name, text or "")
            elif text is not None and not cells.absent(text):
                values[name] = self._parse(name, text)
        if "rate" not in values and "success" not in values:
            return None
        item = values.pop("family", "all") if self.published else values.pop("task")
        labels = [values.pop(name) for name in Key._fields[:-1]]
        return Record(Key._make([*labels, item]), values, place)

    def _parse(self, name: str, text: str) -> Any:
        try:
            return self.parsers[name](text)
        except ValueError as error:
            shown = f" {text[:60]!r}" if text else ""
            cause = error if text else "is empty. Fill it in on every row"
            raise ValueError(f"{self.columns[name]}{shown} {cause}") from None


def _phase(text: str) -> str:
    if text.casefold() not in ("evolve", "evaluate"):
        raise ValueError("is neither evolve nor evaluate")
    return text.casefold()


def _count(text: str) -> int:
    if (value := cells.whole(text)) > _MAX_COUNT:
        raise ValueError(f"is above the limit of {_MAX_COUNT:,}")
    return value


def _percent(text: str, decimal_comma: bool) -> float:
    return cells.number(text.removesuffix("%"), decimal_comma) / (100 if text.endswith("%") else 1)


def _cost(text: str, decimal_comma: bool) -> float:
    if (value := cells.number(text, decimal_comma)) < 0:
        raise ValueError("is below zero")
    return value


def _as_fractions(path: Path, records: list[Record], column: str) -> tuple[list[Record], str]:
    """Percentages are known by a % sign, by the column's name, or by being mostly above 1."""
    bare = [(r.values["rate"][0], r.place) for r in records if not r.values["rate"][1]]
    above = [place for value, place in bare if value > 1]
    named = re.search("pct|percent", column) is not None
    if not named and bare and (0 < 2 * len(above) < len(bare) or len(bare) < len(records)):
        raise UserError(
            f"{path}, {(above or [bare[0][1]])[0]}: {column} mixes percentages and fractions. Use "
            "one kind, and name the column rate_pct if it holds percentages."
        )
    percent = named or bool(above) or not bare
    scaled = []
    for record in records:
        value = record.values["rate"][0]
        if not 0 <= value <= 100:
            raise UserError(f"{path}, {record.place}: {column} {value:g} is not from 0 to 100.")
        rate = round(value / 100 if percent else value, 12)
        scaled.append(replace(record, values=record.values | {"rate": rate}))
    return scaled, "percentages" if percent else "fractions"
