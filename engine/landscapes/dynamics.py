"""Retraining with infinite K: run the fast kernel, and fall back on the wide one."""

from collections.abc import Iterator

import numpy as np

from tracker.engine.landscapes import kernels
from tracker.engine.landscapes.prepared import Prepared
from tracker.engine.landscapes.trajectory import Reached, Trajectory, ignore_progress
from tracker.engine.numerics import Floats, log
from tracker.errors import InputError

# Compiled code does not see Ctrl-C, so one call does at most this many atom-steps.
_WORK_PER_CALL = 200_000_000
# Dropping atoms early is quickest. Where they might come back, a second try keeps them longer.
_NEGLIGIBLE = (1e-18, 1e-60)
# Below this, the rounding of log Z alone can move rho by more than 1e-9 of itself.
_LEAST_LOG_Z = -1e6


def evolve(
    prepared: Prepared,
    q: float,
    steps: int,
    record_every: int = 1,
    reached: Reached = ignore_progress,
) -> Trajectory:
    """Run the dynamics with the fast kernel, or with the wide one if that gives up.

    Moments are computed for recorded steps alone; `record_every = 0` computes none.
    """
    arguments = prepared, q, steps, record_every, reached
    return evolve_fast(*arguments) or evolve_wide(*arguments)


def evolve_fast(
    prepared: Prepared,
    q: float,
    steps: int,
    record_every: int = 1,
    reached: Reached = ignore_progress,
) -> Trajectory | None:
    """Run the dynamics in plain doubles. Returns None if their accuracy cannot be guaranteed."""
    atoms, p, segment = prepared.plain
    hulls = prepared.segment_hulls
    span = prepared.span if record_every else 0.0  # only the moments feel it
    out = np.empty((steps + 1, kernels.COLUMNS))
    for negligible in _NEGLIGIBLE:
        state = kernels.aligned(p), atoms[2][1:].copy(), segment.copy()
        for schedule in _schedules(p.size, steps, record_every, reached):
            if not kernels.fast(atoms, hulls, state, q, span, negligible, schedule, out):
                break
        else:
            if not prepared.all_outside_has_mass:
                _fill_rho(prepared, q, out)
            return Trajectory(out, record_every, "fast")
    return None


def evolve_wide(
    prepared: Prepared,
    q: float,
    steps: int,
    record_every: int = 1,
    reached: Reached = ignore_progress,
) -> Trajectory:
    """Run the dynamics with an exponent for each mass, which is slower and cannot underflow."""
    out, _ = _run_wide(prepared, q, steps, record_every, reached)
    _fill_rho(prepared, q, out)
    return Trajectory(out, record_every, "wide")


def log_masses(prepared: Prepared, q: float, t: int) -> Floats:
    """log p of every atom after t updates, in the landscape's own order."""
    _, (fraction, exponent) = _run_wide(prepared, q, t, 0)
    log_p = np.full(prepared.has_mass.size, -np.inf)
    log_p[prepared.order] = np.log(fraction) + exponent * kernels.LN2
    return log_p


def _run_wide(
    prepared: Prepared, q: float, steps: int, record_every: int, reached: Reached = ignore_progress
) -> tuple[Floats, Floats]:
    atoms = prepared.wide_factors, prepared.rewards, prepared.starts
    p = prepared.wide_start.copy()
    out = np.empty((steps + 1, kernels.COLUMNS))
    shares, least = ((q, kernels.FIRST_Z), (1 - q, kernels.SECOND_Z)), _LEAST_LOG_Z / kernels.LN2
    for schedule in _schedules(p.shape[1], steps, record_every, reached):
        kernels.wide(atoms, p, q, schedule, out)
        if any(share and out[0, kernels.EXPONENT + Z] < least for share, Z in shares):
            raise InputError(
                "the start lies so far from every well-rewarded atom that the first update would "
                f"lose its digits (log Z < {_LEAST_LOG_Z:,.0f}). Raise init.sd or the temperature"
            )
    return out, p


def _schedules(
    atoms: int, steps: int, record_every: int, reached: Reached
) -> Iterator[tuple[int, int, int]]:
    stride = max(1, _WORK_PER_CALL // atoms)
    for first in range(0, steps + 1, stride):
        reached(first)
        yield first, min(first + stride, steps + 1), record_every


def _fill_rho(prepared: Prepared, q: float, out: Floats) -> None:
    log_Z1, log_Z2 = (
        np.log(out[:, Z]) + out[:, kernels.EXPONENT + Z] * kernels.LN2
        for Z in (kernels.FIRST_Z, kernels.SECOND_Z)
    )
    out[:, kernels.RHO] = prepared.outside_hull.largest(log(q) - log_Z1, log(1 - q) - log_Z2)
