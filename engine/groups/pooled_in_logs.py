"""The pooled reward where rewards lie so far apart that Borda scores lose the digits it needs.

The items are put in rising order, and an *upset* is a win of a lower item b over a higher item a.
The pooled reward is the one that gives the groups' own chance of an upset across each cut of that
order. Those chances are sums of positive terms, so their logarithms keep all their digits.

With x = rho(a) - rho(b), an upset has the chance sigmoid(-x) = e^-x - e^-2x sigmoid(x). If the
second term is held fixed, the equations have a closed form. Repeating that is a
majorise-minimise method: it converges from any start, and near the end each round removes at least
a quarter of the error. It is slower than Newton's method, and takes over where that fails.
"""

import numpy as np
from numba import njit

from tracker.engine.groups.params import SOLVED
from tracker.engine.numerics import Floats

_MOST_ORDERS, _MOST_ROUNDS = 30, 100
_OVERSHOOT = 1.6  # the best factor on a step that removes between a quarter and all of the error
_NEGLIGIBLE = 40.0  # e^-40 changes no digit of 1

_compiled = njit(cache=True, error_model="numpy")


@_compiled
def _log_sum(x: float, y: float) -> float:
    apart = abs(x - y)
    return max(x, y) + np.log1p(np.exp(-apart)) if apart < _NEGLIGIBLE else max(x, y)


@_compiled
def _log_difference(x: float, y: float) -> float:
    """log (e^x - e^y), or log 0 if that is not positive."""
    return x + np.log(-np.expm1(y - x)) if x > y else -np.inf


@_compiled
def _upsets(rewards: Floats, log_shares: Floats, log_p: Floats) -> Floats:
    """The groups' log chances of an upset: across the cut above each item, against it, and by it.

    Of the last two only the difference matters, so the smaller one is taken off both.
    """
    found = np.full((3, log_p.size), -np.inf)
    across, against, by = found[0], found[1], found[2]
    for a in range(log_p.size):
        for b in range(a):
            chance = -np.inf
            for g in range(log_shares.size):
                lead = rewards[g, a] - rewards[g, b]
                chance = _log_sum(chance, log_shares[g] - _log_sum(0.0, lead))
            against[a] = _log_sum(against[a], log_p[b] + chance)
            across[b] = _log_sum(across[b], log_p[a] + against[a])
            by[b] = _log_sum(by[b], log_p[a] + chance)
    for a in range(log_p.size):
        against[a], by[a] = _log_difference(against[a], by[a]), _log_difference(by[a], against[a])
    return found


@_compiled
def _second_terms(rho: Floats, log_p: Floats) -> Floats:
    """The three sums of `_upsets` for e^-2x sigmoid(x).

    Each is a sum of e^-2x, which factorises, times a running weighted mean of sigmoid(x).
    """
    n = rho.size
    below, above, newest, kept, odds = np.empty((5, n + 1))
    found, total = np.zeros((3, n)), -np.inf
    across, against, by = found[0], found[1], found[2]
    for b in range(n):
        below[b] = _log_sum(total, log_p[b] + 2 * rho[b])
        newest[b], kept[b] = np.exp(log_p[b] + 2 * rho[b] - below[b]), np.exp(total - below[b])
        total = below[b]
    above[n], level = -np.inf, np.inf
    for a in range(n - 1, 0, -1):
        above[a] = _log_sum(above[a + 1], log_p[a] - 2 * rho[a])
        own, others = np.exp(log_p[a] - 2 * rho[a] - above[a]), np.exp(above[a + 1] - above[a])
        if abs(level - rho[a]) > 100:  # then odds[b] times `scale` is e^-x, for many a in a row
            level = rho[a]
            for b in range(a):
                odds[b] = np.exp(min(max(rho[b] - level, -300.0), 300.0))
        mean, scale = 0.0, np.exp(level - rho[a])
        for b in range(a):
            sigmoid = 1 / (1 + odds[b] * scale)
            mean = kept[b] * mean + newest[b] * sigmoid
            across[b] = others * across[b] + own * mean
            by[b] = others * by[b] + own * sigmoid
        against[a] = mean
    for a in range(n):
        across[a] = np.log(across[a]) + below[a] + above[a + 1]
        against[a] = np.log(against[a]) + below[max(a - 1, 0)] - 2 * rho[a]
        by[a] = np.log(by[a]) + above[a + 1] + 2 * rho[a]
    return found


@_compiled
def _closed_form(upsets: Floats, more: Floats, log_p: Floats) -> Floats:
    """The rho for which e^-x gives the sums of `upsets` and `more` together.

    From the lowest item up, z = e^rho(a) / (sum of p e^rho below a) solves T z^2 + c z = 1, where T
    is the chance across the cut below a, and c that against a, less that by a, less p(a).
    """
    rho, below = np.zeros(log_p.size), log_p[0]
    for a in range(1, log_p.size):
        log_T = _log_sum(upsets[0, a - 1], more[0, a - 1])
        plus = _log_sum(upsets[1, a], more[1, a])
        minus = _log_sum(_log_sum(upsets[2, a], more[2, a]), log_p[a])
        half = _log_difference(max(plus, minus), min(plus, minus)) - np.log(2.0)
        root = _log_sum(half, _log_sum(2 * half, log_T) / 2)
        rho[a] = below + (-root if plus > minus else root - log_T)
        below = _log_sum(below, log_p[a] + rho[a])
    return rho


@_compiled
def pooled_in_logs(
    rewards: Floats, shares: Floats, log_p: Floats, guess: Floats
) -> tuple[Floats, Floats]:
    """rho by prompt and item, and the size of each prompt's last correction.

    Every share must be positive. `guess` gives the first order of the items.
    """
    found, errors = guess.copy(), np.full(len(log_p), np.inf)
    for prompt in range(len(log_p)):
        spread = rewards[prompt].max() - rewards[prompt].min()
        unit = max(1.0, spread / 100)  # large logarithms have fewer decimals
        masses = np.maximum(log_p[prompt], log_p[prompt].max() - spread - _NEGLIGIBLE)
        for _ in range(_MOST_ORDERS):
            order = np.argsort(found[prompt])
            own = masses[order]
            upsets = _upsets(rewards[prompt][:, order], np.log(shares), own)
            rho = _closed_form(upsets, np.full(upsets.shape, -np.inf), own)
            for _ in range(_MOST_ROUNDS):
                step = _closed_form(upsets, _second_terms(rho, own), own) - rho
                errors[prompt] = error = np.abs(step).max() / unit
                rho += step * (_OVERSHOOT if error * unit < 0.1 else 1.0)
                if not error > SOLVED:
                    break
            found[prompt][order] = rho
            if not errors[prompt] > SOLVED:
                break
    return found, errors
