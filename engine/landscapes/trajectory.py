"""What a run of the dynamics did: its trace, its rho violations, and whether m ever rose."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tracker.engine.landscapes import kernels
from tracker.engine.numerics import Floats

TRACE_COLUMNS = (
    *("t", "a_t", "b_t", "m_t", "log_m_t", "rho_t"),
    *("mean_r1", "var_r1", "mean_r2", "var_r2"),
)
# rho often tends to exactly 1, so the threshold leaves room for rounding.
RHO_VIOLATED = 1 - 1e-12
# A mass that changes by less than this part of itself in a step would take millions more to vanish.
STILL = 1e-6

Reached = Callable[[int], None]  # a progress callback, given the step that has been reached


def ignore_progress(step: int) -> None:
    """The default `Reached`."""


class Masses(NamedTuple):
    """The mass in the first basin (a), in the second (b), and outside both (m)."""

    a: float
    b: float
    m: float


class Rho(NamedTuple):
    """The peak of rho and the steps at which it reaches 1, over all steps, recorded or not.

    `first_t` and `last_t` are None if it never reaches 1.
    """

    max: float
    max_t: int
    n_violations: int
    first_t: int | None
    last_t: int | None


class Trajectory(NamedTuple):
    """The steps of one run of the dynamics.

    `table` has the kernels' columns for every step, with moments for the recorded ones.
    """

    table: Floats
    record_every: int
    method: str

    @property
    def steps(self) -> int:
        return len(self.table) - 1

    def final(self) -> Masses:
        return Masses(*kernels.masses_at(self.table, self.steps)[:3])

    def has_settled(self, gone: float) -> bool:
        """Whether the last step left the outcome at rest.

        The masses above `gone` must stand still, and nothing may grow: neither a smaller mass, nor
        an atom outside the basins.
        """
        if not self.steps:
            return False
        before, after = (
            np.array(kernels.masses_at(self.table, self.steps - n)[:3]) for n in (1, 0)
        )
        falling = (after > gone) & (after < before * (1 - STILL))
        growing = after > before * (1 + STILL)
        return not (falling.any() or growing.any() or self.table[-1, kernels.RHO] > 1 + STILL)

    def trace(self) -> Floats:
        """TRACE_COLUMNS at t = 0, at every `record_every`-th step and at the last."""
        return kernels.trace(self.table, self.record_every)

    def rho(self) -> Rho:
        rho = self.table[:, kernels.RHO]
        peak = int(rho.argmax())
        (times,) = (rho >= RHO_VIOLATED).nonzero()
        first, last = (int(times[0]), int(times[-1])) if times.size else (None, None)
        return Rho(float(rho[peak]), peak, times.size, first, last)

    def largest_rise(self) -> tuple[float, int]:
        """The largest one-step change of log m - log(a + b), and the step that it leads to.

        Needs a step, and a start with mass both inside and outside the basins.
        """
        return kernels.largest_rise(self.table)
