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
from tracker.engine.votes.lanes import add, every, exp, lane, larger, load, smaller, store
from tracker.engine.votes.params import FOLDS
from tracker.engine.votes.variances import TILE, tally

TOLERANCE = 1e-3  # a fit ends with the sweep that moves the rewards by less, in root mean square
_MOST_SWEEPS = 500
_LONGEST_STEP = 1.5  # Newton's method can overshoot on a sigmoid's flat ends
_PROBIT = 8 / math.pi  # sigmoid(x) is close to Phi(x / sqrt(_PROBIT))
_LARGEST_VARIANCE = 9.0  # raters who always agree would make it infinite


class PairModel:
    """Fits rewards from comparisons. Each fit starts from the one before, and reuses its arrays."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._no_offset = np.zeros((design.raters.size, FOLDS))
        self._same_opponent = design.same_opponent
        self._mode = np.zeros((2, design.items.size, design.n_groups, FOLDS))
        self._mode[1] = 1.0
        self._fitted = np.empty((2, FOLDS, design.n_groups, design.items.size))

    def train_on(self, training: Floats) -> None:
        """Choose each fold's raters."""
        self._training = training

    def fit(self, group: Index) -> tuple[Floats, Floats]:
        """The rewards by fold, group and item, and the scores that they predict.

        An item's score is its chance to beat an item of the start, less a half.
        """
        design, training, mode = self._design, self._training, self._mode
        scratch = np.empty((2, TILE, design.n_groups, FOLDS))
        found = tally(design.means, design.bounds, group, training, self._no_offset, scratch)
        shared = found.prompt + found.item
        both = shared + found.group
        variance = _reward_variance(both / (1 + self._same_opponent))
        of_items = variance * shared / np.maximum(both, 1e-300)
        priors = np.stack([of_items, variance - of_items])
        _posterior_mode(design.votes, design.bounds, group, training, priors, TOLERANCE, mode)
        # The opponent's spread and the reward's own uncertainty both flatten the sigmoid.
        _predict(mode[0], 1 / np.sqrt(1 + 1.5 * variance / _PROBIT), *self._fitted)
        return self._fitted[0], self._fitted[1]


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
    mode: Floats,
) -> None:
    """Move r and e^r, by item, group and fold, to the mode: a Newton step for each item in turn.

    The step is the shrinkage of ratings, with the curvature for the count. At the mode a group's
    rewards add up to 0 in each prompt; imposing that after each sweep removes the slowest error.
    """
    first, _, rater, score, other = votes
    r, strength, n_groups = mode[0], mode[1], mode.shape[2]
    of_items, of_groups = load(priors, 0), load(priors, 1)
    slope, curvature = np.zeros((n_groups, FOLDS)), np.zeros((n_groups, FOLDS))
    drift = np.zeros((n_groups, FOLDS))
    for _sweep in range(_MOST_SWEEPS):
        moved = every(0.0)
        for p in range(bounds.size - 1):
            items = range(np.uint32(bounds[p]), np.uint32(bounds[p + 1]))
            for i in items:
                for v in range(first[i], first[i + 1]):
                    h, kept = group[rater[v]], load(training, rater[v])
                    own = load(strength, i * n_groups + h)
                    chance = own / (own + load(strength, other[v] * n_groups + h))
                    add(slope, h, kept * (score[v] + 0.5 - chance))
                    add(curvature, h, kept * chance * (1 - chance))
                s = n = every(0.0)
                for g in range(n_groups):
                    count = load(curvature, g)
                    total = load(slope, g) + count * load(r, i * n_groups + g)
                    f = 1 / (1 + of_groups * count)
                    s, n = s + total * f, n + count * f
                    store(slope, g, total)
                    store(curvature, g, f)
                effect = of_items * s / (1 + of_items * n)
                for g in range(n_groups):
                    before = load(r, i * n_groups + g)
                    step = (effect + of_groups * load(slope, g)) * load(curvature, g) - before
                    step = smaller(larger(step, -_LONGEST_STEP), _LONGEST_STEP)
                    moved += step * step
                    store(r, i * n_groups + g, before + step)
                    growth = 1 + step * (1 + 0.5 * step)  # near enough until the prompt is done
                    store(strength, i * n_groups + g, load(strength, i * n_groups + g) * growth)
                    add(drift, g, before + step)
                    store(slope, g, 0.0)
                    store(curvature, g, 0.0)
            for g in range(n_groups):
                shift = load(drift, g) / (bounds[p] - bounds[p + 1])
                store(drift, g, 0.0)
                for i in items:
                    add(r, i * n_groups + g, shift)
                    store(strength, i * n_groups + g, exp(load(r, i * n_groups + g)))
        largest = 0.0
        for k in range(FOLDS):
            largest = max(largest, lane(moved, k))
        if largest <= tolerance**2 * r.size / FOLDS:
            return


@njit(cache=True, error_model="numpy")
def _predict(r: Floats, slope: Floats, rewards: Floats, scores: Floats) -> None:
    n_items, n_groups, _ = r.shape
    for g in range(n_groups):
        for i in range(n_items):
            reward = load(r, i * n_groups + g)
            score = 0.5 - 1 / (1 + exp(reward * load(slope, 0)))
            for k in range(FOLDS):
                rewards[k, g, i], scores[k, g, i] = lane(reward, k), lane(score, k)
