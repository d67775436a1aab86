"""Each group's rewards from ratings, by empirical Bayes.

A rating is the group's level + the rater's leniency + the prompt's effect + the item's + the
group's own taste for the item + noise. The reward is the posterior mean without the leniency: a
group's mean is shrunk towards the item's over all groups, that towards the prompt's, and that
towards the overall mean, each by as much as its votes are few and the level's variance is small.
"""

import numpy as np
from numba import njit

from tracker.engine.numerics import Floats, Ints
from tracker.engine.votes.design import ByItem, Design, Index
from tracker.engine.votes.params import FOLDS
from tracker.engine.votes.variances import Variances, tally

_SWEEPS = 4  # of backfitting between raters and items; more would hardly change a reward
_LEAST_NOISE = 0.01  # as a share of the variance
_TINY = 1e-12  # beside standardised ratings


class RatingModel:
    """Fits rewards for one set of training raters, under any group labels."""

    def __init__(self, design: Design, training: Floats) -> None:
        self._design, self._training = design, training
        votes = design.votes
        self._counts = np.bincount(votes.rater, minlength=len(training)).astype(float)
        self._totals = np.bincount(votes.rater, votes.score, len(training))
        squares = np.bincount(votes.rater, votes.score**2, len(training))
        self._leniency = _leniency(votes, training, self._counts, self._totals, squares)
        self._cells = np.empty((2, design.items.size, design.n_groups, FOLDS))

    def fit(self, group: Index) -> tuple[Floats, Floats]:
        """The rewards by fold, group and item, and the votes that they predict: the same."""
        design, training, (sums, counts) = self._design, self._training, self._cells
        level, offset = _levels(
            group, design.n_groups, training, self._leniency, self._counts, self._totals
        )
        variances = tally(design.votes, design.bounds, group, training, offset, sums, counts)
        rewards = np.empty((FOLDS, design.n_groups, design.items.size))
        _shrink(design.bounds, sums, counts, variances, level, rewards)
        return rewards, rewards


@njit(cache=True, error_model="numpy")
def _leniency(
    votes: ByItem, training: Floats, counts: Floats, totals: Floats, squares: Floats
) -> Floats:
    """Each rater's shrunk effect in each fold, in a model of crossed raters and items."""
    first, rater, score, _ = votes
    n_items, n_raters = first.size - 1, counts.size
    mean, of_items, of_raters = np.zeros(FOLDS), np.zeros(FOLDS), np.zeros(FOLDS)
    total = np.zeros(FOLDS)
    for k in range(FOLDS):
        n = s = products = weights = 0.0
        for u in range(n_raters):
            n, s = n + training[u, k] * counts[u], s + training[u, k] * totals[u]
        mean[k] = m = s / n
        for u in range(n_raters):
            if training[u, k]:
                own = squares[u] - 2 * m * totals[u] + counts[u] * m * m
                products += ((totals[u] - counts[u] * m) ** 2 - own) / counts[u]
                weights += counts[u] - 1
                total[k] += own / n
        of_raters[k] = max(products / max(weights, 1.0), 0.0)

    seen, item, pairs = np.zeros((n_items, FOLDS)), np.zeros((2, FOLDS)), np.zeros(FOLDS)
    for i in range(n_items):
        for v in range(first[i], first[i + 1]):
            for k in range(FOLDS):
                y = (score[v] - mean[k]) * training[rater[v], k]
                seen[i, k] += training[rater[v], k]
                item[0, k] += y
                item[1, k] += y * y
        for k in range(FOLDS):
            of_items[k] += (item[0, k] ** 2 - item[1, k]) / max(seen[i, k], 1.0)
            pairs[k] += max(seen[i, k] - 1, 0.0)
            item[0, k] = item[1, k] = 0.0
    for k in range(FOLDS):
        shared = max(of_items[k] / max(pairs[k], 1.0), 0.0)
        noise = max(total[k] - shared - of_raters[k], _LEAST_NOISE * total[k], _TINY)
        of_items[k], of_raters[k] = shared / noise, of_raters[k] / noise

    leniency, explained = np.zeros((n_raters, FOLDS)), np.zeros((n_raters, FOLDS))
    effect = np.zeros(FOLDS)
    for _sweep in range(_SWEEPS):
        for i in range(n_items):
            for v in range(first[i], first[i + 1]):
                u, x = rater[v], score[v]
                for k in range(FOLDS):
                    effect[k] += (x - mean[k] - leniency[u, k]) * training[u, k]
            for k in range(FOLDS):
                effect[k] *= of_items[k] / (1 + of_items[k] * seen[i, k])
            for v in range(first[i], first[i + 1]):
                for k in range(FOLDS):
                    explained[rater[v], k] += effect[k]
            for k in range(FOLDS):
                effect[k] = 0.0
        for u in range(n_raters):
            for k in range(FOLDS):
                rest = totals[u] - counts[u] * mean[k] - explained[u, k]
                leniency[u, k] = rest * of_raters[k] / (1 + of_raters[k] * counts[u])
                explained[u, k] = 0.0
    return leniency


