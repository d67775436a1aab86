"""Where an estimated curve crosses a level, along the points of a sweep."""

from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from tracker.engine.numerics import Floats

_ROUNDING = 1e-9
_WIDE_SWEEP = 20  # a sweep whose ends differ by this factor is interpolated in logarithms


class Crossing(NamedTuple):
    """One crossing, with its interval. An end that lies beyond the sweep is None.

    `value` and `rises` are None where a crossing is neither seen nor excluded.
    """

    value: float | None
    low: float | None
    high: float | None
    rises: bool | None


def crossings(x: Floats, y: Floats, low: Floats, high: Floats, level: float) -> list[Crossing]:
    """Find the crossings of the estimates `y`, which have intervals, at the rising points `x`.

    A point is clear if its interval excludes the level. A value is interpolated, and its interval
    reaches to a clear point on each side, so it assumes nothing about the curve between points. The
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
        if not changes or (None not in ends and sides[first] == sides[last]):
            return Crossing(None, *ends, None)
        n = changes[len(changes) // 2]
        part = y[n] / (y[n] - y[n + 1])
        if 0 < _WIDE_SWEEP * x[0] <= x[-1]:
            value = x[n] * (x[n + 1] / x[n]) ** part
        else:
            value = x[n] + part * (x[n + 1] - x[n])
        rises = sides[last] > 0 if last < x.size else y[changes[0]] < 0
        return Crossing(float(value), *ends, bool(rises))

    # Of many points near a crossing, one may be clear by chance. So an interval spans them all.
    stretches = [list(own) for _, own in groupby(clear, lambda n: sides[n])]
    if stretches[1:]:
        return [between(_unbroken(a), _unbroken(b[::-1])) for a, b in pairwise(stretches)]
    return [between(a, b) for a, b in pairwise([-1, *clear, x.size]) if b > a + 1]


def _unbroken(places: list[int]) -> int:
    """The last of the places that follow the first without a gap."""
    return next((a for a, b in pairwise(places) if abs(a - b) > 1), places[-1])
