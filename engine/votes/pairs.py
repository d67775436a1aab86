"""Each group's rewards from pairwise comparisons, by a two-level Bradley-Terry model.

Group g prefers a to b with the chance sigmoid(r_g(a) - r_g(b)), and a tie counts as half a win.
The reward r_g is an effect of the item plus the group's own taste, both with normal priors, and
the fit is the posterior mode. The priors' variances come from how far different raters agree on
which items win.
"""

import math

import numpy as np
from numba import njit

from tracker.engine.numerics import Floats, Ints
from tracker.engine.votes.design import ByItem, Design, Index
from tracker.engine.votes.params import FOLDS
from tracker.engine.votes.variances import tally

TOLERANCE = 1e-3  # a fit ends with the sweep that moves the rewards by less, in root mean square
_MOST_SWEEPS = 500
_LONGEST_STEP = 1.5  # Newton's method can overshoot on a sigmoid's flat ends
_PROBIT = 8 / math.pi  # sigmoid(x) is close to Phi(x / sqrt(_PROBIT))
_LARGEST_VARIANCE = 9.0  # raters who always agree would make it infinite


class PairModel:
    """Fits rewards for one set of training raters, under any group labels."""

    def __init__(self, design: Design, training: Floats) -> None:
        self._design, self._training = design, training
        self._no_offset = np.zeros(training.shape)
        self._cells = np.empty((2, design.items.size, design.n_groups, FOLDS))

    def fit(self, group: Index) -> tuple[Floats, Floats]:
        """The rewards by fold, group and item, and the scores that they predict.

        An item's score is its chance to beat an item of the start, less a half.
        """
        design, training, (one, two) = self._design, self._training, self._cells
        found = tally(design.means, design.bounds, group, training, self._no_offset, one, two)
        shared = found.prompt + found.item
        both = shared + found.group
        variance = _reward_variance(both / (1 + design.same_opponent))
        of_items = variance * shared / np.maximum(both, 1e-300)
        priors = np.stack([of_items, variance - of_items])
        _posterior_mode(design.votes, design.bounds, group, training, priors, TOLERANCE, one, two)
        rewards = np.ascontiguousarray(one.T)
        # The opponent's spread and the reward's own uncertainty both flatten the sigmoid.
        scores = rewards * (0.5 / np.sqrt(1 + 1.5 * variance / _PROBIT))[:, None, None]
        return rewards, np.multiply(np.tanh(scores, out=scores), 0.5, out=scores)


def _reward_variance(of_scores: Floats) -> Floats:
    """The variance v of normal rewards, from that of the items' chances to win.

    The latter is arcsin(v / (2 v + 8 / pi)) / (2 pi), which tends to 1/12.
    """
    s = np.sin(2 * np.pi * np.minimum(of_scores, 1 / 12))
    return np.minimum(_PROBIT * s / np.maximum(1 - 2 * s, 1e-9), _LARGEST_VARIANCE)


@njit(cache=True, error_model="numpy")
def _posterior_mode(
    votes: ByItem,
    bounds: Ints,
    group: Index,
    training: Floats,
    priors: Floats,
    tolerance: float,
    r: Floats,
    strength: Floats,
) -> None:
    """Fill in r and e^r, by item, group and fold, with a Newton step for one item after another.

    The step is the shrinkage of ratings, with the curvature for the count. At the mode a group's
    rewards add up to 0 in each prompt; imposing that after each sweep removes the slowest error.
    """
    first, rater, score, other = votes
    n_groups = r.shape[1]
    r[:], strength[:] = 0.0, 1.0
    slope, curvature = np.zeros((n_groups, FOLDS)), np.zeros((n_groups, FOLDS))
    drift = np.zeros((n_groups, FOLDS))
    for _ in range(_MOST_SWEEPS):
        moved = 0.0
        for p in range(bounds.size - 1):
            items = range(np.uint32(bounds[p]), np.uint32(bounds[p + 1]))
            for i in items:
                for v in range(first[i], first[i + 1]):
                    u, j, won = rater[v], other[v], score[v] + 0.5
                    h = group[u]
                    for k in range(FOLDS):
                        chance = strength[i, h, k] / (strength[i, h, k] + strength[j, h, k])
                        slope[h, k] += training[u, k] * (won - chance)
                        curvature[h, k] += training[u, k] * chance * (1 - chance)
                for k in range(FOLDS):
                    s = n = 0.0
                    for g in range(n_groups):
                        slope[g, k] += curvature[g, k] * r[i, g, k]
                        f = 1 / (1 + priors[1, k] * curvature[g, k])
                        s, n = s + slope[g, k] * f, n + curvature[g, k] * f
                        curvature[g, k] = f
                    a = priors[0, k] * s / (1 + priors[0, k] * n)
                    for g in range(n_groups):
                        step = (a + priors[1, k] * slope[g, k]) * curvature[g, k] - r[i, g, k]
                        step = min(max(step, -_LONGEST_STEP), _LONGEST_STEP)
                        r[i, g, k] += step
                        drift[g, k] += r[i, g, k]
                        moved += step * step
                        slope[g, k] = curvature[g, k] = 0.0
                for g in range(n_groups):
                    for k in range(FOLDS):
                        strength[i, g, k] = math.exp(r[i, g, k])
            for g in range(n_groups):
                for k in range(FOLDS):
                    drift[g, k] /= bounds[p + 1] - bounds[p]
                    slope[g, k] = math.exp(-drift[g, k])
            for i in items:
                for g in range(n_groups):
                    for k in range(FOLDS):
                        r[i, g, k] -= drift[g, k]
                        strength[i, g, k] *= slope[g, k]
            for g in range(n_groups):
                for k in range(FOLDS):
                    drift[g, k] = slope[g, k] = 0.0
        if moved <= tolerance**2 * r.size:
            return
