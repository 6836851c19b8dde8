import pytest
from hypothesis import given
from hypothesis import strategies as st

from evoharness.core.records import Message, Tool, ToolCall, Usage
from evoharness.core.requests import Ask
from evoharness.core.settings import ModelSpec, Price, Serve
from evoharness.models.prices import ceiling, cost, price_of

OWN = Price(input=2, output=10, cache_write=3)


def test_a_list_price_holds_only_at_the_provider_itself(monkeypatch):
    assert price_of(ModelSpec(model="openai/gpt-5")).output == 10
    assert price_of(ModelSpec(model="anthropic/claude-haiku-4-5-20251001")).input == 1
    assert price_of(ModelSpec(model="openai/gpt-5", price=OWN)) == OWN
    assert price_of(ModelSpec(model="openai/gpt-5", base_url="http://127.0.0.1:1")) is None
    assert price_of(ModelSpec(model="openai/gpt-5", serve=Serve())) is None
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1")
    assert price_of(ModelSpec(model="openai/gpt-5")) is None


@pytest.mark.parametrize("model", ["openai/gpt-5-pro", "openai/gpt-4o-2024-05-13", "hf/gpt-5"])
def test_an_unknown_price_is_none_and_not_a_neighbours(model):
    assert cost(price_of(ModelSpec(model=model)), Usage(10, 10)) is None


def test_cached_tokens_with_no_price_of_their_own_cost_as_input():
    assert cost(OWN, Usage(1_000_000, 100_000, 500_000, 200_000)) == pytest.approx(3.2)


@given(st.text(), st.integers(1, 100))
def test_the_ceiling_covers_a_token_for_each_byte_at_the_dearest_rate(text, repeats):
    text *= repeats
    message = Message("assistant", text, (ToolCall("", "a", text),), blocks=({"thinking": text},))
    tokens = 4 * len(text.encode())
    worst = cost(OWN, Usage(tokens, 7, cache_write_tokens=tokens))
    spec = ModelSpec(model="openai/name", price=OWN, max_tokens=7)
    assert ceiling(spec, Ask((message,), (Tool("a", text, {}),))) >= worst
