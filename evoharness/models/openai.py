"""`openai/NAME`: OpenAI's chat completions, and every server that speaks them."""

import json
import re
from typing import Any

from evoharness.core.errors import UserError
from evoharness.core.records import Finish, Reply, ToolCall, Usage
from evoharness.core.requests import Ask
from evoharness.core.settings import ModelSpec
from evoharness.models.endpoints import Endpoint, model_name
from evoharness.models.prices import UNREPORTED
from evoharness.models.remote import RemoteModel
from evoharness.models.wire import Json, before_stop, chat_messages, chat_tools, own_name

# OpenAI's reasoning models, wherever they are hosted, reject `max_tokens` and `stop`.
_REASONER = re.compile(r"gpt-[5-9]|o\d")
_FIXED_SAMPLING = re.compile(r"gpt-5(-(?!chat)|$)|o\d")
_FINISH: dict[str, Finish] = {"length": "truncated", "content_filter": "refused"}
_REASONING = ("reasoning_content", "reasoning", "reasoning_details")


class OpenAIModel(RemoteModel):
    path = "/chat/completions"

    @classmethod
    def settings(cls, spec: ModelSpec) -> tuple[Json, list[str]]:
        hosted, name = Endpoint.of(spec).hosted, model_name(spec)
        if spec.serve and spec.base_url is None:
            from evoharness.models.serve import check_serve

            check_serve(spec, here=False)
        if not isinstance(spec.thinking, bool | None):
            raise UserError("thinking: this API takes no budget; use true or false, or effort")
        reasoner = _REASONER.match(name)
        fields: Json = {
            "max_completion_tokens" if hosted or reasoner else "max_tokens": spec.max_tokens,
            "temperature": spec.temperature,
            "top_p": spec.top_p,
            "top_k": spec.top_k,
            "thinking": spec.thinking,
            "reasoning_effort": spec.effort,
            # What is not sent is still applied, to the reply's text.
            "stop": None if reasoner else list(spec.stop[:4]) or None,
        }
        fields = {key: value for key, value in fields.items() if value is not None}
        refused = ["top_k", "thinking"] if hosted else []
        if hosted and _FIXED_SAMPLING.match(name):
            refused += ["temperature", "top_p"]
        left_out = [key for key in refused if fields.pop(key, None) is not None]
        if "thinking" in fields:
            fields["chat_template_kwargs"] = {"enable_thinking": fields.pop("thinking")}
        return fields, left_out

    def connect(self, url: str, **options: Any) -> tuple[Any, Any]:
        import openai

        return openai, openai.AsyncOpenAI(base_url=url.removesuffix(self.path), **options)

    def write(self, ask: Ask) -> Json:
        body: Json = {"messages": chat_messages(ask.messages)}
        if ask.tools:
            body["tools"] = chat_tools(ask.tools)
        if ask.seed is not None:
            body["seed"] = ask.seed
        return body

    def read(self, body: Json, ask: Ask) -> Reply:
        choice = body["choices"][0]
        message, reason = choice["message"], choice.get("finish_reason")
        if reason in ("error", "abort"):
            raise ValueError("the server gave up part way")
        text = _text(message.get("content"))
        calls: list[ToolCall] = []
        blocks: list[Json] = []
        for n, call in enumerate(message.get("tool_calls") or ()):
            arguments = call["function"].get("arguments") or "{}"
            calls.append(
                ToolCall(
                    str(call.get("id") or f"call_{len(ask.messages)}_{n}"),
                    own_name(str(call["function"].get("name") or ""), ask.tools),
                    arguments if isinstance(arguments, str) else json.dumps(arguments),
                )
            )
            if "extra_content" in call:
                blocks.append({"id": calls[-1].id, "extra_content": call["extra_content"]})
        # Servers that reason between tool calls want that reasoning back.
        if calls:
            blocks += [{key: message[key]} for key in _REASONING if message.get(key)]
        refusal = _text(message.get("refusal"))
        return Reply(
            before_stop(text, self.spec.stop) or refusal,
            _text(message.get("reasoning_content") or message.get("reasoning")),
            tuple(calls),
            tuple(blocks),
            "refused" if refusal else _FINISH.get(reason, "stop"),
            _usage(body.get("usage")),
        )


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or () if part.get("type") == "text")


def _usage(usage: Json | None) -> Usage:
    if not usage or usage.get("prompt_tokens") is None:
        return UNREPORTED
    read, details = int(usage["prompt_tokens"]), usage.get("prompt_tokens_details") or {}
    return Usage(
        read,
        # Some servers count reasoning in the total alone, and bill it as output.
        max(int(usage.get("completion_tokens") or 0), int(usage.get("total_tokens") or 0) - read),
        int(details.get("cached_tokens") or 0),
        int(details.get("cache_write_tokens") or 0),
    )
