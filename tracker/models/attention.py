"""Attention over a tree of tokens, plugged into a model through `transformers`' own interface.

Neighbouring nodes have most of their ancestors in common. So each block of them attends to those
ancestors alone, and a pass can be long enough for efficient matrix products without attention
growing with the square of its length.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

_NAME = "tracker_tree"


class AttentionBlock(NamedTuple):
    """Consecutive nodes of a forward pass, with their attention mask."""

    seen: Any  # the nodes that any of them attends to
    mask: Any  # added to the scores, nodes by seen


def block(sees: NDArray[np.bool_], model: Any) -> AttentionBlock:
    """Work out which earlier nodes each node of one block may attend to."""
    seen = np.flatnonzero(sees.any(0))
    hidden = torch.tensor(~sees[:, seen], device=model.device)
    mask = torch.zeros_like(hidden, dtype=model.dtype).masked_fill_(hidden, -torch.inf)
    return AttentionBlock(torch.tensor(seen, device=model.device), mask[None, None])


class KeyValueCache:
    """Each layer's keys and values, by node, and the plan of the pass under way."""

    def __init__(self) -> None:
        self._layers: dict[int, Any] = {}

    def plan(self, blocks: list[AttentionBlock], kept: Any) -> None:
        """Prepare a pass. After it only the nodes in `kept` remain, or all if that is None."""
        self._kept, self._blocks = kept, {1: blocks}

    def blocks(self, rows: int) -> list[AttentionBlock]:
        """Return the blocks, with the mask's row for each node repeated `rows` times."""
        if rows not in self._blocks:
            self._blocks[rows] = [
                AttentionBlock(seen, mask.repeat_interleave(rows, 2))
                for seen, mask in self._blocks[1]
            ]
        return self._blocks[rows]

    def extend(self, layer: int, key: Any, value: Any) -> Any:
        """Append to a layer's cache, and return it by node, key or value, head and width."""
        held = torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], 1)
        if layer in self._layers:
            held = torch.cat([self._layers[layer], held])
        self._layers[layer] = held if self._kept is None else held[self._kept]
        return held


def _attend(
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    _mask: None,
    *,
    memory: KeyValueCache,
    **options: Any,
) -> tuple[Any, None]:
    held = memory.extend(module.layer_idx, key, value)
    if options.get("softcap"):  # which torch's kernel lacks
        eager = sys.modules[type(module).__module__].eager_attention_forward
        parts = _parts(query, held, memory.blocks(1))
        return torch.cat([eager(module, *part, **options)[0] for part in parts], 1), None
    # Heads that share keys go in as more rows: CUDA's kernels take a mask or groups, not both.
    group = query.shape[1] // key.shape[1]
    folded = query.unflatten(1, (-1, group)).transpose(2, 3).flatten(2, 3)
    parts = _parts(folded, held, memory.blocks(group))
    attended = [scaled_dot_product_attention(*part, scale=options.get("scaling")) for part in parts]
    return torch.cat(attended, 2).unflatten(2, (-1, group)).transpose(1, 2).flatten(2, 3), None


def _parts(
    query: Any, held: Any, blocks: list[AttentionBlock]
) -> Iterator[tuple[Any, Any, Any, Any]]:
    """Each block's queries, keys, values and mask."""
    queries = query.split([mask.shape[2] for _, mask in blocks], 2)
    for asking, (seen, mask) in zip(queries, blocks, strict=True):
        keys, values = held.index_select(0, seen).permute(1, 2, 0, 3)[:, None]
        yield asking, keys, values, mask


AttentionInterface.register(_NAME, _attend)


@contextmanager
def in_blocks(model: Any) -> Iterator[None]:
    """Make a model attend over a tree of tokens, for the length of the `with` block.

    Within it, the model takes a `memory` in place of a mask and a cache.
    """
    own = model.config._attn_implementation
    model.config._attn_implementation = _NAME
    try:
        yield
    finally:
        model.config._attn_implementation = own
