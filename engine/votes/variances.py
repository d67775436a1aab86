"""How much of the votes' variance lies with prompts, items and groups, by the method of moments.

Every estimate is a covariance between different votes, so noise adds nothing to it. Votes of one
group on one item share the prompt's, the item's and the group's variance; votes of different
groups share the first two; votes on different items of a prompt share only the first. Products are
weighted by 1/n, so that an item counts by its number of votes n and not by n squared.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from tracker.engine.numerics import Floats, Ints
from tracker.engine.votes.design import ByItem, Index
from tracker.engine.votes.lanes import add, every, larger, load, smaller
from tracker.engine.votes.params import FOLDS

TILE = 64  # items that are tallied together, in the processor's nearest cache


class Variances(NamedTuple):
    """For each fold, the variance that each level adds, and that of a single vote."""

    prompt: Floats
    item: Floats
    group: Floats
    total: Floats


@njit(cache=True, error_model="numpy")
def tally(
    votes: ByItem,
    bounds: Ints,
    group: Index,
    training: Floats,
    offset: Floats,
    cells: Floats,
) -> Variances:
    """Estimate the variances of the training votes, less each rater's `offset` in each fold.

    It also fills `cells` with the votes' sums and then their counts, by item, group and fold. A
    caller that has no use for them may give room for only TILE items.
    """
    first, item, rater, score, _ = votes
    sums, counts, n_groups = cells[0], cells[1], cells.shape[2]
    n_items, squares = first.size - 1, np.empty((TILE, FOLDS))
    flat_sums, flat_counts, flat_squares = sums.ravel(), counts.ravel(), squares.ravel()
    # Sums of products, and their weights: within a group, across groups, across items, and squares.
    products, weights = np.zeros((4, FOLDS)), np.zeros((4, FOLDS))
    start = end = shift = 0  # the tile's items, and how far before their own cells they stand
    for p in range(bounds.size - 1):
        n_means = means = mean_squares = every(0.0)
        for i in range(bounds[p], bounds[p + 1]):
            if i == end:
                start, end = end, min(end + TILE, n_items)
                shift, row = start * (cells.shape[1] < n_items), n_groups * FOLDS
                for j in range(np.uint64((start - shift) * row), np.uint64((end - shift) * row)):
                    flat_sums[j] = flat_counts[j] = 0.0
                for j in range(np.uint64(flat_squares.size)):
                    flat_squares[j] = 0.0
                for v in range(first[start], first[end]):
                    u = rater[v]
                    kept, cell = load(training, u), (item[v] - shift) * n_groups + group[u]
                    y = (score[v] - load(offset, u)) * kept
                    add(sums, cell, y)
                    add(counts, cell, kept)
                    add(squares, item[v] - start, y * y)
            s = n = ss = nn = every(0.0)
            for c in range((i - shift) * n_groups, (i - shift + 1) * n_groups):
                own, m = load(sums, c), load(counts, c)
                s, n, ss, nn = s + own, n + m, ss + own * own, nn + m * m
            w, square = 1 / larger(n, 1.0), load(squares, i - start)
            add(products, 0, w * (ss - square))
            add(weights, 0, w * (nn - n))
            add(products, 1, w * (s * s - ss))
            add(weights, 1, w * (n * n - nn))
            add(products, 3, square)
            add(weights, 3, n)
            n_means += smaller(n, 1.0)
            means += s * w
            mean_squares += s * w * (s * w)
        n_means = larger(n_means, 1.0)
        add(products, 2, (means * means - mean_squares) / n_means)
        add(weights, 2, n_means - 1)
    return _nested(products, weights)


@njit(cache=True, error_model="numpy")
def _nested(products: Floats, weights: Floats) -> Variances:
    """Turn covariances into variances, none of them negative.

    A level that the votes cannot show, such as items that no two raters share, gets none.
    """
    found = np.zeros((4, FOLDS))
    for k in range(FOLDS):
        total = products[3, k] / max(weights[3, k], 1.0)
        prompt = max(products[2, k] / weights[2, k], 0.0) if weights[2, k] else 0.0
        item = products[1, k] / weights[1, k] if weights[1, k] else prompt
        group = products[0, k] / weights[0, k] if weights[0, k] else item
        if group < item and weights[1, k]:
            item = group = (products[0, k] + products[1, k]) / (weights[0, k] + weights[1, k])
        group = min(max(group, 0.0), total)
        item = min(max(item, 0.0), group)
        prompt = min(prompt, item)
        found[0, k], found[1, k] = prompt, item - prompt
        found[2, k], found[3, k] = group - item, total
    return Variances(found[0], found[1], found[2], found[3])
