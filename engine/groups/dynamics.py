"""The steps of retraining. Masses are kept as logarithms, so that none is lost by underflow."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracker.engine.groups import kernels
from tracker.engine.groups.params import GONE, Curation
from tracker.engine.groups.pools import Pool, Population, State
from tracker.engine.groups.rule import Rule, rule_for
from tracker.engine.landscapes.trajectory import STILL, Reached, ignore_progress
from tracker.engine.numerics import Floats

# Below this, a logarithm stands for a mass that can never return, and must not overflow.
_LEAST_LOG = -1e290
# A stride reports no progress, so it is limited in atoms times steps, and in steps.
_MOST_WORK, _LONGEST_STRIDE = 50_000_000, 4096
# Fewer steps than this are not worth a stride, and after one has failed so many are taken singly.
_SHORTEST_STRIDE = 8


def _stops(
    pools: Sequence[Pool], curation: Curation, rule: Rule, singly_from: int
) -> Iterator[tuple[int, Sequence[State], Floats | None]]:
    """Yield steps from 0 with their masses. Before `singly_from`, it may stride over some.

    After a stride it also yields the measures of all its steps.
    """
    t, retry, log_p = 0, 0, [pool.log_p0 for pool in pools]
    longest = max(kernels.LEG, min(_LONGEST_STRIDE, _MOST_WORK // sum(x.size for x in log_p)))
    measures: Floats | None = None
    while True:
        yield t, (states := [State.of(each) for each in log_p]), measures
        shares, measures = curation.shares_at(t), None
        end = min([t + longest, singly_from, *(first for first, _ in curation.phases if first > t)])
        if not curation.kl and retry <= t <= end - _SHORTEST_STRIDE:
            if strides := rule.stride(states, shares, end - t, pools):
                measures = np.sum([each.measures for each in strides], axis=0)
                t, log_p = end, [each.log_p for each in strides]
                continue
            retry = t + _SHORTEST_STRIDE
        if curation.real_share < 1:
            chosen = zip(pools, rule.log_step(states, shares, first=t == 0), strict=True)
            log_p = [_next_log_masses(pool, each, curation) for pool, each in chosen]
        t += 1


def walk(
    pools: Sequence[Pool], curation: Curation, rule: Rule | None = None
) -> Iterator[Sequence[State]]:
    """Yield every pool's masses at t = 0, 1, 2 and so on.

    A caller that will ask for its `solver_error` passes the `rule`.
    """
    stops = _stops(pools, curation, rule or rule_for(pools, curation), 0)
    return (states for _, states, _ in stops)


def _next_log_masses(pool: Pool, chosen: Floats, curation: Curation) -> Floats:
    """Mix the real data into what the curators chose, or else keep the logarithms finite."""
    if s := curation.real_share:
        return np.logaddexp(math.log(s) + pool.log_p0, math.log1p(-s) + chosen)
    if curation.k:
        return np.where(pool.log_p0 > -np.inf, np.maximum(chosen, _LEAST_LOG), -np.inf)
    return chosen


def after(pools: Sequence[Pool], curation: Curation, t: int) -> Sequence[State]:
    """Every pool's masses after t updates."""
    stops = _stops(pools, curation, rule_for(pools, curation), t)
    return next(states for step, states, _ in stops if step == t)


class Measures(NamedTuple):
    """Each basin's mass and then the mass outside them all; each group's mean gap and variance."""

    masses: Floats
    gaps: Floats
    variances: Floats


def _measure(pools: Sequence[Pool], states: Sequence[State]) -> Floats:
    """Measure the whole landscape at one step. A variance is about each prompt's own mean."""
    pairs = zip(pools, states, strict=True)
    found = [kernels.measure(p, pool.weight, pool.basins, pool.gaps) for pool, (_, p) in pairs]
    return np.sum(found, axis=0, keepdims=True)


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
    pools, n = population.pools, len(population.groups)
    rule, largest, rows = rule_for(pools, curation), 0.0, list[Floats]()
    before: Sequence[State] = ()
    last = before
    for t, states, passed in _stops(pools, curation, rule, 0 if divergence else steps - 1):
        reached(t)
        before, last = last, states
        if passed is not None:
            rows.append(passed[(len(passed) - 1 - t) % record_every :: record_every].copy())
        elif t % record_every == 0 or t == steps:
            rows.append(_measure(pools, states))
        if divergence:
            largest = max(largest, float(population.total(map(kl_from_start, pools, states))))
        if t == steps:
            break
    masses, gaps, variances = np.hsplit(np.concatenate(rows), [n + 1, 2 * n + 1])
    measures = map(Measures, np.minimum(masses, 1.0), gaps, variances)
    recorded = dict(zip([*range(0, steps, record_every), steps], measures, strict=True))
    at_rest = bool(before) and curation.phases[-1][0] < steps and all(map(_is_still, before, last))
    return Evolution(recorded, last, at_rest, largest, rule.solver_error)


def kl_from_start(pool: Pool, state: State) -> Floats:
    ratio = np.subtract(state.log_p, pool.log_p0, out=np.zeros(state.p.shape), where=state.p > 0)
    return (state.p * ratio).sum(axis=-1)


def _is_still(before: State, now: State) -> bool:
    """Whether no atom grows, and none that still counts shrinks."""
    alive = now.log_p > -np.inf
    change = now.log_p[alive] - before.log_p[alive]
    return not ((change > STILL) | ((change < -STILL) & (now.p[alive] > GONE))).any()
