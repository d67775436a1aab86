"""The rule `mean`: one reward, which is the groups' rewards weighted by their shares."""

from collections.abc import Sequence

import numpy as np

from tracker.engine.groups.params import Shares
from tracker.engine.groups.pools import State
from tracker.engine.groups.reward_rule import RewardRule
from tracker.engine.numerics import Floats


class MeanRule(RewardRule):
    """W is proportional to exp(sum q_g r_g)."""

    def rewards(self, states: Sequence[State], shares: Shares) -> list[Floats]:
        return [np.asarray(shares) @ pool.logits for pool in self.pools]
