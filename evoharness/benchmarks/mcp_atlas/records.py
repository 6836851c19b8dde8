"""A row of MCP-Atlas: a request, the tools on offer, and the claims that a good answer makes."""

import json
from collections import Counter
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from evoharness.benchmarks.files import Encoded, Record, Trimmed

# Older rows name two servers otherwise than upstream's environment does.
_RENAMED = {"MongoDB": "mongodb", "brave": "brave-search"}


def _tool_name(given: object) -> str:
    name = given.get("name") if isinstance(given, dict) else given
    if not isinstance(name, str):
        raise ValueError("expected a tool's name")
    server, underscore, tool = name.strip().partition("_")
    return _RENAMED.get(server, server) + underscore + tool


_Tool = Annotated[str, BeforeValidator(_tool_name)]


class _Function(Record):
    name: _Tool
    arguments: Annotated[str, BeforeValidator(lambda a: a if isinstance(a, str) else json.dumps(a))]


class _Call(Record):
    function: _Function


class _Message(Record):
    tool_calls: tuple[_Call, ...] | None = None


class Row(Record):
    task: Trimmed
    prompt: str
    enabled_tools: Annotated[tuple[_Tool, ...], Encoded] = Field(min_length=1)
    gtfa_claims: Annotated[tuple[str, ...], Encoded] = Field(min_length=1)
    trajectory: Annotated[tuple[_Message, ...], Encoded] = ()

    @property
    def calls(self) -> list[_Function]:
        """What the reference solution called."""
        return [call.function for message in self.trajectory for call in message.tool_calls or ()]

    @property
    def offered(self) -> list[str]:
        """The servers of the enabled tools, distractors included."""
        return sorted({server_of(tool) for tool in self.enabled_tools})

    @property
    def needed(self) -> list[str]:
        """The servers that the reference solution uses, the most used first."""
        return [name for name, _ in Counter(server_of(c.name) for c in self.calls).most_common()]


def server_of(tool: str) -> str:
    return tool.partition("_")[0]


def text_of(blocks: list[dict[str, Any]]) -> str:
    """A tool's result. An image or a sound is named, since the agent reads only text."""

    def one(block: dict[str, Any]) -> str:
        text = (block.get("resource") or block).get("text")
        return f"[{block.get('type', 'unknown')} content]" if text is None else str(text)

    return "\n".join(map(one, blocks))
