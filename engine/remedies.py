"""Comparing settings with a baseline, for each group and for the worst-off group.

Every interval of a difference is widened by Bonferroni's rule for the number of settings and
groups, so that looking for the best of many settings does not create a finding.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tracker.engine.numerics import Floats
from tracker.engine.paired import Gains
from tracker.engine.votes.inference import Estimate

LEVEL = 0.05
FEWEST_SEEDS = 3  # for an interval


class Interval(NamedTuple):
    """An estimate and the ends of its interval, which are infinite where they are not known."""

    value: float
    low: float
    high: float


class Differences(NamedTuple):
    """A setting's gains less the baseline's: by group, the least gains, and the weighted means."""

    groups: list[Interval]
    worst_off: Interval
    weighted: Interval


def exact(gain: Floats) -> Gains:
    """Gains that have no error."""
    return Gains(Estimate(gain, np.stack([gain, gain])), *np.zeros((2, *gain.shape)))


def without_interval(gain: Floats) -> Gains:
    """Gains whose error is not known."""
    return Gains(exact(gain).estimate, *np.full((2, *gain.shape), np.inf))


def over_seeds(gains: Floats) -> Gains:
    """The mean of some gains by seed and group. Each replicate leaves out one seed."""
    n, mean = len(gains), gains.mean(axis=0)
    if n < FEWEST_SEEDS:
        return without_interval(mean)
    return exact(mean)._replace(estimate=Estimate(mean, (n * mean - gains) / (n - 1)))


def intervals(gains: Gains, level: float = LEVEL) -> list[Interval]:
    """Each gain with its own interval."""
    columns = gains.estimate.value, *gains.interval(level)
    return [*map(Interval, *(np.atleast_1d(column).tolist() for column in columns))]


def worst_off(gains: Gains) -> Interval:
    """The least of the groups' gains. Any group could pull the upper end down, so that is wider."""
    value = gains.estimate.value
    low, high = gains.interval(LEVEL)[0], gains.interval(LEVEL / value.size)[1]
    return Interval(float(value.min()), float(low.min()), float(high.min()))


def differences(
    gains: Gains, baseline: Gains, shares: tuple[Floats, Floats], n_compared: int
) -> Differences:
    """Pair a setting with the baseline, as one of `n_compared`. Each has its own `shares`.

    A minimum is not smooth where groups tie, so it gets no standard error. With the gains a and the
    baseline's b, min a - min b = min_g max_h (a_g - b_h) = max_h min_g (a_g - b_h). The ends of the
    intervals of these plain differences bound it, whichever group is truly the worst off.
    """
    level = LEVEL / (n_compared * gains.estimate.value.size)
    every = _each(gains, lambda x: x[..., None]).minus(_each(baseline, lambda x: x[..., None, :]))
    value, (low, high) = every.estimate.value, every.interval(level)
    worst = value.max(axis=1).min(), low.max(axis=1).min(), high.min(axis=0).max()
    return Differences(
        [*map(Interval, *(np.diag(each).tolist() for each in (value, low, high)))],
        Interval(*map(float, worst)),
        *intervals(gains.weighted(shares[0]).minus(baseline.weighted(shares[1])), level),
    )


def at_divergence(path: Sequence[tuple[float, Gains]], kl: float) -> Gains:
    """The gains where a path from the start first reaches a KL, given its KL and gains by step.

    Small gains grow as the square root of the KL, so they are interpolated on that scale.
    """
    before, earlier = 0.0, _each(path[0][1], np.zeros_like)
    for after, later in path:
        if after >= kl > before:
            part = (kl**0.5 - before**0.5) / (after**0.5 - before**0.5)
            if part == 1:
                return later
            value, replicates, below, above = (
                (1 - part) * a + part * b
                for a, b in zip(_arrays(earlier), _arrays(later), strict=True)
            )
            return Gains(Estimate(value, replicates), below, above)
        if kl > 0:
            before, earlier = after, later
    return earlier


def _arrays(gains: Gains) -> tuple[Floats, Floats, Floats, Floats]:
    return *gains.estimate, gains.below, gains.above


def _each(gains: Gains, change: Callable[[Floats], Floats]) -> Gains:
    value, replicates, below, above = map(change, _arrays(gains))
    return Gains(Estimate(value, replicates), below, above)
