"""The rule `mean`: one reward, which is the groups' rewards weighted by their shares."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tracker.engine.groups.params import Shares
from tracker.engine.groups.pools import Pool, State
from tracker.engine.groups.reward_rule import RewardRule, one_group, with_exact_ties
from tracker.engine.groups.rule import PoolLimit, Stride
from tracker.engine.numerics import Floats


class MeanRule(RewardRule):
    """W is proportional to exp(sum q_g r_g)."""

    def rewards(self, states: Sequence[State], shares: Shares) -> list[Floats]:
        return [np.asarray(shares) @ pool.logits for pool in self.pools]

    def stride(
        self, states: Sequence[State], shares: Shares, steps: int, measured: Sequence[Pool]
    ) -> list[Stride] | None:
        if self.curation.k:
            return None
        return self.curator(self.rewards(states, shares)).stride(states, (1.0,), steps, measured)

    def limits(self) -> list[PoolLimit] | None:
        """Unknown with finite k, and with a KL penalty and real data together."""
        curation = self.curation
        if curation.k or (curation.kl and curation.real_share):
            return None
        return [self._limit(pool) for pool in self.pools]

    def _limit(self, pool: Pool) -> PoolLimit:
        from tracker.engine.groups.limit import limit_of  # planning should not import Numba

        phases, kl = self.curation.phases, self.curation.kl
        reward = np.asarray(phases[-1][1]) @ pool.logits
        if kl:
            return PoolLimit.penalised(pool, reward, kl)
        if self.curation.real_share:
            found = limit_of(one_group(pool, reward), replace(self.curation, phases=((0, (1.0,)),)))
            return PoolLimit.at(pool, found.p, found.excess)
        # The best atoms take all the mass, in the ratio that earlier shares left them with.
        log_p = pool.log_p0
        for (first, shares), (end, _) in pairwise(phases):
            log_p = log_p + (end - first) * (np.asarray(shares) @ pool.logits)
        reward = np.where(log_p > -np.inf, with_exact_ties(reward), -np.inf)
        return PoolLimit.of_logs(pool, np.where(reward < reward.max(-1)[:, None], -np.inf, log_p))


class MeanForOneGroup(MeanRule):
    """A rule that merges several groups in its own way, and takes a single group's reward as is."""

    @abstractmethod
    def merged(self, states: Sequence[State], shares: Shares) -> list[Floats]:
        """`rewards`, where several groups have a share."""

    def rewards(self, states: Sequence[State], shares: Shares) -> list[Floats]:
        alone = np.count_nonzero(shares) == 1
        return super().rewards(states, shares) if alone else self.merged(states, shares)

    def stride(
        self, states: Sequence[State], shares: Shares, steps: int, measured: Sequence[Pool]
    ) -> list[Stride] | None:
        alone = np.count_nonzero(shares) == 1
        return super().stride(states, shares, steps, measured) if alone else None

    def limits(self) -> list[PoolLimit] | None:
        alone = all(np.count_nonzero(shares) == 1 for _, shares in self.curation.phases)
        return super().limits() if alone else None
