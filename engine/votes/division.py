"""How far the groups' votes differ on each item, as a statistic for the shuffle test."""

import numpy as np
from numba import njit

from tracker.engine.numerics import Floats, Ints
from tracker.engine.votes.design import ByItem, Design, Index

_PRIOR_VOTES = 10  # the weight of all items' variance in one item's


class Divisions:
    """Measures each item's division, under any group labels."""

    def __init__(self, design: Design) -> None:
        self._votes, self._n_groups = design.means, design.n_groups
        n = np.diff(design.means.first).astype(np.int64)
        item, score = design.means.item, design.means.score
        freedom = np.maximum(n - 1, 0)
        squares = (score - (np.bincount(item, score, n.size) / np.maximum(n, 1))[item]) ** 2
        usual = max(squares.sum() / max(freedom.sum(), 1), 1e-6)
        own = np.bincount(item, squares, n.size)
        self._variance = (own + _PRIOR_VOTES * usual) / (freedom + _PRIOR_VOTES)
        self._squares = squares / self._variance[item]

    def under(self, group: Index) -> tuple[Floats, Ints]:
        """For each item, the largest standardised difference of two groups' means, and the groups.

        Those are one number: the higher group times the number of groups, plus the lower.
        A difference counts only as far as it is there both in the votes and
        after each group's overall mean is taken off, so a lenient group divides no item.
        A vote's variance is its item's times its group's, so a noisy group divides none either.
        """
        return _divisions(self._votes, group, self._n_groups, self._variance, self._squares)


@njit(cache=True, error_model="numpy")
def _divisions(
    votes: ByItem, group: Index, n_groups: int, of_item: Floats, squares: Floats
) -> tuple[Floats, Ints]:
    _, item, rater, score, _ = votes
    means, counts = np.zeros((n_groups, of_item.size)), np.zeros((n_groups, of_item.size))
    totals = np.zeros((n_groups, 3))
    for v in range(rater.size):
        g = group[rater[v]]
        means[g, item[v]] += score[v]
        counts[g, item[v]] += 1
        totals[g, 0] += 1
        totals[g, 1] += score[v]
        totals[g, 2] += squares[v]
    level, variances = totals[:, 1] / totals[:, 0], counts
    for h in range(n_groups):
        of_group = max(totals[h, 2] / totals[h, 0], 1e-6)
        for i in range(of_item.size):
            means[h, i] /= max(counts[h, i], 1.0)
            variances[h, i] = of_group * of_item[i] / counts[h, i]  # infinite without a vote
    sizes, groups = np.zeros(of_item.size), np.zeros(of_item.size, np.int64)
    for a in range(n_groups):
        for b in range(a):
            ahead, behind = max(level[a] - level[b], 0.0), max(level[b] - level[a], 0.0)
            for i in range(sizes.size):
                gap = means[a, i] - means[b, i]
                size = max(gap - ahead, -gap - behind) / np.sqrt(variances[a, i] + variances[b, i])
                pair = a * n_groups + b if gap > 0 else b * n_groups + a
                groups[i] = pair if size > sizes[i] else groups[i]
                sizes[i] = max(sizes[i], size)
    return sizes, groups
