"""The masses p that maximise sum q_i log Z_i, where Z = U p. Without real data, that is the limit.

The maximum rests on at most one atom for each group. So Newton's method solves the problem on a few
atoms, and the atom with the largest W is added until none has W above 1. It maximises
sum q_i log Z_i - sum p over p >= 0, which has the same solution and the gradient W - 1.
"""

import numpy as np
from numba import njit

from tracker.engine.numerics import Floats, Mask

_compiled = njit(cache=True, error_model="numpy")


@_compiled
def maximise(U: Floats, q: Floats) -> tuple[Floats, Mask]:
    """Solve for each prompt. U is e^r by prompt, group and atom, with 1 as each group's largest.

    It also marks the prompts whose solution rests on atoms that are nearly dependent.
    """
    p, dependent = np.zeros((U.shape[0], U.shape[2])), np.zeros(U.shape[0], np.bool_)
    for prompt in range(U.shape[0]):
        dependent[prompt] = _solve(U[prompt], q, p[prompt])
    return p, dependent


@_compiled
def _solve(U: Floats, q: Floats, p: Floats) -> bool:
    groups, atoms = U.shape
    for i in range(groups):
        p[U[i].argmax()] += q[i]
    support, W, pivot = list(np.flatnonzero(p)), np.empty(atoms), 1.0
    for _ in range(200 + 50 * groups):
        pivot = _newton(U, q, p, support)
        W[:] = 0.0
        for i in range(groups):
            weight = q[i] / _Z(U[i], p, support)
            for x in range(atoms):
                W[x] += weight * U[i, x]
        worst = W.argmax()
        if W[worst] <= 1 + 1e-13 or worst in support:
            break
        support.append(worst)
    return pivot < 1e-11


@_compiled
def _Z(u: Floats, p: Floats, support: list[int]) -> float:
    total = 0.0
    for x in support:
        total += u[x] * p[x]
    return total


@_compiled
def _newton(U: Floats, q: Floats, p: Floats, support: list[int]) -> float:
    """Maximise over the atoms of `support`, and drop those whose mass falls to 0.

    Where the atoms are dependent, the slight ridge makes the step so long that one of them leaves.
    """
    pivot = 1.0
    for _ in range(3000):
        n = len(support)
        H, step, curvature = np.empty((q.size, n)), np.full(n, -1.0), np.zeros((n, n))
        for i in range(q.size):
            Z = _Z(U[i], p, support)
            for a in range(n):
                H[i, a] = U[i, support[a]] / Z
                step[a] += q[i] * H[i, a]
                for b in range(a + 1):
                    curvature[a, b] += q[i] * H[i, a] * H[i, b]
        solved = np.abs(step).max() < 2e-14
        pivot = _cholesky_solve(curvature, step)

        length, leaving = 1.0, -1
        for i in range(q.size):  # while no Z falls by more than two fifths, the step is an ascent
            length = min(length, 0.4 / max(-(H[i] * step).sum(), 0.4))
        for a in range(n):
            if p[support[a]] + length * step[a] < 0:
                length, leaving = p[support[a]] / -step[a], a
        for a in range(n - 1, -1, -1):
            p[support[a]] += length * step[a]
            if a == leaving or (solved and p[support[a]] * H[:, a].max() < 1e-14):
                p[support.pop(a)] = 0.0
        if solved and leaving < 0:
            break
    return pivot


@_compiled
def _cholesky_solve(M: Floats, b: Floats) -> float:
    """Replace b by the solution of M x = b. Returns the least pivot, relative to its diagonal.

    A library's solver would raise for a singular M, which is usual here, and hide the pivots.
    """
    least = 1.0
    for i in range(b.size):
        diagonal = max(M[i, i], 1e-300)
        for j in range(i):
            M[i, j] = (M[i, j] - (M[i, :j] * M[j, :j]).sum()) / M[j, j]
        pivot = max(diagonal - (M[i, :i] ** 2).sum(), 1e-14 * diagonal)
        least, M[i, i] = min(least, pivot / diagonal), np.sqrt(pivot)
        b[i] = (b[i] - (M[i, :i] * b[:i]).sum()) / M[i, i]
    for i in range(b.size - 1, -1, -1):
        b[i] = (b[i] - (M[i + 1 :, i] * b[i + 1 :]).sum()) / M[i, i]
    return least
