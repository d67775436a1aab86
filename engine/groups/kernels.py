"""The compiled loops of the general engine: its measures, and many steps of the rule `own`.

With unlimited samples a step is p' = real + p W, where W = sum c_g u_g, c_g = q_g / Z_g and
Z_g = sum p u_g. `stride` takes such steps in legs. In a leg it follows, as plain doubles, only the
atoms with enough mass to show in a result. Afterwards it brings every atom's logarithm up to date
from the leg's c, so an atom that was left out loses nothing and can return.

Numbers by group are tuples, so that the compiler unrolls the loops over them. They are padded to a
multiple of three, since each length takes some seconds to compile.
"""

import math
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

from tracker.engine.numerics import Floats

LEAST, LEG = 1e-12, 32  # the least Z and q that plain doubles serve, and a leg's most steps
# A leg ends once it could have changed a mass by this factor. A mass that had underflowed therefore
# stays under 1e-140, and the product of an atom's factors stays a double.
_MOST_CHANGE = 1e150
# What the atoms that are left out may weigh, relative to the smallest result: when a leg begins,
# and by an upper bound at each of its steps.
_NEGLIGIBLE, _TOLERABLE = 1e-19, 1e-13
# So that no product is a slow subnormal, a leg scales its masses up, and sets the tiny ones to
# zero: those under about 1e-305. It also drops factors that add nothing to an atom's largest.
_SCALE, _TINY, _TINY_FACTOR = 2.0**480, 1e-160, 1e-40
_TILE = 512  # atoms that stay in the processor's nearest cache
_LOG_TINY, _LN2 = math.log(_TINY / _SCALE), math.log(2)

# The rows that a leg keeps of its atoms. The last three are repeated for each group.
_P, _REAL, _OUTSIDE, _BASIN, _GAP, _U = range(6)

Numbers = tuple[float, ...]

_loop = njit(
    fastmath={"reassoc", "contract", "nnan", "nsz"},
    error_model="numpy",
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)


@intrinsic
def put(typing: Any, numbers: Any, index: Any, value: Any) -> Any:
    """A tuple with another value at one index, for compiled code."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        found, wanted, new = arguments
        for place in range(len(numbers)):
            is_wanted = builder.icmp_unsigned("==", wanted, wanted.type(place))
            chosen = builder.select(is_wanted, new, builder.extract_value(found, place))
            found = builder.insert_value(found, chosen, place)
        return found

    return numbers(numbers, types.intp, types.float64), generate


def padding(n_groups: int) -> Numbers:
    """A zero for each group, and for the padding."""
    return (0.0,) * (n_groups + -n_groups % 3)


@_loop
def _dot(p: Floats, values: Floats, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += p[i] * values[i]
    return total


@_loop
def _moments(p: Floats, basin: Floats, gaps: Floats, size: int, centre: float) -> Numbers:
    """A basin's mass, the mean gap, and the mean square of the gaps about a centre."""
    mass = mean = square = 0.0
    for i in range(size):
        mass, mean = mass + p[i] * basin[i], mean + p[i] * gaps[i]
        square += p[i] * (gaps[i] - centre) * (gaps[i] - centre)
    return mass, mean, square


@njit(cache=True, nogil=True)
def measure(p: Floats, weight: Floats, basins: Floats, gaps: Floats) -> Floats:
    """The masses of a pool's `basins`, each group's mean gap, and then each one's variance.

    These are sums over its prompts, by their weights.
    """
    n_prompts, n, size = gaps.shape
    found = np.zeros(3 * n + 1)
    for k in range(n_prompts):
        found[n] += weight[k] * _dot(p[k], basins[k, n], size)
        for g in range(n):
            centre = _dot(p[k], gaps[k, g], size)
            mass, mean, variance = _moments(p[k], basins[k, g], gaps[k, g], size, centre)
            found[g] += weight[k] * mass
            found[n + 1 + g] += weight[k] * mean
            found[2 * n + 1 + g] += weight[k] * variance
    return found


@_loop
def _step(rows: Floats, size: int, c: Numbers, zeros: Numbers) -> tuple[Numbers, float]:
    """Update the masses. Gives each Z, and the mass outside the basins."""
    Z, outside = zeros, 0.0
    for i in range(size):
        W = 0.0
        for g in range(len(c)):
            W += c[g] * rows[_U + 3 * g, i]
        p = rows[_REAL, i] + rows[_P, i] * W
        p = p if p > _TINY else 0.0
        outside += p * rows[_OUTSIDE, i]
        for g in range(len(c)):
            Z = put(Z, g, Z[g] + p * rows[_U + 3 * g, i])
        rows[_P, i] = p
    return Z, outside


@_loop
def _grow(grown: Floats, relative: Floats, cs: Floats, steps: int, zeros: Numbers) -> None:
    """Multiply each atom's growth by W over its largest factor, for the steps whose c is given."""
    last = len(relative) - 1  # the padding reads this row again, with a c of 0
    for lo in range(0, grown.size, _TILE):
        for t in range(0, steps, 2):
            first = second = zeros
            idle = 1.0 if t + 1 == steps else 0.0
            for g in range(len(zeros)):
                first, second = put(first, g, cs[t, g]), put(second, g, (1 - idle) * cs[t + 1, g])
            for i in range(np.uint64(lo), np.uint64(min(lo + _TILE, grown.size))):
                one, other = 0.0, idle
                for g in range(len(zeros)):
                    factor = relative[np.uint64(min(g, last)), i]
                    one, other = one + first[g] * factor, other + second[g] * factor
                grown[i] *= one * other


