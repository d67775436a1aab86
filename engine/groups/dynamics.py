"""The steps of retraining. Masses are kept as logarithms, so that none is lost by underflow."""

import math
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from tracker.engine.groups.choice import choice_on
from tracker.engine.groups.params import GONE, Curation
from tracker.engine.groups.pools import Pool, Population, expected
from tracker.engine.landscapes.trajectory import STILL, Reached, unwatched
from tracker.engine.numerics import Floats

# Below this, a logarithm stands for a mass that can never return, and must not overflow.
_LEAST_LOG = -1e290


class State(NamedTuple):
    """One pool's masses at one step, as logarithms and as they are."""

    log_p: Floats
    p: Floats


def walk(pool: Pool, curation: Curation) -> Iterator[State]:
    """Yield a pool's masses at t = 0, 1, 2 and so on."""
    choice, s, log_p = choice_on(pool, curation), curation.real_share, pool.log_p0
    for t in count():
        p = np.exp(log_p, out=np.zeros(log_p.shape), where=log_p > -746)
        yield State(log_p, p)
        if s < 1:
            log_p = choice.log_chosen(log_p, p, curation.shares_at(t))
        if 0 < s < 1:
            log_p = np.logaddexp(math.log(s) + pool.log_p0, math.log1p(-s) + log_p)
        elif curation.k:
            log_p = np.where(pool.log_p0 > -np.inf, np.maximum(log_p, _LEAST_LOG), -np.inf)


def after(pool: Pool, curation: Curation, t: int) -> State:
    """A pool's masses after t updates."""
    return next(islice(walk(pool, curation), t, None))


def walk_all(population: Population, curation: Curation) -> Iterator[tuple[State, ...]]:
    """Yield every pool's masses, step by step."""
    return zip(*(walk(pool, curation) for pool in population.pools), strict=True)


class Measures(NamedTuple):
    """Each basin's mass and then the mass outside them all; each group's mean gap and variance."""

    masses: Floats
    gaps: Floats
    variances: Floats


def measure(population: Population, states: Sequence[State]) -> Measures:
    """Measure the whole landscape. A variance is taken about each prompt's own mean."""
    masses = gaps = variances = np.zeros(1)
    for pool, (_, p) in zip(population.pools, states, strict=True):
        own = pool.moments(p)
        masses = masses + pool.weight @ expected(pool.basins, p)
        gaps, variances = gaps + pool.weight @ own[0], variances + pool.weight @ own[1]
    return Measures(np.minimum(masses, 1.0), gaps, variances)


class Evolution(NamedTuple):
    """The measures at each recorded step, and the masses at the last.

    `divergence` is the largest KL(p_t || p0) of any step, if it was asked for.
    """

    recorded: dict[int, Measures]
    last: Sequence[State]
    settled: bool
    divergence: float


def evolve(
    population: Population,
    curation: Curation,
    steps: int,
    record_every: int = 1,
    reached: Reached = unwatched,
    divergence: bool = False,
) -> Evolution:
    """Run the dynamics. The first and the last step are always recorded."""
    recorded, largest = {}, 0.0
    before = last = tuple[State, ...]()
    for t, states in enumerate(islice(walk_all(population, curation), steps + 1)):
        reached(t)
        before, last = last, states
        if t % record_every == 0 or t == steps:
            recorded[t] = measure(population, states)
        if divergence:
            largest = max(
                largest, float(population.total(map(_divergence, population.pools, states)))
            )
    at_rest = bool(before) and curation.phases[-1][0] < steps and all(map(_is_still, before, last))
    return Evolution(recorded, last, at_rest, largest)


def _divergence(pool: Pool, state: State) -> Floats:
    ratio = np.subtract(state.log_p, pool.log_p0, out=np.zeros(state.p.shape), where=state.p > 0)
    return (state.p * ratio).sum(axis=-1)


def _is_still(before: State, now: State) -> bool:
    """Whether no atom grows, and none that still counts shrinks."""
    alive = now.log_p > -np.inf
    change = now.log_p[alive] - before.log_p[alive]
    return not ((change > STILL) | ((change < -STILL) & (now.p[alive] > GONE))).any()
