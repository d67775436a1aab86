"""A landscape's atoms, arranged by prompt, with each group's temperature and basin."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracker.engine.groups.params import Group, Scores
from tracker.engine.numerics import Floats, Ints, Mask, logsumexps
from tracker.errors import InputError


class State(NamedTuple):
    """One pool's masses at one step, as logarithms and as they are."""

    log_p: Floats
    p: Floats

    @classmethod
    def of(cls, log_p: Floats) -> "State":
        return cls(log_p, np.exp(log_p, out=np.zeros(log_p.shape), where=log_p > -746))


class Ranks:
    """The order of each prompt's atoms by each reward. Atoms with equal rewards form a level."""

    def __init__(self, rewards: Floats) -> None:
        self._order = np.argsort(rewards, axis=-1)
        self._back = np.argsort(self._order, axis=-1)
        rising = np.take_along_axis(rewards, self._order, -1)
        first = np.ones(rewards.shape, bool)
        first[..., 1:] = rising[..., 1:] != rising[..., :-1]
        self._starts, self._level = np.flatnonzero(first), first.cumsum().reshape(first.shape) - 1

    def log_masses(self, log_p: Floats) -> list[Floats]:
        """For each atom and reward, the log mass on its level, on or below it, and above it."""
        rising = np.take_along_axis(log_p[:, None], self._order, -1)
        levels = np.logaddexp.reduceat(rising.ravel(), self._starts)
        once, above = np.full((2, *rising.shape), -np.inf)
        once.ravel()[self._starts] = levels
        above[..., :-1] = np.logaddexp.accumulate(once[..., :0:-1], axis=-1)[..., ::-1]
        found = levels[self._level], np.logaddexp.accumulate(once, axis=-1), above
        return [np.take_along_axis(each, self._back, -1) for each in found]


@dataclass(frozen=True, eq=False)
class Pool:
    """Some prompts that have equally many atoms. Masses within a prompt add up to 1."""

    rows: Ints  # each atom's place in the landscape
    weight: Floats  # each prompt's mass
    log_p0: Floats
    rewards: Floats
    groups: Sequence[Group]  # with their whole temperatures, as numbers
    constant: Sequence[int] = ()  # the groups whose reward varies in no prompt of the landscape
    copies: int = 1  # after `redrawn`, its prompts are those of so many landscapes in a row

    @cached_property
    def best(self) -> Floats:
        """Each prompt's best reward for each group, among the atoms with mass."""
        return np.where(self.log_p0[:, None] > -np.inf, self.rewards, -np.inf).max(axis=-1)

    @cached_property
    def gaps(self) -> Floats:
        """Each reward less its prompt's best, so that a prompt's level costs no digits."""
        return np.minimum(self.rewards - self.best[..., None], 0.0)

    @cached_property
    def logits(self) -> Floats:
        return self.gaps / np.array([[group.temperature] for group in self.groups])

    @cached_property
    def ranks(self) -> Ranks:
        return Ranks(self.rewards)

    @cached_property
    def basins(self) -> Floats:
        """1 for the atoms in each group's basin, and in a last row for those outside them all."""
        inside = np.stack([self._basin(i, group) for i, group in enumerate(self.groups)], axis=1)
        return np.concatenate([inside, ~inside.any(axis=1, keepdims=True)], axis=1, dtype=float)

    def _basin(self, i: int, group: Group) -> Mask:
        r = self.rewards[:, i]
        if group.good is not None:
            return r >= group.good
        if group.top is not None:
            return self._top(i, group.top)
        r = r / float(group.temperature)
        best = r.max(axis=-1, keepdims=True)
        slack = 4 * sys.float_info.epsilon * (abs(best) + group.eps) * bool(group.eps)
        return best - r <= group.eps + slack

    def _top(self, i: int, top: float) -> Mask:
        """The best share of each prompt's start. Atoms that tie are in or out together.

        The best level is in, unless it is the only one. A lower level is in if its middle rank is
        within the share, and if it leaves the basin no larger than twice the share.
        """
        r, started = self.rewards[:, [i]], self.log_p0 > -np.inf
        if top == 1 or i in self.constant:
            return (r[:, 0] >= self.best[:, [i]]) | (top == 1)
        ranks = Ranks(r)
        level, _, above = (np.exp(each[:, 0]) for each in ranks.log_masses(self.log_p0))
        tied = np.exp(ranks.log_masses(np.where(started, 0.0, -np.inf))[0][:, 0])
        middle = above + level * (1 - 1 / np.maximum(tied, 1)) / 2
        # Fifty masses of 1/500 must count as 0.1, however their sum was rounded.
        within = (middle < top * (1 - 1e-10)) & (above + level <= 2 * top * (1 + 1e-10))
        best = r[:, 0] >= self.best[:, [i]]
        varies = (started & ~best).any(axis=-1, keepdims=True)
        inside = (within & (level > 0)) | best
        least = np.where(inside, r[:, 0], np.inf).min(axis=-1, keepdims=True)
        return (r[:, 0] >= least) & varies

    def moments(self, p: Floats) -> tuple[Floats, Floats]:
        """The mean gap and its variance, by prompt and group."""
        means = expected(self.gaps, p)
        return means, expected(np.square(self.gaps - means[..., None]), p)

    def redrawn(self, atoms: Ints) -> "Pool":
        """A pool of chosen atoms. `atoms` has the axes (copy, prompt, atom)."""
        prompts = np.tile(np.arange(self.weight.size), len(atoms))[:, None]
        copies, atoms = len(atoms), atoms.reshape(prompts.size, -1)
        log_p0 = self.log_p0[prompts, atoms]
        log_p0[log_p0.max(axis=-1) == -np.inf] = 0.0
        rewards = np.ascontiguousarray(self.rewards[prompts, :, atoms].swapaxes(1, 2))
        log_p0 -= logsumexps(log_p0)
        rows, weight = self.rows[prompts, atoms], self.weight[prompts[:, 0]]
        return replace(
            self, rows=rows, weight=weight, log_p0=log_p0, rewards=rewards, copies=copies
        )


