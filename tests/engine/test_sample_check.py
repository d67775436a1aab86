"""The error rates of a sample's intervals and verdicts, by seeded simulation."""

from itertools import islice

import numpy as np
import pytest
from scipy import stats

from tracker.engine.groups import dynamics, intervals, sample_check
from tracker.engine.groups.params import Curation, Group, Scores
from tracker.engine.groups.pools import Population, expected

SCORES = {
    "normal": stats.norm(),
    "skewed": stats.expon(),
    "bounded": stats.beta(2, 1),
    "heavy-tailed": stats.t(4),
    "tied": stats.rv_discrete(values=(range(5), [0.3, 0.3, 0.25, 0.12, 0.03])),
}
STEPS = 4


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Fewer draws, and no random halves, which the intervals do not use."""
    monkeypatch.setattr(intervals, "_MOST_DRAWS", 30)
    monkeypatch.setattr(sample_check, "_halves", lambda *given: given[-1][0])


def population(rewards, prompts=0, p0=None):
    n = rewards.shape[1]
    log_p0 = np.full(n, -np.log(n)) if p0 is None else np.log(p0 / p0.sum())
    prompt = np.repeat(range(prompts), n // prompts) if prompts else None
    return Population(Scores(rewards, log_p0, prompt), [Group("sd", top=0.1)] * len(rewards), 2)


def true_gains(scores, curation):
    """One group's gains by step, on a grid that reaches far into the tails."""
    edges = stats.norm.cdf(np.linspace(-7, 7, 4001))
    world = population(scores.ppf((edges[1:] + edges[:-1]) / 2)[None], p0=np.diff(edges))
    walk = islice(dynamics.walk(world.pools, curation), STEPS + 1)
    return [world.gain(expected(world.pools[0].gaps, state.p)[0])[0] for (state,) in walk]


def simulated(scores, prompts, rows, way, tables):
    """By table with a horizon: whether its interval covers, its width and its sign."""
    curation, rng = Curation(((0, (1.0,)),), **way), np.random.default_rng(0)
    truth, found = true_gains(scores, curation), []
    for _ in range(tables):
        rewards = scores.rvs(size=(1, max(prompts, 1) * rows), random_state=rng) * 1.0
        check = sample_check.check(population(rewards, prompts), curation, STEPS)
        if check.horizon:
            (_, low, high), gain = check.gains[check.horizon][0], truth[check.horizon]
            found.append((low <= gain <= high, (high - low) / gain, low > 0))
    return np.array(found).T


@pytest.mark.parametrize(
    ("prompts", "rows", "way"),
    [
        (0, 600, {}),
        (8, 300, {}),
        (0, 400, {"k": 2, "choice": "best"}),
        (0, 400, {"k": 4}),
        (0, 600, {"real_share": 0.3}),
    ],
)
@pytest.mark.parametrize("name", SCORES)
def test_intervals_at_the_horizon_cover_the_populations_gain(name, prompts, rows, way):
    covered, widths, rises = simulated(SCORES[name], prompts, rows, way, 100)
    assert len(covered) >= 40 and np.mean(covered) >= 0.92 and np.mean(rises) >= 0.9
    # Among endless samples, these two give e^r an infinite variance, so no interval can be narrow.
    assert np.median(widths) < 1 or (name in ("skewed", "heavy-tailed") and "k" not in way)


@pytest.mark.parametrize("way", [{}, {"real_share": 0.3}, {"k": 4}])
@pytest.mark.parametrize("sigma", [0.5, 1])
def test_intervals_cover_the_gain_on_600_log_normal_scores(sigma, way):
    covered, _, rises = simulated(stats.lognorm(sigma), 0, 600, way, 100 if "k" in way else 200)
    assert len(covered) >= 40 and np.mean(covered) >= 0.92 and np.mean(rises) >= 0.9


def test_intervals_allow_for_prompts_that_differ():
    """Two groups agree on some prompts and are opposed on the rest, so the second gains nothing."""
    curation, rng, covered = Curation(((0, (1.0, 0.0)),)), np.random.default_rng(0), []
    for _ in range(100):
        first, noise = rng.normal(size=(2, 6, 200))
        second = rng.normal(size=(6, 1)) * first + noise
        found = sample_check.check(population(np.reshape([first, second], (2, -1)), 6), curation, 1)
        covered.append(found.gains[1][1, 1] <= 0 <= found.gains[1][1, 2])
    assert np.mean(covered) >= 0.92


@pytest.mark.parametrize(("prompts", "rows"), [(0, 60), (0, 500), (100, 8)])
def test_bystanders_are_rarely_better_or_worse_off_and_an_opposed_group_is(prompts, rows):
    """One group curates, one is opposed to it, and five have nothing to do with it."""
    curation, rng = Curation(((0, (1.0, *[0.0] * 6)),)), np.random.default_rng(0)
    false, found_loss, n = [], [], max(prompts, 1) * rows
    for _ in range(150):
        first = rng.normal(size=n)
        others = [scores.rvs(size=n, random_state=rng) for scores in SCORES.values()]
        table = population(np.array([first, 0.5 * rng.normal(size=n) - first, *others]), prompts)
        found = sample_check.check(table, curation, 1)
        gains = found.gains[1][:, 0]
        false.append((abs(gains) > found.margins)[2:].any())
        found_loss.append(gains[1] < -found.margins[1])
    assert np.mean(false) <= 0.07 and np.mean(found_loss) >= 0.9
