"""Two halves of a questionnaire side by side, each on half of torch's threads.

Between its matrix products a layer does much on one thread, while the others wait. With two lanes,
one lane's products fill those gaps.
"""

import copy
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise
from typing import Any

import torch

from tracker.engine.readers.slots import Tokens
from tracker.engine.readers.tree import Asked, Scores, Tree, in_order, score, shared_length

# Of the tokens. Lanes save about a seventh of the time, which a more uneven split would lose.
_MOST_IN_A_LANE = 0.55


def share_out(model: Any, questions: Asked, batch_size: int | None) -> list[tuple[Tree, Asked]]:
    """One lane or two. A `batch_size` is there to bound memory, so it gets one.

    So does a 16-bit model, whose readings would otherwise move with the number of threads.
    """
    first = Tree(model)
    suits = model.device.type == "cpu" and model.dtype == torch.float32
    suits = suits and not getattr(model, "is_quantized", False)
    if suits and not batch_size and torch.get_num_threads() % 2 == 0:
        order = in_order(questions)
        if cut := _cut([questions[i][0] for i in order], first.pack_tokens):
            halves = ({i: questions[i] for i in half} for half in (order[:cut], order[cut:]))
            return list(zip((first, Tree(_twin(model))), halves, strict=True))
    return [(first, questions)]


def _cut(contexts: Sequence[Tokens], fewest_tokens: int) -> int | None:
    """Where the second lane should start, if anywhere. Both compute the prefix shared there."""
    shared = [shared_length(*pair) for pair in pairwise([(), *contexts])]
    new = (len(context) - n for context, n in zip(contexts, shared, strict=True))
    *before, total = accumulate(new, initial=0)
    longer = [max(done, total - done + n) for done, n in zip(before, shared, strict=True)]
    repays = total >= fewest_tokens and min(longer) <= _MOST_IN_A_LANE * total
    return longer.index(min(longer)) if repays else None


def _twin(model: Any) -> Any:
    """The same weights under other modules, since a pass puts hooks on those."""
    return copy.deepcopy(model, {id(t): t for t in (*model.parameters(), *model.buffers())})


def score_all(lanes: Sequence[tuple[Tree, Asked]], batch_size: int | None) -> Iterator[Scores]:
    """A pack of each lane at a time. Nothing runs while the caller holds a result."""
    packs = [score(tree, questions, batch_size) for tree, questions in lanes]
    if len(packs) == 1:
        yield from packs[0]
        return
    while scores := _side_by_side([tree for tree, _ in lanes], packs):
        yield scores


def _side_by_side(trees: Sequence[Tree], packs: Sequence[Iterator[Scores]]) -> Scores:
    threads = torch.get_num_threads()

    @torch.inference_mode()
    def advance(lane: Iterator[Scores]) -> Scores:
        torch.set_num_threads(threads // len(packs))
        return next(lane, {})

    pool = ThreadPoolExecutor(len(packs))
    try:
        return {i: lp for scores in pool.map(advance, packs) for i, lp in scores.items()}
    except BaseException:
        for tree in trees:
            tree.abandon()  # or Ctrl-C would wait for the whole pack
        raise
    finally:
        pool.shutdown()
        torch.set_num_threads(threads)  # a lane's number is also the default for new threads
