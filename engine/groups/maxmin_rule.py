"""The rule `maxmin`: one reward, weighted in each step to help the group that has gained least."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tracker.engine.groups.mean_rule import MeanForOneGroup
from tracker.engine.groups.params import Shares
from tracker.engine.groups.pools import State, expected
from tracker.engine.numerics import Floats, Ints


class MaxMinRule(MeanForOneGroup):
    """W is proportional to exp(sum lambda_g r_g), where each landscape solves for its own lambda.

    A share decides only whether a group takes part.
    """

    couples_prompts = True
    solver_error = 0.0

    def merged(self, states: Sequence[State], shares: Shares) -> list[Floats]:
        weights = self.weights(states, shares)
        return [
            (weights.repeat(len(pool.logits) // len(weights), axis=0)[:, None] @ pool.logits)[:, 0]
            for pool in self.pools
        ]

    def weights(self, states: Sequence[State], shares: Shares) -> Floats:
        """lambda, by copy and group. Under DPO it is solved for a step of the size 1 / beta."""
        from tracker.engine.groups.maxmin import maxmin_weights  # planning should not import Numba

        kl, active, (starts, masses) = self.curation.kl, np.flatnonzero(shares), self._prompts
        logs = [state.log_p for state in states]
        if kl:
            logs = [(kl * a + b) / (1 + kl) for a, b in zip(self.log_start, logs, strict=True)]
        base = np.hstack([each.reshape(len(masses), -1) for each in logs])
        weights, even = np.zeros((len(masses), len(shares))), np.full(active.size, 1 / active.size)
        for n, gains in enumerate(self._gains):
            weights[n, active], error = maxmin_weights(
                gains[active], base[n], starts, masses[n], 1.0 + kl, even
            )
            self.note_error(error)
        return weights

    @classmethod
    def passes(cls, n_groups: int) -> int:
        return 2 + n_groups**2 // 20

    @cached_property
    def _gains(self) -> Floats:
        """Each reward less its prompt's mean at the start, by copy, group and atom of any pool."""
        found = []
        for n, pool in enumerate(self.pools):
            start: Floats
            if self.start_means:
                start = (self.start_means[n] - pool.best) / np.array(
                    [g.temperature for g in pool.groups]
                )
            else:
                start = expected(pool.logits, np.exp(self.log_start[n]))
            by_copy = (pool.logits - start[..., None]).reshape(
                pool.copies, -1, *pool.logits.shape[1:]
            )
            found.append(by_copy.swapaxes(1, 2).reshape(pool.copies, len(pool.groups), -1))
        return np.concatenate(found, axis=-1) / (self.curation.beta or 1)

    @cached_property
    def _prompts(self) -> tuple[Ints, Floats]:
        """Where each prompt's atoms begin within a copy, and the prompts' masses by copy."""
        masses = np.hstack([pool.weight.reshape(pool.copies, -1) for pool in self.pools])
        prompts, atoms = np.array([pool.log_p0.shape for pool in self.pools]).T
        sizes = atoms.repeat(prompts // len(masses))
        return np.append(0, sizes.cumsum()), masses / masses.sum(axis=1, keepdims=True)
