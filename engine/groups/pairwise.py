"""What the rules `pooled` and `nash` need from comparing all pairs of a prompt's items.

A curator drawn by share prefers a to b with the chance P(a, b) = sum q_g sigmoid(r_g(a) - r_g(b)).
The Borda score is B(a) = sum p(b) P(a, b). The pooled reward rho is the one Bradley-Terry reward
that has the same scores: sum p(b) sigmoid(rho(a) - rho(b)) = B(a).

No matrix of pairs is ever held, so memory is linear in the items. Time is quadratic at worst.
"""

import numpy as np
from numba import njit

from tracker.engine.groups.params import SOLVED
from tracker.engine.numerics import Floats

_MOST_NEWTON_STEPS, _MOST_GRADIENT_STEPS = 40, 50
_NARROW = 600.0  # within such a range of rewards, e^r is a double, and no pair needs an exponent
_TINY = 1e-280
# Between these Chebyshev nodes, a sigmoid is interpolated to about 13 digits, in its tails too.
_ANGLES = (np.arange(16) + 0.5) * np.pi / 16
_NODES, _NODE_WEIGHTS = np.cos(_ANGLES), np.sin(_ANGLES) * (-1.0) ** np.arange(16)
_FEWEST_TO_INTERPOLATE = 128

_compiled = njit(cache=True, error_model="numpy", fastmath={"reassoc", "arcp", "contract", "nsz"})


@_compiled
def _pair_by_pair(r: Floats, p: Floats, out: Floats) -> None:
    """For each item, the sums over b of p(b) times: its chance to win, to lose, and their product.

    The chance to lose is summed apart, so that it keeps its digits where it is tiny.
    """
    low, high = r.min(), r.max()
    narrow, u = high - low < _NARROW, out[3]
    for a in range(r.size):
        u[a] = np.exp(r[a] - (high + low) / 2) if narrow else r[a]
    for a in range(r.size):
        wins = losses = slope = 0.0
        own = u[a]
        if narrow:
            for b in range(r.size):
                inverse = 1 / (own + u[b])
                win, loss = own * inverse, u[b] * inverse
                wins += p[b] * win
                losses += p[b] * loss
                slope += p[b] * win * loss
        else:
            for b in range(r.size):
                odds = np.exp(min(max(u[b] - own, -_NARROW), _NARROW))
                win = 1 / (1 + odds)
                wins += p[b] * win
                losses += p[b] * (odds * win)
                slope += p[b] * win * (odds * win)
        out[0, a], out[1, a], out[2, a] = wins, losses, slope


@njit(cache=True, error_model="numpy")
def _node_weights(x: float, out: Floats) -> None:
    """The weights of the nodes' values in the value at x, by the barycentric formula."""
    for j in range(_NODES.size):
        out[j] = _NODE_WEIGHTS[j] / (x - _NODES[j] + 1e-100)
    scale = 1 / out.sum()
    for j in range(_NODES.size):
        out[j] *= scale


@_compiled
def _against_all(r: Floats, p: Floats, out: Floats) -> None:
    """`_pair_by_pair`, where many items with nearly equal rewards are stood in for by a few nodes.

    The range of rewards is cut into panels of width 2. Each item's mass is spread over its panel's
    nodes, only the nodes are compared, and their sums are interpolated back to the items.
    """
    low, m = r.min(), _NODES.size
    if r.size < _FEWEST_TO_INTERPOLATE or not m * ((r.max() - low) / 2 + 1) < r.size / 2:
        _pair_by_pair(r, p, out)
        return
    panels = int((r.max() - low) / 2) + 1
    masses, weights, sums = np.zeros(panels * m), np.empty((r.size, m)), np.empty((4, panels * m))
    for a in range(r.size):
        panel = int((r[a] - low) / 2)
        _node_weights(r[a] - low - 2 * panel - 1, weights[a])
        for j in range(m):
            masses[panel * m + j] += p[a] * weights[a, j]
    _pair_by_pair((2.0 * np.arange(panels).reshape(-1, 1) + _NODES).ravel(), masses, sums)
    for a in range(r.size):
        first = int((r[a] - low) / 2) * m
        for row in range(3):
            total = 0.0
            for j in range(m):
                total += weights[a, j] * sums[row, first + j]
            out[row, a] = total


