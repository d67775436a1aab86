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

from tracker.engine.groups import dynamics
from tracker.engine.groups.choice import choice_on
from tracker.engine.groups.limit import limit_of
from tracker.engine.groups.params import ENOUGH_ROWS, GONE, Curation
from tracker.engine.groups.pools import Pool, Population, expected
from tracker.engine.numerics import Floats, Ints

_HALVES = 20
_FEWEST_DRAWS, _MOST_DRAWS = 20, 200
_ATOM_STEPS = 1_000_000  # the work that the bootstrap aims at
_ATOMS_AT_ONCE = 500_000
_PLENTY_OF_ROWS = 2000


class SampleCheck(NamedTuple):
    """`gains` has, by step from 1, each group's gain with the ends of its 95% interval.

    It goes up to the horizon. At a horizon of 0 it has the first step, with NaN for the ends, and
    `rows_needed` says about how many rows (for each prompt) a forecast would need.
    """

    effective_rows: float
    horizon: int
    stability: float
    gains: dict[int, Floats]
    rows_needed: int | None


def check(
    population: Population, curation: Curation, steps: int, last: Sequence[dynamics.State] = ()
) -> SampleCheck:
    """Check a run of `steps` updates. `last` has the masses after them, if they are at hand."""
    counts, gains = _until_horizon(population, curation, steps)
    horizon = len(counts) - 1
    ends = (
        _intervals(population, curation, gains, min(counts))
        if horizon
        else np.full((2, *gains.shape), np.nan)
    )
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
) -> tuple[list[float], Floats]:
    """The effective rows at each step up to the horizon, and the gains from step 1."""
    count, counts, gains = row_counter(population, curation), list[float](), []
    for t, states in enumerate(islice(dynamics.walk_all(population, curation), steps + 1)):
        if t:
            by_pool = zip(population.pools, states, strict=True)
            gains.append(
                population.gain(
                    population.total(expected(pool.gaps, p) for pool, (_, p) in by_pool)
                )
            )
        if not counts or counts[-1] >= ENOUGH_ROWS:
            counts.append(count([state.log_p for state in states]))
        if t and counts[-1] < ENOUGH_ROWS:
            break
    return counts, np.reshape(gains, (-1, len(population.groups)))


def _intervals(
    population: Population, curation: Curation, gains: Floats, least_rows: float
) -> Floats:
    """Bootstrap 95% intervals for the gains: normal ones, widened on one side by the bias.

    The prompts are drawn again, and the rows within each. A table that has rows to spare is stood
    in for by smaller ones, whose errors are scaled down.
    """
    rng, steps = np.random.default_rng(0), len(gains)
    n_prompts = sum(pool.weight.size for pool in population.pools)
    part = min(1.0, _PLENTY_OF_ROWS / least_rows) if n_prompts == 1 else 1.0
    work = population.scores.log_p0.size * part + 5000 * n_prompts * bool(curation.k)
    draws = int(np.clip(_ATOM_STEPS / (work * steps), _FEWEST_DRAWS, _MOST_DRAWS))
    times = rng.multinomial(n_prompts, np.full(n_prompts, 1 / n_prompts), draws)
    sums, done = np.zeros((steps + 2, draws, gains.shape[1])), 0
    total = np.zeros((draws, 1))
    for pool in population.pools:
        prompts, atoms = pool.rows.shape
        weights = times[:, done : done + prompts] * pool.weight
        done, total = done + prompts, total + weights.sum(axis=1, keepdims=True)
        for batch in _batches(draws, pool.rows.size * part):
            drawn = pool.redrawn(
                rng.integers(atoms, size=(len(weights[batch]), prompts, math.ceil(atoms * part)))
            )
            for row, values in zip(sums, _variance_and_means(drawn, curation), strict=False):
                row[batch] += np.einsum(
                    "dp,dpg->dg", weights[batch], values.reshape(-1, prompts, values.shape[1])
                )
    variance, start, later = sums[0], sums[1], sums[2:]  # each summed over the weighted prompts
    with np.errstate(divide="ignore", invalid="ignore"):
        again = np.nan_to_num((later - start) / np.sqrt(variance * total), posinf=0, neginf=0)
    bias = (again.mean(axis=1) - gains) * part
    student = 1.96 + 2.5 / (draws - 1)  # Student's 97.5% point, to two decimals from 20 draws
    half = student * again.std(axis=1, ddof=1) * math.sqrt(part)
    return np.stack([gains - np.maximum(bias, 0) - half, gains - np.minimum(bias, 0) + half])


def _variance_and_means(pool: Pool, curation: Curation) -> Iterator[Floats]:
    yield pool.moments(np.exp(pool.log_p0))[1]
    for state in dynamics.walk(pool, curation):
        yield expected(pool.gaps, state.p)


def _batches(copies: int, atoms: float) -> Iterator[slice]:
    size = max(1, int(_ATOMS_AT_ONCE / atoms))
    return (slice(first, first + size) for first in range(0, copies, size))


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
    for batch in _batches(_HALVES, pool.rows.size / 2):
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
