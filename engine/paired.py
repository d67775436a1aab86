"""Intervals for differences between gains that were estimated on the same data."""

from typing import NamedTuple

import numpy as np

from tracker.engine.numerics import Floats
from tracker.engine.votes.inference import Estimate


class Gains(NamedTuple):
    """Some gains with their sampling error, and how far bias may put the truth below and above.

    The replicates lie along a first axis and have the spread of a jackknife's, on votes and on
    tables alike. An allowance is 0 on votes, and infinite where a gain has no bound.
    """

    estimate: Estimate
    below: Floats
    above: Floats

    @classmethod
    def stored(cls, gain: Floats, low: Floats, high: Floats, replicates: Floats) -> "Gains":
        """Rebuild gains from their 95% intervals. What the replicates do not explain is bias."""
        estimate = Estimate(gain, replicates)
        least, most = estimate.interval()
        return cls(estimate, np.maximum(least - low, 0), np.maximum(high - most, 0))

    def minus(self, other: "Gains") -> "Gains":
        """The paired difference.

        Two settings on one table lack the same tails, so their biases tend to cancel. The
        allowances are combined as if they were independent, which errs on the wide side.
        """
        below, above = np.hypot(self.below, other.above), np.hypot(self.above, other.below)
        return Gains(self.estimate.minus(other.estimate), below, above)

    def weighted(self, weights: Floats) -> "Gains":
        """The sum over the last axis with weights of at least 0, such as the groups' shares."""
        value, replicates, below, above = (
            each[..., weights > 0] @ weights[weights > 0]
            for each in (*self.estimate, self.below, self.above)
        )
        return Gains(Estimate(value, replicates), below, above)

    def interval(self, level: float = 0.05) -> tuple[Floats, Floats]:
        """The low and high ends of an interval that misses with at most the chance `level`."""
        low, high = self.estimate.interval(level)
        return low - self.below, high + self.above
