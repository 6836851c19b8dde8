"""Keeps keys out of everything that is stored or printed, even when a server echoes one."""

import os
import re

_KEY_NAME = re.compile(r"(API_?KEY|_TOKEN|_SECRET|PASSWORD)$")
_SHORTEST = 8  # Anything shorter is a dummy for a local server, and may be an ordinary word.
_known: set[bytes] = set()


def protect(*variables: str | None) -> None:
    """Redact the values of these environment variables, and of any that is named like a key."""
    for name, value in os.environ.items():
        if (name in variables or _KEY_NAME.search(name)) and len(value.strip()) >= _SHORTEST:
            _known.add(value.strip().encode(errors="replace"))


def redact(data: bytes) -> bytes:
    for secret in _known:
        data = data.replace(secret, b"[redacted]")
    return data


def redact_text(text: str) -> str:
    return redact(text.encode(errors="replace")).decode()
