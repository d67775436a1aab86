"""A table of many prompts with few replies, and its gains on subsets of each prompt's replies.

Each prompt's replies are dealt into four blocks of equal size, several times over, and the dynamics
are run on every union of one, two, three and four blocks. The gains at these four sizes show how
the forecast depends on the number of replies. All random choices are seeded, and are made after the
rows have been sorted by their rewards, so the order of a table's rows does not matter.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from tracker.engine.groups import dynamics
from tracker.engine.groups.params import Curation, Scores
from tracker.engine.groups.pools import Pool, Population, State, expected
from tracker.engine.numerics import Floats, Ints

BLOCKS = 4  # and so the fewest replies that a prompt needs
REPLICATES = 40
_LEAST_MASS = 0.7
_MOST_DEALS = 6
_ROWS_IN_ALL_DEALS = 24_000
# In a larger table, the error from what prompts share is small beside the allowance for bias.
_MOST_ROWS_TO_RERUN = 25_000


def usable(population: Population) -> Population | None:
    """The prompts that have at least four replies with mass, if they hold most of the mass."""
    scores = population.scores
    if scores.prompt is None:
        return None
    prompt, started = scores.prompt.astype(int), np.exp(scores.log_p0) > 0
    kept = started & (np.bincount(prompt, started)[prompt] >= BLOCKS)
    if np.exp(scores.log_p0[kept]).sum() < _LEAST_MASS:
        return None
    rest = Scores(scores.rewards[:, kept], scores.log_p0[kept], prompt[kept])
    return Population(rest, population.groups)


class Curve(NamedTuple):
    """One step's gains by number of blocks, row of `Subsets.weights` and group.

    `divergences` has KL(p_t || p0) by number of blocks. `diversity` is the chance that two replies
    drawn from the model differ, relative to that at the start. `strength` is the standard deviation
    of log (p_t / p0) at the start, which for one group is t / temperature, in standard deviations.
    """

    gains: Floats
    divergences: Floats
    diversity: float
    strength: float

    @property
    def rest(self) -> Floats:
        """What endless replies would add to the gains if their bias fell as 1/n."""
        return 3 * (self.gains[3] - self.gains[2])


class Subsets:
    """The pools of a table in a fixed order, with the subsets and the resamplings of its prompts.

    `weights` has the prompts' masses in its first row, and a Bayesian bootstrap of them in each
    other row. `sd` has each row's estimate of the population's standard deviations, which is the
    unit of its gains. It is infinite for a reward that does not vary.
    """

    def __init__(self, whole: Population, table: Population) -> None:
        """`table` has the usable prompts of `whole`."""
        self.by_sd, pools = whole.by_sd, [_sorted(pool) for pool in table.pools]
        own = np.concatenate([pool.weight for pool in pools])
        draws = np.random.default_rng(0).exponential(size=(REPLICATES, own.size))
        self.weights = own * np.vstack([np.ones(own.size), draws])
        self.weights /= self.weights.sum(axis=1, keepdims=True)
        self.prompts = 1 / float(own @ own)  # their effective number
        sd = np.sqrt(self.weights @ np.concatenate([_variances(pool) for pool in pools]))
        self.sd = np.where(sd > 0, sd, np.inf)
        # A temperature of "sd" means the population's, which few replies understate.
        factors = np.where(self.by_sd & (sd[0] > 0), sd[0] / np.maximum(whole.sd, 1e-300), 1.0)
        groups = [
            group._replace(temperature=float(group.temperature) * factor)
            for group, factor in zip(table.groups, factors, strict=True)
        ]
        self.pools = [replace(pool, groups=groups) for pool in pools]
        self._rows = table.scores.log_p0.size
        rng, deals = np.random.default_rng(1), max(_ROWS_IN_ALL_DEALS // self._rows, 1)
        self._blocks = [_dealt(pool, min(deals, _MOST_DEALS), rng) for pool in self.pools]
        self._by_size = [self._unions(size + 1) for size in range(BLOCKS)]

    def _unions(self, size: int) -> list[Pool]:
        """Every union of `size` blocks as a prompt of its own, all in one landscape."""
        found, choices = [], list(combinations(range(BLOCKS), size))
        for pool, blocks in zip(self.pools, self._blocks, strict=True):
            prompts, n = pool.rows.shape
            atoms = blocks[: 1 if size * blocks.shape[-1] == n else None, :, choices]
            drawn = pool.redrawn(atoms.swapaxes(1, 2).reshape(-1, prompts, atoms[0, 0, 0].size))
            found.append(replace(drawn, weight=drawn.weight / drawn.copies, copies=1))
        return found

    def _by_prompt(self, by_pool: Sequence[Floats]) -> Floats:
        """Average values over the subsets of each prompt."""
        pairs = zip(self.pools, by_pool, strict=True)
        return np.concatenate([x.reshape(-1, len(p.rows), *x.shape[1:]).mean(0) for p, x in pairs])

    def curves(self, curation: Curation) -> Iterator[Curve]:
        """Yield the gains on subsets of each size, from step 1."""
        walks = (self._walk(pools, curation) for pools in self._by_size)
        for sizes in zip(*walks, strict=True):
            gains, divergences, states = zip(*sizes, strict=True)
            yield Curve(np.array(gains), np.array(divergences), *self._selection(states[-1]))

    def _walk(
        self, pools: list[Pool], curation: Curation
    ) -> Iterator[tuple[Floats, float, Sequence[State]]]:
        starts = [np.exp(pool.log_p0) for pool in pools]
        for states in islice(dynamics.walk(pools, curation), 1, None):
            by_pool = zip(pools, states, starts, strict=True)
            changes = self._by_prompt([expected(x.gaps, now.p - p0) for x, now, p0 in by_pool])
            divergence = self._mean([*map(dynamics.kl_from_start, pools, states)])
            yield self.weights @ changes / self.sd, divergence, states

    def _selection(self, states: Sequence[State]) -> tuple[float, float]:
        """The diversity and the strength, given the masses on all four blocks."""
        pairs = list(zip(self._by_size[-1], states, strict=True))
        before = self._mean([_diversity(np.exp(pool.log_p0)) for pool, _ in pairs])
        after = self._mean([_diversity(state.p) for state in states])
        logs = (np.maximum(state.log_p - pool.log_p0, -100) for pool, state in pairs)
        variance = self._mean([each.var(axis=-1, ddof=1) for each in logs])
        return after / max(before, 1e-300), variance**0.5

    def _mean(self, by_pool: Sequence[Floats]) -> float:
        return float(self.weights[0] @ self._by_prompt(by_pool))

    def shared_errors(self, curation: Curation) -> Iterator[Floats]:
        """Yield, from step 1, how each resampling moves the gains through what prompts share.

        That is a temperature of "sd", and whatever the rule fits to all prompts at once.
        """
        while self._rows > _MOST_ROWS_TO_RERUN:
            yield np.zeros(self.sd.shape)
        scales = np.divide(
            self.sd[0], self.sd, out=np.ones(self.sd.shape), where=self.by_sd & (self.sd < np.inf)
        )
        ends = np.cumsum([len(pool.rows) for pool in self.pools])
        masses, pools = np.hsplit(self.weights, ends[:-1]), []
        for pool, weight in zip(self.pools, masses, strict=True):
            every = np.arange(pool.rows.shape[1])
            copied = pool.redrawn(np.broadcast_to(every, (len(weight), *pool.rows.shape)))
            rewards = copied.rewards * np.repeat(scales, len(pool.rows), axis=0)[..., None]
            pools.append(replace(copied, rewards=rewards, weight=weight.ravel()))
        for states in islice(dynamics.walk(pools, curation), 1, None):
            by_copy = (state.p.reshape(len(scales), -1, state.p.shape[1]) for state in states)
            moved = [expected(x.gaps, p - p[0]) for x, p in zip(self.pools, by_copy, strict=True)]
            yield (self.weights[..., None] * np.hstack(moved)).sum(axis=1) / self.sd

    def unevenness(self) -> Floats:
        """How much each reward's spread differs by prompt: log (E v^2 / (E v)^2) of its variance v.

        The variances of two halves of a prompt are independent, so their product estimates v^2.
        """
        products = []
        for pool, blocks in zip(self.pools, self._blocks, strict=True):
            halves = np.moveaxis(blocks.reshape(*blocks.shape[:2], 2, -1), 2, 0)
            first, second = (_variances(pool.redrawn(half)) / self.sd[0] ** 2 for half in halves)
            products.append(first * second)
        return np.log(np.maximum(self.weights[0] @ self._by_prompt(products), 1.0))


def _sorted(pool: Pool) -> Pool:
    """The pool with each prompt's replies, and then its prompts, in the order of their rewards."""
    keys = np.concatenate([pool.log_p0[None], pool.rewards.swapaxes(0, 1)])
    pool = pool.redrawn(np.lexsort(keys)[None])
    order = np.lexsort(pool.rewards.reshape(len(pool.rows), -1).T)
    rows, weight, log_p0, rewards = pool.rows, pool.weight, pool.log_p0, pool.rewards
    return replace(
        pool, rows=rows[order], weight=weight[order], log_p0=log_p0[order], rewards=rewards[order]
    )


def _dealt(pool: Pool, deals: int, rng: np.random.Generator) -> Ints:
    """Replies by deal, prompt, block and place. Each deal leaves up to three replies out."""
    prompts, n = pool.rows.shape
    order = rng.random((deals if n > BLOCKS else 1, prompts, n)).argsort(axis=-1)
    return order[..., : n - n % BLOCKS].reshape(len(order), prompts, BLOCKS, -1)


def _variances(pool: Pool) -> Floats:
    """Unbiased estimates of each reward's variance, by prompt and group."""
    p0 = np.exp(pool.log_p0)
    return pool.moments(p0)[1] / np.maximum(_diversity(p0), 1e-12)[:, None]


def _diversity(p: Floats) -> Floats:
    return 1 - np.square(p).sum(axis=-1)
