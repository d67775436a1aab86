"""How far a table of samples can stand for the population that it was drawn from.

Curation piles the mass onto ever fewer rows, so after some steps the result is that of the table's
most extreme rows, and another table would give another. This finds that horizon, gives intervals
for the gains up to it, and tries the outcome on random halves of the table. Many prompts with few
replies each have their own method, in `few_replies`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest

import numpy as np

from tracker.engine.groups import dynamics, few_replies, intervals, tails
from tracker.engine.groups.intervals import batches
from tracker.engine.groups.params import ENOUGH_ROWS, GONE, Curation
from tracker.engine.groups.pools import Pool, Population, State, expected
from tracker.engine.groups.rule import PoolLimit, rule_for, rule_type
from tracker.engine.numerics import Floats, Ints

_HALVES = 20
# The horizon ends before the tails beyond the table could move a gain by so many SD. The first
# step is allowed twice as much, since a wide interval says more than none.
_MOST_FROM_TAILS = 0.5


@dataclass(frozen=True)
class Supported:
    """`gains` has, by step from 1, each group's gain with the ends of its 95% interval.

    It goes up to the horizon. At a horizon of 0 it has the first step, with NaN for the ends, and
    `rows_needed` says about how many rows (for each prompt) a forecast would need, if it is
    rows that are lacking. `margins` has the size that each group's last gain must exceed for its
    sign to be known. All groups together have a 5% chance of a false sign.

    `divergences` has KL(p_t || p0) for the same steps. `replicates` has the gains up to the horizon
    by replicate, step and group, with the spread of a jackknife's, as `paired.Gains` takes them.
    If the gains are corrected for few replies, `corrected_prompts` says how many prompts that used.
    """

    horizon: int
    gains: dict[int, Floats]
    margins: Floats
    divergences: list[float]
    replicates: Floats
    rows_needed: int | None = None
    corrected_prompts: int | None = None


@dataclass(frozen=True, kw_only=True)
class SampleCheck(Supported):
    """The gains that a sample supports, and how much its outcome owes to its own rows."""

    effective_rows: float
    stability: float


def check(
    population: Population, curation: Curation, steps: int, last: Sequence[State] = ()
) -> SampleCheck:
    """Check a run of `steps` updates. `last` has the masses after them, if the caller has them."""
    rule = rule_for(population.pools, curation)
    limits = rule.limits()
    if not (last or (limits and all(limit.unique for limit in limits))):
        last = dynamics.after(population.pools, curation, steps)
    masses = _final_masses(population.pools, limits, last)
    gone = 0.0 if limits else GONE
    outcome = _outcome(population.total(masses), gone)
    halves = _outcome(_halves(population, curation, steps, masses), gone)
    return SampleCheck(
        **vars(supported(population, curation, steps)),
        effective_rows=rule.effective_rows(_final_states(limits, last), curation.shares_at(steps)),
        stability=float((halves == outcome).all(axis=-1).mean()),
    )


def supported(population: Population, curation: Curation, steps: int) -> Supported:
    """The gains that hold for the population too: corrected if replies are few, and else plain."""
    if (found := few_replies.forecast(population, curation, steps)) is None:
        return _plain(population, curation, steps)
    low, high = found.ends(0.025 / len(population.groups))
    return Supported(
        len(found.gains),
        dict(enumerate(np.stack([found.gains, *found.ends()], axis=-1), 1)),
        np.where(found.gains > 0, found.gains - low, high - found.gains)[-1],
        found.divergences.tolist(),
        _as_jackknife(found.gains, found.replicates),
        corrected_prompts=found.prompts,
    )


def _plain(population: Population, curation: Curation, steps: int) -> Supported:
    counts, states, shifts = _until_horizon(population, curation, steps)
    horizon, gains = len(shifts), np.array([each.gain for each in states])
    ends = np.full((2, *gains.shape), np.nan)
    margins = np.full(len(population.groups), np.nan)
    replicates = np.empty((0, 0, margins.size))
    if horizon:
        ends, margins = intervals.of_gains(population, curation, states, shifts, min(counts))
        replicates = _as_jackknife(gains, intervals.replicates(population, curation, states))
    elif states:
        margins = intervals.margins_of_one_choice(population, states[0])
    rows = float(
        population.total(np.full(len(pool.rows), pool.rows.shape[1]) for pool in population.pools)
    )
    return Supported(
        horizon,
        dict(enumerate(np.stack([gains, *ends], axis=-1), 1)),
        margins,
        [each.divergence for each in states],
        replicates,
        math.ceil(rows * ENOUGH_ROWS / counts[0] - 1e-6) if counts[0] < ENOUGH_ROWS else None,
    )


def _as_jackknife(gains: Floats, replicates: Floats) -> Floats:
    """Draw a bootstrap's replicates in, so that the jackknife's formula gives the same error."""
    n = len(replicates)
    return gains + (replicates - gains) * math.sqrt(n) / (n - 1)


def _until_horizon(
    population: Population, curation: Curation, steps: int
) -> tuple[list[float], list[intervals.Step], Floats]:
    """Walk to the horizon. Gives the effective rows from step 0, and the rest from step 1.

    The rest is what the intervals need of each step, and how far the tails beyond the table could
    lower and raise its gains. At a horizon of 0 there is one step, and no shift.
    """
    rule, walk = rule_for(population.pools, curation), dynamics.walk(population.pools, curation)
    counts = [rule.effective_rows(next(walk), curation.shares_at(0))]
    found, shifts = list[intervals.Step](), list[Floats]()
    beyond = tails.shifts(population, curation)
    unbounded = tails.unbounded(population, curation)
    for states in islice(walk, min(steps, 1) if unbounded.any() else steps):
        found.append(intervals.step_of(population, states, not found))
        if counts[-1] < ENOUGH_ROWS:
            break
        shift = np.where(unbounded, [[-np.inf], [np.inf]], next(beyond))
        reach = np.abs(shift[~unbounded]).max(initial=0)
        if reach > _MOST_FROM_TAILS * (1 if shifts else 2) or unbounded.all(axis=0).any():
            break
        counts.append(rule.effective_rows(states, curation.shares_at(len(counts))))
        shifts.append(shift)
    return counts, found[: max(len(shifts), 1)], np.array(shifts)


def _final_states(limits: list[PoolLimit] | None, last: Sequence[State]) -> Sequence[State]:
    """Each pool's masses in the limit if that is unique, and else at the last step."""
    with np.errstate(divide="ignore"):
        return [
            State(np.log(limit.p), limit.p) if limit and limit.unique else state
            for limit, state in zip_longest(limits or (), last)
        ]


