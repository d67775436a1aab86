"""The curator of a DPO round, who draws pairs of replies and has a judge pick each winner."""

import numpy as np
from numpy.random import Generator

from tracker.engine.groups.dpo_rule import DpoRule
from tracker.engine.groups.params import Scores
from tracker.engine.numerics import Floats, Ints
from tracker.engine.retraining.baseline import prompts_of
from tracker.engine.retraining.curation import Curator
from tracker.engine.retraining.learner import Batch, Curated


class PairCurator(Curator):
    """A judge prefers a reply with the chance sigmoid(its lead in reward), after the temperature.

    Under `pooled` and `maxmin`, each pair's judge is a group, drawn by its share or by its lambda.
    Under any other rule, it is that rule's one reward.
    """

    def chances(self, scores: Scores, t: int, log_ratios: Floats | None = None) -> Floats:
        """Find the judges, and return the masses that a perfect learner would give the samples."""
        p, population, rule = self.step(scores, t, log_ratios)
        assert isinstance(rule, DpoRule)
        rewards, shares = rule.judges
        self._shares = None if shares is None else shares[0] / shares[0].sum()
        if shares is None:
            self._rewards = population.by_atom(rewards)[None]
        else:
            self._rewards = scores.rewards / np.array([[g.temperature] for g in self.start.groups])
        return p

    def curate(self, batch: Batch, chances: Floats, n: int, t: int, rng: Generator) -> Curated:
        first, second = drawn_pairs(batch, n, rng)
        groups = None if self._shares is None else rng.choice(self._shares.size, n, p=self._shares)
        judge = 0 if groups is None else groups
        lead = self._rewards[judge, first] - self._rewards[judge, second]
        wins = rng.logistic(size=n) < lead
        chosen, rejected = np.where(wins, [first, second], [second, first])
        margin = np.where(wins, lead, -lead) + 0.0
        return Curated(batch, chosen, np.ones(n, int), rejected, groups, margin)


def drawn_pairs(batch: Batch, n: int, rng: Generator) -> Ints:
    """Draw n pairs of two samples of one prompt, as two rows of places.

    Each prompt's samples are put in a random ring, and each is paired with its neighbour. So every
    pair is as likely as any other, and no sample is left out by chance.
    """
    samples = np.repeat(np.arange(len(batch.items)), batch.times)
    prompt = prompts_of(batch.scores())[samples]
    sizes = np.bincount(prompt)
    sizes = sizes[sizes > 0]
    neighbour = np.arange(samples.size) + 1
    neighbour[sizes.cumsum() - 1] -= sizes
    pairs = []
    for _ in range(n // samples.size + 1):
        ring = samples[np.lexsort([rng.random(samples.size), prompt])]
        pairs.append(rng.permutation(np.stack([ring, ring[neighbour]]), axis=1))
    return np.hstack(pairs)[:, :n]
