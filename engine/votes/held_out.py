"""Scoring curated masses by the votes of raters whom the curation never saw.

The target is a group's true gain: sum_i (p(i) - p0(i)) m(i), averaged over the folds, where m(i) is
the mean vote of the group's whole population on item i.

With a few votes an item, most curated items have no held-out vote from a given group. They are not
missing at random: an item with none kept all its votes for the fit, so it is curated most surely.
A weighted mean of the held-out votes alone would miss them, and understate the gain. So the
estimate is doubly robust: the gain that the fitted rewards predict, plus the gain in the held-out
votes' errors of prediction,

    sum_i (p(i) - p0(i)) predicted(i) + sum w p e / sum w p - sum w p0 e / sum w p0,

with e = vote - predicted, and w = 1 / the number of the group's votes on the item. The prediction
cancels as far as items have held-out votes, and whatever the fit took from noise is taken off
again by the errors. A comparison is weighted by that number for both of its items.
"""

import numpy as np
from numba import njit

from tracker.engine.numerics import Floats, Ints
from tracker.engine.votes.design import ByItem, Design, Panel
from tracker.engine.votes.params import FOLDS


class Scorer:
    """One panel's held-out votes, beside the predictions by fold, group and item."""

    def __init__(self, design: Design, panel: Panel, predicted: Floats) -> None:
        self._data = design.votes, design.bounds, panel, predicted
        self._is_pairs, self._sizes = design.is_pairs, design.sizes
        self._weights, self._errors = _errors(*self._data, design.is_pairs)

    def gains(self, masses: Floats) -> tuple[Floats, Floats]:
        """Each group's gain under each fold's masses, and its variance given the fits."""
        votes, _, panel, predicted = self._data
        found, variance = _correction(
            votes, self._sizes, panel, predicted.shape[1], self._weights, self._errors, masses
        )
        return found + _predicted_gain(self._sizes, predicted, masses), variance

    def squared_errors(self) -> Floats:
        """By group, the held-out votes' squared errors under a constant, and under the rewards.

        The constant is the prompt's mean prediction, since curation compares within prompts.
        """
        return _squared_errors(*self._data, self._is_pairs)


@njit(cache=True, error_model="numpy")
def _errors(
    votes: ByItem, bounds: Ints, panel: Panel, predicted: Floats, is_pairs: bool
) -> tuple[Floats, Floats]:
    """Each vote's weight, and its error of prediction in the fold that holds it out."""
    first, item, rater, score, other = votes
    group, fold, present = panel
    n_groups, n_items = predicted.shape[1:]
    shown = np.zeros((n_items, n_groups))
    weights, errors = np.empty(rater.size), np.empty(rater.size)
    for v in range(rater.size):
        shown[item[v], group[rater[v]]] += present[rater[v]]
    for v in range(rater.size):
        u, i = rater[v], item[v]
        g, k = group[u], fold[u]
        times, errors[v] = shown[i, g], score[v] - predicted[k, g, i]
        if is_pairs:
            times *= shown[other[v], g]
            errors[v] += predicted[k, g, other[v]]
        weights[v] = present[u] / max(times, 1.0)
    if is_pairs:
        total = np.zeros(n_groups)
        for p in range(bounds.size - 1):
            n, inside = bounds[p + 1] - bounds[p], range(first[bounds[p]], first[bounds[p + 1]])
            for g in range(n_groups):
                total[g] = 1e-300
            for v in inside:
                total[group[rater[v]]] += weights[v]
            for v in inside:
                weights[v] = weights[v] * n / total[group[rater[v]]]
                errors[v] *= 1 - 1 / n  # otherwise the item meets itself, and ties
    return weights, errors


@njit(cache=True, error_model="numpy", fastmath={"reassoc"})
def _predicted_gain(sizes: Floats, predicted: Floats, masses: Floats) -> Floats:
    gains = np.zeros(predicted.shape[1])
    for k in range(FOLDS):
        for g in range(gains.size):
            total = 0.0
            for i in range(sizes.size):
                total += (sizes[i] * masses[k, i] - 1) * predicted[k, g, i]
            gains[g] += total / (FOLDS * masses.shape[1])
    return gains


@njit(cache=True, error_model="numpy")
def _correction(
    votes: ByItem,
    sizes: Floats,
    panel: Panel,
    n_groups: int,
    weights: Floats,
    errors: Floats,
    masses: Floats,
) -> tuple[Floats, Floats]:
    """By group, the gain in the errors, and the sum of its raters' squared influences on that."""
    _, item, rater, _, _ = votes
    group, fold, _ = panel
    # For each rater and each group: the sums of w p e, w p, w p0 e and w p0.
    sums, totals = np.zeros((group.size, 4)), np.zeros((n_groups, 4))
    for v in range(rater.size):
        u, w, e = rater[v], weights[v], errors[v]
        curated = w * sizes[item[v]] * masses[fold[u], item[v]]
        sums[u, 0] += curated * e
        sums[u, 1] += curated
        sums[u, 2] += w * e
        sums[u, 3] += w
    for u in range(group.size):
        for j in range(4):
            totals[group[u], j] += sums[u, j]
    gains, variances = np.zeros(n_groups), np.zeros(n_groups)
    for g in range(n_groups):
        totals[g, 1], totals[g, 3] = 1 / max(totals[g, 1], 1e-300), 1 / max(totals[g, 3], 1e-300)
        totals[g, 0] *= totals[g, 1]
        totals[g, 2] *= totals[g, 3]
        gains[g] = totals[g, 0] - totals[g, 2]
    for u in range(group.size):
        h = group[u]
        after = (sums[u, 0] - totals[h, 0] * sums[u, 1]) * totals[h, 1]
        before = (sums[u, 2] - totals[h, 2] * sums[u, 3]) * totals[h, 3]
        variances[h] += (after - before) ** 2
    return gains, variances


@njit(cache=True, error_model="numpy")
def _squared_errors(
    votes: ByItem, bounds: Ints, panel: Panel, predicted: Floats, is_pairs: bool
) -> Floats:
    first, _, rater, score, other = votes
    group, fold, present = panel
    n_groups = predicted.shape[1]
    found, constant = np.zeros((2, n_groups)), np.zeros((FOLDS, n_groups))
    for p in range(bounds.size - 1):
        items = range(np.uint32(bounds[p]), np.uint32(bounds[p + 1]))
        for k in range(0 if is_pairs else FOLDS):
            for g in range(n_groups):
                total = 0.0
                for i in items:
                    total += predicted[k, g, i]
                constant[k, g] = total / (bounds[p + 1] - bounds[p])
        for i in items:
            for v in range(first[i], first[i + 1]):
                u = rater[v]
                h, own = group[u], fold[u]
                guess = predicted[own, h, i]
                if is_pairs:
                    guess = min(max(guess - predicted[own, h, other[v]], -0.5), 0.5)
                found[0, h] += present[u] * (score[v] - constant[own, h]) ** 2
                found[1, h] += present[u] * (score[v] - guess) ** 2
    return found
