"""The loop of retraining, its compiled form for tables, and the uptake."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import log_softmax

from tracker.engine.groups import dynamics
from tracker.engine.groups.params import Curation, Group, Scores
from tracker.engine.groups.pools import Population
from tracker.engine.retraining import audit, table_kernel
from tracker.engine.retraining.baseline import Baseline
from tracker.engine.retraining.curation import Curator
from tracker.engine.retraining.learner import Curated
from tracker.engine.retraining.params import Loop
from tracker.engine.retraining.perfect_learner import one_step
from tracker.engine.retraining.rounds import Retraining
from tracker.engine.retraining.table import TableLearner

RNG = np.random.default_rng(0)
TABLE = Scores(RNG.normal(size=(3, 12)), log_softmax(RNG.normal(size=12)))
GROUPS = (Group(top=0.3), Group(2.0, good=0.0), Group("sd", top=0.2))
PHASES = ((0, (0.5, 0.5, 0.0)), (3, (0.2, 0.3, 0.5)))


def trajectory(loop, learner=None, compiled=False):
    if compiled:
        return table_kernel.Kernel(Baseline(TABLE, loop, True), loop).run(loop)
    retraining = Retraining(learner or TableLearner(TABLE), None, loop)
    list(retraining)
    return retraining.trajectory()


@pytest.mark.parametrize(
    ("keys", "prompts", "compiled"),
    [
        ({}, False, True),
        ({"real_share": 0.2}, False, True),
        ({"real_share": 0.2}, True, False),
        ({"k": 3}, False, False),
        ({"k": 3, "choice": "best"}, True, False),
    ],
)
def test_with_very_many_samples_a_table_follows_the_landscape(keys, prompts, compiled):
    table = TABLE._replace(prompt=np.arange(12) % 2) if prompts else TABLE
    loop = Loop(Curation(PHASES, **keys), GROUPS, 8, 10**13, 10**13)
    found = trajectory(loop, TableLearner(table), compiled)
    population = Population(table, GROUPS)
    recorded = dynamics.evolve(population, loop.curation, 8).recorded.values()
    right = np.array([[m.masses[:3], m.gaps - population.gap_start, m.variances] for m in recorded])
    right = right.swapaxes(1, 2)
    np.testing.assert_allclose(found.forecast.rounds, right[..., :2], atol=1e-10)
    np.testing.assert_allclose(found.measures[..., :3], right, atol=1e-3)
    np.testing.assert_allclose(
        one_step(found.start, found.measures, loop), right[..., :2], atol=1e-3
    )


@pytest.mark.parametrize("compiled", [True, False])
def test_an_accumulating_table_follows_the_mean_of_the_steps(compiled):
    loop = Loop(Curation(PHASES[:1], 0.1), GROUPS, 5, 10**9, 10**9, accumulate=True)
    found = trajectory(loop, compiled=compiled)
    p0, steps, means = np.exp(TABLE.log_p0), [], []
    U = np.exp(TABLE.rewards[:2] / [[1], [2]])
    for _ in range(6):
        p = np.mean(steps, axis=0) if steps else p0
        means.append(TABLE.rewards @ (p - p0))
        steps.append(0.1 * p0 + 0.9 * p * ((0.5 / (U @ p)) @ U))
    np.testing.assert_allclose(found.forecast.rounds[..., 1], means, atol=1e-10)
    np.testing.assert_allclose(found.measures[..., 1], means, atol=1e-3)
    np.testing.assert_allclose(
        one_step(found.start, found.measures, loop)[..., 1], means, atol=1e-3
    )


@pytest.mark.parametrize("accumulate", [False, True])
def test_the_compiled_loop_draws_as_the_general_one_does(accumulate):
    loop = Loop(Curation(PHASES, 0.1), GROUPS, 5, 40, 25, accumulate=accumulate)
    kernel = table_kernel.Kernel(Baseline(TABLE, loop, True), loop)
    fast = [kernel.run(replace(loop, seed=seed)) for seed in range(2000)]
    slow = [trajectory(replace(loop, seed=seed)) for seed in range(250)]
    for measure in (
        lambda c: c.measures[-1, 0, 1],
        lambda c: c.measures[-1, 2, 4],
        lambda c: c.distinct[-1],
        lambda c: c.noise[1, 1],
    ):
        assert stats.ks_2samp([*map(measure, fast)], [*map(measure, slow)]).pvalue > 0.002
    longer = replace(loop, rounds=9)
    assert (trajectory(longer, compiled=True).measures[:6] == fast[0].measures).all()
    assert (trajectory(longer).measures[:6] == slow[0].measures).all()


@pytest.mark.parametrize(("n", "p"), [(20, 0.3), (1000, 0.2), (1000, 0.97), (10**9, 0.4)])
def test_compiled_counts_are_binomial(n, p):
    rng, counts = np.random.default_rng(1), np.zeros((20_000, 2), np.int64)
    for row in counts:
        table_kernel._add_counts(rng, n, np.arange(2), np.array([p, 1 - p]), row)
    law = stats.binom(n, p)
    places = law.cdf(counts[:, 0]) - rng.random(len(counts)) * law.pmf(counts[:, 0])
    assert (counts.sum(axis=1) == n).all() and stats.kstest(places, "uniform").pvalue > 0.002


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    ("real_share", "accumulate", "held"), [(0, False, False), (0.01, False, True), (0, True, True)]
)
def test_real_data_and_earlier_picks_hold_a_basin(compiled, real_share, accumulate, held):
    loop = Loop(Curation(PHASES, real_share), GROUPS, 3, 200, 200, accumulate=accumulate)
    assert list(trajectory(loop, compiled=compiled).held) == [held] * 3


def test_a_prompt_that_was_not_drawn_holds_its_basins():
    table = TABLE._replace(prompt=np.arange(12) % 6)
    assert trajectory(Loop(Curation(PHASES), GROUPS, 1, 1, 1), TableLearner(table)).held[0]


def test_a_group_is_lost_from_the_first_round_of_its_last_absence():
    masses = [[0.1, 0, 0.2, 0, 0], [0, 0], [0, 0.1]]
    assert [audit.lost_at(np.array(each)) for each in masses] == [3, 0, None]


class Judges(Curator):
    """Two judges who are not among the measured groups. Of two rows, both prefer the later."""

    def chances(self, scores, t, log_ratios):
        return np.diff(np.exp(scores.log_p0).cumsum() ** 2, prepend=0)

    def curate(self, batch, chances, n, t, rng):
        rejected, chosen = np.sort(rng.choice(len(chances), (2, n), p=batch.times / batch.size), 0)
        return Curated(batch, chosen, np.ones(n, int), rejected, rng.integers(2, size=n))


def test_another_curator_can_hand_pairs_to_the_learner_while_the_same_groups_are_measured():
    seen = []

    class Watching(TableLearner):
        def learn(self, curated, rng):
            seen.append(curated)
            return super().learn(curated, rng)

    loop = Loop(Curation(PHASES), GROUPS, 12, 500, 300)
    rounds = list(Retraining(Watching(TABLE), None, loop, curator=Judges))
    (first,) = seen[0]
    assert len(seen) == 12 and rounds[0].picked.sum() == 300
    assert (first.chosen >= first.rejected).all() and set(first.curator) == {0, 1}
    assert (rounds[0].measures[:, :3] == trajectory(loop).measures[0, :, :3]).all()
    last_row = TABLE.rewards[:, -1] - TABLE.rewards @ np.exp(TABLE.log_p0)
    assert rounds[-1].measures[:, 1] == pytest.approx(last_row)
