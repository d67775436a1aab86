"""Means over seeds, with their intervals. Each seed gives one value, or one curve."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracker.engine.numerics import Floats

ALPHA = 0.05

Curve = tuple[Floats, Floats]  # rising steps, and the finite values at them


class Mean(NamedTuple):
    """Means with their standard deviations and 95% intervals, which are NaN for one seed."""

    mean: Floats
    sd: Floats
    low: Floats
    high: Floats


def over_seeds(values: Floats) -> Mean:
    """Student's interval, mean +- t(n - 1) sd / sqrt(n), over the n rows of `values`."""
    from scipy.special import stdtrit

    n = len(values)
    with np.errstate(all="ignore"):
        shifted = values - values[0]  # so that equal values give exactly that value, and sd 0
        mean = values[0] + shifted.mean(axis=0)
        sd = shifted.std(axis=0, ddof=1) if n > 1 else np.full_like(mean, np.nan)
        half = stdtrit(n - 1, 1 - ALPHA / 2) * sd / np.sqrt(n)
        return Mean(mean, sd, mean - half, mean + half)


def share_interval(hits: float, n: float) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval for a chance, from `hits` of `n` trials.

    Wilson's interval would cover only 84% near 0 and 1.
    """
    from scipy.special import betaincinv

    low = float(betaincinv(hits, n - hits + 1, ALPHA / 2)) if hits else 0.0
    return low, float(betaincinv(hits + 1, n - hits, 1 - ALPHA / 2)) if hits < n else 1.0


def shared_steps(curves: Sequence[Curve]) -> Floats:
    """The steps at which any curve has a point, within the range that all of them cover."""
    first, last = max(steps[0] for steps, _ in curves), min(steps[-1] for steps, _ in curves)
    every = np.unique(np.concatenate([steps for steps, _ in curves]))
    return every[(every >= first) & (every <= last)]


def at_steps(curves: Sequence[Curve], steps: Floats) -> Floats:
    """A row for each curve, interpolated linearly where it has no point at a step."""
    return np.array([np.interp(steps, *curve) for curve in curves])


def differ(first: Floats, second: Floats, among: int) -> bool:
    """Whether two settings' means differ, where these two were picked from `among` pairs.

    It is Welch's test with Bonferroni's correction. With few seeds, Welch's degrees of freedom give
    too many false alarms. So they are at most the smaller n, and n - 1 where that n is 2 or is less
    than half of the other. The tests hold this to its error rate by simulation.
    """
    from scipy.special import stdtr

    n = np.array([len(first), len(second)])
    parts = np.array([first.var(ddof=1), second.var(ddof=1)]) / n
    with np.errstate(all="ignore"):
        t = abs(first.mean() - second.mean()) / np.sqrt(parts.sum())
        freedom = parts.sum() ** 2 / (parts**2 / (n - 1)).sum()
    freedom = min(freedom, n.min() - (n.min() == 2 or 2 * n.min() < n.max()))
    return bool(2 * stdtr(freedom, -t) < ALPHA / among)
