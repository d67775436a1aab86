"""Retraining when each curator picks one of K samples: W = q H1 + (1 - q) H2, in log space."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from tracker.engine.landscapes import kernels, monte_carlo
from tracker.engine.landscapes.geometry import OUTSIDE
from tracker.engine.landscapes.params import FiniteK
from tracker.engine.landscapes.prepared import Prepared, fraction_and_exponent
from tracker.engine.landscapes.quadrature import Quadrature
from tracker.engine.landscapes.trajectory import Reached, Trajectory, ignore_progress
from tracker.engine.numerics import Floats, exp, log, logsumexp


def evolve(
    prepared: Prepared,
    q: float,
    choice: FiniteK,
    steps: int,
    record_every: int,
    reached: Reached = ignore_progress,
) -> Trajectory:
    """Run the dynamics for finite K, with the choice factors H that `choice.method` computes."""
    members = [np.flatnonzero(prepared.geometry.region == s) for s in range(4)]
    table, log_regions = np.empty((steps + 1, kernels.COLUMNS)), np.empty((steps + 1, 4))
    rho, moments = table[:, kernels.RHO], table[:, kernels.MEAN1 :]
    for t, (log_p, log_W) in enumerate(islice(_steps(prepared, q, choice), steps + 1)):
        reached(t)
        log_regions[t] = [logsumexp(log_p[atoms]) for atoms in members]
        rho[t] = exp(log_W[members[OUTSIDE]].max(initial=-np.inf))
        p = np.exp(log_p[prepared.order])
        means = (prepared.rewards * p).sum(axis=1)
        offsets = prepared.rewards - means[:, None]
        errors = (offsets * p).sum(axis=1)
        moments[t, ::2] = means + errors
        moments[t, 1::2] = np.maximum((offsets**2 * p).sum(axis=1) - errors**2, 0.0)
    exponents = table[:, kernels.EXPONENT :]
    table[:, :4], exponents[:, :4] = fraction_and_exponent(log_regions)
    return Trajectory(table, record_every, choice.method)


def log_masses(prepared: Prepared, q: float, choice: FiniteK, t: int) -> Floats:
    """log p of every atom after t updates."""
    return next(islice(_steps(prepared, q, choice), t, None))[0]


def _steps(prepared: Prepared, q: float, choice: FiniteK) -> Iterator[tuple[Floats, Floats]]:
    """log p and log W, at t = 0, 1, 2 and so on."""
    log_H = _choice_factors(np.stack([prepared.points.log_u, prepared.points.log_v]), choice)
    log_p = prepared.landscape.log_p0
    while True:
        log_H1, log_H2 = log_H(log_p)
        log_W = np.logaddexp(log(q) + log_H1, log(1 - q) + log_H2)
        yield log_p, log_W
        log_p = log_p + log_W
        log_p -= logsumexp(log_p)


def _choice_factors(rewards: Floats, choice: FiniteK) -> Callable[[Floats], Floats]:
    if choice.method == "exact":
        rules = [Quadrature(r) for r in rewards]
        return lambda log_p: np.array([rule.log_H(log_p, choice.k) for rule in rules])
    rng = np.random.default_rng(choice.seed)
    return lambda log_p: monte_carlo.log_H(log_p, rewards, choice.k, choice.n_mc, rng)
