"""What the OpenAI and Anthropic providers share: one call over HTTP, and what its failures mean."""

import asyncio
import json
import re
import time
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import Any, ClassVar

from evoharness.core.components import Model
from evoharness.core.errors import Halt, Outage, UserError
from evoharness.core.records import Reply
from evoharness.core.requests import Ask
from evoharness.core.settings import ModelSpec
from evoharness.models import prices
from evoharness.models.endpoints import NO_KEY, Endpoint, model_name
from evoharness.models.retries import Retrier, Transient
from evoharness.models.wire import Json

_CONNECT_S = 10
# These would change what a reply is, or what it can cost, behind the study's back.
_RESERVED = ("model", "messages", "tools", "stream", "n", "max_tokens", "max_completion_tokens")

# Servers agree on no status or code for these, so the body decides.
_OVERFLOW = re.compile(
    r"context[ _](length|size|window|limit)|exceed_context|max(imum)?[ _-]model[ _-]len"
    r"|(prompt|input) (is )?too long|input token count|maximum prompt length",
    re.I,
)
_SPENT = re.compile(r"insufficient_quota|billing_|credit balance|API usage limits", re.I)
_BAD_KEY = re.compile(r"invalid_api_key|API_KEY_INVALID|authentication_error")
_FILTERED = re.compile(r"content_filter|content_policy|invalid_prompt|was flagged")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class RemoteModel(Model):
    """Calls go through the SDK's client as plain JSON, which spares the CPU of its typed layer."""

    path: ClassVar[str]

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.check(spec)
        self._endpoint = Endpoint.of(spec)
        self._key = self._endpoint.key()
        self._price = prices.price_of(spec)
        self._name = f"{spec.model} at {self._endpoint.address}"
        self._retrier = Retrier(self._name, spec.retries, spec.concurrency)
        self._fixed = {"model": model_name(spec), **self.settings(spec)[0]}

        import httpx2

        self._http = httpx2
        self._sdk, self._client = self.connect(
            self._endpoint.url,
            api_key=self._key,
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=_CONNECT_S),
            # Redirects are not followed, as they could take the key to another host.
            http_client=httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None)),
        )

    @classmethod
    def check(cls, spec: ModelSpec) -> list[str]:
        model_name(spec)
        Endpoint.of(spec).key()
        for key in _RESERVED:
            if key in spec.extra_body:
                raise UserError(f"extra_body: {key} is set by the study, and cannot be set here")
        if "" in spec.stop:
            raise UserError("stop: an empty string would end every reply at once")
        return [name for name in cls.settings(spec)[1] if name not in spec.extra_body]

    @classmethod
    @abstractmethod
    def settings(cls, spec: ModelSpec) -> tuple[Json, list[str]]:
        """The fields that every request has, and the names of the settings left out of them."""

    @abstractmethod
    def connect(self, url: str, **options: Any) -> tuple[Any, Any]:
        """The SDK's module and a client of it."""

    @abstractmethod
    def write(self, ask: Ask) -> Json: ...

    @abstractmethod
    def read(self, body: Json, ask: Ask) -> Reply: ...

    async def reply(self, ask: Ask) -> Reply:
        body = _merged(self._fixed | self.write(ask), self.spec.extra_body)
        content = json.dumps(body, ensure_ascii=False, default=str).encode(errors="replace")
        reply = await self._retrier.call(lambda: self._attempt(content, ask))
        cost = prices.cost(self._price, reply.usage)
        return replace(reply, usage=replace(reply.usage, cost_usd=cost))

    async def close(self) -> None:
        await self._client.close()

    async def _attempt(self, content: bytes, ask: Ask) -> Reply:
        try:
            async with asyncio.timeout(self.spec.timeout_s):
                response = await self._client.post(
                    self.path, cast_to=self._http.Response, content=content
                )
        except TimeoutError:
            message = f"no answer within timeout_s ({self.spec.timeout_s:g} s)"
            raise Transient(message, hung=True) from None
        except self._sdk.APIConnectionError as error:
            cause = error.__cause__
            raise Transient(
                f"the connection failed: {self._quote(str(cause)) or type(cause).__name__}",
                hung=isinstance(cause, self._http.ConnectTimeout),
                general=isinstance(cause, self._http.ConnectError | self._http.ConnectTimeout),
            ) from None
        except self._sdk.APIStatusError as error:
            response = error.response
        if response.status_code == 200:
            with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                return self.read(_decoded(response.content), ask)
        return self._failure(response.status_code, response.text[:20_000], response.headers)

    def _failure(self, status: int, text: str, headers: Mapping[str, str]) -> Reply:
        said = f"HTTP {status}: {self._quote(text) or 'an empty body'}"
        # Some gateways pass an error on under a 200.
        rejected = status in (400, 403, 422) or (status == 200 and '"error"' in text[:100])
        if status == 402 or ((rejected or status == 429) and _SPENT.search(text)):
            raise Halt(f"{self._name}: the quota or credit is spent ({said})")
        if rejected and _FILTERED.search(text):
            return Reply(finish="refused")
        if status in (401, 403) or (rejected and _BAD_KEY.search(text)):
            variable = self._endpoint.key_env
            why = f"the key in {variable} was refused" if variable else "set api_key_env"
            raise Halt(f"{self._name}: {why} ({said})")
        if status == 413 or ((rejected or status == 500) and _OVERFLOW.search(text)):
            return Reply(finish="overflow")
        if status == 200:
            raise Transient(f"the answer is not a model's reply ({said})")
        if status in (408, 409, 425, 429) or status >= 500:
            raise Transient(said, _retry_after(headers), general=status in (429, 529))
        if status < 400 or status in (404, 405):
            hint = "check the model's name and the base_url, which often ends in /v1"
            raise Outage(f"{self._name}: {said}; {hint}")
        raise self._retrier.rejection(f"{self._name}: {said}")

    def _quote(self, text: str) -> str:
        """A server's words, briefly, and without the key that it may have echoed."""
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            text = str(json.loads(text)["error"]["message"])
        if self._key != NO_KEY:
            text = text.replace(self._key, "[redacted]")
        return _SURROGATE.sub("?", " ".join(text.split())[:400])


def _merged(body: Json, extra: Json) -> Json:
    """Lay `extra` over `body`, mapping by mapping. A null removes a field."""
    merged = dict(body)
    for key, value in extra.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(body.get(key), dict):
            merged[key] = _merged(body[key], value)
        else:
            merged[key] = value
    return merged


def _decoded(content: bytes) -> Any:
    """A reply cut inside a character must still be text that can be stored."""
    body = json.loads(content.decode(errors="replace"))
    if b"\\ud" in content or b"\\uD" in content:
        return json.loads(_SURROGATE.sub("\ufffd", json.dumps(body, ensure_ascii=False)))
    return body


def _retry_after(headers: Mapping[str, str]) -> float:
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.001, float(value))
    with suppress(ValueError):
        return max(0.001, parsedate_to_datetime(value).timestamp() - time.time())
    return 0.0
