"""An order of raters and items that follows from the votes alone.

Folds are drawn in this order, so a result depends neither on the order of a file's rows nor on the
spelling of its ids. It comes from colour refinement: each rater's hash is mixed from the hashes of
the items that they voted on, and each item's from its raters'. Raters whose hashes still agree
after the last round keep their given order; they nearly always cast the very same votes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.engine.numerics import Floats, Ints
from tracker.engine.votes.params import Votes

Hashes = NDArray[np.uint64]
_ROUNDS = 4


class Order(NamedTuple):
    """The raters' numbers and the items' in their order, and a hash of each rater's group."""

    raters: Ints
    items: Ints  # those of a prompt stand together
    group_hash: Hashes


def both_ways(votes: Votes) -> tuple[Ints, Ints, Floats, Ints]:
    """Rater, item, score and opponent. A comparison appears once for each of its items.

    Its score is 1/2 for a win and -1/2 for a loss. A rating's opponent is its own item.
    """
    if votes.other is None:
        return votes.rater, votes.item, votes.value, votes.item
    score = np.concatenate([votes.value - 0.5, 0.5 - votes.value])
    items = votes.item, votes.other
    return np.tile(votes.rater, 2), np.concatenate(items), score, np.concatenate(items[::-1])


def canonical_order(votes: Votes) -> Order:
    """Order raters and items by what they voted and received, whatever their numbers are."""
    rater, item, score, other = both_ways(votes)
    # Ranks stand for the scores, so that a change of units changes no fold.
    vote = _mix(np.unique(score, return_inverse=True)[1].astype(np.uint64))
    raters, items = np.zeros(votes.group.size, np.uint64), np.zeros(votes.prompt.size, np.uint64)

    def refined_items() -> Hashes:
        own = _sums(item, _mix(vote + raters[rater]) + _mix(vote ^ items[other]), items.size)
        return _mix(own + _shared(votes.prompt, own))

    for _ in range(_ROUNDS):
        items = refined_items()
        own = _sums(rater, _mix(vote + items[item]), raters.size)
        raters = _mix(own + _shared(votes.group, own))
    order, group_hash = np.argsort(raters, kind="stable"), _shared(votes.group, raters)
    raters[order] = _mix(np.arange(order.size, dtype=np.uint64))
    items = refined_items()
    return Order(order, np.lexsort((items, votes.prompt, _shared(votes.prompt, items))), group_hash)


def fingerprints(votes: Votes) -> Hashes:
    """A hash of each rater's votes, for items whose numbers are settled."""
    rater, item, score, other = both_ways(votes)
    items = _mix(_mix(item.astype(np.uint64)) + other.astype(np.uint64))
    return _sums(rater, _mix(items + (score + 0.0).view(np.uint64)), votes.group.size)


def _mix(x: Hashes) -> Hashes:
    """SplitMix64's mixing function."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def _sums(index: Ints, hashes: Hashes, size: int) -> Hashes:
    total = np.zeros(size, np.uint64)
    np.add.at(total, index, hashes)
    return total


def _shared(index: Ints, hashes: Hashes) -> Hashes:
    """For each member, a hash of all the members with its index."""
    return _mix(_sums(index, _mix(hashes), int(index.max()) + 1))[index]
