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
from tracker.engine.votes.params import FOLDS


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
    sums: Floats,
    counts: Floats,
) -> Variances:
    """Estimate the variances of the training votes, less each rater's `offset` in each fold.

    It also fills `sums` and `counts`, by item, group and fold.
    """
    first, rater, score, _ = votes
    # Sums of products, and their weights: within a group, across groups, across items, and squares.
    products, weights = np.zeros((4, FOLDS)), np.zeros((4, FOLDS))
    squares, of_means = np.zeros(FOLDS), np.zeros((3, FOLDS))
    sums[:], counts[:] = 0.0, 0.0
    for p in range(bounds.size - 1):
        for i in range(np.uint32(bounds[p]), np.uint32(bounds[p + 1])):
            for v in range(first[i], first[i + 1]):
                u, x = rater[v], score[v]
                g = group[u]
                for k in range(FOLDS):
                    y = (x - offset[u, k]) * training[u, k]
                    sums[i, g, k] += y
                    counts[i, g, k] += training[u, k]
                    squares[k] += y * y
            for k in range(FOLDS):
                s = n = ss = nn = 0.0
                for h in range(sums.shape[1]):
                    s, ss = s + sums[i, h, k], ss + sums[i, h, k] ** 2
                    n, nn = n + counts[i, h, k], nn + counts[i, h, k] ** 2
                w = 1 / max(n, 1.0)
                products[0, k] += w * (ss - squares[k])
                weights[0, k] += w * (nn - n)
                products[1, k] += w * (s * s - ss)
                weights[1, k] += w * (n * n - nn)
                products[3, k] += squares[k]
                weights[3, k] += n
                of_means[0, k] += min(n, 1.0)
                of_means[1, k] += s * w
                of_means[2, k] += (s * w) ** 2
                squares[k] = 0.0
        for k in range(FOLDS):
            if of_means[0, k] > 1:
                products[2, k] += (of_means[1, k] ** 2 - of_means[2, k]) / of_means[0, k]
                weights[2, k] += of_means[0, k] - 1
            of_means[0, k] = of_means[1, k] = of_means[2, k] = 0.0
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
