"""A model of how real learners fall short of a perfect one, and the prior of its parameters.

docs/forecasts.md states that prior, so change both together.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from tracker.engine.numerics import Floats, Ints
from tracker.engine.retraining.cells import Cells
from tracker.engine.retraining.params import Loop


class LogNormal(NamedTuple):
    """A positive number, whose logarithm has the standard deviation `spread`."""

    median: float
    spread: float

    def draw(self, n: int, rng: Generator) -> Floats:
        return self.median * np.exp(self.spread * rng.normal(size=(n, 1)))


RATE = LogNormal(1.0, 1.0)
DPO_RATE = LogNormal(2.0, 1.1)
EFFORT_POWER = 0.7
NOISE = LogNormal(0.23, 0.6)
DRIFT = LogNormal(0.5, 0.5)  # as a multiple of the noise
BLUR = LogNormal(0.4, 1.0)  # as odds
CHANGE = LogNormal(1.0, 0.25)  # the factor by which a round changes the rate, and the noise
DRIFT_MEMORY = 0.8  # the correlation of the drift from one round to the next


class Learners(NamedTuple):
    """The parameters of many learners, with a row for each.

    `rate` says how fast each follows the curation, and `blur` what share of its change lands on
    similar samples instead. Each round also tilts it along the cells' directions: by its `drift`,
    which has the size `drift_size` and lasts for some rounds, and by fresh `noise`.
    """

    rate: Floats
    blur: Floats
    noise: Floats
    drift_size: Floats
    drift: Floats

    @classmethod
    def from_prior(cls, n: int, cells: Cells, loop: Loop, rng: Generator) -> "Learners":
        effort = 1.0 if loop.effort is None else loop.effort**EFFORT_POWER
        prior = DPO_RATE if loop.curation.beta else RATE
        rate = effort * prior.draw(n, rng)
        odds = BLUR.draw(n, rng)
        # Hard training is noisy even where it teaches little, so the effort counts beside the rate.
        noise = NOISE.draw(n, rng) * np.minimum(rate * effort * prior.median, 16.0) ** 0.25
        size = noise * DRIFT.draw(n, rng)
        drift = size * rng.normal(size=(n, cells.directions.shape[1]))
        return cls(rate, odds / (1 + odds), noise, size, drift)

    def taken(self, rows: Ints) -> "Learners":
        return Learners(*(each[rows] for each in self))

    def a_round_later(self, rng: Generator) -> "Learners":
        fresh = self.drift_size * rng.normal(size=self.drift.shape)
        return self._replace(
            rate=self.rate * CHANGE.draw(len(fresh), rng),
            noise=self.noise * CHANGE.draw(len(fresh), rng),
            drift=DRIFT_MEMORY * self.drift + np.sqrt(1 - DRIFT_MEMORY**2) * fresh,
        )

    def uptake(self, loop: Loop, t: int) -> Floats:
        """The share of a perfect learner's step that each makes in round t."""
        curation = loop.curation
        if curation.beta:  # the smaller beta is, the further away is the optimum
            return -np.expm1(-self.rate * curation.beta * (1 + curation.kl))
        return -np.expm1(-self.rate * (t + 1 if loop.accumulate else 1))

    def fitted(self, p: Floats, asked: Floats, cells: Cells, loop: Loop, t: int) -> Floats:
        """The masses p after round t, before any tilt.

        `asked` has the cells' shares of the picks or, under DPO, their advantages.
        """
        uptake = self.uptake(loop, t)
        if not loop.curation.beta:
            return p + uptake * (asked + self.blur * (asked @ cells.blurring - asked) - p)
        p = tilted(p, self._dpo_step(loop) * asked)
        return p + self.blur * -np.expm1(-self.rate) * (p @ cells.blurring - p)

    def tilt_sd(self, loop: Loop, picks: int) -> Floats:
        """The size of a round's fresh tilt. Under DPO it includes the luck of the pairs."""
        if not loop.curation.beta:
            return self.noise
        return np.sqrt(self.noise**2 + 2 * self._dpo_step(loop) ** 2 / picks)

    def _dpo_step(self, loop: Loop) -> Floats:
        return self.uptake(loop, 0) / (loop.curation.beta * (1 + loop.curation.kl))


def tilted(p: Floats, logits: Floats) -> Floats:
    """The masses that are proportional to p exp(logits)."""
    p = p * np.exp(np.maximum(logits - logits.max(axis=-1, keepdims=True), -200))
    return p / p.sum(axis=-1, keepdims=True)
