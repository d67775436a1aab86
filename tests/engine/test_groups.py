"""Properties of the engine for any number of groups, on seeded random landscapes."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.special import log_softmax

from tracker.engine.groups import choice, study
from tracker.engine.groups.limit import limit_of
from tracker.engine.groups.params import Curation, Group, Scores
from tracker.engine.groups.pools import Population
from tracker.engine.groups.scores import scores_of
from tracker.engine.landscapes.params import FiniteK, Params, Samples, Start
from tracker.engine.landscapes.shapes import Quadratic, Scored
from tracker.engine.landscapes.study import Study

SEEDS = range(12)
WAYS = [{}, {"real_share": 0.2}, {"k": 3}, {"k": 4, "choice": "best"}]


def drawn(seed, groups=3, prompts=0):
    rng = np.random.default_rng(seed)
    n = rng.integers(4, 40)
    rewards = np.round(rng.normal(size=(groups, n)) * rng.choice([0.5, 2, 6]), 1)  # some tie
    prompt = np.unique(rng.integers(prompts, size=n), return_inverse=True)[1] if prompts else None
    return Scores(rewards, log_softmax(rng.normal(size=n)), prompt), rng.dirichlet(np.ones(groups))


def run(scores, shares, steps=12, group=None, **keys):
    population = Population(scores, [group or Group(eps=0.55)] * len(shares))
    return study.run(population, Curation(((0, tuple(shares)),), **keys), steps), population


def measures(result):
    """Masses, gaps and variances, by step and group."""
    masses, gaps, variances = map(np.array, zip(*result.evolution.recorded.values(), strict=True))
    return np.stack([masses[:, :-1], gaps, variances])


def same(x, y, absolute=1e-12):
    np.testing.assert_allclose(x, y, rtol=1e-9, atol=absolute)


def pair_cases():
    for seed in SEEDS:
        scores, shares = drawn(seed, 2)
        samples = Samples(str(seed), *scores.rewards, np.exp(scores.log_p0))
        yield Params(Scored(samples, 0.55), shares[0], Start("own"), steps=40)
        yield Params(Scored(samples, 0.55), shares[0], Start("own"), steps=6, finite_k=FiniteK(3))
    # A mass of e^-1800 takes over; Z underflows; one group has no say.
    yield Params(Quadratic(60, half_width=40, n=801), 0.3, Start("gaussian", -30, 1), steps=30)
    yield Params(Quadratic(4, n=401), 0.3, Start("gaussian", 9, 0.3), 0.02, steps=30)
    yield Params(Quadratic(4, n=401), 1.0, steps=30)


@pytest.mark.parametrize("params", list(pair_cases()))
def test_two_groups_equal_the_kernels_for_two(params):
    study_of_two = Study()
    pair = study_of_two.run(params).base
    groups = [Group(eps=params.shape.eps)] * 2
    population = Population(scores_of(params.shape, params.start), groups, params.temperature)
    curation = Curation(((0, (params.q, 1 - params.q)),), k=params.finite_k and params.finite_k.k)
    result = study.run(population, curation, params.steps)
    (masses, gaps, variances), trace = measures(result), pair.trajectory.trace()
    same(masses, trace[:, [1, 2]])
    same((gaps + population.level) / params.temperature, trace[:, [6, 8]], 1e-10)
    same(variances / params.temperature**2, trace[:, [7, 9]], 1e-10)
    if pair.limit and pair.limit.masses:
        same(result.limit.masses, pair.limit.masses, 1e-9)
    if means := study_of_two.limit_means(params):
        same(result.limit.gains, (means - trace[0, [6, 8]]) / np.sqrt(trace[0, [7, 9]]), 1e-8)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seed", SEEDS)
def test_splitting_or_reordering_the_groups_changes_nothing(seed, way):
    scores, shares = drawn(seed, prompts=seed % 3)
    whole, _ = run(scores, shares, **way)
    order = [2, 0, 1, 0]
    parts = shares[order] * [1, 0.25, 1, 0.75]
    split, _ = run(scores._replace(rewards=scores.rewards[order]), parts, **way)
    same(measures(split), measures(whole)[..., order])
    if whole.limit:
        same(split.limit.masses, whole.limit.masses[[*order, 3]], 1e-8)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seed", SEEDS[:4])
def test_a_prompts_level_changes_no_mass_or_gain(seed, way):
    scores, shares = drawn(seed, prompts=3)
    shifted = scores._replace(rewards=scores.rewards + 64.0 * (scores.prompt == 1))
    first, second = (
        run(s, shares, group=Group("sd", top=0.3), **way)[0] for s in (scores, shifted)
    )
    same(measures(first), measures(second))


@pytest.mark.parametrize("s", [0, 0.1])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_limit_is_certified_and_long_iteration_reaches_it(seed, s):
    scores, shares = drawn(seed, 2 + seed % 4)
    result, population = run(scores, shares, 0, real_share=s)
    limit = limit_of(population.pools[0], Curation(((0, tuple(shares)),), s)).p[0]
    U, p0 = np.exp(scores.rewards), np.exp(scores.log_p0)
    W = (shares / (U @ limit)) @ U
    assert result.excess < 1e-9 and ((1 - s) * W).max() < 1 + 1e-9
    same(s * p0 + (1 - s) * limit * W, limit, 1e-10)
    p = p0
    for _ in range(6000):
        p = s * p0 + (1 - s) * p * ((shares / (U @ p)) @ U)
    np.testing.assert_allclose(np.log(U @ p), np.log(U @ limit), atol=2e-3)


def test_the_limit_on_plateaus_has_its_closed_form():
    c, shares = 0.1, np.array([0.5, 0.3, 0.15, 0.05])
    result, _ = run(Scores(np.log(c) * (1 - np.eye(4)), np.log(np.full(4, 0.25))), shares, 0)
    same(result.limit.masses, [*(shares[:3] / 0.95 * (1 + 2 * c) - c) / (1 - c), 0, 0])


@pytest.mark.parametrize("way", ["bradley_terry", "best"])
@pytest.mark.parametrize("seed", SEEDS)
def test_enough_real_data_keeps_the_model_near_its_start(seed, way):
    result, _ = run(*drawn(seed, prompts=seed % 3), k=3, real_share=0.7 + seed / 50, choice=way)
    claim = result.claims["stays_near_start"]
    assert claim.status == "holds" and claim.margin > 0


def test_dynamics_that_stray_violate_the_claim(monkeypatch):
    scores = Scores(np.array([[0.0, 30.0]]), np.log([1 - 1e-9, 1e-9]))
    keys = {"k": 2, "real_share": 0.6}
    assert run(scores, [1.0], **keys)[0].claims["stays_near_start"].status == "holds"
    among_all = lambda pool, curation: choice.choice_on(pool, replace(curation, k=None))  # noqa: E731
    monkeypatch.setattr("tracker.engine.groups.own_rule.choice_on", among_all)
    claim = run(scores, [1.0], **keys)[0].claims["stays_near_start"]
    assert claim.status == "violated" and claim.margin < -1


def test_a_top_basin_takes_tied_rows_only_if_they_belong_to_that_share():
    def basin(rewards, prompt=None, p0=None):
        log_p0 = log_softmax(np.log(p0 or np.ones(len(rewards))))
        scores = Scores(np.array([rewards], float), log_p0, prompt)
        return run(scores, [1.0], 0, Group(top=0.1))[0].evolution.recorded[0].masses[0]

    same(basin([5] * 8 + [1] * 92), 0.08)
    same(basin([5, 1], p0=[0.08, 0.92]), 0.08)
    same(basin([5] * 2 + [4] * 10 + [1] * 88), 0.12)
    same(basin([5] * 2 + [4] * 30 + [1] * 68), 0.02)
    same(basin([5] * 40 + [1] * 60), 0.4)
    same(basin(range(100)), 0.1)
    same(basin([5, 1, 1, 1] + [1] * 4, np.repeat([0, 1], 4)), 1 / 8)
    same(basin([3] * 10), 1)


@pytest.mark.parametrize("way", ["bradley_terry", "best"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_samples_first_choice_is_the_mean_over_all_sets_of_different_rows(seed, way):
    rng = np.random.default_rng(seed)
    n, k = rng.integers(1, 9), rng.integers(2, 6)
    rewards = np.round(rng.normal(size=n)) * rng.choice([0.5, 3, 100])
    sets, right = list(map(list, combinations(range(n), min(k, n)))), np.zeros(n)
    for rows in sets:
        gaps = rewards[rows] - rewards[rows].max()
        odds = gaps == 0 if way == "best" else np.exp(gaps)
        right[rows] += odds / odds.sum() / len(sets)
    scores = Scores(rewards[None], log_softmax(np.zeros(n)))
    result, _ = run(scores, [1.0], 1, k=k, choice=way, distinct=True)
    same(result.evolution.last[0].p[0], right, 1e-8)
