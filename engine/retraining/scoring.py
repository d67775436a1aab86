"""Intervals for the scores of forecasts.

The rounds and groups of one run rise and fall together, so each run gives one observation.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from tracker.engine.numerics import Floats
from tracker.engine.seeds import ALPHA, share_interval


class Estimate(NamedTuple):
    """A value, with its 95% interval if the runs can give one."""

    value: float | None
    low: float | None = None
    high: float | None = None


def coverage(shares: Floats) -> Estimate:
    """The mean of the runs' shares of covered measurements.

    Its interval is Clopper and Pearson's, for as many independent trials as the scatter of the
    shares implies. Two more runs of the greatest scatter keep a few like runs from seeming certain.
    """
    runs, p = shares.size, float(shares.mean())
    if runs < 2:
        return Estimate(p)
    scatter = np.square(shares - p).sum() / (p * (1 - p)) if 0 < p < 1 else runs - 1
    n = runs * max((runs + 1) / (scatter + 2), 1.0)
    return Estimate(p, *share_interval(n * p, n))


def ratio(errors: Floats, baseline: Floats) -> Estimate:
    """The runs' mean error over a baseline's on the same runs, with a t interval of its log."""
    if not baseline.mean() > 1e-12:
        return Estimate(None)
    value = float(errors.mean() / baseline.mean())
    if errors.size < 2 or not value:
        return Estimate(value)
    noise = (errors / errors.mean() - baseline / baseline.mean()).std(ddof=1) / errors.size**0.5
    factor = float(np.exp(stdtrit(errors.size - 1, 1 - ALPHA / 2) * noise))
    return Estimate(value, value / factor, value * factor)
