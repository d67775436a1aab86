"""Learners whose truth is known, and which the bands' own model only approximates."""

import numpy as np

from tracker.engine.groups.params import Curation, Group
from tracker.engine.retraining.learner import Batch, Learner
from tracker.engine.retraining.params import Loop
from tracker.engine.retraining.rounds import Retraining

OUTPUTS = np.linspace(-5, 5, 401)
REWARDS = -np.abs(OUTPUTS[:, None] - [-1.2, 1.5])
FEATURES = np.column_stack([REWARDS, OUTPUTS])
GROUPS = Group(0.7, good=-0.5), Group(0.7, good=-0.5)


class Known(Learner):
    """Its outputs start as normal. Each prompt adds a level of its own to the rewards."""

    def __init__(self, step, noise=0.0, prompts=1):
        self.step, self.noise, self.prompts = step, noise, prompts
        self.p = self.p0 = (p := np.exp(-(OUTPUTS**2) / 2)) / p.sum()

    def draw(self, n, rng):
        items, prompt = rng.choice(OUTPUTS.size, n, p=self.p), np.arange(n) % self.prompts
        return Batch(items, prompt=prompt, rewards=REWARDS[items] + 0.2 * np.sin(prompt)[:, None])

    def fit(self, picks, rng):
        """Move a share of the way to the picks, and stray along each reward."""
        picked = np.bincount(picks.items, picks.times, OUTPUTS.size) / picks.size
        self.p = (1 - self.step) * self.p + self.step * picked
        self.tilt(REWARDS / 0.8 @ rng.normal(0, self.noise, 2))

    def tilt(self, logits):
        self.p = (p := self.p * np.exp(logits - logits.max())) / p.sum()

    def log_ratios(self, batch):
        return np.log(self.p0[batch.items] / self.p[batch.items])


class Descending(Known):
    """A log-linear model, which takes ten gradient steps on the picks' or the pairs' loss."""

    beta = 0.5

    def learn(self, curated, rng):
        (own,), x, change = curated, FEATURES, np.zeros(3)
        items, before = own.samples.items, self.p
        for _ in range(10):
            if own.rejected is None:
                gradient = np.average(x[items[own.chosen]], 0, own.counts) - self.p @ x
            else:
                lead = x[items[own.chosen]] - x[items[own.rejected]]
                gradient = (1 / (1 + np.exp(self.beta * lead @ change))) @ lead / len(lead) * 2
            change += self.step / 10 * gradient + rng.normal(0, self.noise / 10**0.5, 3)
            self.p = before
            self.tilt(x @ change)


class Shifting(Learner):
    """A normal distribution whose mean moves, so that its rewards outgrow all early samples."""

    def __init__(self, step):
        self.step, self.mean = step, np.zeros(2)

    def draw(self, n, rng):
        x = self.mean + rng.normal(size=(n, 2))
        return Batch(x, rewards=x @ [[1, -0.6], [0, 0.8]])

    def fit(self, picks, rng):
        self.mean += self.step * (np.average(picks.items, 0, picks.times) - self.mean)

    def learn(self, curated, rng):
        if (own := curated[0]).rejected is None:
            return super().learn(curated, rng)
        x = own.samples.items
        self.mean += self.step * 2 * (x[own.chosen] - x[own.rejected]).mean(axis=0)
        return None


def loop_of(seed=0, rounds=6, steps=6, samples=128, groups=GROUPS, shares=(0.7, 0.3), **keys):
    own = {key: keys.pop(key) for key in ("pilot", "accumulate", "effort") if key in keys}
    curation = Curation(((0, shares),), **keys)
    return Loop(curation, groups, rounds, samples, samples, seed=seed, steps=steps, **own)


def run(learner, loop, done=()):
    retraining = Retraining(learner, lambda batch: batch.rewards, loop, done)
    list(retraining)
    return retraining


def scores(make, seeds, **keys):
    """By forecast and measure: coverage, width, and the errors of the median and both baselines."""
    found = []
    for seed in seeds:
        done = run(make(), loop_of(seed, **keys))
        x = np.array([each.measures[:, :2] for each in done.rounds])
        for band in done.bands:
            y = x[band.made_at + 1 :]
            errors = (np.abs(each - y) for each in (band.median, x[band.made_at], band.ideal))
            each = (band.low - 1e-9 <= y) & (y <= band.high + 1e-9), band.high - band.low, *errors
            found.append(np.mean(each, axis=(1, 2)))
    return np.reshape(found, (len(seeds), -1, 5, 2)).mean(axis=0)
