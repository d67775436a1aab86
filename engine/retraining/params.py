"""What decides a retraining run, apart from its learner and rewards."""

from dataclasses import dataclass

import numpy as np

from tracker.engine.groups.params import Curation, Group

_PURPOSES = ("draw", "pick", "real", "fit", "set-up", "whole run")


@dataclass(frozen=True)
class Loop:
    """The settings of the loop.

    With `accumulate`, each fit is to the picks of all rounds so far.
    """

    curation: Curation
    groups: tuple[Group, ...]
    rounds: int
    samples: int
    picks: int
    temperature: float = 1.0
    accumulate: bool = False
    seed: int = 0

    def stream(self, t: int, purpose: str) -> np.random.Generator:
        """Random numbers for one purpose in one round, which no other use of the seed can shift."""
        key = t, _PURPOSES.index(purpose)
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))
