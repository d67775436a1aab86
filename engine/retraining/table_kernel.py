"""The loop of `rounds` for the table learner, compiled, so that a study can afford many seeds.

It covers the rule `own` with infinite K, no KL penalty and no prompts, and a test holds it to the
general loop. It draws counts over the atoms that still have mass, which are soon few. All its
rounds share one random stream, in order, so adding rounds changes none of the earlier ones.
"""

import numpy as np
from numba import njit
from numpy.random import Generator

from tracker.engine.numerics import Floats, Ints
from tracker.engine.retraining.baseline import MASS_AND_MEAN, Baseline
from tracker.engine.retraining.forecast import Forecast
from tracker.engine.retraining.params import Loop
from tracker.engine.retraining.perfect_learner import one_step, refilled_basins
from tracker.engine.retraining.rounds import Trajectory

_LEAST_LOGIT = -600.0  # so that e^r never underflows


class Kernel:
    """The arrays that all seeds of one setting share. `applies` says whether it can run them."""

    def __init__(self, start: Baseline, loop: Loop) -> None:
        scores, self.forecast = start.scores, Forecast(start, loop)
        gaps = scores.rewards - scores.rewards.max(axis=1, keepdims=True)
        logits = gaps / np.array([[group.temperature] for group in start.groups])
        is_plain = loop.curation.rule == "own" and not (loop.curation.k or loop.curation.kl)
        self.applies = is_plain and scores.prompt is None and logits.min() > _LEAST_LOGIT
        columns = np.exp(logits), start.centred(scores), start.basins(scores)
        self._atoms = [np.ascontiguousarray(each.T) for each in columns]
        self._p0 = np.exp(scores.log_p0)
        self._shares = np.array([loop.curation.shares_at(t) for t in range(loop.rounds + 1)])

    def run(self, loop: Loop) -> Trajectory:
        rng, start = loop.stream(0, "whole run"), self.forecast.start
        sizes = loop.samples, loop.picks, loop.curation.real_share, loop.accumulate
        measures, distinct, noise, picked = _run(
            rng, self._p0, *self._atoms, self._shares, self.forecast.weights, *sizes
        )
        samples, picks = (np.full(loop.rounds + 1, n) for n in sizes[:2])
        asked = one_step(start, measures, loop)[1:] - measures[:-1, :, MASS_AND_MEAN]
        held = refilled_basins(start, loop)
        if loop.accumulate:
            held |= self._atoms[-1][picked > 0].any(axis=0)
        noise /= max(loop.samples - 1, 1)
        return Trajectory(self.forecast, measures, samples, picks, distinct, asked, noise, held)


@njit(cache=True)
def _add_counts(rng: Generator, n: int, atoms: Ints, weights: Floats, counts: Ints) -> None:
    """Add a multinomial draw to the atoms' counts, as one binomial draw after another."""
    rest = np.cumsum(weights[::-1])[::-1]
    for i in range(atoms.size):
        if n and weights[i]:
            drawn = n if weights[i] >= rest[i] else rng.binomial(n, weights[i] / rest[i])
            counts[atoms[i]] += drawn
            n -= drawn


@njit(cache=True)
def _measure(
    drawn: Ints, p: Floats, U: Floats, r: Floats, basins: Floats, shares: Floats, out: Floats
) -> Floats:
    """Fill in one round's measures, and return each sample's chance of being picked."""
    chances = np.zeros(drawn.size)
    for g in range(shares.size):
        Z = mass = outside = mean = variance = 0.0
        for i, atom in enumerate(drawn):
            Z, mass, mean = (
                Z + p[i] * U[atom, g],
                mass + p[i] * basins[atom, g],
                mean + p[i] * r[atom, g],
            )
        for i, atom in enumerate(drawn):
            outside += p[i] * (1 - basins[atom, g])
            variance += p[i] * (r[atom, g] - mean) ** 2
            chances[i] += p[i] * U[atom, g] * (shares[g] / Z)
        out[g, 0], out[g, 1], out[g, 2] = mass / (mass + outside), mean, variance
    for g in range(shares.size):
        for i, atom in enumerate(drawn):
            out[g, 3] += chances[i] * basins[atom, g]
            out[g, 4] += chances[i] * r[atom, g]
    return chances


@njit(cache=True)
def _variance(drawn: Ints, p: Floats, values: Floats, weights: Floats) -> float:
    """The variance of a weighted sum of the groups' values."""
    mean = square = 0.0
    for i, atom in enumerate(drawn):
        x = 0.0
        for g in range(weights.size):
            x += weights[g] * values[atom, g]
        mean, square = mean + p[i] * x, square + p[i] * x * x
    return max(square - mean * mean, 0.0)


@njit(cache=True)
def _run(
    rng: Generator,
    p0: Floats,
    U: Floats,
    r: Floats,
    basins: Floats,
    shares: Floats,
    uptake_weights: Floats,
    samples: int,
    picks: int,
    real_share: float,
    accumulate: bool,
) -> tuple[Floats, Ints, Floats, Ints]:
    rounds, every, cumulative = len(shares) - 1, np.arange(p0.size), np.cumsum(p0)
    measures, distinct = np.zeros((rounds + 1, shares.shape[1], 5)), np.zeros(rounds + 1, np.int64)
    noise, counts, picked = np.zeros((rounds, 2)), np.zeros_like(every), np.zeros_like(every)
    live, weights = every, p0
    for t in range(rounds + 1):
        _add_counts(rng, samples, live, weights, counts)
        drawn = live[counts[live] > 0]
        p = counts[drawn] / samples
        chances = _measure(drawn, p, U, r, basins, shares[t], measures[t])
        distinct[t] = drawn.size
        for m, values in enumerate((basins, r)):
            if t:
                noise[t - 1, m] = max(
                    noise[t - 1, m], _variance(drawn, p, values, uptake_weights[t - 1, :, m])
                )
            if t < rounds:
                noise[t, m] = _variance(drawn, chances, values, uptake_weights[t, :, m])
        if t == rounds:
            break
        counts[drawn] = 0
        if not accumulate:
            picked[live] = 0
        n_real = rng.binomial(picks, real_share) if real_share else 0
        _add_counts(rng, picks - n_real, drawn, chances, picked)
        if n_real > p0.size:
            _add_counts(rng, n_real, every, p0, picked)
        else:
            for _ in range(n_real):
                picked[np.searchsorted(cumulative, rng.random() * cumulative[-1], "right")] += 1
        live = np.flatnonzero(picked) if n_real else live[picked[live] > 0]
        weights = picked[live].astype(np.float64)
    return measures, distinct, noise, picked
