"""Reads text as people save it, and makes any text safe to print."""

import codecs
import re
from pathlib import Path

from evoharness.core.errors import UserError

FORMULA = r"^(\s*[=+\-@]|[\t\r\n])"
"""What a spreadsheet would run. Such a cell gets a leading apostrophe."""

# UTF-32 comes first, since its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_BINARY = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "compressed",
    b"PAR1": "Parquet",
}
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def read_text(path: Path, limit: int) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252, with any kind of line ending."""
    try:
        with path.open("rb") as file:
            data = b"" if (too_big := path.stat().st_size > limit) else file.read(limit + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    if too_big or len(data) > limit:
        raise UserError(f"{path} is larger than the limit of {limit // 1_000_000} MB")
    if data[8:12] == b"DUCK" and 0 in data[12:20]:
        raise UserError(f"{path} is a database. Give the results folder, with its journal.")
    for magic, kind in _BINARY.items():
        if data.startswith(magic):
            raise UserError(f"{path} is {kind}. Save it as plain text, such as CSV.")
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: not valid {encoding}. Save it as UTF-8.") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").rstrip("\x1a\0")
    if "\0" in text:
        raise UserError(f"{path} is not a text file")
    return text


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if data[:200].count(0) > len(data[:200]) // 4:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        data.decode()
    except UnicodeDecodeError:
        # One broken byte in a UTF-8 file must not turn every other accent into nonsense.
        return "cp1252" if data.decode(errors="ignore").isascii() else "utf-8"
    return "utf-8"


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey. Newlines and tabs stay."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
