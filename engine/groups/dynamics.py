"""The steps of retraining. Masses are kept as logarithms, so that none is lost by underflow."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from tracker.engine.groups.choice import STRIDE, choice_on, first_choice_on
from tracker.engine.groups.params import GONE, Curation
from tracker.engine.groups.pools import Pool, Population
from tracker.engine.landscapes.trajectory import STILL, Reached, unwatched
from tracker.engine.numerics import Floats

# Below this, a logarithm stands for a mass that can never return, and must not overflow.
_LEAST_LOG = -1e290
_MOST_ATOMS_IN_A_STRIDE = 100_000  # it holds the masses of all its steps
_NO_LOGS = np.empty(0)


class State(NamedTuple):
    """One pool's masses at one step, as logarithms and as they are."""

    log_p: Floats
    p: Floats


def walk(pool: Pool, curation: Curation, logs_from: int = 0) -> Iterator[State]:
    """Yield a pool's masses at t = 0, 1, 2 and so on.

    Logarithms take half of a step's time, so before the step `logs_from` a `log_p` may be empty.
    """
    choice, s, log_p, t = choice_on(pool, curation), curation.real_share, pool.log_p0, 0
    while True:
        p = np.exp(log_p, out=np.zeros(log_p.shape), where=log_p > -746)
        yield State(log_p, p)
        ends = [t + STRIDE, logs_from, *(first for first, _ in curation.phases if first > t)]
        may_stride = not s and min(ends) > t + 1 and p.size <= _MOST_ATOMS_IN_A_STRIDE
        if may_stride and (found := choice.stride(log_p, p, curation.shares_at(t), min(ends) - t)):
            yield from (State(_NO_LOGS, each) for each in found[0])
            log_p, t = found[1], min(ends)
            continue
        if s < 1:
            now = choice if t else first_choice_on(pool, curation) or choice
            log_p = now.log_chosen(log_p, p, curation.shares_at(t))
        if 0 < s < 1:
            log_p = np.logaddexp(math.log(s) + pool.log_p0, math.log1p(-s) + log_p)
        elif curation.k:
            log_p = np.where(pool.log_p0 > -np.inf, np.maximum(log_p, _LEAST_LOG), -np.inf)
        t += 1


def after(pool: Pool, curation: Curation, t: int) -> State:
    """A pool's masses after t updates."""
    return next(islice(walk(pool, curation, t), t, None))


def walk_all(
    population: Population, curation: Curation, logs_from: int = 0
) -> Iterator[tuple[State, ...]]:
    """Yield every pool's masses, step by step."""
    return zip(*(walk(pool, curation, logs_from) for pool in population.pools), strict=True)


class Measures(NamedTuple):
    """Each basin's mass and then the mass outside them all; each group's mean gap and variance."""

    masses: Floats
    gaps: Floats
    variances: Floats


def _measure(population: Population, steps: dict[int, Sequence[State]]) -> dict[int, Measures]:
    """Measure the whole landscape at some steps. A variance is about each prompt's own mean."""
    by_pool = zip(population.pools, zip(*steps.values(), strict=True), strict=True)
    totals = sum(
        np.tensordot(pool.weight, pool.measures(np.stack([each.p for each in states], axis=1)), 1)
        for pool, states in by_pool
    )
    n = len(population.groups)
    masses, gaps, variances = np.hsplit(np.asarray(totals), [n + 1, 2 * n + 1])
    return dict(zip(steps, map(Measures, np.minimum(masses, 1.0), gaps, variances), strict=True))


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
    recorded: dict[int, Measures] = {}
    waiting: dict[int, Sequence[State]] = {}  # steps that are measured together, which is faster
    largest, most_waiting = 0.0, _MOST_ATOMS_IN_A_STRIDE // population.scores.log_p0.size
    before = last = tuple[State, ...]()
    walking = walk_all(population, curation, 0 if divergence else steps - 1)
    for t, states in enumerate(islice(walking, steps + 1)):
        reached(t)
        before, last = last, states
        if t % record_every == 0 or t == steps:
            waiting[t] = states
        if len(waiting) >= min(most_waiting, STRIDE // 2) or t == steps:
            recorded |= _measure(population, waiting)
            waiting.clear()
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
