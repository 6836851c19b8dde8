"""Unit vectors from a real embedding model, cached on disk outside the harness."""

import hashlib
import json
import math
import os
import sqlite3
import threading
from array import array
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from evoharness.core.errors import Halt, InfraError, UserError
from evoharness.core.settings import ModelSpec
from evoharness.models.endpoints import Endpoint
from evoharness.models.pretrained import loading, locate

_FILE = "embeddings-v1.sqlite"
_REMEMBERED = 20_000
Encode = Callable[[str], Sequence[float]]


class Embedder:
    """Safe across threads and processes. `cache` is a folder, and can be deleted at any time."""

    def __init__(self, cache: Path, *, budgeted: bool = False) -> None:
        self._cache, self._budgeted = cache, budgeted
        self._lock = threading.Lock()
        self._encoders: dict[str, Encode] = {}
        self._recent: dict[tuple[str, str], array[float]] = {}

    def embed(self, model: str, texts: Sequence[str]) -> list[list[float]]:
        """`model` is `hf/NAME` or `openai/NAME`."""
        if self._budgeted:
            check_free(model)
        with self._lock:
            if len(self._recent) > _REMEMBERED:
                self._recent.clear()
            for text in texts:
                if (model, text) not in self._recent:
                    self._recent[model, text] = self._vector(model, text)
            return [self._recent[model, text].tolist() for text in texts]

    def _vector(self, model: str, text: str) -> "array[float]":
        if model.startswith("hf/") and model[3:4] in "/.~":
            model = f"hf/{locate(model[3:])}"
        key = hashlib.sha256(json.dumps([model, _stamp(model), text]).encode()).digest()
        if rows := self._query("SELECT vector FROM vectors WHERE key = ?", key):
            return array("f", rows[0][0])
        if model not in self._encoders:
            self._encoders[model] = _encoder(model)
        # One text at a time: padding and batch size move the last digits, and with them ties.
        raw = self._encoders[model](text.encode(errors="replace").decode())
        length = math.hypot(*raw) or 1.0
        vector = array("f", (value / length for value in raw))
        self._query("INSERT OR IGNORE INTO vectors VALUES (?, ?)", key, vector.tobytes())
        return vector

    def _query(self, sql: str, *values: bytes) -> list[tuple[bytes]]:
        # A cache that is damaged or cannot be written costs time, and nothing else.
        with suppress(sqlite3.Error, OSError):
            self._cache.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._cache / _FILE, timeout=30)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS vectors (key PRIMARY KEY, vector)")
                return database.execute(sql, values).fetchall()
        return []


def check_free(model: str) -> None:
    if model.startswith("openai/"):
        raise UserError(f"budget_usd cannot count what {model} costs; embed with an hf/ model")


def _stamp(model: str) -> int:
    """Weights in a folder can change under one name."""
    if not model.startswith("hf//"):
        return 0
    return max(file.stat().st_mtime_ns for file in os.scandir(model[3:]) if file.is_file())


def _encoder(model: str) -> Encode:
    provider, _, name = model.partition("/")
    if provider not in ("hf", "openai") or not name:
        raise UserError(f"an embedding model is hf/NAME or openai/NAME, not {model!r}")
    return _local(locate(name)) if provider == "hf" else _hosted(model, name)


def _local(name: str) -> Encode:
    with loading(name):
        import torch
        from transformers import AutoModel, AutoTokenizer
        from transformers.utils import cached_file

        tokenizer = AutoTokenizer.from_pretrained(name)
        network = AutoModel.from_pretrained(name, dtype=torch.float32).eval()

        def stated(file: str) -> dict[str, int]:
            """What a sentence-transformers checkpoint says of its own use."""
            with suppress(OSError):
                if path := cached_file(name, file):
                    return dict(json.loads(Path(path).read_bytes()))
            return {}

        pooling = stated("1_Pooling/config.json")
        longest = stated("sentence_bert_config.json").get("max_seq_length") or min(
            tokenizer.model_max_length, getattr(network.config, "max_position_embeddings", 512)
        )

    def encode(text: str) -> Sequence[float]:
        tokens = tokenizer(text or " ", truncation=True, max_length=longest, return_tensors="pt")
        with torch.inference_mode():
            states = network(**tokens).last_hidden_state[0]
        if pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode_lasttoken"):
            return list(states[0 if pooling.get("pooling_mode_cls_token") else -1].tolist())
        return list(states.mean(dim=0).tolist())

    return encode


def _hosted(model: str, name: str) -> Encode:
    import openai

    endpoint = Endpoint.of(ModelSpec(model=model))
    client = openai.OpenAI(base_url=endpoint.url, api_key=endpoint.key(), timeout=60)

    def encode(text: str) -> Sequence[float]:
        # A server's own words are left out of these errors, as they may echo the key.
        try:
            return client.embeddings.create(model=name, input=text or " ").data[0].embedding
        except openai.AuthenticationError:
            raise Halt(f"{model}: the key in {endpoint.key_env} was refused") from None
        except (openai.APIError, ValueError, AttributeError) as error:
            raise InfraError(f"{model}: embedding failed with {type(error).__name__}") from None

    return encode
