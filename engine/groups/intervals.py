"""The sampling error of the gains on a table of samples: from its rows, and from its prompts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from tracker.engine.groups import dynamics
from tracker.engine.groups.params import Curation
from tracker.engine.groups.pools import Population, State, expected
from tracker.engine.groups.rule import rule_type
from tracker.engine.groups.subsets import REPLICATES
from tracker.engine.numerics import Floats

_FEWEST_DRAWS, _MOST_DRAWS = 20, 200
_ATOM_STEPS = 1_000_000  # the work that the bootstrap aims at
_ATOMS_AT_ONCE = 500_000
_PLENTY_OF_ROWS = 2000
_ONE_SIDE = 0.025
# A table that understates a gain understates its error too. Without this factor, the intervals
# cover about 90% on skewed and tied scores.
_FOR_SKEW = 1.1


class Step(NamedTuple):
    """Each group's gain at one step, with its standard errors from the prompts and the rows.

    The second is a rough one, and is given for the first step alone. `least` is the gain of the
    prompt nearest to zero if all prompts agree in sign, and else 0. `influence` has what each
    prompt adds to the gain's error, and `divergence` is KL(p_t || p0).
    """

    gain: Floats
    from_prompts: Floats
    from_rows: Floats | None
    least: Floats
    influence: Floats
    divergence: float


def step_of(population: Population, states: Sequence[State], is_first: bool) -> Step:
    """Measure one step, given each pool's masses."""
    pools, sd = population.pools, np.where(population.sd > 0, population.sd, np.nan)
    weights = np.concatenate([pool.weight for pool in pools])
    changes, variances, squares = [], [], np.zeros((2, sd.size))
    for pool, (_, p) in zip(pools, states, strict=True):
        p0 = np.exp(pool.log_p0)
        (before, variance), after = pool.moments(p0), expected(pool.gaps, p)
        changes.append((after - before) / sd)
        variances.append(variance / sd**2)
        if is_first:
            # The second is the variance if a reward has nothing to do with the choice.
            now, then = pool.gaps - after[..., None], pool.gaps - before[..., None]
            own = np.square(p[:, None] * now - p0[:, None] * then).sum(axis=-1)
            squares += pool.weight**2 @ [own, variance * np.square(p - p0).sum(axis=-1)[:, None]]
    change, n = np.concatenate(changes), weights.size
    gain = weights @ change
    # A prompt moves a gain by its own change, and by its part in the standard deviation.
    influence = change - gain - gain * (np.concatenate(variances) - 1) / 2
    spread = np.maximum(weights**2 @ influence**2, weights**2 @ (change - gain) ** 2)
    from_prompts = np.sqrt(spread * n / max(n - 1, 1))
    from_rows = np.sqrt(squares.max(axis=0)) / sd if is_first else None
    least = np.maximum(change.min(axis=0), 0) + np.minimum(change.max(axis=0), 0)
    divergence = float(population.total(map(dynamics.kl_from_start, pools, states)))
    return Step(gain, from_prompts, from_rows, least, weights[:, None] * influence, divergence)


def margins_of_one_choice(population: Population, step: Step) -> Floats:
    """The margins of a first step among the table's own replies, where it supports no forecast."""
    assert step.from_rows is not None
    chance = _ONE_SIDE / step.gain.size
    return np.maximum(-ndtri(chance) * step.from_rows, _for_prompts(population, [step], chance)[0])


def of_gains(
    population: Population,
    curation: Curation,
    steps: Sequence[Step],
    shifts: Floats,
    least_rows: float,
) -> tuple[Floats, Floats]:
    """The ends of each step's 95% intervals, and the margins of the last step's gains.

    The error is that from the rows or that from the prompts, whichever is larger. Each end is
    then moved out by the bootstrap's bias and the tails' `shifts` on its side.
    """
    gains = np.array([step.gain for step in steps])
    one_prompt = _n_prompts(population) == 1
    # A table that has rows to spare is stood in for by smaller ones, whose errors are scaled down.
    part = min(1.0, _PLENTY_OF_ROWS / least_rows) if one_prompt else 1.0
    draws = _draws(population, curation, len(steps), part)
    again = _bootstrap(population, curation, len(steps), part, draws)
    bias = (again.mean(axis=0) - gains) * part
    error, least = again.std(axis=0, ddof=1) * math.sqrt(part), np.array([s.least for s in steps])

    def ends(chance: float) -> Floats:
        for_rows = -stdtrit(len(again) - 1, chance) * error * _FOR_SKEW
        half = np.maximum(for_rows, _for_prompts(population, steps, chance))
        low, high = gains - half - np.maximum(bias, 0), gains + half - np.minimum(bias, 0)
        # One prompt with an outlier widens both sides. But if too many prompts agree in sign for
        # that to be chance, the gain is no nearer to zero than all of theirs.
        if 0.5 ** _n_prompts(population) < chance:
            low = np.where(least > 0, np.maximum(low, least), low)
            high = np.where(least < 0, np.minimum(high, least), high)
        return np.stack([low + shifts[:, 0], high + shifts[:, 1]])

    low, high = ends(_ONE_SIDE / gains.shape[1])
    return ends(_ONE_SIDE), np.where(gains > 0, gains - low, high - gains)[-1]


