"""How far a table of samples can stand for the population that it was drawn from.

Curation piles the mass onto ever fewer rows, so after some steps the result is that of the table's
most extreme rows, and another table would give another. This finds that horizon, gives intervals
for the gains up to it, and tries the outcome on random halves of the table.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

import numpy as np

from tracker.engine.groups import dynamics, intervals, tails
from tracker.engine.groups.choice import choice_on
from tracker.engine.groups.intervals import batches
from tracker.engine.groups.limit import limit_of
from tracker.engine.groups.params import ENOUGH_ROWS, GONE, Curation
from tracker.engine.groups.pools import Pool, Population, expected
from tracker.engine.numerics import Floats, Ints

_HALVES = 20
# The horizon ends before the tails beyond the table could move a gain by so many SD. The first
# step is allowed twice as much, since a wide interval says more than none.
_MOST_FROM_TAILS = 0.5


class SampleCheck(NamedTuple):
    """`gains` has, by step from 1, each group's gain with the ends of its 95% interval.

    It goes up to the horizon. At a horizon of 0 it has the first step, with NaN for the ends, and
    `rows_needed` says about how many rows (for each prompt) a forecast would need, if it is
    rows that are lacking. `margins` has the size that each group's last gain must exceed for its
    sign to be known. All groups together have a 5% chance of a false sign.
    """

    effective_rows: float
    horizon: int
    stability: float
    gains: dict[int, Floats]
    rows_needed: int | None
    margins: Floats


def check(
    population: Population, curation: Curation, steps: int, last: Sequence[dynamics.State] = ()
) -> SampleCheck:
    """Check a run of `steps` updates. `last` has the masses after them, if they are at hand."""
    counts, states, shifts = _until_horizon(population, curation, steps)
    horizon, gains = len(shifts), np.array([each.gain for each in states])
    ends = np.full((2, *gains.shape), np.nan)
    margins = np.full(len(population.groups), np.nan)
    if horizon:
        ends, margins = intervals.of_gains(population, curation, states, shifts, min(counts))
    elif states:
        margins = intervals.margins_of_one_choice(population, states[0])
    rows = float(
        population.total(np.full(len(pool.rows), pool.rows.shape[1]) for pool in population.pools)
    )
    lacking = counts[0] < ENOUGH_ROWS

    endings = [
        _ending(pool, curation, steps, state) for pool, state in zip_longest(population.pools, last)
    ]
    outcome = _outcome(population.total(masses for _, masses in endings), curation)
    halves = _outcome(_halves(population, curation, steps, [m for _, m in endings]), curation)
    return SampleCheck(
        row_counter(population, curation)([log_p for log_p, _ in endings]),
        horizon,
        float((halves == outcome).all(axis=-1).mean()),
        dict(enumerate(np.stack([gains, *ends], axis=-1), 1)),
        math.ceil(rows * ENOUGH_ROWS / counts[0] - 1e-6) if lacking else None,
        margins,
    )


def row_counter(population: Population, curation: Curation) -> Callable[[Sequence[Floats]], float]:
    """Make the function that counts effective rows: the least over groups of 1 / sum (p H)^2."""
    choices = [choice_on(pool, curation) for pool in population.pools]

    def count(log_p: Sequence[Floats]) -> float:
        chosen = (x[:, None] + choice.log_H(x) for choice, x in zip(choices, log_p, strict=True))
        least = population.total(1 / np.exp(2 * each).sum(axis=-1) for each in chosen).min()
        return float(f"{least:.12g}")  # so that rounding cannot turn 100 equal rows into fewer

    return count


def _until_horizon(
    population: Population, curation: Curation, steps: int
) -> tuple[list[float], list[intervals.Step], Floats]:
    """Walk to the horizon. Gives the effective rows from step 0, and the rest from step 1.

    The rest is what the intervals need of each step, and how far the tails beyond the table could
    lower and raise its gains. At a horizon of 0 there is one step, and no shift.
    """
    count, walk = row_counter(population, curation), dynamics.walk_all(population, curation)
    counts = [count([state.log_p for state in next(walk)])]
    found, shifts = list[intervals.Step](), list[Floats]()
    beyond = tails.shifts(population, curation)
    unbounded = tails.unbounded(population, curation)
    for states in islice(walk, min(steps, 1) if unbounded.any() else steps):
        found.append(intervals.step_of(population, [state.p for state in states], not found))
        if counts[-1] < ENOUGH_ROWS:
            break
        shift = np.where(unbounded, [[-np.inf], [np.inf]], next(beyond))
        reach = np.abs(shift[~unbounded]).max(initial=0)
        if reach > _MOST_FROM_TAILS * (1 if shifts else 2) or unbounded.all(axis=0).any():
            break
        counts.append(count([state.log_p for state in states]))
        shifts.append(shift)
    return counts, found[: max(len(shifts), 1)], np.array(shifts)


def _ending(
    pool: Pool, curation: Curation, steps: int, last: dynamics.State | None = None
) -> tuple[Floats, Floats]:
    """The log masses in the limit, or else at the last step, and the basins' masses by prompt."""
    limit = None if curation.k else limit_of(pool, curation)
    if limit and limit.unique:
        with np.errstate(divide="ignore"):
            return np.log(limit.p), limit.masses
    log_p, p = last or dynamics.after(pool, curation, steps)
    return log_p, limit.masses if limit else expected(pool.basins, p)


def _halves(population: Population, curation: Curation, steps: int, masses: list[Floats]) -> Floats:
    """The basins' final masses on random halves of the prompts, or else of the rows."""
    weights = np.concatenate([pool.weight for pool in population.pools])
    if weights.size > 1:
        every = np.concatenate(masses)
        return np.array(
            [np.average(every[half], 0, weights[half]) for half in _split(weights.size)]
        )
    (pool,), found = population.pools, []
    halves = _split(pool.rows.size)
    for batch in batches(_HALVES, pool.rows.size / 2):
        half = pool.redrawn(np.array(list(islice(halves, batch.stop - batch.start)))[:, None])
        found.append(
            _ending(half, curation, steps)[1] if curation.k else limit_of(half, curation).masses
        )
    return np.concatenate(found)


def _split(n: int) -> Iterator[Ints]:
    """Yield both halves of each of some random splits of n things."""
    rng, size = np.random.default_rng(1), max(n // 2, 1)
    for _ in range(_HALVES // 2):
        order = rng.permutation(n)
        yield from (np.sort(order[:size]), np.sort(order[-size:]))


def _outcome(masses: Floats, curation: Curation) -> Floats:
    """Which basins keep mass, or -1 if that is unknown. The outside counts only if one does not."""
    kept = np.where(np.isnan(masses), -1.0, masses > (GONE if curation.k else 0))
    kept[..., -1] = np.where(kept[..., :-1].all(axis=-1), 0, kept[..., -1])
    return kept
