"""Turns a batch of requests into replies with a loaded transformers model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from evoharness.core.records import Finish, Reply, Usage
from evoharness.core.requests import Ask
from evoharness.core.settings import ModelSpec
from evoharness.models import prices
from evoharness.models.chat_template import ChatTemplate, with_calls
from evoharness.models.sampling import Row, Sampling, sample
from evoharness.models.wire import before_stop

_BATCH_TOKENS = 32_768  # Prompt tokens in one pass, padding included.


class Generator:
    def __init__(self, tokenizer: Any, network: Any, spec: ModelSpec) -> None:
        self._tokenizer, self._network, self._spec = tokenizer, network.eval(), spec
        self._template = ChatTemplate(tokenizer, spec)
        self._price = prices.price_of(spec)
        config, advised = network.config.get_text_config(), network.generation_config
        self._context = getattr(config, "max_position_embeddings", tokenizer.model_max_length)
        ends = advised.eos_token_id
        self._ends = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        # What the study leaves out comes from the checkpoint, as it does under vLLM.
        temperature = advised.temperature if spec.temperature is None else spec.temperature
        self._sampling = Sampling(
            1.0 if temperature is None else temperature,
            spec.top_p or advised.top_p or 1.0,
            spec.top_k or max(advised.top_k or 0, 0),
        )
        # No token is shorter than a byte, so a new stop text lies within this many tokens.
        self._reach = max((len(stop.encode()) for stop in spec.stop), default=0) + 1

    def replies(
        self, asks: Sequence[Ask], seeds: Sequence[int], abandoned: Callable[[int], bool]
    ) -> Iterator[tuple[int, Reply]]:
        """Each request's index and reply, as soon as that reply ends."""
        prompts = [self._template.write(ask) for ask in asks]
        rows = [Row(ids, seed) for (ids, _), seed in zip(prompts, seeds, strict=True)]
        waiting = sorted(range(len(rows)), key=lambda n: len(rows[n].prompt))
        while waiting and len(rows[waiting[-1]].prompt) >= self._context:
            yield waiting.pop(), Reply(finish="overflow", usage=self._priced(Usage()))
        while waiting:
            size = max(1, _BATCH_TOKENS // len(rows[waiting[-1]].prompt))
            batch, waiting = waiting[-size:], waiting[:-size]

            def is_done(place: int, batch: list[int] = batch) -> bool:
                return abandoned(batch[place]) or self._finish(rows[batch[place]]) is not None

            for place in sample(self._network, [rows[n] for n in batch], self._sampling, is_done):
                n = batch[place]
                reply = self._reply(rows[n], thinking=prompts[n][1])
                yield n, with_calls(reply, asks[n]) if asks[n].tools else reply
            waiting = [n for n in waiting if not abandoned(n)]

    def _finish(self, row: Row) -> Finish | None:
        if row.tokens[-1] in self._ends:
            return "stop"
        if self._spec.stop:
            tail = self._decode(row.tokens[-self._reach :])
            if any(stop in tail for stop in self._spec.stop):
                return "stop"
        room = min(self._spec.max_tokens, self._context - len(row.prompt))
        return "truncated" if len(row.tokens) >= room else None

    def _reply(self, row: Row, *, thinking: bool) -> Reply:
        text = self._decode([token for token in row.tokens if token not in self._ends])
        return Reply(
            ("<think>" if thinking else "") + before_stop(text, self._spec.stop),
            finish=self._finish(row) or "truncated",
            usage=self._priced(Usage(len(row.prompt), len(row.tokens))),
            token_ids=tuple(row.tokens),
            logprobs=tuple(row.logprobs),
        )

    def _decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def _priced(self, usage: Usage) -> Usage:
        return replace(usage, cost_usd=prices.cost(self._price, usage))
