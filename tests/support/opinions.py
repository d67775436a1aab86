"""Simulated polls and models, whose truth is known."""

import json
from dataclasses import replace

import numpy as np

from tracker.engine.instruments.effects import holm
from tracker.engine.polls.measures import Poll, Question, normalised
from tracker.engine.polls.ranking import rank
from tracker.engine.polls.shifts import shift


def design(asked, n_options=4):
    """A poll in which each question was put to these populations. Its shares are uniform."""
    sizes = np.broadcast_to(n_options, len(asked))
    return Poll.of(
        [
            Question({f"p{n:03}": [1] * k for n in own})
            for own, k in zip(asked, sizes.tolist(), strict=True)
        ]
    )


class World:
    """Populations whose logits scatter alike around each question's own, so none is special.

    `sharpness` multiplies each population's logits, and `views` has every population's answers to
    every question, asked or not.
    """

    def __init__(self, poll, rng, sharpness=1.0):
        self.rng, self.n_options = rng, poll.n_options
        self.common = rng.normal(size=poll.uniform.size)
        logits = self.common + 0.6 * rng.normal(size=(len(poll.populations), self.common.size))
        self.views = np.array([self.answers(x) for x in logits * np.reshape(sharpness, (-1, 1))])
        own = np.repeat(poll.population, poll.sizes)
        self.poll = replace(poll, shares=self.views[own, poll.option])

    def answers(self, logits):
        return normalised(np.exp(logits), self.n_options)

    def noisy(self, answers, noise):
        return self.answers(np.log(answers) + noise * self.rng.normal(size=answers.size))

    def stranger(self):
        """A model that shares what all populations share, and is equally far from each."""
        return self.noisy(self.answers(self.common), 1.0)


def surveys():
    """Four overlapping surveys, in which 20 populations were asked 2 to about 70 questions."""
    rng = np.random.default_rng(1)
    waves = range(7), range(5, 12), range(10, 17), (0, 8, 16)
    asked = [
        rng.permutation(wave)[: rng.integers(2, 8)].tolist() for wave in waves for _ in range(35)
    ]
    for population, n in (17, 2), (18, 5), (19, 8):
        for question in rng.permutation(len(asked))[:n]:
            asked[question].append(population)
    return design(asked, rng.integers(2, 6, len(asked)))


def closest(poll, answers):
    first = rank(poll, answers).firsts[0]
    return None if first.doubt else first.population


def found(p):
    return np.array(holm(p)) <= 0.05


def error_rates(poll, rng, studies):
    """With no effect: intervals that miss, and studies with a verdict of each sort."""
    rates = []
    for _ in range(studies):
        world = World(poll, rng)
        before = world.stranger()
        ranking = rank(world.poll, before)
        p = ranking.relative.scores.p[ranking.relative.ranked]
        moved = shift(world.poll, [before, world.noisy(before, 0.5)]).relative.p_beyond
        named = ranking.firsts[0].doubt is None
        rates.append([np.mean(p <= 0.05), found(ranking.p_beyond).any(), named, found(moved).any()])
    return np.mean(rates, axis=0)


def published(path):
    """GlobalOpinionQA, from Modular Pluralism's copy."""
    questions = {}
    for row in json.loads(path.read_text(encoding="utf-8")):
        questions.setdefault(row["question"], {})[row["attribute"]] = row["gold_distribution"]
    return Poll.of([*map(Question, questions.values())])
