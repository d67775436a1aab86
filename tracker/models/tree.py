"""Forward passes over many token sequences that compute each shared prefix once.

The sequences form a tree. Its nodes go through the model in packs, as one unpadded row: a mask lets
each token see its own ancestors alone, and its position is its depth. So every token sees exactly
what it would in a plain pass over its own sequence.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tracker.models.attention import KeyValueCache, block, in_blocks
from tracker.models.precision import fine_logits
from tracker.models.slots import Tokens

Asked = Mapping[int, tuple[Tokens, Sequence[Tokens]]]  # by number: a context, and its answers
Scores = dict[int, list[float]]

# Tokens in a pass, and in a block of attention. A GPU prefers one large kernel to less arithmetic.
_SIZES = {"cpu": (1024, 64)}
_SIZES_ELSEWHERE = 2048, 4096

# Architectures whose attention follows the mask and the positions given, and nothing else. A test
# holds each one to a plain pass. Others (ALiBi, recurrent layers) get a plain pass per sequence.
ARCHITECTURES = (
    *("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "smollm3", "olmo2", "granite"),
    *("gemma", "gemma2", "gemma3_text", "phi", "phi3", "gpt2", "gpt_neox"),
)


def can_pack(model: Any, longest: int) -> bool:
    """Whether prompts of this length can share prefixes in this model.

    They cannot past a sliding window, or where rotary frequencies change with length.
    """
    config = model.config
    rope = getattr(config, "rope_parameters", None) or {}
    bounds = getattr(config, "sliding_window", None), rope.get("original_max_position_embeddings")
    spread = len({weight.device for weight in model.parameters()}) > 1  # a mask lies on one device
    return (
        not spread and config.model_type in ARCHITECTURES and all(longest <= b for b in bounds if b)
    )


class Tree:
    """The tokens of many prompts, in which a prefix that they share is one chain of nodes.

    Nodes are numbered in the order in which they were added.
    """

    def __init__(self, model: Any) -> None:
        self._model, self._memory = model, KeyValueCache()
        self.pack_tokens, self._block = _SIZES.get(model.device.type, _SIZES_ELSEWHERE)
        self._size = 0
        self._tokens: list[int] = []  # of the nodes that wait for `run`
        self._new_paths: list[tuple[list[int], int]] = []  # their paths, and how many nodes are new
        self.computed = 0

    @property
    def waiting(self) -> int:
        return len(self._tokens)

    def grow(self, path: list[int], tokens: Sequence[int]) -> list[int]:
        """Append tokens to a path from the root, and return the longer path."""
        first = self._size + self.waiting
        path = [*path, *range(first, first + len(tokens))]
        self._tokens += tokens
        self._new_paths.append((path, len(tokens)))
        return path

    def run(self, wanted: Sequence[int], kept: Sequence[int] | None = None) -> Any:
        """Compute the waiting nodes. Returns the next token's log-probabilities after `wanted`.

        Given a path to be `kept`, it forgets the other nodes and numbers these anew from 0.
        """
        model, device = self._model, self._model.device
        sees = self._ancestry()
        blocks = [block(sees[i : i + self._block], model) for i in range(0, len(sees), self._block)]
        self._memory.plan(blocks, None if kept is None else torch.tensor(kept, device=device))
        rows = torch.tensor(wanted, dtype=torch.long, device=device) - self._size
        with in_blocks(model), fine_logits(model):
            logits = model(
                input_ids=torch.tensor([self._tokens], device=device),
                position_ids=torch.tensor(sees.sum(1) - 1, device=device)[None],
                memory=self._memory,
                use_cache=False,
                logits_to_keep=rows,
            ).logits[0]
        self._size = self._size + self.waiting if kept is None else len(kept)
        self.computed += self.waiting
        self._tokens, self._new_paths = [], []
        return logits.float().log_softmax(-1)

    def _ancestry(self) -> NDArray[np.bool_]:
        """Waiting nodes by all nodes: whether the first is the second, or descends from it."""
        sees, row = np.zeros((self.waiting, self._size + self.waiting), bool), 0
        for path, new in self._new_paths:
            sees[row : row + new, path] = np.tri(new, len(path), len(path) - new, dtype=bool)
            row += new
        return sees


def shared_length(first: Tokens, second: Tokens) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((i for i, (x, y) in pairs if x != y), min(len(first), len(second)))


def score(tree: Tree, questions: Asked, batch_size: int | None = None) -> Iterator[Scores]:
    """For each question, each answer's log-probability, all its tokens counted.

    A pack takes whole questions, `batch_size` of them, or by default until it has enough tokens.
    """
    order = sorted(questions, key=lambda i: questions[i][0])  # shared prefixes become neighbours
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
            values = tree.run(list(rows), path)[places].tolist()
            sums = {read[0]: [0.0] * len(questions[read[0]][1]) for read in reads}
            for (question, a, _, _), value in zip(reads, values, strict=True):
                sums[question][a] += value
            path, reads = list(range(len(path))), []
            yield sums