def expected(values: Floats, p: Floats) -> Floats:
    """The expectation of values with the axes (prompt, group, atom), by prompt and group."""
    return (values @ p[..., None])[..., 0]


class Population:
    """All pools of a landscape. Its rewards must be finite."""

    def __init__(self, scores: Scores, groups: Sequence[Group], temperature: float = 1.0) -> None:
        self.scores, pools = scores, list(_pools(scores))
        total = sum(pool.weight.sum() for pool in pools)
        self.pools = pools = [replace(pool, weight=pool.weight / total) for pool in pools]
        start = [pool.moments(np.exp(pool.log_p0)) for pool in pools]
        self.level = self.total(pool.best for pool in pools)  # add it to a gap to get a reward
        self.gap_start = self.total(means for means, _ in start)
        self.sd = np.sqrt(self.total(variances for _, variances in start))
        self.groups = [_tempered(*each, temperature) for each in zip(groups, self.sd, strict=True)]
        self.by_sd = np.array([group.temperature == "sd" for group in groups])
        constant = np.flatnonzero(self.sd == 0).tolist()
        self.pools = [replace(pool, groups=self.groups, constant=constant) for pool in pools]

    def total(self, by_pool: Iterable[Floats]) -> Floats:
        """The mean, by the prompts' masses, of values whose first axis is a pool's prompts."""
        return np.sum(
            [pool.weight @ x for pool, x in zip(self.pools, by_pool, strict=True)], axis=0
        )

    def gain(self, gap: Floats) -> Floats:
        """The change of each mean reward, in standard deviations at the start. NaN if that is 0."""
        return (gap - self.gap_start) / np.where(self.sd > 0, self.sd, np.nan)

    def by_atom(self, by_pool: Iterable[Floats], missing: float = 0.0) -> Floats:
        """Values with the axes (prompt, atom) in the landscape's own order."""
        found = np.full(self.scores.log_p0.size, missing)
        for pool, values in zip(self.pools, by_pool, strict=True):
            found[pool.rows] = values
        return found

    def log_masses(self, state: Sequence[Floats]) -> Floats:
        """Each atom's log mass in the whole landscape, from its log mass within its prompt."""
        whole = (
            x + np.log(pool.weight)[:, None] for pool, x in zip(self.pools, state, strict=True)
        )
        return self.by_atom(whole, -np.inf)


def _tempered(group: Group, sd: float, temperature: float) -> Group:
    if group.temperature == "sd" and not sd > 0:
        raise InputError(
            'temperature = "sd" needs a reward that varies at the start, within prompts if there '
            "are any. Give that group a number as its temperature"
        )
    return group._replace(
        temperature=temperature * float(sd if group.temperature == "sd" else group.temperature)
    )


def _pools(scores: Scores) -> Iterable[Pool]:
    """Gather the prompts by their number of atoms. A prompt with no mass is left out."""
    if scores.prompt is None:
        everything = np.arange(scores.log_p0.size)[None]
        yield Pool(everything, np.ones(1), scores.log_p0[None], scores.rewards[None], ())
        return
    order, sizes = np.argsort(scores.prompt, kind="stable"), np.bincount(scores.prompt.astype(int))
    starts = sizes.cumsum() - sizes
    for size in np.unique(sizes[sizes > 0]):
        rows = order[starts[sizes == size, None] + np.arange(size)]
        rows = rows[np.exp(scores.log_p0[rows]).any(axis=1)]
        log_weight = logsumexps(scores.log_p0[rows])
        rewards = np.ascontiguousarray(scores.rewards[:, rows].swapaxes(0, 1))
        if rows.size:
            yield Pool(
                rows, np.exp(log_weight[:, 0]), scores.log_p0[rows] - log_weight, rewards, ()
            )
