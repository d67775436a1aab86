"""Simulated polls and models, whose truth is known."""

from dataclasses import replace

import numpy as np

from tracker.engine.polls.measures import Poll, Question, normalised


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
