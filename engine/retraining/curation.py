"""The step of a round in which curators decide among the scored samples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from tracker.engine.groups.params import Curation, Scores
from tracker.engine.groups.pools import Population, State
from tracker.engine.groups.rule import Rule, rule_type
from tracker.engine.numerics import Floats, Ints
from tracker.engine.retraining.baseline import Baseline, prompts_of
from tracker.engine.retraining.learner import Batch, Curated
from tracker.engine.retraining.params import Loop


class Curator:
    """Picks single samples by the loop's curation rule.

    A subclass may decide in another way, such as between pairs, or by preferences that no measured
    group has. A run's measures do not depend on its curator.
    """

    def __init__(self, start: Baseline, loop: Loop) -> None:
        self.start, self.loop = start, loop
        self.solver_errors: list[float | None] = []

    def chances(self, scores: Scores, t: int, log_ratios: Floats | None = None) -> Floats:
        """The chance that a decision of round t chooses each sample: one step of the rule.

        The samples stand for the model p. A KL penalty needs each one's `log_ratios`, log (p0 / p).
        """
        return self.step(scores, t, log_ratios)[0]

    def step(
        self, scores: Scores, t: int, log_ratios: Floats | None
    ) -> tuple[Floats, Population, Rule]:
        """Give the `chances`, with the population and the rule that made them."""
        population = Population(scores, self.start.groups)
        curation = curation_of_samples(scores, self.start, self.loop)
        states = [State.of(pool.log_p0) for pool in population.pools]
        pools, prompt = population.pools, prompts_of(scores)
        log_start = () if log_ratios is None else [p.log_p0 + log_ratios[p.rows] for p in pools]
        means = [self.start.means_in(prompt[pool.rows[:, 0]]) for pool in pools]
        rule = rule_type(curation)(pools, curation, log_start, means)
        p = np.exp(population.log_masses(rule.log_step(states, curation.shares_at(t), first=True)))
        self.solver_errors.append(rule.solver_error)
        return p / p.sum(), population, rule

    def curate(self, batch: Batch, chances: Floats, n: int, t: int, rng: Generator) -> Curated:
        """Make the n decisions of round t, which choose by these `chances` in expectation."""
        return Curated.of_picks(batch, rng.multinomial(n, chances))


def curation_of_samples(scores: Scores, start: Baseline, loop: Loop) -> Curation:
    """The loop's curation, in which a curator sees k different samples if each atom is one sample.

    That is not so for a table's rows, or for samples that come with counts.
    """
    one_each = not start.exact and loop.samples in (0, scores.log_p0.size)
    return replace(loop.curation, distinct=one_each)


class RecordedCurator(Curator):
    """Repeats the picks that someone else made. `picked` has each sample's count, by round."""

    def __init__(self, start: Baseline, loop: Loop, picked: Sequence[Ints]) -> None:
        super().__init__(start, loop)
        self._picked = picked

    def curate(self, batch: Batch, chances: Floats, n: int, t: int, rng: Generator) -> Curated:
        return Curated.of_picks(batch, self._picked[t])
