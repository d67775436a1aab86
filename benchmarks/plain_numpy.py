"""The formulas in plain NumPy, as a script would have them: the baseline of tests and benchmarks.

Nothing here guards the range of doubles, and no run is computed with it.
"""

import numpy as np

from tracker.engine.landscapes.landscape import Landscape
from tracker.engine.numerics import Floats


def plain_trace(landscape: Landscape, q: float, steps: int) -> Floats:
    """Run the dynamics for infinite K, and return a row of TRACE_COLUMNS for every step."""
    r1, r2, eps = landscape.r1, landscape.r2, landscape.eps
    p = np.exp(landscape.log_p0)
    rows = []
    for t in range(steps + 1):
        Z1, Z2 = np.sum(p * np.exp(r1)), np.sum(p * np.exp(r2))
        W = q * np.exp(r1) / Z1 + (1 - q) * np.exp(r2) / Z2
        S1, S2 = r1 >= r1.max() - eps, r2 >= r2.max() - eps
        outside = ~(S1 | S2)
        a, b, m = p[S1].sum(), p[S2].sum(), p[outside].sum()
        mean1, mean2 = np.sum(p * r1), np.sum(p * r2)
        var1, var2 = np.sum(p * (r1 - mean1) ** 2), np.sum(p * (r2 - mean2) ** 2)
        log_m = np.log(m) if m > 0 else -np.inf
        rows.append((t, a, b, m, log_m, W[outside].max(initial=0), mean1, var1, mean2, var2))
        p = p * W
    return np.array(rows)


def plain_monte_carlo(p: Floats, r: Floats, k: int, draws: int, seed: int = 0) -> Floats:
    """H(x) = the mean over draws of K e^r(x) / (e^r(x) + the rivals' sum of e^r)."""
    u = np.exp(r)
    rivals = np.random.default_rng(seed).choice(u, size=(draws, k - 1), p=p).sum(axis=1)
    return np.array([np.mean(k * own / (own + rivals)) for own in u])
