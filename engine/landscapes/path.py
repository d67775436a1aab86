"""What a run of the dynamics did: its trace, its rho violations, and whether m ever rose."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from tracker.engine.landscapes.geometry import BOTH, OUTSIDE, S1, S2
from tracker.engine.landscapes.kernels import EXPONENT, LN2, MEAN1, RHO, pow2
from tracker.engine.numerics import Floats

TRACE_COLUMNS = (
    *("t", "a_t", "b_t", "m_t", "log_m_t", "rho_t"),
    *("mean_r1", "var_r1", "mean_r2", "var_r2"),
)
# rho often tends to exactly 1, so the threshold leaves room for rounding.
RHO_VIOLATED = 1 - 1e-12


class Masses(NamedTuple):
    a: float
    b: float
    m: float


class Rho(NamedTuple):
    """Over every step, recorded or not. The times are None if no step violates."""

    max: float
    max_t: int
    n_violations: int
    first_t: int | None
    last_t: int | None


class Path(NamedTuple):
    """`table` has the kernels' columns for every step, with moments for the recorded ones."""

    table: Floats
    record_every: int
    method: str

    @property
    def steps(self) -> int:
        return len(self.table) - 1

    def final(self) -> Masses:
        return Masses(*_masses(self.table, self.steps)[:3])

    def trace(self) -> Floats:
        """TRACE_COLUMNS at t = 0, at every `record_every`-th step and at the last."""
        return _trace(self.table, self.record_every)

    def rho(self) -> Rho:
        rho = self.table[:, RHO]
        peak = int(rho.argmax())
        (times,) = (rho >= RHO_VIOLATED).nonzero()
        first, last = (int(times[0]), int(times[-1])) if times.size else (None, None)
        return Rho(float(rho[peak]), peak, times.size, first, last)

    def largest_rise(self) -> tuple[float, int]:
        """The largest one-step change of log m - log(a + b), and the step that it leads to.

        Needs a step, and a start with mass both inside and outside the basins.
        """
        return _largest_rise(self.table)


@njit(cache=True, inline="always")
def _mass(table: Floats, t: int, region: int) -> float:
    """The power of two comes in halves, to reach the smallest doubles."""
    exponent = table[t, EXPONENT + region]
    half = np.floor(exponent / 2)
    return table[t, region] * pow2(half) * pow2(exponent - half)


@njit(cache=True, inline="always")
def _masses(table: Floats, t: int) -> tuple[float, float, float, float]:
    """a, b, m and log m. Near m = 1, the logarithm takes its digits from the basins' mass."""
    outside, both = _mass(table, t, OUTSIDE), _mass(table, t, BOTH)
    only1, only2 = _mass(table, t, S1), _mass(table, t, S2)
    basins = only1 + only2 + both
    total = outside + basins
    if outside < 0.5:
        log_m = np.log(table[t, OUTSIDE]) + table[t, EXPONENT + OUTSIDE] * LN2
    else:
        log_m = 0.0 - math.log1p(basins / outside)
    return (only1 + both) / total, (only2 + both) / total, outside / total, log_m


@njit(cache=True)
def _trace(table: Floats, every: int) -> Floats:
    steps = len(table) - 1
    trace = np.empty((-(-steps // every) + 1, len(TRACE_COLUMNS)))
    for row in range(len(trace)):
        t = min(row * every, steps)
        trace[row, 0], trace[row, 5] = t, table[t, RHO]
        trace[row, 1], trace[row, 2], trace[row, 3], trace[row, 4] = _masses(table, t)
        for column in range(4):
            trace[row, 6 + column] = table[t, MEAN1 + column]
    return trace


@njit(cache=True, error_model="numpy")
def _largest_rise(table: Floats) -> tuple[float, int]:
    worst, when, before = -math.inf, 0, (1.0, 0.0)
    for t in range(len(table)):
        top = max(table[t, EXPONENT + S1], table[t, EXPONENT + S2], table[t, EXPONENT + BOTH])
        basins = 0.0
        for region in (S1, S2, BOTH):
            basins += table[t, region] * pow2(table[t, EXPONENT + region] - top)
        odds = table[t, OUTSIDE] / basins, table[t, EXPONENT + OUTSIDE] - top
        rise = math.log(odds[0] / before[0]) + (odds[1] - before[1]) * LN2
        if t and rise > worst:
            worst, when = rise, t
        before = odds
    return worst, when