@njit(cache=True, error_model="numpy")
def _levels(
    group: Index, n_groups: int, training: Floats, leniency: Floats, counts: Floats, totals: Floats
) -> tuple[Floats, Floats]:
    """Each group's mean vote, and the offset of each rater that centres the group's votes."""
    n, level = np.zeros((n_groups, FOLDS)), np.zeros((n_groups, FOLDS))
    lenient, offset = np.zeros((n_groups, FOLDS)), np.empty_like(leniency)
    for u in range(group.size):
        for k in range(FOLDS):
            n[group[u], k] += training[u, k] * counts[u]
            level[group[u], k] += training[u, k] * totals[u]
            lenient[group[u], k] += training[u, k] * counts[u] * leniency[u, k]
    for g in range(n_groups):
        for k in range(FOLDS):
            level[g, k] /= max(n[g, k], 1.0)
            lenient[g, k] /= max(n[g, k], 1.0)
    for u in range(group.size):
        for k in range(FOLDS):
            offset[u, k] = level[group[u], k] + leniency[u, k] - lenient[group[u], k]
    return level, offset


@njit(cache=True, error_model="numpy")
def _shrink(
    bounds: Ints, sums: Floats, counts: Floats, variances: Variances, level: Floats, out: Floats
) -> None:
    """Write the posterior means: the evidence goes up the levels, and the estimates come down.

    With v a level's variance over the noise's, a sum s of n votes passes up as s f and n f, where
    f = 1 / (1 + v n). Given the level above, a, the estimate is (a + v s) f.
    """
    n_items, n_groups, _ = sums.shape
    v = np.empty((3, FOLDS))
    for k in range(FOLDS):
        prompt, item, group = variances.prompt[k], variances.item[k], variances.group[k]
        total = variances.total[k]
        noise = max(total - prompt - item - group, _LEAST_NOISE * total, _TINY)
        v[0, k], v[1, k], v[2, k] = prompt / noise, item / noise, group / noise
    own, above = np.empty((n_items, FOLDS, 2)), np.zeros((2, FOLDS))
    for p in range(bounds.size - 1):
        items = range(np.uint32(bounds[p]), np.uint32(bounds[p + 1]))
        for i in items:
            for k in range(FOLDS):
                s = n = 0.0
                for g in range(n_groups):
                    f = 1 / (1 + v[2, k] * counts[i, g, k])
                    s, n = s + sums[i, g, k] * f, n + counts[i, g, k] * f
                    counts[i, g, k] = f
                f = 1 / (1 + v[1, k] * n)
                own[i, k, 0], own[i, k, 1] = v[1, k] * s, f
                above[0, k] += s * f
                above[1, k] += n * f
        for k in range(FOLDS):
            above[0, k] *= v[0, k] / (1 + v[0, k] * above[1, k])
        for i in items:
            for k in range(FOLDS):
                a = (above[0, k] + own[i, k, 0]) * own[i, k, 1]
                for g in range(n_groups):
                    out[k, g, i] = level[g, k] + (a + v[2, k] * sums[i, g, k]) * counts[i, g, k]
        for k in range(FOLDS):
            above[0, k] = above[1, k] = 0.0
