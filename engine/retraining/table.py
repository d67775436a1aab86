"""The learner that puts a mass on each row of a table, and fits it to the picks' frequencies."""

import numpy as np
from numpy.random import Generator

from tracker.engine.groups.params import Scores
from tracker.engine.numerics import Floats, Mask
from tracker.engine.retraining.baseline import prompts_of
from tracker.engine.retraining.learner import Batch, Learner


class TableLearner(Learner):
    """Each prompt keeps its mass. One that got no pick keeps its replies' masses too."""

    start: Scores

    def __init__(self, start: Scores) -> None:
        self.start, self._p = start, np.exp(start.log_p0)
        self._prompt = prompts_of(start)
        self._weights = np.bincount(self._prompt, self._p)

    def draw(self, n: int, rng: Generator) -> Batch:
        return self._drawn(n, self._p, rng)

    def draw_real(self, n: int, rng: Generator) -> Batch:
        return self._drawn(n, np.exp(self.start.log_p0), rng)

    def fit(self, picks: Batch, rng: Generator) -> None:
        counts = np.bincount(picks.items, picks.times, self._p.size)
        totals = np.bincount(self._prompt, counts)
        scale = (self._weights / np.maximum(totals, 1))[self._prompt]
        self._p = np.where(totals[self._prompt] > 0, counts * scale, self._p)

    def log_ratios(self, batch: Batch) -> Floats:
        return self.start.log_p0[batch.items] - np.log(self._p[batch.items])

    def outside(self, batch: Batch) -> Mask:
        """The rows that have mass, in the prompts that have no sample in the batch."""
        return (self._p > 0) & ~np.isin(self._prompt, self._prompt[batch.items])

    def _drawn(self, n: int, p: Floats, rng: Generator) -> Batch:
        live = np.flatnonzero(p)
        counts = rng.multinomial(n, p[live] / p[live].sum())
        rows = live[counts > 0]
        return Batch(
            rows, counts[counts > 0], self._prompt[rows], rewards=self.start.rewards[:, rows].T
        )
