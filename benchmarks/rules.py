"""Each rule but `own`, against its formula in plain NumPy or SciPy. Results are checked first."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax

from benchmarks.measure import race, speedup
from tracker.engine.groups import dynamics
from tracker.engine.groups.params import Curation, Group, Scores
from tracker.engine.groups.pools import Population
from tracker.engine.numerics import Floats

SHARES, STEPS = np.array([0.5, 0.3, 0.2]), 10

# The plain versions take rewards by group, prompt and item, and give one step's reward. They are
# vectorised over the prompts, and hold every pair in memory.


def _mean(r: Floats, p: Floats) -> Floats:
    return np.tensordot(SHARES, r, 1)


def _borda(r: Floats, p: Floats) -> Floats:
    return (np.tensordot(SHARES, expit(r[..., None] - r[..., None, :]), 1) @ p[..., None])[..., 0]


def _nash(r: Floats, p: Floats) -> Floats:
    return 4 * _borda(r, p)


def _pooled(r: Floats, p: Floats) -> Floats:
    """Newton's method, with the free constant fixed by the mean of the step."""
    wanted, rho = _borda(r, p), np.zeros(p.shape)
    for _ in range(100):
        wins = expit(rho[..., None] - rho[:, None])
        short = wanted - (wins @ p[..., None])[..., 0]
        if np.abs(short).max() < 1e-10:
            break
        slopes = wins * (1 - wins) * p[:, None]
        jacobian = np.eye(p.shape[1]) * slopes.sum(axis=-1)[..., None] - slopes + p[:, None]
        rho += np.linalg.solve(jacobian, short[..., None])[..., 0]
    return rho


def _maxmin(r: Floats, p: Floats) -> Floats:
    gains = r - r.mean(axis=-1, keepdims=True)

    def dual(weights: Floats) -> tuple[float, Floats]:
        logits = np.log(p) + np.tensordot(weights, gains, 1)
        total = logsumexp(logits, axis=-1, keepdims=True)
        return total.mean(), (np.exp(logits - total) * gains).sum(axis=-1).mean(axis=-1)

    simplex = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    best = minimize(dual, SHARES, jac=True, bounds=[(0, 1)] * 3, constraints=simplex, tol=1e-14)
    return np.tensordot(best.x, r, 1)


def _plain(reward: Callable[[Floats, Floats], Floats], r: Floats) -> Floats:
    p = np.full(r.shape[1:], 1 / r.shape[2])
    for _ in range(STEPS):
        p = softmax(np.log(p) + reward(r, p), axis=-1)
    return p


def _ours(rule: str, r: Floats) -> Floats:
    rows = r[0].size
    prompt = np.arange(rows) // r.shape[2] if r.shape[1] > 1 else None
    scores = Scores(r.reshape(3, rows), np.full(rows, -np.log(rows)), prompt)
    curation = Curation(((0, tuple(SHARES)),), rule=rule)
    return dynamics.after(Population(scores, [Group()] * 3).pools, curation, STEPS)[0].p


def run() -> None:
    shapes = {"1,000 items": (3, 1, 1000), "2,000 prompts of 8": (3, 2000, 8)}
    rules = {"mean": _mean, "pooled": _pooled, "maxmin": _maxmin, "nash": _nash}
    for rule, reward in rules.items():
        for words, shape in shapes.items():
            r = np.random.default_rng(0).normal(size=shape) / 2
            plain, ours = partial(_plain, reward, r), partial(_ours, rule, r)
            np.testing.assert_allclose(ours(), plain(), atol=1e-6)
            speedup(f"{rule} on {words}", *race(plain, ours, rounds=3))
