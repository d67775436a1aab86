"""Each population's score relative to the others on the same questions, with its error.

A plain mean would favour the populations that were asked easy questions. The difference from a
question's mean would favour those that were surveyed together with distant ones. So a cell's value
is fitted by least squares as a_question + b_population, and b is the relative score.

Questions are the independent units. The errors are cluster-robust, with each residual corrected for
its leverage, and their degrees of freedom follow from the design (Satterthwaite). A few questions
say little about a variance, so it is shrunk towards that of all cells.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracker.engine.instruments.intervals import ALPHA, ROUNDING
from tracker.engine.numerics import Floats, Ints, Mask
from tracker.engine.polls.measures import Poll

LEAST_QUESTIONS = 5  # that a population must share with others to be ranked
# Where a population shares 100, each needs twice as many. The wide intervals of a few thinly polled
# populations would otherwise keep any other from being named the closest.
_MANY_QUESTIONS = 100
_POOLED_WEIGHT = 4.0  # of the variance over all cells, in degrees of freedom


class Estimates(NamedTuple):
    """Some values with their standard errors and degrees of freedom. NaN is unknown."""

    value: Floats
    error: Floats
    freedom: Floats

    @classmethod
    def mean(cls, poll: Poll, values: Floats) -> "Estimates":
        """The mean of some values by cell, with its error over questions, as one estimate."""
        known = ~np.isnan(values)
        sizes = np.bincount(poll.question[known])
        totals, sizes = (
            np.bincount(poll.question[known], values[known])[sizes > 0],
            sizes[sizes > 0],
        )
        mean = totals.sum() / sizes.sum() if sizes.size else np.nan
        if sizes.size < LEAST_QUESTIONS:
            return cls(*np.array([[mean], [np.nan], [np.nan]]))
        weights = sizes / sizes.sum()
        variance = ((totals - mean * sizes) ** 2 / (1 - weights)).sum() / sizes.sum() ** 2
        freedom = max((weights**2).sum() ** 2 / (weights**4).sum() - 1, 1)
        return cls(*np.array([[mean], [max(variance**0.5, ROUNDING)], [freedom]]))

    @classmethod
    def by_population(cls, poll: Poll, values: Floats) -> "Estimates":
        """Each population's plain mean of some values by cell, with its error over questions."""
        means = poll.by_population(values)
        n = np.bincount(poll.population, ~np.isnan(values), means.size)
        freedom = np.where(n >= LEAST_QUESTIONS, n - 1, np.nan)
        variance = poll.by_population((values - means[poll.population]) ** 2) / freedom
        return cls(means, np.maximum(np.sqrt(variance), ROUNDING), freedom)

    def interval(self) -> tuple[Floats, Floats]:
        """The low and high ends of each value's 95% interval."""
        from scipy.special import stdtrit

        half = stdtrit(self.freedom, 1 - ALPHA / 2) * self.error
        return self.value - half, self.value + half

    @property
    def p(self) -> Floats:
        """The two-sided p-values against 0."""
        from scipy.special import stdtr

        return np.asarray(2 * stdtr(self.freedom, -np.abs(self.value) / self.error))

    def p_towards(self, signs: Floats) -> Floats:
        """The p-values of the values that have these signs, and 1 for the others."""
        return np.where(self.value * signs > 0, self.p, 1.0)


def both(p: Floats, second: Floats, agree: Mask) -> Floats:
    """The p-values of two tests that must both pass, with effects that `agree` in sign."""
    return np.maximum(p, np.where(agree & ~np.isnan(second), second, 1.0))


