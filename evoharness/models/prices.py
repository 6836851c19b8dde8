"""What calls cost. An unknown price is None, never zero."""

import json
import re
from dataclasses import replace

from evoharness.core.components import Model
from evoharness.core.records import Reply, Usage
from evoharness.core.requests import Ask
from evoharness.core.settings import ModelSpec, Price
from evoharness.models.endpoints import Endpoint

# List prices of early 2026, in dollars per million tokens: input, output, cache read, cache write.
_LIST_PRICES: dict[str, tuple[float, float, float, float | None]] = {
    "anthropic/claude-haiku-4-5": (1, 5, 0.1, 1.25),
    "anthropic/claude-opus-4-5": (5, 25, 0.5, 6.25),
    "anthropic/claude-opus-4-6": (5, 25, 0.5, 6.25),
    "anthropic/claude-sonnet-4-5": (3, 15, 0.3, 3.75),
    "anthropic/claude-sonnet-4-6": (3, 15, 0.3, 3.75),
    "openai/gpt-4.1": (2, 8, 0.5, None),
    "openai/gpt-4.1-mini": (0.4, 1.6, 0.1, None),
    "openai/gpt-4.1-nano": (0.1, 0.4, 0.025, None),
    "openai/gpt-4o": (2.5, 10, 1.25, None),
    "openai/gpt-4o-mini": (0.15, 0.6, 0.075, None),
    "openai/gpt-5": (1.25, 10, 0.125, None),
    "openai/gpt-5-mini": (0.25, 2, 0.025, None),
    "openai/gpt-5-nano": (0.05, 0.4, 0.005, None),
}
# Snapshots cost what their model does, except for some of 2024.
_SNAPSHOT = re.compile(r"-202[5-9]-?\d\d-?\d\d$")
# Tokens that a server adds: role marks for each message, and its own preamble about tools.
_PER_MESSAGE, _TOOL_PREAMBLE = 32, 1000

UNREPORTED = Usage(cost_usd=None)
"""The usage of a reply whose server gave none."""


def price_of(spec: ModelSpec) -> Price | None:
    """The spec's own price, or else the list price if the call goes to the provider itself."""
    if spec.price is not None:
        return spec.price
    listed = _LIST_PRICES.get(_SNAPSHOT.sub("", spec.model))
    if listed is None or not Endpoint.of(spec).hosted:
        return None
    return Price(input=listed[0], output=listed[1], cached=listed[2], cache_write=listed[3])


def cost(price: Price | None, usage: Usage) -> float | None:
    if price is None or usage == UNREPORTED:
        return None
    fresh = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
    return (
        fresh * price.input
        + usage.cached_tokens * (price.input if price.cached is None else price.cached)
        + usage.cache_write_tokens
        * (price.input if price.cache_write is None else price.cache_write)
        + usage.output_tokens * price.output
    ) / 1e6


async def priced(model: Model, ask: Ask) -> Reply:
    """A reply with its cost, so that a plug-in need only count tokens, or may give its own."""
    spec, reply = model.spec, await model.reply(ask)
    if reply.usage.cost_usd != 0:
        return reply
    return replace(reply, usage=replace(reply.usage, cost_usd=cost(price_of(spec), reply.usage)))


def ceiling(spec: ModelSpec, ask: Ask) -> float:
    """The most that one call can cost, as no token is shorter than a byte. Unpriced, it is 0."""
    price = price_of(spec)
    if price is None:
        return 0.0
    tokens = _PER_MESSAGE * (len(ask.messages) + 1)
    for message in ask.messages:
        tokens += _bytes(message.content) + len(message.call_id)
        tokens += sum(
            _PER_MESSAGE + _bytes(c.id + c.name + c.arguments) for c in message.tool_calls
        )
        if message.blocks:
            tokens += len(json.dumps(message.blocks))
    if ask.tools:
        tools = [(tool.name, tool.description, tool.parameters) for tool in ask.tools]
        tokens += _TOOL_PREAMBLE + len(json.dumps(tools))
    dearest = max(price.input, price.cached or 0, price.cache_write or 0)
    return (tokens * dearest + spec.max_tokens * price.output) / 1e6


def _bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))
