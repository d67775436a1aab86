"""The compiled loops of p' = p W, with W = q u / Z1 + (1 - q) v / Z2.

Atoms are sorted by region into four segments, so that no loop needs a mask. Two kernels fill the
same table, a row for each step:

- `fast` holds masses as plain doubles, with one power of two for each segment. It drops atoms that
  have died, carries an upper bound on what they would weigh by now, and gives up as soon as that
  bound could show in a result.
- `wide` gives every mass and reward its own exponent. It is the log-space path with the integer
  part of each logarithm held apart, so it needs no exponential and loses no digits at e^-100000.

They share one file, with the loops that read their table, because Numba's disk cache notices
changes only in a function's own file.
"""

import math
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

from tracker.engine.landscapes.geometry import BOTH, OUTSIDE, S1, S2
from tracker.engine.numerics import Floats, Ints

# Columns of the table. The four regions' masses come first, then Z1 and Z2. Each of the six is a
# factor, to be multiplied by 2 to the power that stands EXPONENT columns on.
FIRST_Z, SECOND_Z, EXPONENT = 4, 5, 6
RHO, MEAN1, VAR1, MEAN2, VAR2, COLUMNS = range(12, 18)
# Rows of the per-segment state of `fast`.
MASS, SUM_U, SUM_V, SCALE, LOST = range(5)
# `fast` pads its segments with massless atoms to whole blocks, so that loops have no scalar tail.
BLOCK = 16

# So that no product is a slow subnormal, `fast` holds masses up at the first, which takes one
# instruction, and sets factors below the second to zero.
TINY_MASS, TINY_FACTOR = 1e-150, 1e-140
SMALLEST_Z = 1e-100
# What the mass that `fast` has dropped may grow to, relative to all that it could disturb.
TOLERABLE = 1e-14

LN2 = math.log(2)
NO_WEIGHT = -1e300  # the exponent of zero
_MAGIC = 2.0**52 + 1023  # adding this leaves a biased exponent in a double's lowest bits

Segments = tuple[Ints, Ints, Floats]  # their starts, their ends, and what turns their p into masses

_vector_loop = njit(cache=True, fastmath=True, error_model="numpy")
_inner_loop = njit(cache=True, fastmath=True, error_model="numpy", forceinline=True)
_driver = njit(cache=True, nogil=True, error_model="numpy")


@_inner_loop
def _update(p: Floats, uv: Floats, lo: int, hi: int, c1: float, c2: float) -> tuple[float, ...]:
    mass = sum_u = sum_v = 0.0
    for i in range(np.uint64(lo), np.uint64(hi)):
        x = max(p[i] * (c1 * uv[0, i] + c2 * uv[1, i]), TINY_MASS)
        p[i] = x
        mass += x
        sum_u += x * uv[0, i]
        sum_v += x * uv[1, i]
    return mass, sum_u, sum_v


@_inner_loop
def _update_and_spread(
    p: Floats, uv: Floats, r: Floats, lo: int, hi: int, c1: float, c2: float, m1: float, m2: float
) -> tuple[float, ...]:
    """`_update` and `_spread` in one pass."""
    mass = sum_u = sum_v = off1 = off2 = square1 = square2 = 0.0
    for i in range(np.uint64(lo), np.uint64(hi)):
        u, v, d1, d2 = uv[0, i], uv[1, i], r[0, i] - m1, r[1, i] - m2
        x = max(p[i] * (c1 * u + c2 * v), TINY_MASS)
        p[i] = x
        mass, sum_u, sum_v = mass + x, sum_u + x * u, sum_v + x * v
        off1, off2 = off1 + x * d1, off2 + x * d2
        square1, square2 = square1 + x * d1 * d1, square2 + x * d2 * d2
    return mass, sum_u, sum_v, off1, off2, square1, square2


@_vector_loop
def _totals(p: Floats, r: Floats, lo: int, hi: int) -> tuple[float, float]:
    sum1 = sum2 = 0.0
    for i in range(np.uint64(lo), np.uint64(hi)):
        sum1 += p[i] * r[0, i]
        sum2 += p[i] * r[1, i]
    return sum1, sum2


