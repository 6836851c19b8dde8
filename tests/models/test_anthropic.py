import pytest

from evoharness.core.records import Message, Usage
from evoharness.core.requests import Ask
from evoharness.core.settings import Price
from tests.support.asking import HELLO, ask_one, check
from tests.support.server import Call, Fault, Say, ScriptedServer, in_turn

CACHED = {"cache_control": {"type": "ephemeral"}}


def exchange(said, ask=HELLO, **settings):
    with ScriptedServer(in_turn(said)) as server:
        reply = ask_one(ask, model="anthropic/name", base_url=server.url, **settings)
    return reply, server.requests[0]


@pytest.mark.parametrize(
    ("thinking", "sent"),
    [
        (True, {"type": "adaptive"}),
        (False, {"type": "disabled"}),
        (1024, {"type": "enabled", "budget_tokens": 1024}),
    ],
)
def test_settings_take_the_apis_names_and_a_lone_prompt_is_not_cached(thinking, sent):
    assert exchange("Hi.", thinking=thinking, effort="low", stop=("END", "\n"))[1] == {
        "model": "name",
        "max_tokens": 2048,
        "stop_sequences": ["END"],
        "output_config": {"effort": "low"},
        "thinking": sent,
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hello."}]}],
    }


def test_sampling_is_not_applied_on_the_hosted_api_unless_forced(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "never-sent")
    settings = {"model": "anthropic/name", "temperature": 0, "top_k": 3}
    assert check(**settings) == ["temperature", "top_k", "seed"]
    assert check(**settings, extra_body={"temperature": 0}) == ["top_k", "seed"]
    assert check(**settings, base_url="http://127.0.0.1:1") == ["seed"]


def test_a_conversation_returns_signed_thinking_merges_results_and_is_cached():
    reply, _ = exchange(Say("Two.", [Call("a", {"x": 1}), Call("b")], reasoning="Hm."))
    messages = (
        Message("system", "Rules."),
        *HELLO.messages,
        Message("assistant", reply.text, reply.tool_calls, blocks=reply.blocks),
        *(Message("tool", "Done.", call_id=call.id) for call in reply.tool_calls),
        Message("user", "Plan."),
    )
    _, body = exchange("Hi.", Ask(messages))
    _, assistant, user = body["messages"]
    assert body["system"] == [{"type": "text", "text": "Rules."} | CACHED]
    assert assistant["content"][0] == {
        "type": "thinking",
        "thinking": "Hm.",
        "signature": "scripted",
    }
    assert [block["id"] for block in assistant["content"][2:]] == [
        block["tool_use_id"] for block in user["content"][:2]
    ]
    assert user["content"][2:] == [{"type": "text", "text": "Plan."} | CACHED]


def test_an_empty_reply_goes_back_as_text_that_the_api_accepts():
    _, body = exchange("Hi.", Ask((*HELLO.messages, Message("assistant", " "), *HELLO.messages)))
    assert body["messages"][1]["content"] == [{"type": "text", "text": "(empty)"}]


def test_cache_reads_and_writes_are_input_at_their_own_prices():
    usage = {"input_tokens": 1, "output_tokens": 2}
    usage |= {"cache_read_input_tokens": 30, "cache_creation_input_tokens": 400}
    price = Price(input=1e6, output=2e6, cached=1e5, cache_write=1.25e6)
    reply, _ = exchange(Fault(200, {"content": [], "usage": usage}), price=price)
    assert reply.usage == Usage(431, 2, 30, 400, 1 + 4 + 3 + 500)