class Relative:
    """The fit to some values by cell, of which NaN are left out. Results are by population.

    Populations that no chain of shared questions links cannot be compared, and fall into different
    `groups`. A score is relative to the mean of the `ranked` populations of its group, which
    share `least` questions or more with others.
    """

    def __init__(self, poll: Poll, values: Floats) -> None:
        from scipy.sparse.csgraph import connected_components

        table = np.full((poll.n_options.size, len(poll.populations)), np.nan)
        table[poll.question, poll.population] = values
        table = table[np.isfinite(table).sum(axis=1) > 1]
        self._asked = asked = np.isfinite(table).astype(float)
        self._mean = asked / asked.sum(axis=1, keepdims=True)
        self.n_shared: Ints = asked.sum(axis=0).astype(np.int64)
        links = asked.T @ self._mean
        labels = connected_components(links > 0, directed=False)[1]
        together = labels[:, None] == labels
        self.least = LEAST_QUESTIONS * (2 if self.n_shared.max() >= _MANY_QUESTIONS else 1)
        enough = self.n_shared >= self.least
        self.ranked: Mask = enough & ((together & enough).sum(axis=1) > 1)
        found = (labels == label for label in np.unique(labels[self.ranked]))
        self.groups: list[Mask] = sorted(found, key=lambda own: -self.n_shared[own].sum())

        # The normal equations leave each group's level open, and adding `level` sets it to 0.
        level = together / together.sum(axis=1)
        self._inverse = np.linalg.inv(np.diag(self.n_shared) - links + level) - level
        centred = self._centred(np.nan_to_num(table))
        self._b = self._inverse @ centred.sum(axis=0)
        self._misfit = centred - self._centred(self._b)
        freedom = asked.sum() - len(asked) - labels.size + labels.max() + 1
        self._pooled = (self._misfit**2).sum() / max(freedom, 1)
        self._freedom = min(freedom, len(asked) - 1)
        self._reference = together & self.ranked[:, None]

    @cached_property
    def scores(self) -> Estimates:
        """The relative scores with their errors."""
        own = self._reference
        contrasts = np.eye(len(own)) - own / np.maximum(own.sum(axis=0), 1)
        return self._estimates(contrasts, own.any(axis=0))

    def best_of(self, populations: list[int]) -> int:
        """Which of some populations of one group scores highest. That needs no errors."""
        return populations[int(self._b[populations].argmax())]

    def lead_of(self, population: int) -> Estimates:
        """How far a ranked population lies above each of the others in its group."""
        each = np.eye(self.ranked.size)
        group = next(own for own in self.groups if own[population])
        return self._estimates(each[:, [population]] - each, group & (each[population] == 0))

    @cached_property
    def _residuals(self) -> Floats:
        return self._centred(self._misfit / np.sqrt(np.maximum(1 - self._leverage(), 1e-6)))

    def _centred(self, table: Floats) -> Floats:
        """Values by question and population, less their question's mean. 0 where not asked."""
        return np.asarray(self._asked * (table - (self._mean * table).sum(axis=1, keepdims=True)))

    def _leverage(self) -> Floats:
        """The share of each cell's own error, apart from its question's mean, that b takes up."""
        mixed = self._mean @ self._inverse
        own = np.diag(self._inverse) - 2 * mixed + (mixed * self._mean).sum(axis=1, keepdims=True)
        return np.asarray(self._asked * own / (1 - self._mean))

    def _estimates(self, contrasts: Floats, known: Mask) -> Estimates:
        """The contrasts of b that stand in these columns. Only ranked populations get an error."""
        weights = self._inverse @ contrasts
        # What each question would add to the variance, if all cells had independent errors of 1.
        parts = self._asked @ weights**2 - (self._asked @ weights) * (self._mean @ weights)
        robust = ((self._residuals @ weights) ** 2).sum(axis=0)
        freedom = parts.sum(axis=0) ** 2 / np.maximum((parts**2).sum(axis=0), 1e-300) - 1
        freedom = np.maximum(freedom, 0)
        borrowed = np.clip(self._freedom - freedom, 1e-9, _POOLED_WEIGHT)
        pooled = self._pooled * parts.sum(axis=0)
        variance = (freedom * robust + borrowed * pooled) / (freedom + borrowed)
        return Estimates(
            np.where(known, self._b @ contrasts, np.nan),
            np.where(known & self.ranked, np.maximum(np.sqrt(variance), ROUNDING), np.nan),
            np.maximum(freedom + borrowed, 1),
        )
