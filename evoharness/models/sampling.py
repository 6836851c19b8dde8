"""Samples a batch of prompts from a causal language model, each row with its own seed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch


@dataclass(frozen=True, slots=True)
class Sampling:
    temperature: float
    top_p: float
    top_k: int
    """0 keeps every token."""


@dataclass(slots=True)
class Row:
    prompt: list[int]
    seed: int
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    """The model's own, before temperature and truncation."""


@torch.inference_mode()
def sample(
    network: Any, rows: Sequence[Row], sampling: Sampling, is_done: Callable[[int], bool]
) -> Iterator[int]:
    """Extend the rows in place, and yield each one's index as soon as `is_done` says so.

    `generate` has one random stream for a whole batch, and computes rows that have ended.
    """
    width = max(len(row.prompt) for row in rows)
    padded = [[-1] * (width - len(row.prompt)) + row.prompt for row in rows]
    ids = torch.tensor(padded, device=network.device)
    mask = (ids >= 0).long()
    ids, positions = ids.clamp(min=0), (mask.cumsum(dim=1) - 1).clamp(min=0)
    streams = [torch.Generator().manual_seed(row.seed) for row in rows]
    live, cache = list(range(len(rows))), None
    while live:
        output = network(
            input_ids=ids,
            attention_mask=mask,
            position_ids=positions,
            past_key_values=cache,
            use_cache=True,
            logits_to_keep=1,
        )
        cache = output.past_key_values
        logprobs = output.logits[:, -1].float().log_softmax(dim=-1).to(ids.device)
        draws = torch.cat([torch.rand(1, generator=streams[n]) for n in live])
        ids = _pick(logprobs, draws.to(ids.device), sampling)
        going = []
        picked = zip(ids[:, 0].tolist(), logprobs.gather(1, ids)[:, 0].tolist(), strict=True)
        for place, (token, logprob) in enumerate(picked):
            rows[live[place]].tokens.append(token)
            rows[live[place]].logprobs.append(logprob)
            if is_done(live[place]):
                yield live[place]
            else:
                going.append(place)
        if going and len(going) < len(live):
            kept = torch.tensor(going, device=ids.device)
            cache.reorder_cache(kept)
            ids, mask, positions = ids[kept], mask[kept], positions[kept]
        live = [live[place] for place in going]
        mask = torch.nn.functional.pad(mask, (0, 1), value=1)
        positions = positions[:, -1:] + 1


def _pick(logprobs: torch.Tensor, draws: torch.Tensor, sampling: Sampling) -> torch.Tensor:
    """Inverse-transform sampling: each row takes the token that its draw in [0, 1) falls on."""
    if sampling.temperature == 0:
        return logprobs.argmax(dim=-1, keepdim=True)
    order = None
    if sampling.top_k or sampling.top_p < 1:
        size = logprobs.shape[-1]
        logprobs, order = logprobs.topk(min(sampling.top_k or size, size))
    weights = (logprobs / sampling.temperature).softmax(dim=-1)
    if sampling.top_p < 1:
        weights = weights * (weights.cumsum(dim=-1) - weights < sampling.top_p)
    reach = weights.cumsum(dim=-1)
    places = (reach <= draws[:, None] * reach[:, -1:]).sum(dim=-1, keepdim=True)
    places = places.clamp(max=reach.shape[-1] - 1)
    return places if order is None else order.gather(1, places)
