"""`anthropic/NAME`: Anthropic's messages API."""

import json
from collections.abc import Sequence
from typing import Any

from evoharness.core.errors import UserError
from evoharness.core.records import Finish, Message, Reply, ToolCall, Usage
from evoharness.core.requests import Ask
from evoharness.core.settings import ModelSpec
from evoharness.models.endpoints import Endpoint
from evoharness.models.prices import UNREPORTED
from evoharness.models.remote import RemoteModel
from evoharness.models.wire import Json, arguments_of, before_stop, own_name, schema_of, wire_name

_LEAST_BUDGET = 1024
_CACHE = {"cache_control": {"type": "ephemeral"}}
_FINISH: dict[str, Finish] = {
    "max_tokens": "truncated",
    "model_context_window_exceeded": "truncated",
    "refusal": "refused",
}


class AnthropicModel(RemoteModel):
    path = "/v1/messages"

    @classmethod
    def settings(cls, spec: ModelSpec) -> tuple[Json, list[str]]:
        if spec.serve:
            raise UserError("serve: only openai/ and policy/ models can be served")
        fields: Json = {"max_tokens": spec.max_tokens}
        sampling = spec.model_dump(include={"temperature", "top_p", "top_k"}, exclude_none=True)
        # The hosted API no longer lists these, but compatible servers still take them.
        hosted = Endpoint.of(spec).hosted
        if not hosted:
            fields |= sampling
        # It rejects a stop that is all white space. That one is applied to the reply's text.
        if stops := [stop for stop in spec.stop if stop.strip()]:
            fields["stop_sequences"] = stops
        if spec.effort:
            fields["output_config"] = {"effort": spec.effort}
        if isinstance(spec.thinking, bool):
            fields["thinking"] = {"type": "adaptive" if spec.thinking else "disabled"}
        elif spec.thinking is not None:
            if not _LEAST_BUDGET <= spec.thinking < spec.max_tokens:
                raise UserError(
                    f"thinking: a budget must be at least {_LEAST_BUDGET}, "
                    f"and below max_tokens ({spec.max_tokens})"
                )
            fields["thinking"] = {"type": "enabled", "budget_tokens": spec.thinking}
        return fields, [*(sampling if hosted else ()), "seed"]

    def connect(self, url: str, **options: Any) -> tuple[Any, Any]:
        import anthropic

        root = url.removesuffix(self.path).removesuffix("/v1")
        return anthropic, anthropic.AsyncAnthropic(base_url=root, **options)

    def write(self, ask: Ask) -> Json:
        turns = _turns(ask.messages)
        body: Json = {"messages": turns}
        if system := "\n\n".join(m.content for m in ask.messages if m.role == "system").strip():
            body["system"] = [{"type": "text", "text": system} | _CACHE]
        # Writing to the cache costs extra, which only a conversation that grows earns back.
        if len(turns) > 1:
            turns[-1]["content"][-1] = turns[-1]["content"][-1] | _CACHE
        if ask.tools:
            body["tools"] = [
                {"name": wire_name(t.name), "description": t.description}
                | {"input_schema": schema_of(t)}
                for t in ask.tools
            ]
        return body

    def read(self, body: Json, ask: Ask) -> Reply:
        content = body["content"]
        if not isinstance(content, list):
            raise TypeError("a message's content is a list")

        def of_type(kind: str) -> list[Json]:
            return [block for block in content if block["type"] == kind]

        calls = tuple(
            ToolCall(block["id"], own_name(block["name"], ask.tools), json.dumps(block["input"]))
            for block in of_type("tool_use")
        )
        # Signed thinking must go back in its place among the other blocks, so all are kept.
        signed = any(block["type"] not in ("text", "tool_use") for block in content)
        return Reply(
            before_stop("".join(block["text"] for block in of_type("text")), self.spec.stop),
            "\n".join(block["thinking"] for block in of_type("thinking")),
            calls,
            tuple(content) if signed else (),
            _FINISH.get(body.get("stop_reason") or "", "stop"),
            _usage(body.get("usage")),
        )


def _turns(messages: Sequence[Message]) -> list[Json]:
    """Roles alternate, and the results of tools are the user's."""
    turns: list[Json] = []
    for message in messages:
        if message.role != "system":
            role = "assistant" if message.role == "assistant" else "user"
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += _blocks(message)
    return turns


def _blocks(message: Message) -> list[Json]:
    if message.role == "tool":
        return [{"type": "tool_result", "tool_use_id": message.call_id, "content": message.content}]
    blocks = list(message.blocks) or [
        {"type": "text", "text": message.content},
        *(
            {"type": "tool_use", "id": c.id, "name": wire_name(c.name), "input": arguments_of(c)}
            for c in message.tool_calls
        ),
    ]
    # The API rejects blank text, and a message that ends in thinking or is empty.
    blocks = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    if not blocks or blocks[-1]["type"].endswith("thinking"):
        blocks.append({"type": "text", "text": "(empty)"})
    return blocks


def _usage(usage: Json | None) -> Usage:
    if not usage:
        return UNREPORTED
    cached = int(usage.get("cache_read_input_tokens") or 0)
    written = int(usage.get("cache_creation_input_tokens") or 0)
    fresh = int(usage.get("input_tokens") or 0)
    return Usage(fresh + cached + written, int(usage.get("output_tokens") or 0), cached, written)
