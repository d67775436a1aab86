"""What a run of the dynamics did: its trace, its rho violations, and whether m ever rose."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba import njit

from tracker.engine.landscapes.geometry import BOTH, OUTSIDE, S1, S2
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


@dataclass(frozen=True, eq=False)
class Path:
    """Each array has a row for every step; `moments` is filled for the recorded ones."""

    log_regions: Floats
    moments: Floats
    find_rho: Callable[[], Floats]  # called on demand: a refinement level has no use for it
    record_every: int
    method: str

    @property
    def steps(self) -> int:
        return len(self.log_regions) - 1

    @cached_property
    def _rho(self) -> Floats:
        return self.find_rho()

    def final(self) -> Masses:
        return Masses(*_masses(self.log_regions, self.steps)[:3])

    def trace(self) -> Floats:
        """TRACE_COLUMNS at t = 0, at every `record_every`-th step and at the last."""
        return _trace(self.log_regions, self._rho, self.moments, self.record_every)

    def rho(self) -> Rho:
        peak = int(self._rho.argmax())
        (times,) = (self._rho >= RHO_VIOLATED).nonzero()
        first, last = (int(times[0]), int(times[-1])) if times.size else (None, None)
        return Rho(float(self._rho[peak]), peak, times.size, first, last)

    def largest_rise(self) -> tuple[float, int]:
        """The largest one-step change of log m - log(a + b), and the step that it leads to.

        Needs a step, and a start with mass both inside and outside the basins.
        """
        return _largest_rise(self.log_regions)


@njit(cache=True, inline="always")
def _exp(x: float) -> float:
    return math.exp(x) if x > -746 else 0.0


@njit(cache=True, inline="always")
def _masses(logs: Floats, t: int) -> tuple[float, float, float, float]:
    """a, b, m and log m. Near m = 1, the logarithm takes its digits from the basins' mass."""
    outside, both = _exp(logs[t, OUTSIDE]), _exp(logs[t, BOTH])
    only1, only2 = _exp(logs[t, S1]), _exp(logs[t, S2])
    basins = only1 + only2 + both
    total = outside + basins
    log_m = logs[t, OUTSIDE] if outside < 0.5 else 0.0 - math.log1p(basins / outside)
    return (only1 + both) / total, (only2 + both) / total, outside / total, log_m


@njit(cache=True)
def _trace(logs: Floats, rho: Floats, moments: Floats, every: int) -> Floats:
    steps = len(logs) - 1
    table = np.empty((-(-steps // every) + 1, len(TRACE_COLUMNS)))
    for row in range(len(table)):
        t = min(row * every, steps)
        table[row, 0], table[row, 5] = t, rho[t]
        table[row, 1], table[row, 2], table[row, 3], table[row, 4] = _masses(logs, t)
        for column in range(4):
            table[row, 6 + column] = moments[t, column]
    return table


@njit(cache=True)
def _largest_rise(logs: Floats) -> tuple[float, int]:
    worst, when, before = -math.inf, 0, 0.0
    for t in range(len(logs)):
        basins = np.logaddexp(np.logaddexp(logs[t, S1], logs[t, S2]), logs[t, BOTH])
        odds = logs[t, OUTSIDE] - basins
        if t and odds - before > worst:
            worst, when = odds - before, t
        before = odds
    return worst, when
