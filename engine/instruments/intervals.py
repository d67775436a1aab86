"""Intervals and tests for the mean over each dimension's items.

A few values from a skewed or tied population often miss its tail, and then their spread is too
small just when their mean is wrong. So Student's interval is stretched on each side by the skewness
that cannot be ruled out there, and it is never narrower than the other dimensions' spread suggests.
Skewness matters more the further out a test looks, as it does after a correction for many tests. So
beyond the 95% point the stretch grows, most where few dimensions give the spread.
The tests hold the constants below to their error rates by simulation.
"""

import math
from collections.abc import Iterable, Mapping
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from tracker.engine.numerics import Floats

ALPHA = 0.05
ROUNDING = 1e-4  # of a reading, so that no smaller change can count as an effect
_POOLED_SHARE = 0.8  # of the variance within all dimensions, which is the least that one is given
_SKEWNESS_ERRORS = 1.5  # standard errors that are added to the skewness that was seen
_MOST_SKEWNESS = 2.5
_NEAR_A_POINT = 0.05


class Error(NamedTuple):
    """A standard error downwards and upwards, with its degrees of freedom.

    Beyond Student's 95% point t95, a quantile t counts as t (t / t95)^growth.
    """

    below: float
    above: float
    freedom: float
    growth: float = 0.0


class Mean(NamedTuple):
    """A mean, with estimates of its error, of which the least favourable counts.

    It has none if it rests on one item, and then its interval and p-value are NaN.
    """

    value: float
    errors: tuple[Error, ...] = ()

    def interval(self, among: int = 1) -> tuple[float, float]:
        """The 95% interval. With `among`, that many such intervals hold together (Bonferroni)."""
        from scipy.special import stdtrit

        if not self.errors:
            return math.nan, math.nan
        below, above, freedom, growth = np.array(self.errors).T
        t = stdtrit(freedom, 1 - ALPHA / 2 / among)
        t = t * (t / stdtrit(freedom, 1 - ALPHA / 2)) ** growth
        return self.value - float((t * below).max()), self.value + float((t * above).max())

    @property
    def p(self) -> float:
        """The two-sided p-value against a mean of 0."""
        from scipy.special import stdtr, stdtrit

        each = []
        for below, above, freedom, growth in self.errors:
            t = abs(self.value) / (below if self.value > 0 else above)
            t /= max(t / float(stdtrit(freedom, 1 - ALPHA / 2)), 1) ** (growth / (1 + growth))
            each.append(2 * float(stdtr(freedom, -t)))
        return max(each, default=math.nan)

    def with_error(self, size: float) -> "Mean":
        """The mean with a further, independent standard error."""
        errors = (
            Error(math.hypot(x, size), math.hypot(y, size), *rest) for x, y, *rest in self.errors
        )
        return self._replace(errors=tuple(errors))


def are_coarse(scores: Iterable[Floats]) -> bool:
    """Whether every item's score lies on a point of the scale, as those of a certain model do."""
    return all((np.abs(own - own.round()) < _NEAR_A_POINT).all() for own in scores)


def means(values: Mapping[str, Floats], coarse: bool = False) -> dict[str, Mean]:
    """The mean of each dimension's values, which are one run's scores or its changes by item.

    `coarse` values often tie. Their interval also allows for the share of items that could lie one
    point away without any of them being asked.
    """
    found = {name: Mean(float(own.mean())) for name, own in values.items()}
    rests = {
        name: values[name] - mean.value
        for name, mean in found.items()
        if values[name].size > 1 and not math.isnan(mean.value)
    }
    if not rests:
        return found
    sizes = np.array([own.size for own in rests.values()])
    squares = np.array([max(own @ own, own.size**2 * ROUNDING**2) for own in rests.values()])
    freedom = float((sizes - 1).sum())
    pooled = squares.sum() / freedom
    cubes = sum(float((own**3).sum()) for own in rests.values())
    skewness = cubes / max(((sizes - 1) * (sizes - 2) / sizes).sum(), 1) / pooled**1.5
    # Dimensions that hardly vary say little about the skewness of the others.
    doubt = _SKEWNESS_ERRORS * math.sqrt(6 * (squares**2 / sizes).sum()) / squares.sum()
    tails = [min(max(side * skewness + doubt, 0), _MOST_SKEWNESS) for side in (-1, 1)]
    growth = 2 / (1 + len(rests) ** 2)
    for name, n, own in zip(rests, sizes.tolist(), squares.tolist(), strict=True):
        error, least = math.sqrt(own / (n - 1) / n), math.sqrt(_POOLED_SHARE * pooled / n)
        if coarse:
            least = max(least, (1 - (ALPHA / 2) ** (1 / n)) / NormalDist().inv_cdf(1 - ALPHA / 2))
        below, above = (float(error * (1 + tail / math.sqrt(n))) for tail in tails)
        errors = Error(below, above, n - 1, growth), Error(least, least, freedom)
        found[name] = found[name]._replace(errors=errors)
    return found