def replicates(population: Population, curation: Curation, steps: Sequence[Step]) -> Floats:
    """The gains by resampling, step and group. Every curation of a table has the same resamplings.

    They are of the prompts, by their influence, or else of the rows. They may show less error than
    the intervals do, and never show the bias.
    """
    gains, n = np.array([step.gain for step in steps]), _n_prompts(population)
    if n == 1:
        part = min(1.0, _PLENTY_OF_ROWS / population.scores.log_p0.size)
        again = _bootstrap(population, curation, len(steps), part, _FEWEST_DRAWS)
        return gains + (again - again.mean(axis=0)) * math.sqrt(part) * _FOR_SKEW
    draws = np.random.default_rng(0).normal(size=(REPLICATES, n))
    errors = np.stack([draws @ step.influence for step in steps], axis=1)
    return gains + errors * _student(population, _ONE_SIDE) / 1.96 * math.sqrt(n / (n - 1))


def _n_prompts(population: Population) -> int:
    return sum(pool.weight.size for pool in population.pools)


def _for_prompts(population: Population, steps: Sequence[Step], chance: float) -> Floats:
    """Student's half-widths, by step and group. They are 0 for one prompt."""
    point = _student(population, chance) * (_n_prompts(population) > 1)
    return np.array([point * step.from_prompts for step in steps])


def _student(population: Population, chance: float) -> float:
    weights = np.concatenate([pool.weight for pool in population.pools])
    return float(-stdtrit(max(1 / float(weights @ weights) - 1, 1.0), chance))


def _draws(population: Population, curation: Curation, steps: int, part: float) -> int:
    """As many draws of the bootstrap as a fixed amount of work allows."""
    passes = rule_type(curation).passes(len(population.groups))
    work = population.scores.log_p0.size * part * (1 + passes)
    work += 5000 * _n_prompts(population) * (bool(curation.k) and curation.choice != "best")
    return int(np.clip(_ATOM_STEPS / (work * steps), _FEWEST_DRAWS, _MOST_DRAWS))


def _bootstrap(
    population: Population, curation: Curation, steps: int, part: float, draws: int
) -> Floats:
    """The gains by draw, step and group, when each prompt's rows are drawn again."""
    rng, curation = np.random.default_rng(0), replace(curation, distinct=False)
    atoms = population.scores.log_p0.size * part
    found = []
    for batch in batches(draws, atoms):
        copies = len(range(draws)[batch])

        def total(by_pool: Iterator[Floats], copies: int = copies) -> Floats:
            by_copy = (x.reshape(copies, -1, x.shape[1]) for x in by_pool)
            return np.sum([p.weight @ x for p, x in zip(population.pools, by_copy, strict=True)], 0)

        pools = []
        for pool in population.pools:
            prompts, n = pool.rows.shape
            pools.append(pool.redrawn(rng.integers(n, size=(copies, prompts, math.ceil(n * part)))))
        sd = np.sqrt(total(pool.moments(np.exp(pool.log_p0))[1] for pool in pools))
        sd[sd == 0] = np.inf
        # A temperature of "sd" is that of each drawn table, which is to say that its scale varies.
        scale = np.where(population.by_sd, population.sd / sd, 1.0)
        scales = (np.repeat(scale, len(pool.rows) // copies, axis=0) for pool in pools)
        pools = [
            replace(p, rewards=p.rewards * x[..., None]) for p, x in zip(pools, scales, strict=True)
        ]
        walk = dynamics.walk(pools, curation)
        means = np.array(
            [
                total(expected(pool.gaps, p) for pool, (_, p) in zip(pools, states, strict=True))
                for states in islice(walk, steps + 1)
            ]
        )
        found.append((means[1:] - means[0]) / np.where(population.by_sd, population.sd, sd))
    return np.concatenate(found, axis=1).swapaxes(0, 1)


def batches(copies: int, atoms: float) -> Iterator[slice]:
    """Split some copies of a table into parts that fit in memory."""
    size = max(1, int(_ATOMS_AT_ONCE / atoms))
    return (slice(first, first + size) for first in range(0, copies, size))
