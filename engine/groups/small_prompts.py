"""Bradley-Terry choice among K samples, for many small prompts at once.

With u = e^r and v = e^(-s u), H is K times the integral over log s of s u v (E v)^(K-1). The
trapezoid rule gives it to about 1e-11 on two interleaved grids, along each of which s doubles.
Each v is then the square of the last, so a prompt needs hardly any exponentials.
"""

import math

import numpy as np
from numba import njit

from tracker.engine.numerics import Floats

_FEWEST_PROMPTS, _MOST_ATOMS, _MOST_K, _LEAST_LOGIT = 20, 300, 10_000, -300.0
_FIRST_NODE = 2.0**-20  # times 1 / K. Below it, the integrand is s u
_LAST_PRODUCT = 36.0  # of s u, beyond which an atom's integrand is negligible


def suits(logits: Floats, k: int) -> bool:
    """Whether the numbers stay doubles here, and this is quicker than a `Quadrature` per prompt."""
    is_small = len(logits) >= _FEWEST_PROMPTS and logits.shape[-1] <= _MOST_ATOMS
    return is_small and k <= _MOST_K and logits.min() >= _LEAST_LOGIT


@njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def factors_among(u: Floats, p: Floats, k: int) -> Floats:
    """H by prompt, group and atom, given u = e^r, which is at most 1, and the masses."""
    prompts, groups, n = u.shape
    H, rest, v = np.zeros(u.shape), np.empty(n), np.empty(n)
    for i in range(prompts):
        for g in range(groups):
            own, total, end = u[i, g], H[i, g], _LAST_PRODUCT / u[i, g].min()
            for s in (_FIRST_NODE / k, _FIRST_NODE / k * math.sqrt(2)):
                for x in range(n):
                    rest[x] = s * own[x] * (1 - s * own[x] / 2)  # 1 - v, which keeps its digits
                    v[x] = 1 - rest[x]
                    total[x] += s
                while s < end:
                    mean = 0.0
                    for x in range(n):
                        mean += p[i, x] * v[x]
                    weight = s * mean ** (k - 1)
                    for x in range(n):
                        total[x] += weight * v[x]
                        rest[x] *= 1 + v[x]
                        v[x] = 1 - rest[x] if rest[x] < 0.5 else v[x] * v[x] * (v[x] > 1e-100)
                    s *= 2
    return H * u * (k * math.log(2) / 2)
