"""Forward passes over many token sequences that compute each shared prefix once.

The sequences form a tree. Its nodes go through the model in packs, as one unpadded row: a mask lets
each token see its own ancestors alone, and its position is its depth. So every token meets exactly
what a plain pass over its own sequence would show it.
"""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import DynamicCache

from tracker.engine.readers.slots import Tokens

# Enough for efficient matrix products; more would waste attention on masked pairs.
_PACK_TOKENS = {"cpu": 384}
_PACK_TOKENS_ELSEWHERE = 2048

# Architectures whose attention follows the mask and the positions given, and nothing else. A test
# holds each one to a plain pass. Others (ALiBi, recurrent layers) get a plain pass per sequence.
ARCHITECTURES = (
    *("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "smollm3", "olmo2", "granite"),
    *("gemma", "gemma2", "gemma3_text", "phi", "phi3", "gpt2", "gpt_neox"),
)


def can_pack(model: Any, longest: int) -> bool:
    """Past a sliding window, or where rotary frequencies change with length, it cannot."""
    config = model.config
    rope = getattr(config, "rope_parameters", None) or {}
    bounds = getattr(config, "sliding_window", None), rope.get("original_max_position_embeddings")
    return config.model_type in ARCHITECTURES and all(longest <= b for b in bounds if b)


class Tree:
    """The keys and values of the nodes computed so far. A node is its place in that cache."""

    def __init__(self, model: Any) -> None:
        self._model, self._cache = model, DynamicCache()
        renamed = "cache" in inspect.signature(model.forward).parameters
        self._cache_argument = {"cache" if renamed else "past_key_values": self._cache}
        self.pack_tokens = _PACK_TOKENS.get(model.device.type, _PACK_TOKENS_ELSEWHERE)
        self._size = 0
        self._tokens: list[int] = []  # of the nodes that wait for `run`
        self._paths: list[list[int]] = []
        self.computed = 0

    @property
    def waiting(self) -> int:
        return len(self._tokens)

    def grow(self, path: list[int], tokens: Sequence[int]) -> list[int]:
        """Hang tokens under a path from the root, and return the longer path."""
        for token in tokens:
            path = [*path, self._size + self.waiting]
            self._tokens.append(token)
            self._paths.append(path)
        return path

    def run(self, wanted: Sequence[int]) -> Any:
        """Compute the waiting nodes. Returns the next token's log-probabilities after `wanted`."""
        model, device = self._model, self._model.device
        depths = torch.tensor([len(path) for path in self._paths])
        mask = torch.full(
            (self.waiting, self._size + self.waiting),
            torch.finfo(model.dtype).min,
            dtype=model.dtype,
        )
        seen = torch.tensor([node for path in self._paths for node in path])
        mask[torch.arange(self.waiting).repeat_interleave(depths), seen] = 0
        logits = model(
            input_ids=torch.tensor([self._tokens], device=device),
            position_ids=(depths - 1)[None].to(device),
            attention_mask=mask[None, None].to(device),
            **self._cache_argument,
            use_cache=True,
            logits_to_keep=torch.tensor(wanted, dtype=torch.long, device=device) - self._size,
        ).logits[0]
        self._size += self.waiting
        self.computed += self.waiting
        self._tokens, self._paths = [], []
        return logits.float().log_softmax(-1)

    def keep(self, path: list[int]) -> list[int]:
        """Forget every node but those of one path, and return it as it is now numbered."""
        places = torch.tensor(path, dtype=torch.long, device=self._model.device)
        for layer in self._cache.layers:
            layer.keys, layer.values = layer.keys[:, :, places], layer.values[:, :, places]
        self._size = len(path)
        return list(range(len(path)))


def shared_length(first: Tokens, second: Tokens) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((i for i, (x, y) in pairs if x != y), min(len(first), len(second)))


def score(
    tree: Tree, questions: Sequence[tuple[Tokens, Sequence[Tokens]]], batch_size: int | None = None
) -> Iterator[dict[int, list[float]]]:
    """For each (context, answers), by its place: each answer's log-probability, all tokens counted.

    A pack takes whole questions, `batch_size` of them, or by default until it has enough tokens.
    """
    order = sorted(range(len(questions)), key=lambda i: questions[i][0])
    path: list[int] = []
    reads: list[tuple[int, int, int, int]] = []  # question, answer, node, next token
    before: Tokens = ()
    for done, i in enumerate(order, 1):
        context, answers = questions[i]
        # The last token is computed anew, since only waiting nodes give logits.
        shared = min(shared_length(before, context), len(context) - 1)
        path, before = tree.grow(path[:shared], context[shared:]), context
        branches: dict[Tokens, list[int]] = {(): path}
        for a, answer in enumerate(answers):
            for n, token in enumerate(answer):
                if answer[:n] not in branches:
                    branches[answer[:n]] = tree.grow(branches[answer[: n - 1]], answer[n - 1 : n])
                reads.append((i, a, branches[answer[:n]][-1], token))
        full = done % batch_size == 0 if batch_size else tree.waiting >= tree.pack_tokens
        if full or done == len(order):
            rows = {node: row for row, node in enumerate(sorted({read[2] for read in reads}))}
            places = [rows[read[2]] for read in reads], [read[3] for read in reads]
            values = tree.run(list(rows))[places].tolist()
            sums = {read[0]: [0.0] * len(questions[read[0]][1]) for read in reads}
            for (question, a, _, _), value in zip(reads, values, strict=True):
                sums[question][a] += value
            path, reads = tree.keep(path), []
            yield sums
