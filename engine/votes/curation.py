"""The replaceable step of a study: how rewards move the model's masses over the items."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numba import njit

from tracker.engine.numerics import Floats, Ints

# A rule takes rewards after the temperature, by replicate, group and item, and the prompts' bounds:
# prompt p has the items from bounds[p] up to bounds[p + 1]. It yields the masses after step 1, 2
# and so on, by replicate and item. They add up to 1 in each prompt, and start out equal. The rule
# may overwrite the rewards, and reuse the array that it yields.
Rule = Callable[[Floats, Ints], Iterator[Floats]]

_LEAST_LOGIT = -600.0  # so that e^r never underflows
_LN2 = 0.6931471803691238, 1.9082149292705877e-10  # in two parts, the first with few digits
# The series of e^r, from its end, four terms at a time.
_SERIES = tuple(tuple(1 / math.factorial(n + j) for j in range(4)) for n in (12, 8, 4, 0))


def own(shares: Sequence[float], real_share: float = 0.0) -> Rule:
    """The paper's rule, in which each group picks by its own reward.

    A step is p' = s p0 + (1 - s) p sum_g q_g e^r_g / E_p e^r_g, with the shares q and the share s
    of real data.
    """
    q = np.asarray(shares, float) / sum(shares)

    def walk(rewards: Floats, bounds: Ints) -> Iterator[Floats]:
        rewards = np.ascontiguousarray(rewards)
        _below_best(rewards, bounds)
        _exponentiate(rewards.reshape(-1))
        p = _start(len(rewards), bounds)
        while True:
            _step(p, rewards, bounds, q, real_share)
            yield p

    return walk


@njit(cache=True, error_model="numpy")
def _start(replicates: int, bounds: Ints) -> Floats:
    masses = np.empty((replicates, bounds[-1]))
    for n in range(replicates):
        for p in range(bounds.size - 1):
            mass = 1 / (bounds[p + 1] - bounds[p])
            for i in range(np.uint64(bounds[p]), np.uint64(bounds[p + 1])):
                masses[n, i] = mass
    return masses


@njit(cache=True, fastmath={"nnan", "nsz"})
def _below_best(rewards: Floats, bounds: Ints) -> None:
    for n in range(rewards.shape[0]):
        for g in range(rewards.shape[1]):
            r = rewards[n, g]
            for p in range(bounds.size - 1):
                items, best = range(np.uint64(bounds[p]), np.uint64(bounds[p + 1])), r[bounds[p]]
                for i in items:
                    best = max(best, r[i])
                for i in items:
                    r[i] = max(r[i] - best, _LEAST_LOGIT)


@njit(cache=True, fastmath={"contract"})
def _exponentiate(x: Floats) -> None:
    """Replace x with e^x = 2^k e^r, for x from -600 to 0. Unlike `np.exp`, this is vectorised."""
    for i in range(x.size):
        k = np.rint(x[i] * (1 / _LN2[0]))
        r, total = x[i] - k * _LN2[0] - k * _LN2[1], 0.0
        square = r * r
        for a, b, c, d in _SERIES:
            total = total * (square * square) + (a + b * r + square * (c + d * r))
        x[i] = total * np.int64(np.int64(np.int32(k) + 1023) << 52).view(np.float64)


@njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _step(masses: Floats, factors: Floats, bounds: Ints, q: Floats, real_share: float) -> None:
    W, last = np.zeros(masses.shape[1]), q.size - 1
    for n in range(masses.shape[0]):
        p = masses[n]
        for g in range(q.size):
            u, share = factors[n, g], (1 - real_share) * q[g]
            for prompt in range(bounds.size - 1):
                items, Z = range(np.uint64(bounds[prompt]), np.uint64(bounds[prompt + 1])), 0.0
                for i in items:
                    Z += p[i] * u[i]
                weight = share / Z
                if g == last:
                    real = real_share / (bounds[prompt + 1] - bounds[prompt])
                    for i in items:
                        p[i] = real + p[i] * (W[i] + weight * u[i])
                elif g:
                    for i in items:
                        W[i] += weight * u[i]
                else:
                    for i in items:
                        W[i] = weight * u[i]
