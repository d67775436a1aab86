"""Attention over a tree of tokens, plugged into a model through `transformers`' own interface.

Neighbouring nodes have most of their ancestors in common. So each block of them attends to those
ancestors alone, and a pass can be long enough for efficient matrix products without attention
growing with the square of its length.
"""

import sys
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AttentionInterface

_NAME = "tracker_tree"


class Block(NamedTuple):
    rows: slice  # among the nodes of this pass
    seen: Any  # the nodes that any of them attends to
    mask: Any  # added to the scores, rows by seen


def block(sees: NDArray[np.bool_], rows: slice, model: Any) -> Block:
    seen = np.flatnonzero(sees[rows].any(0))
    hidden = torch.tensor(~sees[rows][:, seen], device=model.device)
    mask = torch.zeros_like(hidden, dtype=model.dtype).masked_fill_(hidden, -torch.inf)
    return Block(rows, torch.tensor(seen, device=model.device), mask[None, None])


class Memory:
    """Each layer's keys and values, by node, and the blocks of the pass under way."""

    def __init__(self) -> None:
        self._layers: dict[int, Any] = {}
        self.blocks: list[Block] = []
        self.abandoned = False

    def extend(self, layer: int, key: Any, value: Any) -> Any:
        """Returns all that the layer has: node, key or value, head, width."""
        new = torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], 1)
        old = self._layers.get(layer)
        self._layers[layer] = new if old is None else torch.cat([old, new])
        return self._layers[layer]

    def keep(self, nodes: Any) -> None:
        self._layers = {layer: held[nodes] for layer, held in self._layers.items()}


def _attend(
    module: Any, query: Any, key: Any, value: Any, _mask: None, *, memory: Memory, **options: Any
) -> tuple[Any, None]:
    if memory.abandoned:
        raise CancelledError
    held, parts = memory.extend(module.layer_idx, key, value), []
    for rows, seen, mask in memory.blocks:
        keys, values = held.index_select(0, seen).permute(1, 2, 0, 3)[:, None]
        asking = query[:, :, rows]
        if options.get("softcap"):  # which torch's kernel lacks
            eager = sys.modules[type(module).__module__].eager_attention_forward
            parts.append(eager(module, asking, keys, values, mask, **options)[0])
        else:
            parts.append(_fused(asking, keys, values, mask, options.get("scaling")))
    return torch.cat(parts, 1), None


def _fused(query: Any, keys: Any, values: Any, mask: Any, scale: float | None) -> Any:
    """Heads that share keys go in as more rows: CUDA's kernels take a mask or groups, not both."""
    _, heads, rows, width = query.shape
    folded = query.reshape(1, keys.shape[1], -1, width)
    attended = torch.nn.functional.scaled_dot_product_attention(
        folded, keys, values, mask.repeat(1, 1, heads // keys.shape[1], 1), scale=scale
    )
    return attended.reshape(1, heads, rows, -1).transpose(1, 2)


AttentionInterface.register(_NAME, _attend)


@contextmanager
def in_blocks(model: Any) -> Iterator[None]:
    """Within it, the model takes a `memory` in place of a mask and a cache."""
    own = model.config._attn_implementation
    model.config._attn_implementation = _NAME
    try:
        yield
    finally:
        model.config._attn_implementation = own
