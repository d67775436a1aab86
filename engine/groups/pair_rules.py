"""The rules `pooled` and `nash`, which learn from everyone's comparisons of pairs of items.

Their solvers need Numba, which planning should not wait for, so each is imported where it is used.
"""

import math
from collections.abc import Sequence

import numpy as np

from tracker.engine.groups.mean_rule import MeanForOneGroup
from tracker.engine.groups.params import SOLVED, Curation, Shares
from tracker.engine.groups.pools import Pool, State
from tracker.engine.groups.reward_rule import RewardRule, with_exact_ties
from tracker.engine.numerics import Floats

# Borda scores hardly depend on a reward that is so far from the next, or whose logit has so little
# slope. They then fix the masses of the next step, but not the logarithms of the tiny ones.
_WIDE_GAP, _LEAST_SLOPE, _WIDE_RANGE = 8.0, 1e-3, 500.0


class NashRule(RewardRule):
    """Nash learning by mirror ascent: W is proportional to exp(4 B), for the Borda score B."""

    compares_pairs = True

    def rewards(self, states: Sequence[State], shares: Shares) -> list[Floats]:
        from tracker.engine.groups.pairwise import borda_scores

        pairs = zip(self.pools, states, strict=True)
        return [4 * borda_scores(pool.logits, np.array(shares), p)[:, 0] for pool, (_, p) in pairs]

    @classmethod
    def largest_weight(cls, curation: Curation) -> float | None:
        """B is at most 1 and has the mean 1/2."""
        return curation.k or math.exp(2)


class PooledRule(MeanForOneGroup):
    """One Bradley-Terry reward model, fitted to everyone's pairs of the model's own samples."""

    compares_pairs = True
    solver_error = 0.0

    def merged(self, states: Sequence[State], shares: Shares) -> list[Floats]:
        return [self._fit(*pair, np.array(shares)) for pair in zip(self.pools, states, strict=True)]

    @classmethod
    def passes(cls, n_groups: int) -> int:
        return n_groups + 15

    def _fit(self, pool: Pool, state: State, q: Floats) -> Floats:
        from tracker.engine.groups.pairwise import borda_scores, pooled_rewards
        from tracker.engine.groups.pooled_in_logs import pooled_in_logs

        scores = borda_scores(pool.logits, q, state.p)
        rho, errors, slopes = pooled_rewards(scores, state.p)
        again = ~(errors <= SOLVED)
        if (
            self.curation.kl or self.curation.k or self.curation.phases[1:]
        ):  # tiny masses can return
            gaps = np.diff(np.sort(rho)).max(axis=-1, initial=0)
            again |= (gaps > _WIDE_GAP) | (slopes < _LEAST_SLOPE) | (np.ptp(rho, -1) > _WIDE_RANGE)
        if again.any():
            logits = np.ascontiguousarray(pool.logits[again][:, q > 0])
            wins, losses = np.log(scores[again] + 1e-250).swapaxes(0, 1)
            order = np.lexsort([q[q > 0] @ logits, with_exact_ties(wins - losses)])
            ranks = np.argsort(order).astype(float)
            rho[again], errors[again] = pooled_in_logs(logits, q[q > 0], state.log_p[again], ranks)
        self.note_error(errors.max())
        # Its level is free. Away from 0, `with_exact_ties` takes the solver's noise for a tie.
        return rho - rho.max(axis=-1, keepdims=True) - 1
