"""The replaceable step of a study: how rewards move the model's masses over the items."""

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


def own(shares: Sequence[float], real_share: float = 0.0) -> Rule:
    """The paper's rule, in which each group picks by its own reward.

    A step is p' = s p0 + (1 - s) p sum_g q_g e^r_g / E_p e^r_g, with the shares q and the share s
    of real data.
    """
    q = np.asarray(shares, float) / sum(shares)

    def walk(rewards: Floats, bounds: Ints) -> Iterator[Floats]:
        _below_best(rewards, bounds)
        factors = np.exp(rewards, out=rewards)
        p = _start(len(rewards), bounds)
        while True:
            _step(p, factors, bounds, q, real_share)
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


@njit(cache=True, error_model="numpy", fastmath={"reassoc"})
def _step(masses: Floats, factors: Floats, bounds: Ints, q: Floats, real_share: float) -> None:
    W = np.zeros(masses.shape[1])
    for n in range(masses.shape[0]):
        p = masses[n]
        for prompt in range(bounds.size - 1):
            items = range(np.uint64(bounds[prompt]), np.uint64(bounds[prompt + 1]))
            for g in range(q.size):
                Z = 0.0
                for i in items:
                    Z += p[i] * factors[n, g, i]
                weight = (1 - real_share) * q[g] / Z
                for i in items:
                    W[i] += weight * factors[n, g, i]
            real = real_share / (bounds[prompt + 1] - bounds[prompt])
            for i in items:
                p[i], W[i] = real + p[i] * W[i], 0.0
