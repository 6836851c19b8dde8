from dataclasses import replace

import pytest

from evoharness.core.records import Message
from evoharness.core.requests import Ask
from evoharness.core.settings import ModelSpec, Price
from evoharness.models.openai import OpenAIModel
from tests.support.asking import HELLO, ask_one, check
from tests.support.server import Call, Fault, Say, ScriptedServer, in_turn

SETTINGS = {"temperature": 0, "top_p": 0.9, "top_k": 5, "thinking": False, "stop": ("END",)}


def exchange(said, ask=HELLO, **settings):
    with ScriptedServer(in_turn(said)) as server:
        return ask_one(ask, model="openai/name", base_url=server.url, **settings), server.requests[
            0
        ]


def completion(usage=None, **message):
    return Fault(200, {"choices": [{"message": message}], "usage": usage})


def test_a_compatible_server_gets_every_setting():
    _, body = exchange("Hi.", replace(HELLO, seed=7), **SETTINGS, effort="low", max_tokens=9)
    assert body == {
        "model": "name",
        "messages": [{"role": "user", "content": "Hello."}],
        "max_tokens": 9,
        "temperature": 0,
        "top_p": 0.9,
        "top_k": 5,
        "reasoning_effort": "low",
        "stop": ["END"],
        "chat_template_kwargs": {"enable_thinking": False},
        "seed": 7,
    }


@pytest.mark.parametrize(
    ("name", "sent", "left_out"),
    [
        ("gpt-4.1", {"temperature", "top_p", "stop"}, {"top_k", "thinking"}),
        ("gpt-5-mini", set(), {"top_k", "thinking", "temperature", "top_p"}),
    ],
)
def test_the_hosted_api_gets_what_it_takes_and_the_rest_is_named(name, sent, left_out, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "never-sent")
    fields, _ = OpenAIModel.settings(ModelSpec(model=f"openai/{name}", **SETTINGS))
    assert set(fields) == sent | {"max_completion_tokens"}
    assert set(check(model=f"openai/{name}", **SETTINGS)) == left_out


def test_calls_go_back_with_their_reasoning_and_without_malformed_arguments():
    reply, _ = exchange(Say(calls=[Call("a", {"x": 1}), Call("b", '{"x')], reasoning="Hm."))
    assert [call.arguments for call in reply.tool_calls] == ['{"x": 1}', '{"x']
    results = [Message("tool", "Done.", call_id=call.id) for call in reply.tool_calls]
    said = Message("assistant", reply.text, reply.tool_calls, blocks=reply.blocks)
    _, body = exchange("Hi.", Ask((*HELLO.messages, said, *results)))
    _, assistant, *answers = body["messages"]
    assert assistant["reasoning_content"] == "Hm."
    assert [c["function"]["arguments"] for c in assistant["tool_calls"]] == ['{"x": 1}', "{}"]
    assert [a["tool_call_id"] for a in answers] == [c["id"] for c in assistant["tool_calls"]]


def test_the_dialects_of_compatible_servers_are_read():
    call = {"function": {"name": "a", "arguments": {"x": 1}}, "extra_content": {"signature": "s"}}
    parts = [{"type": "thinking"}, {"type": "text", "text": "Hi."}]
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 30}
    reply, _ = exchange(completion(usage, content=parts, reasoning="Hm.", tool_calls=[call, call]))
    assert (reply.text, reply.reasoning, reply.usage.output_tokens) == ("Hi.", "Hm.", 20)
    assert len({call.id for call in reply.tool_calls}) == 2
    said = Message("assistant", "", reply.tool_calls, blocks=reply.blocks)
    sent = exchange("Hi.", Ask((said,)))[1]["messages"][0]["tool_calls"][1]
    assert (sent["function"]["arguments"], sent["extra_content"]) == (
        '{"x": 1}',
        {"signature": "s"},
    )


def test_a_refusal_is_marked_and_unreported_usage_is_not_free():
    reply, _ = exchange(completion(content=None, refusal="No."), price=Price(input=1, output=1))
    assert (reply.text, reply.finish, reply.usage.cost_usd) == ("No.", "refused", None)
