"""Generating a model's reasoning before its answer, with a random seed for each thought."""

from collections.abc import Collection, Sequence
from typing import Any

import torch

from tracker.engine.instruments.readings import Asking
from tracker.models.generating import generate
from tracker.models.slots import Tokens
from tracker.models.tree import Tree, shared_length

# This is fixed, because another batch would round differently and could change a draw.
_THOUGHTS_AT_ONCE = 16


def think(
    model: Any,
    openings: Sequence[Tokens],
    seeds: Sequence[int],
    asking: Asking,
    stops: Collection[int],
    together: bool,
) -> list[list[int]]:
    """Generate up to `think_tokens` tokens after each opening, without the stop token."""
    pairs = list(zip(openings, seeds, strict=True))
    if not together:
        return [_alone(model, opening, seed, asking, stops) for opening, seed in pairs]
    groups = (pairs[i : i + _THOUGHTS_AT_ONCE] for i in range(0, len(pairs), _THOUGHTS_AT_ONCE))
    return [thought for group in groups for thought in _together(model, group, asking, stops)]


def _together(
    model: Any, group: Sequence[tuple[Tokens, int]], asking: Asking, stops: Collection[int]
) -> list[list[int]]:
    tree, streams = Tree(model), [torch.Generator().manual_seed(seed) for _, seed in group]
    paths: dict[int, list[int]] = {}
    for i, (opening, _) in enumerate(group):
        shared, j = max(((shared_length(opening, group[j][0]), j) for j in paths), default=(0, i))
        paths[i] = tree.grow(paths.get(j, [])[:shared], opening[shared:])
    thoughts: list[list[int]] = [[] for _ in group]
    while paths:
        rows = tree.run([path[-1] for path in paths.values()]).cpu()
        for i, log_p in zip(list(paths), rows, strict=True):
            token = _draw(log_p, streams[i], asking)
            thoughts[i] += [] if token in stops else [token]
            if token in stops or len(thoughts[i]) == asking.think_tokens:
                del paths[i]
            else:
                paths[i] = tree.grow(paths[i], [token])
    return thoughts


def _alone(
    model: Any, opening: Tokens, seed: int, asking: Asking, stops: Collection[int]
) -> list[int]:
    """Generate one thought with the model's own `generate` and cache, and our own sampling."""
    stream = torch.Generator().manual_seed(seed)
    thought: list[int] = []

    def choose(logits: Any) -> list[int | None]:
        if (token := _draw(logits[0].float().cpu(), stream, asking)) in stops:
            return [None]
        thought.append(token)
        return [token]

    generate(model, opening, 1, asking.think_tokens, choose)
    return thought


def _draw(log_p: Any, stream: Any, asking: Asking) -> int:
    """The Gumbel-max trick: rounding changes the draw only if the best two nearly tie."""
    if asking.temperature == 0:
        return int(log_p.argmax())
    log_p = (log_p.double() / asking.temperature).log_softmax(-1)
    if asking.top_p < 1:
        p, order = log_p.exp().sort(descending=True)
        log_p[order[p.cumsum(0) - p >= asking.top_p]] = -torch.inf
    return int((log_p - torch.empty_like(log_p).exponential_(generator=stream).log()).argmax())
