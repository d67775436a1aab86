"""A curation rule other than the paper's needs only a class and an entry in the registry."""

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from tracker.engine.groups import rule, sample_check, study
from tracker.engine.groups.params import Curation, Group, Scores
from tracker.engine.groups.pools import Population

REWARDS = np.random.default_rng(0).normal(size=(2, 900))


class LargestShareDecides(rule.Rule):
    def log_chosen(self, states, shares, first=False):
        pairs = zip(self.pools, states, strict=True)
        logits = (state.log_p + pool.logits[:, np.argmax(shares)] for pool, state in pairs)
        return [log_softmax(each, axis=-1) for each in logits]


@pytest.fixture
def curation(monkeypatch):
    monkeypatch.setitem(rule.RULES, "largest", f"{__name__}:LargestShareDecides")
    return Curation(((0, (0.6, 0.4)),), rule="largest")


def population(prompt=None):
    return Population(Scores(REWARDS, np.full(900, -np.log(900)), prompt), [Group(top=0.1)] * 2, 4)


def test_the_dynamics_follow_the_rule_and_measure_every_group(curation):
    prompt = (np.arange(900) >= 400).astype(int)  # two pools
    result = study.run(population(prompt), curation, 3)
    for n, state in enumerate(result.evolution.last):
        assert state.p[0] == pytest.approx(softmax(3 * REWARDS[0, prompt == n] / 4))
    assert result.evolution.recorded[3].gaps.shape == (2,)
    assert result.limit is None and all(verdict.ok for verdict in result.verdicts)


def test_the_sample_check_follows_the_rule(curation):
    found = sample_check.check(population(), curation, 2)
    alone = sample_check.check(population(), Curation(((0, (1.0, 0.0)),)), 2)
    assert found.horizon == 2 and found.gains[2][:, 0] == pytest.approx(alone.gains[2][:, 0])
    assert found.gains[2][0, 1] > 0 and found.gains[2][1, 1] < 0 < found.gains[2][1, 2]
    assert found.effective_rows == pytest.approx(1 / np.square(softmax(3 * REWARDS[0] / 4)).sum())
