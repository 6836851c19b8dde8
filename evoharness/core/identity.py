"""Content hashes and seeds that are the same in every process."""

import hashlib
import json

from pydantic_core import to_jsonable_python


def digest(*parts: object) -> str:
    """Name a JSON-like value by its content. The order of a mapping's keys does not count."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"), default=to_jsonable_python)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def derive_seed(*parts: str | int) -> int:
    """A seed of 31 bits, the widest that every server accepts."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest()) >> 1
