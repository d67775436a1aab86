"""Retraining under each rule and under a KL penalty."""

import numpy as np
import pytest

from tests.engine.test_retraining_audit import (
    SCORES,
    Partial,
    assert_centred,
    loop_of,
    took_up,
    trajectories,
)
from tracker.engine.groups import dynamics
from tracker.engine.groups.params import RULES, Curation, Group, Scores
from tracker.engine.groups.pools import Population
from tracker.engine.retraining.baseline import MEAN, Baseline
from tracker.engine.retraining.forecast import Forecast
from tracker.engine.retraining.mixture import MixtureLearner
from tracker.engine.retraining.params import Loop
from tracker.engine.retraining.perfect_learner import one_step
from tracker.engine.retraining.table import TableLearner
from tracker.engine.retraining.uptake import uptake

OTHERS = list(RULES)[1:]


def table(rows, prompt=None):
    rewards = np.random.default_rng(0).normal(size=(2, rows)) * [[1], [1.5]]
    return Scores(rewards, np.full(rows, -np.log(rows)), prompt)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("keys", [{}, {"kl": 0.5, "real_share": 0.1}, {"k": 3, "kl": 0.2}])
def test_with_very_many_samples_a_table_follows_the_landscape(rule, keys):
    scores, groups = table(12, np.arange(12) // 5), (Group(2.0, top=0.3), Group(top=0.3))
    curation = Curation(((0, (0.7, 0.3)), (3, (0.2, 0.8))), rule=rule, **keys)
    loop, population = Loop(curation, groups, 5, 10**13, 10**13), Population(scores, groups)
    (found,) = trajectories(lambda: TableLearner(scores), loop, 1)
    recorded = dynamics.evolve(population, curation, 5).recorded.values()
    right = [each.gaps - population.gap_start for each in recorded]
    np.testing.assert_allclose(found.forecast.rounds[..., MEAN], right, atol=1e-9)
    np.testing.assert_allclose(found.measures[..., MEAN], right, atol=1e-4)
    np.testing.assert_allclose(
        one_step(found.start, found.measures, loop)[..., MEAN], right, atol=1e-4
    )


@pytest.mark.parametrize(
    ("rule", "kl"), [*((rule, 0) for rule in OTHERS), ("own", 0.5), ("maxmin", 0.5)]
)
def test_a_table_has_an_uptake_of_one(rule, kl):
    scores, loop = table(400), loop_of(4, 600, rule=rule, kl=kl)
    forecast = Forecast(Baseline(scores, loop, True), loop)
    found = trajectories(lambda: TableLearner(scores), loop, 100, forecast)
    assert_centred([uptake(each, loop) for each in found], 1, 0.03)


@pytest.mark.parametrize("rule", OTHERS)
def test_a_frozen_model_fails_and_one_that_learns_passes(rule):
    loop = loop_of(4, 256, rule=rule)
    for way, seeds, least, most in (0, 50, 0, 2), (1, 10, 10, 10):
        found = list(trajectories(lambda: Partial(way, SCORES["normal"], 2), loop, seeds))  # noqa: B023
        assert least <= sum(took_up(each, loop).ok for each in found) <= most
        assert np.mean([uptake(each, loop).value for each in found]) == pytest.approx(way, abs=0.08)


def test_a_mixture_under_a_penalty_ends_at_the_optimum_of_rlhf():
    """N(0, 1) exp(-(x - 1)^2 / 2) is N(1/2, 1/2), whose mean reward is -3/4."""
    loop = loop_of(12, 20_000, 1.0, 1, kl=2.0)
    (found,) = trajectories(lambda: MixtureLearner([(1.0,)], 1, 1.0), loop, 1)
    assert found.measures[-1, 0, MEAN] + found.start.level[0] == pytest.approx(-0.75, abs=0.03)
