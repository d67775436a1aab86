"""How far the groups' votes differ on each item, as a statistic for the shuffle test."""

import math

import numpy as np
from numba import njit

from tracker.engine.numerics import Floats, Ints
from tracker.engine.votes.design import ByItem, Index


@njit(cache=True, error_model="numpy")
def divisions(votes: ByItem, group: Index, n_groups: int) -> tuple[Floats, Ints]:
    """For each item, the largest standardised difference of two groups' means, and those groups.

    The higher group comes first. A difference counts only as far as it is there both in the votes
    and after each group's overall mean is taken off, so a more lenient group divides no item.
    """
    first, rater, score, _ = votes
    n, level, variance = np.zeros(n_groups), np.zeros(n_groups), np.zeros(n_groups)
    for v in range(rater.size):
        n[group[rater[v]]] += 1
        level[group[rater[v]]] += score[v]
        variance[group[rater[v]]] += score[v] ** 2
    for g in range(n_groups):
        level[g] /= n[g]
        variance[g] = max(variance[g] / n[g] - level[g] ** 2, 1e-6)
    sizes, groups = np.zeros(first.size - 1), np.zeros((first.size - 1, 2), np.int64)
    mean, voted = np.zeros(n_groups), np.zeros(n_groups, np.uint32)
    for i in range(sizes.size):
        for g in range(n_groups):
            n[g] = mean[g] = 0.0
        for v in range(first[i], first[i + 1]):
            n[group[rater[v]]] += 1
            mean[group[rater[v]]] += score[v]
        n_voted = 0
        for g in range(n_groups):
            mean[g] /= max(n[g], 1.0)
            voted[n_voted] = g
            n_voted += n[g] > 0
        for one in range(1, n_voted):
            for two in range(one):
                a, b = voted[one], voted[two]
                if mean[a] < mean[b]:
                    a, b = b, a
                gap = mean[a] - mean[b] - max(level[a] - level[b], 0.0)
                size = gap / math.sqrt(variance[a] / n[a] + variance[b] / n[b])
                if size > sizes[i]:
                    sizes[i], groups[i, 0], groups[i, 1] = size, a, b
    return sizes, groups
