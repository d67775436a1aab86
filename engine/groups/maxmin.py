"""The weights of the rule `maxmin`, which all prompts share.

A round maximises the least gain E_p' r_g - E_p0 r_g, less KL(p' || p) and kl KL(p' || p0). By
duality, its weights lambda minimise, over the simplex, the convex function

    phi(lambda) = c E_prompt log sum_a exp(base(a) + lambda . r(a) / c) - lambda . E_p0 r

where c = 1 + kl and base = (kl log p0 + log p) / c. Its gradient is the groups' gains.
"""

import numpy as np
from numba import njit

from tracker.engine.groups.params import SOLVED
from tracker.engine.numerics import Floats, Ints

_MOST_NEWTON_STEPS, _MOST_EXCHANGES, _MOST_HALVINGS = 200, 5000, 60

_compiled = njit(cache=True, error_model="numpy")


@_compiled
def _dual(
    weights: Floats, gains: Floats, base: Floats, starts: Ints, masses: Floats, c: float
) -> tuple[float, Floats, Floats]:
    """phi, its gradient and its Hessian."""
    n_groups, n = gains.shape
    value, gradient, hessian = 0.0, np.zeros(n_groups), np.zeros((n_groups, n_groups))
    p, mean = base.copy(), np.empty(n_groups)
    for g in range(n_groups):
        for a in range(n):
            p[a] += weights[g] / c * gains[g, a]
    for prompt in range(masses.size):
        first, end = starts[prompt], starts[prompt + 1]
        largest, total = p[first:end].max(), 0.0
        for a in range(first, end):
            p[a] = np.exp(p[a] - largest)
            total += p[a]
        value += c * masses[prompt] * (largest + np.log(total))
        for g in range(n_groups):
            mean[g] = 0.0
            for a in range(first, end):
                mean[g] += p[a] * gains[g, a] / total
            gradient[g] += masses[prompt] * mean[g]
            for h in range(g + 1):
                covariance = 0.0
                for a in range(first, end):
                    covariance += p[a] * (gains[g, a] - mean[g]) * (gains[h, a] - mean[h])
                hessian[g, h] += masses[prompt] * covariance / total / c
                hessian[h, g] = hessian[g, h]
    return value, gradient, hessian


@_compiled
def _newton_target(weights: Floats, gradient: Floats, hessian: Floats, within: float) -> Floats:
    """Minimise phi's quadratic model on the simplex, by moving weight between two groups."""
    x, slope = weights.copy(), gradient.copy()
    for _ in range(_MOST_EXCHANGES):
        to = int(np.argmin(slope))
        source = to
        for g in range(x.size):
            if x[g] > 0 and slope[g] > slope[source]:
                source = g
        lead = slope[source] - slope[to]
        if lead <= within:
            break
        curvature = hessian[to, to] + hessian[source, source] - 2 * hessian[to, source]
        moved = x[source] if curvature * x[source] <= lead else lead / curvature
        x[to] += moved
        x[source] -= moved
        for g in range(x.size):
            slope[g] += moved * (hessian[g, to] - hessian[g, source])
    return x


@_compiled
def maxmin_weights(
    gains: Floats, base: Floats, starts: Ints, masses: Floats, c: float, weights: Floats
) -> tuple[Floats, float]:
    """lambda, by Newton's method from `weights`, and the relative error that is left.

    `gains` has, by group and item, the reward less its mean at the start. The items of a prompt lie
    between two entries of `starts`, and `masses` has each prompt's mass.
    """
    size, error = max(np.abs(gains).max(), 1e-300), np.inf
    value, gradient, hessian = _dual(weights, gains, base, starts, masses, c)
    for _ in range(_MOST_NEWTON_STEPS):
        error = (gradient[weights > 0].max() - gradient.min()) / size
        if error <= SOLVED / 100:
            break
        target = _newton_target(weights, gradient, hessian, 1e-4 * error * size)
        descent, rounding = np.sum(gradient * (target - weights)), 1e-14 * (1 + abs(value) + size)
        for halvings in range(_MOST_HALVINGS):
            step = 0.5**halvings
            tried = weights + step * (target - weights) if halvings else target
            there = _dual(tried, gains, base, starts, masses, c)
            if there[0] <= value + 0.1 * step * descent + rounding:
                break
        weights, (value, gradient, hessian) = tried, there
    return weights, error
