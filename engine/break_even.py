"""Where an estimated curve crosses a level, along the points of a sweep."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tracker.engine.numerics import Floats

_ROUNDING = 1e-9
_WIDE_SWEEP = 20  # a sweep whose ends differ by this factor is interpolated in logarithms


class Crossing(NamedTuple):
    """One crossing, with its interval. An end that lies beyond the sweep is None.

    `value` is None if only the intervals reach the level, and then `rises` is too.
    """

    value: float | None
    low: float | None
    high: float | None
    rises: bool | None


def crossings(x: Floats, y: Floats, low: Floats, high: Floats, level: float) -> list[Crossing]:
    """Find the crossings of the estimates `y`, which have intervals, at the rising points `x`.

    A value is interpolated. Its interval reaches to the nearest points on each side whose own
    intervals exclude the level, so it assumes nothing about the curve's shape between points. The
    list is empty if every point is clearly on one side.
    """
    # A point that is exactly on the level, as when nothing moves, is on neither side.
    known = np.maximum(high - level, level - low) > _ROUNDING
    x, y, low, high = x[known], y[known] - level, low[known], high[known]
    sides = (low > level).astype(int) - (high < level)
    clear = np.flatnonzero(sides).tolist()

    def between(first: int, last: int) -> Crossing:
        inside = range(max(first, 0), min(last, x.size - 1))
        changes = [n for n in inside if (y[n] < 0) != (y[n + 1] < 0)]
        ends = float(x[first]) if first >= 0 else None, float(x[last]) if last < x.size else None
        if not changes:
            return Crossing(None, *ends, None)
        n = changes[len(changes) // 2]
        part = y[n] / (y[n] - y[n + 1])
        if 0 < _WIDE_SWEEP * x[0] <= x[-1]:
            value = x[n] * (x[n + 1] / x[n]) ** part
        else:
            value = x[n] + part * (x[n + 1] - x[n])
        rises = sides[last] > 0 if last < x.size else y[changes[0]] < 0
        return Crossing(float(value), *ends, bool(rises))

    if found := [between(a, b) for a, b in pairwise(clear) if sides[a] != sides[b]]:
        return found
    return [between(a, b) for a, b in pairwise([-1, *clear, x.size]) if b > a + 1]
