"""Retraining with infinite K: run a kernel, and hand over to the wide one if it gives up."""

from collections.abc import Iterator

import numpy as np

from tracker.engine.landscapes import kernels
from tracker.engine.landscapes.path import Path
from tracker.engine.landscapes.prepared import Prepared, aligned
from tracker.engine.numerics import Floats, log

# Compiled code does not see Ctrl-C, so one call does at most this many atom-steps.
_WORK_PER_CALL = 200_000_000
# Dropping atoms early is quickest. Where they might come back, a second try keeps them longer.
_NEGLIGIBLE = (1e-21, 1e-60)


def evolve(prepared: Prepared, q: float, steps: int, record_every: int = 1) -> Path:
    """Moments are computed for recorded steps alone; `record_every = 0` computes none."""
    return evolve_fast(prepared, q, steps, record_every) or evolve_wide(
        prepared, q, steps, record_every
    )


def evolve_fast(prepared: Prepared, q: float, steps: int, record_every: int = 1) -> Path | None:
    atoms, p, segment = prepared.plain
    hulls, span = prepared.segment_hulls, prepared.span
    out = np.empty((steps + 1, kernels.COLUMNS))
    for negligible in _NEGLIGIBLE:
        state = aligned(p), atoms[2][1:].copy(), segment.copy()
        for schedule in _schedules(p.size, steps, record_every):
            if not kernels.fast(atoms, hulls, state, q, span, negligible, schedule, out):
                break
        else:
            return _path(prepared, q, out, record_every, "fast")
    return None


def evolve_wide(prepared: Prepared, q: float, steps: int, record_every: int = 1) -> Path:
    out, _ = _run_wide(prepared, q, steps, record_every)
    return _path(prepared, q, out, record_every, "wide")


def log_masses(prepared: Prepared, q: float, t: int) -> Floats:
    """log p of every atom after t updates, in the landscape's own order."""
    _, (fraction, exponent) = _run_wide(prepared, q, t, 0)
    log_p = np.full(prepared.has_mass.size, -np.inf)
    log_p[prepared.order] = np.log(fraction) + exponent * kernels.LN2
    return log_p


def _run_wide(prepared: Prepared, q: float, steps: int, record_every: int) -> tuple[Floats, Floats]:
    atoms = prepared.wide_factors, prepared.rewards, prepared.starts
    p = prepared.wide_start.copy()
    out = np.empty((steps + 1, kernels.COLUMNS))
    for schedule in _schedules(p.shape[1], steps, record_every):
        kernels.wide(atoms, p, q, schedule, out)
    return out, p


def _schedules(atoms: int, steps: int, record_every: int) -> Iterator[tuple[int, int, int]]:
    stride = max(1, _WORK_PER_CALL // atoms)
    for first in range(0, steps + 1, stride):
        yield first, min(first + stride, steps + 1), record_every


def _path(prepared: Prepared, q: float, out: Floats, record_every: int, method: str) -> Path:
    def rho() -> Floats:
        log_c1, log_c2 = log(q) - out[:, kernels.LOG_Z1], log(1 - q) - out[:, kernels.LOG_Z2]
        return prepared.outside_hull.largest(log_c1, log_c2)

    return Path(out[:, :4], out[:, kernels.MEAN1 :], rho, record_every, method)
