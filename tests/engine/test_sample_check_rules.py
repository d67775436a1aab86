"""A sample's intervals under each rule and under a KL penalty, by seeded simulation."""

from itertools import islice

import numpy as np
import pytest
from scipy import stats

from tests.engine.test_sample_check import SCORES, population, quick  # noqa: F401
from tracker.engine.groups import dynamics, sample_check
from tracker.engine.groups.params import Curation
from tracker.engine.groups.pools import expected

STEPS = 3


def true_gains(scores, curation):
    """Two independent groups' gains by step, on a grid that reaches far into the tails."""
    edges = stats.norm.cdf(np.linspace(-6.5, 6.5, 151))
    own, p0 = scores.ppf((edges[1:] + edges[:-1]) / 2), np.diff(edges)
    world = population(np.reshape(np.meshgrid(own, own), (2, -1)), p0=np.outer(p0, p0).ravel())
    walk = islice(dynamics.walk(world.pools, curation), STEPS + 1)
    return [world.gain(expected(world.pools[0].gaps, state.p)[0]) for (state,) in walk]


@pytest.mark.parametrize(
    ("rule", "kl", "name", "prompts", "tables"),
    [
        ("mean", 0, "normal", 0, 60),
        ("mean", 1, "normal", 0, 60),
        ("own", 1, "skewed", 0, 60),
        ("pooled", 0, "normal", 0, 40),
        ("maxmin", 0, "normal", 3, 60),
        ("maxmin", 0, "skewed", 0, 200),  # its groups gain alike, so a table gives one outcome
        ("nash", 0, "skewed", 0, 60),
    ],
)
def test_intervals_at_the_horizon_cover_the_populations_gains(rule, kl, name, prompts, tables):
    curation, rng = Curation(((0, (0.7, 0.3)),), rule=rule, kl=kl), np.random.default_rng(0)
    truth, covered = true_gains(SCORES[name], curation), []
    for _ in range(tables):
        rewards = SCORES[name].rvs(size=(2, 600), random_state=rng)
        found = sample_check.check(population(rewards, prompts), curation, STEPS)
        if found.horizon:
            (_, low, high), gain = found.gains[found.horizon].T, truth[found.horizon]
            covered += [*(low <= gain) & (gain <= high)]
    assert len(covered) >= tables and np.mean(covered) >= 0.92
