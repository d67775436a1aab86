"""The steps of retraining. Masses are kept as logarithms, so that none is lost by underflow."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from tracker.engine.groups.choice import STRIDE
from tracker.engine.groups.params import GONE, Curation
from tracker.engine.groups.pools import Pool, Population, State
from tracker.engine.groups.rule import Rule, rule_for
from tracker.engine.landscapes.trajectory import STILL, Reached, ignore_progress
from tracker.engine.numerics import Floats

# Below this, a logarithm stands for a mass that can never return, and must not overflow.
_LEAST_LOG = -1e290
_MOST_ATOMS_IN_A_STRIDE = 100_000  # it holds the masses of all its steps
_NO_LOGS = np.empty(0)


def walk(
    pools: Sequence[Pool], curation: Curation, logs_from: int = 0, rule: Rule | None = None
) -> Iterator[Sequence[State]]:
    """Yield every pool's masses at t = 0, 1, 2 and so on.

    Logarithms take half of a step's time, so before the step `logs_from` a `log_p` may be empty.
    A caller that will ask for its `solver_error` passes the `rule`.
    """
    rule, s, t = rule or rule_for(pools, curation), curation.real_share, 0
    log_p = [pool.log_p0 for pool in pools]
    may_stride = (
        not (s or curation.kl) and max(each.size for each in log_p) <= _MOST_ATOMS_IN_A_STRIDE
    )
    while True:
        yield (states := [State.of(each) for each in log_p])
        shares = curation.shares_at(t)
        end = min([t + STRIDE, logs_from, *(first for first, _ in curation.phases if first > t)])
        if may_stride and end > t + 1 and (strides := rule.stride(states, shares, end - t)):
            passed = ([State(_NO_LOGS, p) for p in masses] for masses, _ in strides)
            yield from zip(*passed, strict=True)
            log_p, t = [last for _, last in strides], end
            continue
        if s < 1:
            chosen = zip(pools, rule.log_step(states, shares, first=t == 0), strict=True)
            log_p = [_next_log_masses(pool, each, curation) for pool, each in chosen]
        t += 1


def _next_log_masses(pool: Pool, chosen: Floats, curation: Curation) -> Floats:
    """Mix the real data into what the curators chose, or else keep the logarithms finite."""
    if s := curation.real_share:
        return np.logaddexp(math.log(s) + pool.log_p0, math.log1p(-s) + chosen)
    if curation.k:
        return np.where(pool.log_p0 > -np.inf, np.maximum(chosen, _LEAST_LOG), -np.inf)
    return chosen


def after(pools: Sequence[Pool], curation: Curation, t: int) -> Sequence[State]:
    """Every pool's masses after t updates."""
    return next(islice(walk(pools, curation, t), t, None))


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

    `divergence` is the largest KL(p_t || p0) of any step, if it was asked for. `solver_error`
    is the rule's.
    """

    recorded: dict[int, Measures]
    last: Sequence[State]
    settled: bool
    divergence: float
    solver_error: float | None = None


def evolve(
    population: Population,
    curation: Curation,
    steps: int,
    record_every: int = 1,
    reached: Reached = ignore_progress,
    divergence: bool = False,
) -> Evolution:
    """Run the dynamics. The first and the last step are always recorded."""
    recorded: dict[int, Measures] = {}
    waiting: dict[int, Sequence[State]] = {}  # steps that are measured together, which is faster
    largest, most_waiting = 0.0, _MOST_ATOMS_IN_A_STRIDE // population.scores.log_p0.size
    before: Sequence[State] = ()
    last = before
    rule = rule_for(population.pools, curation)
    walking = walk(population.pools, curation, 0 if divergence else steps - 1, rule)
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
    return Evolution(recorded, last, at_rest, largest, rule.solver_error)


def _divergence(pool: Pool, state: State) -> Floats:
    ratio = np.subtract(state.log_p, pool.log_p0, out=np.zeros(state.p.shape), where=state.p > 0)
    return (state.p * ratio).sum(axis=-1)


def _is_still(before: State, now: State) -> bool:
    """Whether no atom grows, and none that still counts shrinks."""
    alive = now.log_p > -np.inf
    change = now.log_p[alive] - before.log_p[alive]
    return not ((change > STILL) | ((change < -STILL) & (now.p[alive] > GONE))).any()
