"""The choice factor for finite K, averaged over seeded draws of the K - 1 rivals."""

import math

import numpy as np
from numba import njit

from tracker.engine.numerics import Floats

_CELLS = 2_000_000  # drawn or counted at a time
_PAIRS = 200_000_000  # of an atom and a draw in one compiled call, which does not see Ctrl-C


def log_H(log_p: Floats, rewards: Floats, k: int, draws: int, rng: np.random.Generator) -> Floats:
    """Estimate log H for every atom, with a row for each row of `rewards`.

    H is the mean over the draws of K e^r / (e^r + the rivals' sum of e^r).

    Every atom and both rewards meet the same rivals.
    """
    log_sums = _rival_sums(np.exp(log_p), rewards, k - 1, draws, rng)
    parts = math.ceil(log_p.size * draws / _PAIRS)
    return math.log(k) + np.array(
        [
            np.concatenate([_log_mean_share(part, sums) for part in np.array_split(r, parts)])
            for r, sums in zip(rewards, log_sums, strict=True)
        ]
    )


def _rival_sums(
    p: Floats, rewards: Floats, rivals: int, draws: int, rng: np.random.Generator
) -> Floats:
    """log sum of e^r over the rivals. With more rivals than atoms, they are drawn as counts."""
    p = p / p.sum()
    block = max(1, _CELLS // min(rivals, p.size))
    sums = []
    for done in range(0, draws, block):
        size = min(block, draws - done)
        if rivals <= p.size:
            terms = rewards[:, rng.choice(p.size, size=(size, rivals), p=p)]
        else:
            with np.errstate(divide="ignore"):
                terms = rewards[:, None, :] + np.log(rng.multinomial(rivals, p, size=size))
        top = terms.max(axis=2)
        sums.append(top + np.log(np.exp(terms - top[:, :, None]).sum(axis=2)))
    return np.hstack(sums)


@njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _log_mean_share(r: Floats, log_sums: Floats) -> Floats:
    """log mean of 1 / (1 + S / e^r), with every S measured against the smallest."""
    least = log_sums.min()
    w = np.exp(least - log_sums)
    result = np.empty(r.size)
    for i in range(r.size):
        lead, total = r[i] - least, 0.0
        if lead < 600:
            own = math.exp(max(lead, -300.0))
            for j in range(w.size):
                total += w[j] / (1 + own * w[j])
            result[i] = lead + math.log(total / w.size)
        else:
            for j in range(w.size):
                total += 1 / (1 + math.exp(log_sums[j] - r[i]))
            result[i] = math.log(total / w.size)
    return result