@_vector_loop
def _spread(p: Floats, r: Floats, lo: int, hi: int, m1: float, m2: float) -> tuple[float, ...]:
    off1 = off2 = square1 = square2 = 0.0
    for i in range(np.uint64(lo), np.uint64(hi)):
        d1, d2 = r[0, i] - m1, r[1, i] - m2
        off1 += p[i] * d1
        off2 += p[i] * d2
        square1 += p[i] * d1 * d1
        square2 += p[i] * d2 * d2
    return off1, off2, square1, square2


@njit(cache=True, inline="always")
def _settle(spreads: Floats, weight: Floats, m1: float, m2: float, out: Floats, t: int) -> bool:
    """Write the moments, from sums about (m1, m2). False if that centre cost too many digits."""
    off1 = off2 = square1 = square2 = 0.0
    for s in range(4):
        off1, off2 = off1 + weight[s] * spreads[0, s], off2 + weight[s] * spreads[1, s]
        square1, square2 = square1 + weight[s] * spreads[2, s], square2 + weight[s] * spreads[3, s]
    mean1, var1 = m1 + off1, max(square1 - off1 * off1, 0.0)
    mean2, var2 = m2 + off2, max(square2 - off2 * off2, 0.0)
    out[t, MEAN1], out[t, VAR1], out[t, MEAN2], out[t, VAR2] = mean1, var1, mean2, var2
    return off1**2 <= 100 * min(var1, mean1**2) and off2**2 <= 100 * min(var2, mean2**2)


@njit(cache=True)
def _moments_about(
    m: tuple[float, float], p: Floats, r: Floats, segments: Segments, out: Floats, t: int
) -> bool:
    """Write the moments in one pass about the centre m. False if that cost too many digits."""
    starts, ends, weight = segments
    spreads = np.empty((4, 4))
    for s in range(4):
        sums = _spread(p, r, starts[s], ends[s], m[0], m[1])
        spreads[0, s], spreads[1, s], spreads[2, s], spreads[3, s] = sums
    return _settle(spreads, weight, m[0], m[1], out, t)


@njit(cache=True)
def _moments(p: Floats, r: Floats, segments: Segments, out: Floats, t: int) -> None:
    """The corrected two-pass mean and variance."""
    starts, ends, weight = segments
    m1 = m2 = 0.0
    for s in range(4):
        sum1, sum2 = _totals(p, r, starts[s], ends[s])
        m1, m2 = m1 + weight[s] * sum1, m2 + weight[s] * sum2
    _moments_about((m1, m2), p, r, segments, out, t)