def _final_masses(
    pools: Sequence[Pool], limits: list[PoolLimit] | None, last: Sequence[State]
) -> list[Floats]:
    """The basins' masses by pool and prompt: in the limit if there is one, or at the last step."""
    if limits:
        return [limit.masses for limit in limits]
    return [expected(pool.basins, state.p) for pool, state in zip(pools, last, strict=True)]


def _halves(population: Population, curation: Curation, steps: int, masses: list[Floats]) -> Floats:
    """The basins' final masses on random halves of the prompts, or else of the rows."""
    weights = np.concatenate([pool.weight for pool in population.pools])
    if weights.size > 1 and rule_type(curation).couples_prompts:
        return np.array([_on_prompts(population, curation, steps, x) for x in _split(weights.size)])
    if weights.size > 1:
        every = np.concatenate(masses)
        return np.array(
            [np.average(every[half], 0, weights[half]) for half in _split(weights.size)]
        )
    (pool,), found = population.pools, list[Floats]()
    halves = _split(pool.rows.size)
    for batch in batches(_HALVES, pool.rows.size / 2):
        half = [pool.redrawn(np.array(list(islice(halves, batch.stop - batch.start)))[:, None])]
        limits = rule_for(half, curation).limits()
        last = () if limits else dynamics.after(half, curation, steps)
        found += _final_masses(half, limits, last)
    return np.concatenate(found)


def _on_prompts(population: Population, curation: Curation, steps: int, prompts: Ints) -> Floats:
    """The basins' final masses in a run on some prompts alone, which are counted pool by pool."""
    weights = np.concatenate([pool.weight for pool in population.pools])
    total, first, pools = weights[prompts].sum(), 0, []
    for pool in population.pools:
        if (kept := np.isin(first + np.arange(pool.weight.size), prompts)).any():
            rows, log_p0, rewards = pool.rows[kept], pool.log_p0[kept], pool.rewards[kept]
            weight = pool.weight[kept] / total
            pools.append(replace(pool, rows=rows, weight=weight, log_p0=log_p0, rewards=rewards))
        first += pool.weight.size
    limits = rule_for(pools, curation).limits()
    masses = _final_masses(pools, limits, () if limits else dynamics.after(pools, curation, steps))
    return np.concatenate([pool.weight for pool in pools]) @ np.concatenate(masses)


def _split(n: int) -> Iterator[Ints]:
    """Yield both halves of each of some random splits of n things."""
    rng, size = np.random.default_rng(1), max(n // 2, 1)
    for _ in range(_HALVES // 2):
        order = rng.permutation(n)
        yield from (np.sort(order[:size]), np.sort(order[-size:]))


def _outcome(masses: Floats, gone: float) -> Floats:
    """Which basins keep mass, or -1 if that is unknown. The outside counts only if one does not."""
    kept = np.where(np.isnan(masses), -1.0, masses > gone)
    kept[..., -1] = np.where(kept[..., :-1].all(axis=-1), 0, kept[..., -1])
    return kept
