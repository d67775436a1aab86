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
from tracker.engine.votes.lanes import add, every, lane, larger, load, store
from tracker.engine.votes.params import FOLDS
from tracker.engine.votes.variances import Variances, tally

_SWEEPS = 4  # of backfitting between raters and items; more would hardly change a reward
_LEAST_NOISE = 0.01  # as a share of the variance
_TINY = 1e-12  # beside standardised ratings


class RatingModel:
    """Fits rewards from ratings. Each fit reuses the arrays of the one before."""

    def __init__(self, design: Design) -> None:
        self._design, votes = design, design.votes
        powers = (np.bincount(votes.rater, votes.score**n, design.raters.size) for n in range(3))
        self._by_rater = np.stack(list(powers))
        self._cells = np.empty((2, design.items.size, design.n_groups, FOLDS))
        self._rewards = np.empty((FOLDS, design.n_groups, design.items.size))

    def train_on(self, training: Floats) -> None:
        """Choose each fold's raters. Their leniency does not depend on the group labels."""
        self._training = training
        self._leniency = _leniency(self._design.votes, training, self._by_rater)

    def fit(self, group: Index) -> tuple[Floats, Floats]:
        """The rewards by fold, group and item, and the votes that they predict: the same."""
        design, training = self._design, self._training
        level, offset = _levels(group, design.n_groups, training, self._leniency, self._by_rater)
        variances = tally(design.votes, design.bounds, group, training, offset, self._cells)
        _shrink(design.bounds, self._cells, variances, level, self._rewards)
        return self._rewards, self._rewards


@njit(cache=True, error_model="numpy")
def _leniency(votes: ByItem, training: Floats, by_rater: Floats) -> Floats:
    """Each rater's shrunk effect in each fold, in a model of crossed raters and items.

    `by_rater` has the number, the sum and the sum of squares of each rater's votes.
    """
    first, item, rater, score, _ = votes
    counts, totals, squares = by_rater[0], by_rater[1], by_rater[2]
    n_items, n_raters = first.size - 1, counts.size
    n = mean = total = products = weights = every(0.0)
    for u in range(n_raters):
        n, mean = n + load(training, u) * counts[u], mean + load(training, u) * totals[u]
    mean = mean / n
    for u in range(n_raters):
        kept, s = load(training, u), totals[u] - counts[u] * mean
        own = squares[u] - mean * (totals[u] + s)
        products += kept * (s * s - own) / counts[u]
        weights += kept * (counts[u] - 1)
        total += kept * own / n
    of_raters = larger(products / larger(weights, 1.0), 0.0)

    seen, effect = np.zeros((n_items, FOLDS)), np.zeros((n_items, FOLDS))
    products = weights = every(0.0)
    for i in range(n_items):
        n = s = own = every(0.0)
        for v in range(first[i], first[i + 1]):
            kept = load(training, rater[v])
            y = (score[v] - mean) * kept
            n, s, own = n + kept, s + y, own + y * y
        store(seen, i, n)
        products += (s * s - own) / larger(n, 1.0)
        weights += larger(n - 1, 0.0)
    of_items = larger(products / larger(weights, 1.0), 0.0)
    noise = larger(total - of_items - of_raters, larger(_LEAST_NOISE * total, _TINY))

    leniency = np.zeros((n_raters, FOLDS))
    for _sweep in range(_SWEEPS):
        effect.reshape(-1)[:] = 0.0
        for v in range(rater.size):
            u = rater[v]
            add(effect, item[v], (score[v] - mean - load(leniency, u)) * load(training, u))
        for i in range(n_items):
            store(effect, i, load(effect, i) * of_items / (noise + of_items * load(seen, i)))
        for u in range(n_raters):
            store(leniency, u, totals[u] - counts[u] * mean)
        for v in range(rater.size):
            store(leniency, rater[v], load(leniency, rater[v]) - load(effect, item[v]))
        for u in range(n_raters):
            store(leniency, u, load(leniency, u) * of_raters / (noise + of_raters * counts[u]))
    return leniency


@njit(cache=True, error_model="numpy")
def _levels(
    group: Index, n_groups: int, training: Floats, leniency: Floats, by_rater: Floats
) -> tuple[Floats, Floats]:
    """Each group's mean vote, and the offset of each rater that centres the group's votes."""
    n, level = np.zeros((n_groups, FOLDS)), np.zeros((n_groups, FOLDS))
    centre, offset = np.zeros((n_groups, FOLDS)), np.empty_like(leniency)
    for u in range(group.size):
        kept, count, total = load(training, u), by_rater[0, u], by_rater[1, u]
        add(n, group[u], kept * count)
        add(level, group[u], kept * total)
        add(centre, group[u], kept * (total - count * load(leniency, u)))
    for g in range(n_groups):
        store(level, g, load(level, g) / larger(load(n, g), 1.0))
        store(centre, g, load(centre, g) / larger(load(n, g), 1.0))
    for u in range(group.size):
        store(offset, u, load(centre, group[u]) + load(leniency, u))
    return level, offset


@njit(cache=True, error_model="numpy")
def _shrink(bounds: Ints, cells: Floats, variances: Variances, level: Floats, out: Floats) -> None:
    """Write the posterior means: the evidence goes up the levels, and the estimates come down.

    With v a level's variance over the noise's, a sum s of n votes passes up as s f and n f, where
    f = 1 / (1 + v n). Given the level above, a, the estimate is (a + v s) f.
    """
    sums, counts, n_groups = cells[0], cells[1], cells.shape[2]
    prompt, item = load(variances.prompt, 0), load(variances.item, 0)
    group, total = load(variances.group, 0), load(variances.total, 0)
    noise = larger(total - prompt - item - group, larger(_LEAST_NOISE * total, _TINY))
    prompt, item, group = prompt / noise, item / noise, group / noise
    for p in range(bounds.size - 1):
        prompt_s = prompt_n = every(0.0)
        for i in range(bounds[p], bounds[p + 1]):
            own, s, n = range(i * n_groups, (i + 1) * n_groups), every(0.0), every(0.0)
            for c in own:
                f = 1 / (1 + group * load(counts, c))
                s, n = s + load(sums, c) * f, n + load(counts, c) * f
                store(counts, c, f)
            h = 1 / (1 + item * n)
            prompt_s, prompt_n = prompt_s + s * h, prompt_n + n * h
            for c in own:  # the estimate is this sum, plus this count times the prompt's effect
                store(sums, c, (item * s * h + group * load(sums, c)) * load(counts, c))
                store(counts, c, h * load(counts, c))
        effect = prompt * prompt_s / (1 + prompt * prompt_n)
        for g in range(n_groups):
            for j in range(np.uint32(bounds[p]), np.uint32(bounds[p + 1])):
                c = j * n_groups + g
                reward = load(level, g) + load(sums, c) + effect * load(counts, c)
                for k in range(FOLDS):
                    out[k, g, j] = lane(reward, k)