@intrinsic
def _bits(typing_context: Any, x: Any) -> Any:
    """The 64 bits of a double as an integer, or those of an integer as a double."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    return (types.int64 if x == types.float64 else types.float64)(x), emit


@njit(cache=True, inline="always")
def _pow2(k: float) -> float:
    """2^k for a whole k <= 1023, and 0 below 2^-900."""
    return _bits(_bits((k if k > -900.0 else -1023.0) + _MAGIC) << 52)


@njit(cache=True, inline="always")
def _split(x: float) -> tuple[float, float]:
    """(f, e) with x = f 2^e and 1 <= f < 2, for a positive x that is not subnormal."""
    bits = _bits(x)
    f = _bits(bits & 0xFFFFFFFFFFFFF | 0x3FF0000000000000)
    return f, float(np.int32(bits >> 52) - np.int32(1023))


@njit(cache=True, inline="always")
def _recorded(t: int, every: int, last: int) -> bool:
    return every == 1 or (every > 0 and (t % every == 0 or t == last))


@njit(cache=True, inline="always")
def _best_vertex(vertices: Floats, first_vertex: Ints, s: int, guess: int, tilt: float) -> int:
    """Where W is largest on the hull of segment s, if c1 / c2 = tilt. It seldom moves."""
    low, high = first_vertex[s], first_vertex[s + 1] - 1
    if vertices[2, guess] >= tilt and (guess == low or vertices[2, guess - 1] < tilt):
        return guess
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if vertices[2, middle] < tilt else (low, middle)
    return low


@njit(cache=True)
def aligned(x: Floats) -> Floats:
    """A copy that starts on a cache line, so that no vector load straddles two."""
    room = np.empty(x.size + 8)
    skip = -np.int64(room.ctypes.data) % 64 // 8
    copy = room[skip : skip + x.size]
    for i in range(x.size):
        copy[i] = x[i]
    return copy


@_driver
def fast(
    atoms: tuple[Floats, Floats, Ints],
    hulls: tuple[Floats, Ints],
    state: tuple[Floats, Ints, Floats],
    q: float,
    span: float,
    negligible: float,
    schedule: tuple[int, int, int],
    out: Floats,
) -> bool:
    """Run the dynamics in plain doubles, filling the rows `first` to `stop` of `out`.

    It returns False if it cannot guarantee their accuracy.

    LOST bounds the sum of the errors in a segment's masses. At each step it grows by the largest W
    on the segment's hull, and gains whatever is dropped, set to zero or held up. Since u and v are
    at most 1 and rewards differ by at most `span`, keeping its share of the segment's mass under
    TOLERABLE times the least of Z1, Z2 and 1 / span^2 keeps every mass, Z and moment right to
    TOLERABLE. `negligible` is what may be dropped, in the same measure. RHO covers only atoms with
    mass.
    """
    uv, r, starts = atoms
    vertices, first_vertex = hulls
    p, ends, segment = state
    first, stop, record_every = schedule
    last = out.shape[0] - 1
    weight, spreads = np.zeros(4), np.zeros((4, 4))
    m1 = m2 = 0.0  # the last recorded means, about which the next moments are summed
    best, largest_W = first_vertex[:4].copy(), np.zeros(4)
    per_span = 1 / max(span * span, 1.0)
    for t in range(first, stop):
        total = Z1 = Z2 = 0.0
        for s in range(4):
            weight[s] = _pow2(segment[SCALE, s]) if starts[s] < starts[s + 1] else 0.0
            total += weight[s] * segment[MASS, s]
            Z1 += weight[s] * segment[SUM_U, s]
            Z2 += weight[s] * segment[SUM_V, s]
        Z1, Z2 = Z1 if q > 0 else 1.0, Z2 if q < 1 else 1.0
        if not min(Z1, Z2) > SMALLEST_Z:
            return False
        c1, c2, per_total = q / Z1, (1 - q) / Z2, 1 / total
        delicacy, tilt = min(Z1, Z2, per_span), c1 / c2
        for s in range(4):
            out[t, s], out[t, EXPONENT + s] = 0.0, NO_WEIGHT
            if starts[s] < starts[s + 1]:
                if not segment[LOST, s] < TOLERABLE * delicacy * segment[MASS, s]:
                    return False
                out[t, s], shift = _split(segment[MASS, s])
                out[t, EXPONENT + s] = segment[SCALE, s] + shift
                weight[s] *= per_total
                i = best[s] = _best_vertex(vertices, first_vertex, s, best[s], tilt)
                largest_W[s] = c1 * vertices[0, i] + c2 * vertices[1, i]
        out[t, FIRST_Z], out[t, EXPONENT + FIRST_Z] = Z1, 0.0
        out[t, SECOND_Z], out[t, EXPONENT + SECOND_Z] = Z2, 0.0
        out[t, RHO] = largest_W[OUTSIDE]
        if _recorded(t, record_every, last):
            if t == first or not _settle(spreads, weight, m1, m2, out, t):
                _moments(p, r, (starts, ends, weight), out, t)
            m1, m2 = out[t, MEAN1], out[t, MEAN2]
        if t == last:
            break

        for s in range(4):
            size = starts[s + 1] - starts[s]
            if not size:
                continue
            mass, lost, end = segment[MASS, s], segment[LOST, s], ends[s]
            dead = negligible * delicacy * mass / size
            while p[end - BLOCK] < dead:
                block = 0.0
                for i in range(end - BLOCK, end):
                    block += p[i]
                if block > BLOCK * dead:
                    break
                lost, end = lost + block, end - BLOCK
            shift = out[t, EXPONENT + s] - segment[SCALE, s]
            unit = _pow2(-shift)
            k1, k2 = c1 * unit, c2 * unit
            if _recorded(t + 1, record_every, last):
                seven = _update_and_spread(p, uv, r, starts[s], end, k1, k2, m1, m2)
                sums = seven[:3]
                spreads[0, s], spreads[1, s], spreads[2, s], spreads[3, s] = seven[3:]
            else:
                sums = _update(p, uv, starts[s], end, k1, k2)
            clipped = mass * (k1 + k2) * TINY_FACTOR + size * TINY_MASS
            segment[MASS, s], segment[SUM_U, s], segment[SUM_V, s] = sums
            segment[LOST, s] = lost * (largest_W[s] * unit) + clipped
            segment[SCALE, s] += shift
            ends[s] = end
    return True


@_vector_loop
def _wide_update(p: Floats, uv: Floats, c1: tuple[float, ...], c2: tuple[float, ...]) -> None:
    """Multiply each mass by its W. `p`, `uv`, c1 and c2 all pair a fraction with an exponent."""
    for i in range(p.shape[1]):
        e1, e2 = uv[1, i] + c1[1], uv[3, i] + c2[1]
        e = max(e1, e2)
        W = c1[0] * uv[0, i] * _pow2(e1 - e) + c2[0] * uv[2, i] * _pow2(e2 - e)
        p[0, i], carry = _split(p[0, i] * W)
        p[1, i] += e + carry


@njit(cache=True, inline="always")
def _rank(x: int) -> int:
    """An integer that orders doubles as they order themselves; its own inverse on the bits.

    The compiler vectorises a maximum of integers, and not one of doubles.
    """
    return x ^ ((x >> 63) & 0x7FFFFFFFFFFFFFFF)


@_vector_loop
def _wide_tops(p: Floats, uv: Floats, lo: int, hi: int) -> tuple[float, ...]:
    """The largest exponent of p, of p u and of p v."""
    top = top_u = top_v = _rank(_bits(NO_WEIGHT))
    for i in range(np.uint64(lo), np.uint64(hi)):
        top = max(top, _rank(_bits(p[1, i])))
        top_u = max(top_u, _rank(_bits(p[1, i] + uv[1, i])))
        top_v = max(top_v, _rank(_bits(p[1, i] + uv[3, i])))
    return _bits(_rank(top)), _bits(_rank(top_u)), _bits(_rank(top_v))


@njit(cache=True, fastmath=False)
def _below_top(e1: float, e2: float, top: float) -> float:
    """Compute (e1 + e2) - top, rounded as in `_wide_tops`.

    If fast math regrouped the sum, huge exponents would leave even the top term at 0.
    """
    return (e1 + e2) - top


@_vector_loop
def _wide_sums(
    p: Floats, uv: Floats, plain: Floats, lo: int, hi: int, tops: tuple[float, ...]
) -> tuple[float, ...]:
    mass = sum_u = sum_v = 0.0
    for i in range(np.uint64(lo), np.uint64(hi)):
        plain[i] = p[0, i] * _pow2(p[1, i] - tops[0])
        mass += plain[i]
        sum_u += p[0, i] * uv[0, i] * _pow2(_below_top(p[1, i], uv[1, i], tops[1]))
        sum_v += p[0, i] * uv[2, i] * _pow2(_below_top(p[1, i], uv[3, i], tops[2]))
    return mass, sum_u, sum_v


@njit(cache=True)
def _coefficient(share: float, Z: float, exponent: float) -> tuple[float, float]:
    """share / (Z 2^exponent), as a fraction and an exponent."""
    if share == 0:
        return 1.0, NO_WEIGHT
    fraction, own = math.frexp(share)
    f, e = _split(fraction / Z)
    return f, e + own - exponent


@_driver
def wide(
    atoms: tuple[Floats, Floats, Ints],
    p: Floats,
    q: float,
    schedule: tuple[int, int, int],
    out: Floats,
) -> None:
    """Run the dynamics with an exponent for each mass, filling rows `first` to `stop` of `out`.

    The column RHO is left to the caller. `p` keeps the masses for the next call.
    """
    uv, r, starts = atoms
    first, stop, record_every = schedule
    last = out.shape[0] - 1
    ends = starts[1:]
    plain, weight, tops = np.empty(p.shape[1]), np.zeros(4), np.empty((3, 4))
    means = 0.0, 0.0  # as last recorded
    for t in range(first, stop):
        for s in range(4):
            tops[0, s], tops[1, s], tops[2, s] = _wide_tops(p, uv, starts[s], ends[s])
        top_u, top_v = tops[1].max(), tops[2].max()
        total = Z1 = Z2 = 0.0
        for s in range(4):
            sums = _wide_sums(p, uv, plain, starts[s], ends[s], (tops[0, s], top_u, top_v))
            weight[s] = _pow2(tops[0, s])
            total += weight[s] * sums[0]
            Z1 += sums[1]
            Z2 += sums[2]
            out[t, s], out[t, EXPONENT + s] = sums[0], tops[0, s]
        out[t, FIRST_Z], out[t, EXPONENT + FIRST_Z] = Z1, top_u
        out[t, SECOND_Z], out[t, EXPONENT + SECOND_Z] = Z2, top_v
        if _recorded(t, record_every, last):
            weight /= total
            segments = starts, ends, weight
            if t == first or not _moments_about(means, plain, r, segments, out, t):
                _moments(plain, r, segments, out, t)
            means = out[t, MEAN1], out[t, MEAN2]
        if t < last:
            _wide_update(p, uv, _coefficient(q, Z1, top_u), _coefficient(1 - q, Z2, top_v))


@njit(cache=True, inline="always")
def _mass(table: Floats, t: int, region: int) -> float:
    """One region's mass at step t.

    The power of two is applied in halves, to reach the smallest doubles.
    """
    exponent = table[t, EXPONENT + region]
    half = np.floor(exponent / 2)
    return table[t, region] * _pow2(half) * _pow2(exponent - half)


@njit(cache=True, inline="always")
def masses_at(table: Floats, t: int) -> tuple[float, float, float, float]:
    """a, b, m and log m. Near m = 1, the logarithm takes its digits from the basins' mass."""
    outside, both = _mass(table, t, OUTSIDE), _mass(table, t, BOTH)
    only1, only2 = _mass(table, t, S1), _mass(table, t, S2)
    basins = only1 + only2 + both
    total = outside + basins
    if outside < 0.5:
        log_m = np.log(table[t, OUTSIDE]) + table[t, EXPONENT + OUTSIDE] * LN2
    else:
        log_m = 0.0 - math.log1p(basins / outside)
    return (only1 + both) / total, (only2 + both) / total, outside / total, log_m


