"""Intervals from the jackknife's replicates, and p-values from shuffled labels."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from tracker.engine.numerics import Floats
from tracker.engine.votes.params import LEVEL

_TIE = 1e-9  # statistics this close count as equal, so that rounding decides no p-value


class Estimate(NamedTuple):
    """Some values, and along a first axis their replicates: each without one block of raters.

    Studies with the same replicates can be compared rater for rater. Apply the same function to
    `value` and to `replicates`, as `minus` does, and the result has its own interval.
    """

    value: Floats
    replicates: Floats

    def minus(self, other: "Estimate") -> "Estimate":
        """The paired difference."""
        return Estimate(self.value - other.value, self.replicates - other.replicates)

    def interval(self, level: float = LEVEL) -> tuple[Floats, Floats]:
        """The low and high ends of an interval that misses with the chance `level`."""
        error, freedom = self.standard_error()
        half = error * stdtrit(freedom, 1 - level / 2)
        return self.value - half, self.value + half

    def p_above_zero(self) -> Floats:
        """The one-sided p-value against a true value of at most 0."""
        error, freedom = self.standard_error()
        return np.asarray(stdtr(freedom, -self.value / np.maximum(error, _TIE)))

    def standard_error(self) -> tuple[Floats, Floats]:
        """The jackknife's standard error, and its degrees of freedom by Satterthwaite's rule.

        They are few if a few blocks decide the result, as in a small group or with a heavy rater.
        """
        n = len(self.replicates)
        squares = (self.replicates - self.replicates.mean(axis=0)) ** 2
        total = squares.sum(axis=0)
        unevenness = ((squares / np.maximum(total, 1e-300) - 1 / n) ** 2).sum(axis=0)
        return np.sqrt(total * (n - 1) / n), 2 / np.maximum(unevenness, 2 / (n - 1))


def p_values(observed: Floats, largest: Floats) -> Floats:
    """For each statistic, the share of labellings whose `largest` is as large, the real one too."""
    smaller = np.searchsorted(np.sort(largest), observed - _TIE)
    return (1 + largest.size - smaller) / (1 + largest.size)


def step_down(observed: Floats, shuffled: Floats) -> Floats:
    """Two-sided p-values that hold the family-wise error, by Westfall and Young's maximum.

    `shuffled` has a row for each shuffle. Each statistic is first put on its own scale, so that a
    small group's noisy ones do not hide the others.
    """
    sizes = np.abs(np.vstack([observed, shuffled]))
    sizes /= np.maximum(np.sqrt((sizes**2).mean(axis=0)), _TIE**0.5)
    rising = np.argsort(sizes[0], kind="stable")
    largest = np.maximum.accumulate(sizes[:, rising], axis=1)
    p = (largest >= sizes[0, rising] - _TIE).mean(axis=0)
    return np.maximum.accumulate(p[::-1])[::-1][np.argsort(rising)]