@njit(cache=True, nogil=True, error_model="numpy")
def stride(
    log_p: Floats,
    real: Floats,
    factors: tuple[Floats, Floats, Floats],
    q: Floats,
    measured: tuple[Floats, Floats, Floats],
    zeros: Numbers,
    out: Floats,
) -> bool:
    """Advance `log_p` by a step for each row of `out`, and add that step's `measure` to the row.

    It returns False, with both in disorder, if a Z is too small for plain doubles. `real` is empty
    without real data. `factors` has each atom's largest u as a logarithm and as it is, and each u
    relative to that. `measured` has what `measure` takes after p. `zeros` is from `padding`.
    """
    (lead, largest, relative), (weight, basins, gaps) = factors, measured
    steps, n, n_atoms = len(out), gaps.shape[1], log_p.shape[1]
    rows = np.zeros((3 + 3 * len(zeros), (n_atoms + 3) // 4 * 4))
    cs, kept = np.zeros((LEG, len(zeros))), np.empty(n_atoms, np.uint32)
    found = np.zeros(3 * n + 1)  # one prompt's measures
    # An atom's mass after t steps is exp(log_p + t lead) grown 2^exponent, with 1 <= grown < 2.
    grown, exponent = np.empty(n_atoms), np.empty(n_atoms)
    bits, least_q = grown.view(np.int64), 1.0
    for share in q:
        least_q = min(least_q, share)
    for k in range(len(log_p)):
        t, size, smallest = 0, 0, 0.0
        span = overlap = 0.0  # the largest gap, and the largest sum of an atom's u
        for i in range(n_atoms):
            grown[i], exponent[i], total = 1.0, 0.0, 0.0
            for g in range(n):
                span = max(span, -gaps[k, g, i])
            for g in range(q.size):
                total += relative[k, g, i]
            overlap = max(overlap, total * largest[k, i])
        while t < steps:
            lost = _NEGLIGIBLE * smallest
            least, size = max(math.log(lost / (2 * n_atoms)), _LOG_TINY), 0
            for i in range(n_atoms):
                kept[size] = i
                size += log_p[k, i] + t * lead[k, i] + _LN2 * exponent[i] > least
            for j in range(size):
                i = kept[j]
                p = math.exp(log_p[k, i] + t * lead[k, i] + _LN2 * exponent[i]) * grown[i]
                rows[_P, j], rows[_OUTSIDE, j] = p * _SCALE, basins[k, n, i]
                rows[_REAL, j] = real[k, i] * _SCALE if real.size else 0.0
            for g in range(n):
                for j in range(size):
                    rows[_BASIN + 3 * g, j] = basins[k, g, kept[j]]
                    rows[_GAP + 3 * g, j] = gaps[k, g, kept[j]]
            c = Z = zeros
            for g in range(q.size):
                for j in range(size):
                    factor = relative[k, g, kept[j]]
                    rows[_U + 3 * g, j] = factor * (factor > _TINY_FACTOR) * largest[k, kept[j]]
                Z = put(Z, g, _dot(rows[_P], rows[_U + 3 * g], size))

            # Many atoms die early, so the first legs of a large prompt are short.
            length, done, change = min(4 + 2 * t, LEG) if size > 256 else LEG, 0, 1.0
            # Real data keeps every atom in, and within the doubles' range.
            while t < steps and (real.size or (done < length and change < _MOST_CHANGE)):
                total = top = 0.0
                for g in range(q.size):
                    if not Z[g] > LEAST * _SCALE:
                        return False
                    c = put(c, g, q[g] * _SCALE / Z[g])
                    cs[done % LEG, g], total, top = c[g], total + c[g], max(top, c[g])
                lost, change = lost * min(total, top * overlap), change * max(total, 1 / least_q)
                Z, outside = _step(rows, size, c, zeros)
                smallest = found[n] = outside / _SCALE
                for g in range(q.size):
                    smallest = min(smallest, Z[g] / _SCALE)
                for g in range(n):
                    for _ in range(2):  # about the last mean, or else about the new one
                        centre, basin = found[n + 1 + g], rows[_BASIN + 3 * g]
                        sums = _moments(rows[_P], basin, rows[_GAP + 3 * g], size, centre)
                        mass, mean, square = sums[0] / _SCALE, sums[1] / _SCALE, sums[2] / _SCALE
                        variance = max(square - (mean - centre) * (mean - centre), 0.0)
                        found[g], found[n + 1 + g], found[2 * n + 1 + g] = mass, mean, variance
                        if variance >= 1e-3 * square:  # the difference has kept enough digits
                            break
                    smallest = min(smallest, mass, variance / (1 + span * span))
                if lost > _TOLERABLE * smallest:
                    smallest *= done > 0  # a new leg takes this step again, with more atoms
                    break
                for j in range(found.size):
                    out[t, j] += weight[k] * found[j]
                t, done = t + 1, done + 1

            if not real.size:
                _grow(grown, relative[k], cs, done, zeros)
                for i in range(n_atoms):
                    exponent[i] += np.int32(bits[i] >> 52) - np.int32(1023)
                    bits[i] = bits[i] & 0xFFFFFFFFFFFFF | 0x3FF0000000000000
        if real.size:
            for j in range(size):
                log_p[k, kept[j]] = math.log(rows[_P, j] / _SCALE)
        else:
            for i in range(n_atoms):
                log_p[k, i] += steps * lead[k, i] + _LN2 * exponent[i] + math.log(grown[i])
    return True
