"""Whether the groups judged the same items, without which their gains cannot be compared.

A group's gain on items that it never saw is borrowed from the others. Shuffled labels hide that,
since shuffled groups have seen the same items, so a gap would be found between equal tastes.
"""

import numpy as np

from tracker.engine.numerics import Floats, Ints
from tracker.engine.verdict import Verdict
from tracker.engine.votes.audit import FORM
from tracker.engine.votes.params import Votes

_NEEDED = 0.75  # of the overlap that shuffled groups have
_SHUFFLES, _STANDARD_DEVIATIONS = 20, 4


def same_items(votes: Votes) -> Verdict:
    """No group's votes overlap with the others' clearly and much less than by chance.

    The overlap is the sum over items of the lesser of two shares: the item's share of the group's
    votes, and of the other raters' votes.
    """
    rng = np.random.default_rng(0)
    own = _overlaps(votes, votes.group)
    shuffled = np.array([_overlaps(votes, rng.permutation(votes.group)) for _ in range(_SHUFFLES)])
    usual = shuffled.mean(axis=0)
    needed = np.minimum(_NEEDED * usual, usual - _STANDARD_DEVIATIONS * shuffled.std(axis=0))
    evidence = {"overlap": own.tolist(), "overlap_needed": np.maximum(needed, 0).tolist()}
    return Verdict(FORM, "same_items", bool((own >= needed).all()), evidence)


def _overlaps(votes: Votes, group: Ints) -> Floats:
    n_groups, n_items = votes.n_groups, votes.prompt.size
    first = (group * n_items)[votes.rater]
    sides = [votes.item] if votes.other is None else [votes.item, votes.other]
    counts = np.sum([np.bincount(first + x, minlength=n_groups * n_items) for x in sides], axis=0)
    own = counts.reshape(n_groups, n_items)
    others = own.sum(axis=0) - own
    ours, theirs = (x / x.sum(axis=1, keepdims=True) for x in (own, others))
    return np.asarray(np.minimum(ours, theirs).sum(axis=1))
