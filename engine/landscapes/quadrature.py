"""The exact choice factor for finite K, by quadrature.

    H(x) = K e^r(x) * integral over s > 0 of exp(-s e^r(x)) phi(s)^(K-1) ds,
    phi(s) = sum p exp(-s e^r).

The trapezoid rule in log s, with spacing 0.25, is right to about e^-39. Three things keep it cheap:

- An atom matters only in a band of nodes around s = e^-r: before it exp(-s e^r) is 1, after it 0.
  Nodes in no band are left out, so rewards may lie any distance apart.
- Atoms are pooled into bins of reward. With e^r = c (1 + x) and lambda = s c, the expansion
  exp(-lambda (1 + x)) = sum over k of Poisson(k; lambda) (-x)^k lets a bin stand for all its
  atoms.
- The band is wide enough for K = MAX_K, so the cost does not depend on K.

Each bin and node has its own logarithmic scale, so tiny masses and factors keep their digits.
"""

import math

import numpy as np
from numba import njit

from tracker.engine.numerics import Floats, Ints
from tracker.errors import TrackerError

MAX_BINS = 200_000
_SPACING = 0.25
_NODES_PER_BIN = 2
_WIDTH = _SPACING * _NODES_PER_BIN
_TERMS = 28  # abs(x) <= tanh(_WIDTH / 2), and that to this power is under 1e-17
_LOG_LAMBDA = np.arange(-58.0, 4.25, _SPACING)
_BAND = _LOG_LAMBDA.size
_LAMBDA = np.exp(_LOG_LAMBDA)
_CENTRE = math.log((1 + math.exp(-_WIDTH)) / 2)  # log c, from the top of its bin
_POISSON = np.cumprod(np.vstack([np.exp(-_LAMBDA), _LAMBDA / np.arange(1, _TERMS)[:, None]]), 0)
_ANSWERED = -np.expm1(-_LAMBDA)
# For each term, the first node of the band at which it can change a digit.
_FIRST_NODE = (_POISSON * math.tanh(_WIDTH / 2) ** np.c_[:_TERMS] > 1e-18 * _ANSWERED).argmax(1)
_NEGLIGIBLE = 1e-100

_compiled = njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")


class Quadrature:
    """Computes the choice factor H for one reward, from bins and nodes that are laid out once.

    Bins run from the best reward down, and nodes by rising s.
    """

    def __init__(self, r: Floats) -> None:
        drop = r.max() - r
        levels, self._bin = np.unique(np.floor(drop / _WIDTH), return_inverse=True)
        if levels.size > MAX_BINS:
            raise TrackerError(
                f"the rewards fill {levels.size:,} intervals of width {_WIDTH}, and exact finite K "
                f'handles {MAX_BINS:,}: raise the temperature, or set k_method = "monte_carlo"'
            )
        self._x = np.expm1(levels[self._bin] * _WIDTH - drop - _CENTRE)
        apart = np.diff(levels) * _NODES_PER_BIN
        self._first = np.concatenate([[0], np.minimum(apart, _BAND).cumsum()]).astype(np.int64)
        nodes = np.arange(self._first[-1] + _BAND)
        self._stride = np.full(nodes.size, _SPACING)  # of log s, from each node to the next
        self._stride[self._first[1:] - 1] += np.maximum(apart - _BAND, 0) * _SPACING
        # For each node, how many bins' bands have ended, and how many have begun.
        self._ended = self._first.searchsorted(nodes - _BAND, side="right")
        self._begun = self._first.searchsorted(nodes, side="right")

    def log_H(self, log_p: Floats, k: int) -> Floats:
        """log H of every atom, given the log masses and K."""
        log_F = (k - 1) * self._log_phi(log_p)
        scale, series = _integrate(log_F, self._stride, self._first)
        sums = _evaluate(series, self._bin, self._x)
        return np.log(k * _SPACING * (1 + self._x) * sums) + scale[self._bin]

    def _log_phi(self, log_p: Floats) -> Floats:
        """Compute log phi at every node.

        Near 1, phi comes from psi = 1 - phi, whose digits survive the power K - 1. Elsewhere it is
        measured in a unit of its own: the mass of the bins whose bands have not ended.
        """
        scale, moments = _moments(log_p, self._bin, self._x, self._first.size)
        with np.errstate(divide="ignore"):
            log_mass = scale + np.log(moments[:, 0])
            log_rest = np.append(np.logaddexp.accumulate(log_mass[::-1])[::-1], -np.inf)
            unit = np.maximum(log_rest[self._ended], -1e290)
            phi, psi = _spread(scale, moments, self._first, unit)
            phi += np.exp(log_rest[self._begun] - unit)
            psi += np.append(0.0, np.exp(log_mass).cumsum())[self._ended]
            far = unit + np.log(np.maximum(phi, _NEGLIGIBLE))
        return np.where(psi < 0.5, np.log1p(-np.minimum(psi, 0.5)), far)


