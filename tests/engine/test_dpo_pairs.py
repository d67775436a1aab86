"""DPO's ideal step, held to the optimum of its loss on the pairs that are really drawn."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit, softmax

from tracker.engine.groups.params import Curation, Group
from tracker.engine.groups.pools import Population, State
from tracker.engine.groups.rule import rule_for
from tracker.engine.retraining.baseline import Baseline
from tracker.engine.retraining.curation import Curator
from tracker.engine.retraining.learner import Batch
from tracker.engine.retraining.pairs import PairCurator, drawn_pairs
from tracker.engine.retraining.params import Loop

REWARDS = np.array([[3.0, 0], [0, 4], [1.5, 1], [0, 0], [2, -1]])
BATCH = Batch(np.arange(5), np.array([300, 200, 100, 250, 150]), rewards=REWARDS)


def loop_of(**curation):
    groups = Group(1.0, good=2), Group(2.0, good=2)
    return Loop(Curation(((0, (0.7, 0.3)),), **curation), groups, 1, 1000, 1000)


def optimum(pairs, reference, beta):
    """The distribution with the least DPO loss on these pairs."""
    wins = np.zeros((5, 5))
    np.add.at(wins, (pairs.chosen, pairs.rejected), 1 / pairs.chosen.size)

    def loss(reward):
        return -(wins * log_expit(reward[:, None] - reward)).sum()

    return softmax(reference + minimize(loss, np.zeros(5), tol=1e-9).x / beta)


@pytest.mark.parametrize("rule", ["pooled", "maxmin", "mean", "nash"])
@pytest.mark.parametrize(("beta", "kl"), [(0.5, 0), (2, 0), (0.5, 1.5)])
def test_the_ideal_step_is_the_optimum_of_the_loss(rule, beta, kl):
    loop, scores = loop_of(rule=rule, beta=beta, kl=kl), BATCH.scores()
    ratios = np.log(0.2) - scores.log_p0
    curator = PairCurator(Baseline(scores, loop, True), loop)
    ideal = curator.chances(scores, 0, ratios)
    pairs = curator.curate(BATCH, ideal, 200_000, 0, np.random.default_rng(0))
    reference = scores.log_p0 + kl * ratios / (1 + kl)
    assert optimum(pairs, reference, beta * (1 + kl)) == pytest.approx(ideal, abs=0.01)
    assert (pairs.curator is None) == (rule in ("mean", "nash"))
    sure = abs(pairs.margin)
    assert (pairs.margin > 0).sum() / (sure > 0).sum() == pytest.approx(
        expit(sure[sure > 0]).mean(), abs=0.01
    )


def test_beta_divides_the_fitted_reward_and_not_each_groups_own():
    def step(loop):
        return Curator(Baseline(BATCH.scores(), loop, True), loop).chances(BATCH.scores(), 0)

    pooled, p = loop_of(rule="pooled"), BATCH.times / 1000
    halved = step(loop_of(rule="pooled", beta=0.5))
    assert halved == pytest.approx(softmax(np.log(p) + 2 * np.log(step(pooled) / p)))
    assert abs(halved - step(replace(pooled, temperature=0.5))).max() > 0.05


def test_each_copy_of_a_landscape_has_its_own_judges():
    loop = loop_of(rule="maxmin", beta=0.5)
    (pool,) = Population(BATCH.scores(), loop.groups).pools

    def step(atoms):
        own = pool.redrawn(np.array(atoms)[:, None])
        return rule_for([own], loop.curation).log_step([State.of(own.log_p0)], (0.7, 0.3))[0]

    copies = [[0, 1, 2, 3, 4], [0, 0, 1, 3, 3]]
    assert step(copies) == pytest.approx(np.vstack([step([each]) for each in copies]))


def test_pairs_stay_within_a_prompt_and_use_every_sample_equally():
    prompt = np.array([2, 0, 2, 0, 2, 2, 0])
    batch = Batch(np.arange(7), prompt=prompt, rewards=np.zeros((7, 1)))
    first, second = drawn_pairs(batch, 7000, np.random.default_rng(0))
    assert (prompt[first] == prompt[second]).all() and (first != second).all()
    assert set(np.bincount(first)) == set(np.bincount(second)) == {1000}
    assert np.bincount(second[first == 0])[[2, 4, 5]] == pytest.approx(333, abs=50)
