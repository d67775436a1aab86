"""What decides a retraining run, apart from its learner and rewards."""

from dataclasses import dataclass

import numpy as np

from tracker.engine.groups.params import Curation, Group

_PURPOSES = ("draw", "pick", "real", "fit", "set-up", "whole run", "bands")

LEVEL = 0.9  # the chance that a band is meant to have of holding a measurement
STEPS, PILOT = 20, 2  # by default, the rounds that bands forecast, and those of the pilot
MOST_STEPS = 1000


@dataclass(frozen=True)
class Loop:
    """The settings of the loop.

    With `accumulate`, each fit is to the picks of all rounds so far.

    Bands for the rounds up to `steps` are made at the start, and after `pilot` rounds. Their prior
    uses the `effort` of a round's training, as a multiple of the usual, if that is known.
    """

    curation: Curation
    groups: tuple[Group, ...]
    rounds: int
    samples: int
    picks: int
    temperature: float = 1.0
    accumulate: bool = False
    seed: int = 0
    steps: int = 0
    pilot: int = PILOT
    effort: float | None = None

    def stream(self, t: int, purpose: str) -> np.random.Generator:
        """Random numbers for one purpose in one round, which no other use of the seed can shift."""
        key = t, _PURPOSES.index(purpose)
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))
