"""Keeps keys out of everything that is stored or printed, even when a server echoes one."""

import os
import re
from typing import Any

_KEY_NAME = re.compile(r"(API_?KEY|_TOKEN|_SECRET|PASSWORD)$")
_SECRET_FIELD = re.compile(r"api[-_]?key$|authorization|password|secret|(^|[-_])token$", re.I)
# A dummy for a local server, such as `anything`. Redacting it would rewrite ordinary text.
_DUMMY = re.compile(r".{0,7}|[a-z]{8,12}")
_known: set[bytes] = set()


def protect(*variables: str | None) -> None:
    """Redact the values of these environment variables, and of any that is named like a key."""
    for name, value in os.environ.items():
        if (name in variables or _KEY_NAME.search(name)) and not _DUMMY.fullmatch(value.strip()):
            _known.add(value.strip().encode(errors="replace"))


def redact(data: bytes) -> bytes:
    for secret in _known:
        data = data.replace(secret, b"[redacted]")
    return data


def redact_text(text: str) -> str:
    return redact(text.encode(errors="replace")).decode()


def without_secrets(value: Any, name: str = "") -> Any:
    """Settings without the keys that were written into them, in a field, a flag or a URL."""
    if isinstance(value, dict):
        return {key: without_secrets(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        flags = (item if str(item).startswith("--") else "" for item in ("", *value))
        return [without_secrets(item, flag) for item, flag in zip(value, flags, strict=False)]
    if not isinstance(value, str):
        return value
    if _SECRET_FIELD.search(name):
        return "[redacted]"
    flag, equals, given = value.partition("=")
    if equals and flag.startswith("--"):
        return f"{flag}={without_secrets(given, flag)}"
    return re.sub(r"(?<=//)[^/]*@|\?.*", "", value) if name.endswith("url") else value