@njit(cache=True)
def trace(table: Floats, every: int) -> Floats:
    """t, a, b, m, log m, rho and the four moments, for each recorded step."""
    steps = len(table) - 1
    moments = COLUMNS - MEAN1
    rows = np.empty((-(-steps // every) + 1, 6 + moments))
    for row in range(len(rows)):
        t = min(row * every, steps)
        rows[row, 0], rows[row, 5] = t, table[t, RHO]
        rows[row, 1], rows[row, 2], rows[row, 3], rows[row, 4] = masses_at(table, t)
        for column in range(moments):
            rows[row, 6 + column] = table[t, MEAN1 + column]
    return rows


@njit(cache=True, error_model="numpy")
def largest_rise(table: Floats) -> tuple[float, int]:
    """The largest one-step change of log m - log(a + b), and the step that it leads to."""
    worst, when, before = -math.inf, 0, (1.0, 0.0)
    for t in range(len(table)):
        top = max(table[t, EXPONENT + S1], table[t, EXPONENT + S2], table[t, EXPONENT + BOTH])
        basins = 0.0
        for region in (S1, S2, BOTH):
            basins += table[t, region] * _pow2(table[t, EXPONENT + region] - top)
        odds = table[t, OUTSIDE] / basins, table[t, EXPONENT + OUTSIDE] - top
        rise = math.log(odds[0] / before[0]) + (odds[1] - before[1]) * LN2
        if t and rise > worst:
            worst, when = rise, t
        before = odds
    return worst, when
