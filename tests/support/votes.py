"""Simulated votes whose true rewards are known, and the true gains of a study of them."""

from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr

from tests.support.user import write_table
from tracker.engine.votes.curation import own
from tracker.engine.votes.design import Design
from tracker.engine.votes.params import Votes
from tracker.engine.votes.study import VoteStudy, analyse, model_for

LENIENCY = 0.5
CUTS = {"binary": np.array([-0.8]), "scale": np.array([-2.6, -1.9, -1.2, -0.5])}


class World(NamedTuple):
    """A population of raters and its items.

    `agreement` is the correlation of the last group's tastes with the others', `signal` the spread
    of the items beside a noise of 1, and `last_noise` the last group's noise. With `heavy`, a few
    raters cast many of the votes.
    """

    shape: str = "normal"  # or binary, scale (1 to 5, mostly 5), skewed (log-normal) or pairs
    raters: tuple = (85, 15)
    items: int = 400
    agreement: float = 1.0
    signal: float = 1.0
    replies: int = 0  # to each prompt
    heavy: bool = False
    last_noise: float = 1.0
    ties: float = 0.0
    per_item: tuple = (3, 5)

    @property
    def shares(self):
        return np.array(self.raters) / sum(self.raters)

    @property
    def prompt(self):
        return np.arange(self.items) // (self.replies or self.items)

    def tastes(self, rng):
        tastes = np.tile(rng.normal(size=self.items), (len(self.raters), 1))
        apart = np.sqrt(1 - self.agreement**2) * rng.normal(size=self.items)
        tastes[-1] = self.agreement * tastes[-1] + apart
        levels = rng.normal(size=self.items)[self.prompt] * bool(self.replies)
        return self.signal * tastes + levels

    def mean_votes(self, tastes):
        """Each group's true mean vote on each item, up to a constant."""
        if self.shape == "pairs":
            r = tastes.reshape(len(tastes), -1, self.replies or self.items)
            chances = expit(r[..., None] - r[..., None, :]).mean(axis=-1)
            return (1 - self.ties) * chances.reshape(tastes.shape)
        if self.shape in CUTS:
            return ndtr((tastes[..., None] - CUTS[self.shape]) / np.hypot(1, LENIENCY)).sum(axis=-1)
        return np.exp(tastes / 2 + (1 + LENIENCY**2) / 8) if self.shape == "skewed" else tastes

    def votes(self, tastes, rng):
        """Votes by fresh raters."""
        group = np.repeat(np.arange(len(self.raters)), self.raters)
        counts = rng.integers(self.per_item[0], self.per_item[1] + 1, self.items)
        item = np.repeat(np.arange(self.items), counts)
        if self.shape == "pairs":  # the counts are of the comparisons that an item takes part in
            item = item[rng.random(item.size) < 0.5]
        activity = rng.lognormal(0, 1.2 * self.heavy, group.size)
        rater = rng.choice(group.size, item.size, p=activity / activity.sum())
        rater[rng.choice(item.size, group.size, replace=False)] = np.arange(group.size)
        taste = tastes[group[rater], item]
        if self.shape == "pairs":
            n = self.replies or self.items
            other = item // n * n + (item + rng.integers(1, n, item.size)) % n
            won = rng.random(item.size) < expit(taste - tastes[group[rater], other])
            value = np.where(rng.random(item.size) < self.ties, 0.5, won)
            return Votes(rater, item, value, group, self.prompt, other)
        noise = np.where(group[rater] == group[-1], self.last_noise, 1) * rng.normal(size=item.size)
        value = taste + rng.normal(0, LENIENCY, group.size)[rater] + noise
        if self.shape in CUTS:
            value = np.searchsorted(CUTS[self.shape], value)
        elif self.shape == "skewed":
            value = np.exp(value / 2)
        return Votes(rater, item, value.astype(float), group, self.prompt)


def true_gains(mean_votes, shares, votes, method):
    """By step from 1 and group, the true gain of the five folds' curated masses, on average."""
    design = Design(votes, method)
    model = model_for(design)
    model.train_on(design.panel.training())
    means = mean_votes[:, design.items]
    scale = design.unit / (method.temperature or design.unit)
    walk = own(shares)(model.fit(design.panel.group)[0] * scale, design.bounds)
    lifts = [p.mean(axis=0) * design.sizes - 1 for p in islice(walk, method.steps)]
    return np.array(lifts) @ means.T / design.items.size


class Trial(NamedTuple):
    """One simulated study, beside its true gains by step from 1 and group."""

    study: VoteStudy
    truth: np.ndarray

    def covers(self, truth):
        return (self.study.ci_low[1:] - 1e-12 <= truth) & (truth <= self.study.ci_high[1:] + 1e-12)


def trials(world, n, method, seed=0):
    """Studies of the same items, each by fresh raters."""
    rng = np.random.default_rng(seed)
    tastes = world.tastes(rng)
    for _ in range(n):
        votes = world.votes(tastes, rng)
        study = analyse(votes, own(world.shares), method)
        yield Trial(study, true_gains(world.mean_votes(tastes), world.shares, votes, method))


def write_votes(name, votes, **more):
    """Save simulated votes as a user's file, and give the keys of `[landscape]` that read it."""
    columns = {"user": [f"person-{n}" for n in votes.rater], "item": votes.item}
    keys = {"item_column": "item", "vote_column": "vote"}
    if votes.other is None:
        columns |= {"vote": votes.value, "text": [f"reply {n}" for n in votes.item]}
    else:
        winners = np.array(["b", "tie", "a"])[(2 * votes.value).astype(int)]
        columns |= {"other": votes.other, "vote": winners}
        keys = {"item_a_column": "item", "item_b_column": "other", "winner_column": "vote"}
    if votes.prompt.any():
        columns["prompt"] = [f"question {n}" for n in votes.prompt[votes.item]]
    columns["age"] = np.array(["old", "young", "child"])[votes.group[votes.rater]]
    path = write_table(name, columns | more)
    return {"type": "votes", "path": path, "rater_column": "user", "group_column": "age"} | keys


def simulated(name="votes.csv", seed=0, **world):
    """The votes of a small world in which the young have tastes of their own, and their keys."""
    world, rng = World(**_SMALL | world), np.random.default_rng(seed)
    votes = world.votes(world.tastes(rng), rng)
    return votes, write_votes(name, votes)


_SMALL = {"raters": (40, 15), "items": 60, "agreement": -0.8, "signal": 2, "per_item": (12, 16)}