@_compiled
def _moments(log_p: Floats, bins: Ints, x: Floats, count: int) -> tuple[Floats, Floats]:
    """Per bin: the largest log p, and the sums of p (-x)^k in that unit."""
    scale = np.full(count, -np.inf)
    for i in range(x.size):
        scale[bins[i]] = max(scale[bins[i]], log_p[i])
    moments = np.zeros((count, _TERMS))
    for i in range(x.size):
        b, factor = bins[i], -x[i]
        term = math.exp(log_p[i] - scale[b]) if log_p[i] > -np.inf else 0.0
        if term > _NEGLIGIBLE:
            for k in range(_TERMS):
                moments[b, k] += term
                term *= factor
    return scale, moments


@_compiled
def _spread(scale: Floats, moments: Floats, first: Ints, unit: Floats) -> tuple[Floats, Floats]:
    """What the bins add, inside their bands, to phi (in each node's unit) and to psi."""
    phi, psi = np.zeros(unit.size), np.zeros(unit.size)
    shrink = np.exp(unit[1:] - unit[:-1])
    rest = np.empty(_BAND)
    for b in range(first.size):
        rest[:] = 0.0
        for k in range(1, _TERMS):
            moment = moments[b, k]
            for j in range(np.uint64(_FIRST_NODE[k]), np.uint64(_BAND)):
                rest[j] += moment * _POISSON[k, j]
        mass, weight = moments[b, 0], math.exp(scale[b])
        if weight > _NEGLIGIBLE:
            band = psi[first[b] : first[b] + _BAND]
            for j in range(_BAND):
                band[j] += weight * (mass * _ANSWERED[j] - rest[j])
        weight = math.exp(scale[b] - unit[first[b] + _BAND - 1])
        for j in range(_BAND - 1, -1, -1):
            if weight < _NEGLIGIBLE:
                break
            phi[first[b] + j] += weight * (mass * _POISSON[0, j] + rest[j])
            weight *= shrink[max(first[b] + j - 1, 0)]
    return phi, psi


@_compiled
def _integrate(log_F: Floats, stride: Floats, first: Ints) -> tuple[Floats, Floats]:
    """Per bin, the sums over nodes of F lambda Poisson(k; lambda), and their logarithmic unit."""
    # The log of the sum over earlier nodes m of F_m s_m / s_n. Before a band, exp(-lambda) is 1.
    before = np.full(log_F.size, -np.inf)
    for n in range(log_F.size - 1):
        before[n + 1] = np.logaddexp(before[n], log_F[n]) - stride[n]
    shrink = np.append(np.exp(np.minimum(log_F[1:] - log_F[:-1], 1.0)), 0.0)
    scale, series = np.maximum(log_F[first], before[first]), np.empty((first.size, _TERMS))
    terms = np.empty(_BAND)
    for b in range(first.size):
        F = math.exp(log_F[first[b]] - scale[b])
        for j in range(_BAND):
            F = F if F > _NEGLIGIBLE else 0.0
            terms[j] = F * _LAMBDA[j]
            F *= shrink[first[b] + j]
        for k in range(_TERMS):
            total = 0.0
            for j in range(np.uint64(_FIRST_NODE[k]), np.uint64(_BAND)):
                total += terms[j] * _POISSON[k, j]
            series[b, k] = total
        series[b, 0] += math.exp(before[first[b]] - scale[b]) * _LAMBDA[0]
    return scale, series


@_compiled
def _evaluate(series: Floats, bins: Ints, x: Floats) -> Floats:
    """Horner's rule in -x, with each atom's own bin's coefficients."""
    values = np.empty(x.size)
    for i in range(x.size):
        value = 0.0
        for k in range(_TERMS - 1, -1, -1):
            value = series[bins[i], k] - x[i] * value
        values[i] = value
    return values