@_compiled
def _scores(rewards: Floats, shares: Floats, p: Floats, sums: Floats, out: Floats) -> None:
    """B and 1 - B in one prompt."""
    out[:] = 0.0
    for g in range(shares.size):
        if shares[g] > 0:
            _against_all(rewards[g], p, sums)
            for a in range(p.size):
                out[0, a] += shares[g] * sums[0, a]
                out[1, a] += shares[g] * sums[1, a]


@_compiled
def borda_scores(rewards: Floats, shares: Floats, p: Floats) -> Floats:
    """B and 1 - B, with the axes (prompt, 2, item). `rewards` has (prompt, group, item)."""
    found, sums = np.empty((len(p), 2, p.shape[1])), np.empty((4, p.shape[1]))
    for prompt in range(len(p)):
        _scores(rewards[prompt], shares, p[prompt], sums, found[prompt])
    return found


@_compiled
def _newton_pull(
    rho: Floats, p: Floats, slope: Floats, residual: Floats, sums: Floats, work: Floats
) -> Floats:
    """K (p d), where K(a, b) = sigmoid'(rho(a) - rho(b)) and slope d - K (p d) = residual.

    d is found by conjugate gradients, in the inner product that is weighted by p.
    """
    n = p.size
    work[:] = 0.0
    pull, direction, weighted = work[0], work[1], work[2]
    before = first = 0.0
    for step in range(min(n, _MOST_GRADIENT_STEPS)):
        drift = size = 0.0
        for a in range(n):
            drift += p[a] * residual[a]
        for a in range(n):
            residual[a] -= drift  # rho is free up to a constant, so rounding must not push it
            size += p[a] * residual[a] ** 2 / slope[a]
        first = first if step else size
        if size <= max(min(1e-2, first) * first, 1e-30):
            break
        for a in range(n):
            direction[a] = residual[a] / slope[a] + (size / before * direction[a] if step else 0.0)
            weighted[a] = p[a] * direction[a]
        _against_all(rho, weighted, sums)
        curvature = 0.0
        for a in range(n):
            curvature += weighted[a] * (slope[a] * direction[a] - sums[2, a])
        if not curvature > 1e-13 * size:
            break
        for a in range(n):
            pull[a] += size / curvature * sums[2, a]
            residual[a] -= size / curvature * (slope[a] * direction[a] - sums[2, a])
        before = size
    return pull


@_compiled
def pooled_rewards(scores: Floats, p: Floats) -> tuple[Floats, Floats, Floats]:
    """rho by prompt and item, from the `borda_scores`, by Newton's method.

    For each prompt it also gives the largest difference that is left between the logits of the two
    scores, and the least slope of such a logit in the item's own rho.
    """
    n = p.shape[1]
    found, errors, least_slopes = np.empty(p.shape), np.zeros(len(p)), np.ones(len(p))
    wanted, short, lacking, slope, own = np.empty((5, n))
    sums, work = np.empty((4, n)), np.empty((3, n))
    for prompt in range(len(p)):
        rho, masses, B = found[prompt], p[prompt], scores[prompt]
        for a in range(n):
            rho[a] = wanted[a] = np.log(B[0, a] + _TINY) - np.log(B[1, a] + _TINY)
        for _ in range(_MOST_NEWTON_STEPS):
            _against_all(rho, masses, sums)
            error, least = 0.0, 1.0
            for a in range(n):
                wins, losses = sums[0, a] + _TINY, sums[1, a] + _TINY
                short[a] = wanted[a] - np.log(wins / losses)
                lacking[a] = B[0, a] * losses - B[1, a] * wins
                slope[a], own[a] = sums[2, a] + _TINY, short[a] * wins * losses
                error = max(error, abs(short[a]) if np.isfinite(short[a]) else np.inf)
                least = min(least, slope[a] / (wins * losses))
            errors[prompt], least_slopes[prompt] = error, least
            if error <= SOLVED or error == np.inf:
                break
            pull = _newton_pull(rho, masses, slope, lacking, sums, work)
            for a in range(n):  # each item's own step is taken in logits, which suits the tails
                most = 1 + abs(short[a])
                rho[a] += min(max((own[a] + pull[a]) / slope[a], -most), most)
    return found, errors, least_slopes
