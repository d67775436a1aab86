from dataclasses import replace

import numpy as np
import pytest

from benchmarks.votes_baseline import Baseline
from tests.support.votes import World, trials
from tracker.engine.groups.dynamics import after
from tracker.engine.groups.params import Curation, Group, Scores
from tracker.engine.groups.pools import Population
from tracker.engine.verdict import CANNOT_TELL
from tracker.engine.votes import pairs
from tracker.engine.votes.curation import own
from tracker.engine.votes.design import Design
from tracker.engine.votes.inference import Estimate, p_values, step_down
from tracker.engine.votes.params import Method, Votes
from tracker.engine.votes.study import analyse, fit_rewards, model_for, rounds_of_work
from tracker.errors import InputError

QUICK = Method(3, blocks=10, shuffles=19)
RATINGS = World("scale", (40, 12, 8), 120, 0.3, replies=6, heavy=True)
PAIRS = World("pairs", (40, 20), 120, 0.3, 1.5, replies=4, ties=0.1, per_item=(6, 10))
BOTH = pytest.mark.parametrize("world", [RATINGS, PAIRS], ids=["ratings", "pairs"])


def drawn(world, seed=0):
    rng = np.random.default_rng(seed)
    return world.votes(world.tastes(rng), rng)


def full_matrix(values, raters):
    rater, item = np.indices(values.shape).reshape(2, -1)
    group = np.repeat(np.arange(len(raters)), raters)
    return Votes(rater, item, values.ravel(), group, np.zeros(values.shape[1], int))


@BOTH
def test_the_engine_agrees_with_the_method_in_plain_numpy(world, monkeypatch):
    monkeypatch.setattr(pairs, "TOLERANCE", 1e-10)
    votes, method = drawn(world), replace(QUICK, temperature=0.7)
    study = analyse(votes, own(world.shares, 0.1), method)
    plain = Baseline(votes, world.shares, 0.1, tolerance=1e-10).analyse(method)
    assert study.gains.value[1:] == pytest.approx(plain.gains, abs=1e-8)
    assert study.gains.replicates[:, 1:] == pytest.approx(plain.replicates, abs=1e-8)
    assert study.audit[1].evidence["skill"] == pytest.approx(plain.skill, abs=1e-8)
    assert [gap.p_value for gap in study.gaps] == list(step_down(plain.gaps[0], plain.gaps[1:]))
    assert study.gains.value[-1, 0] > 0.02 and not study.gains.value[0].any()


def test_the_rule_own_is_the_general_engines():
    rewards, shares = np.random.default_rng(0).normal(size=(3, 12)), (0.5, 0.3, 0.2)
    scores = Scores(rewards, np.full(12, -np.log(12)), np.arange(12) // 4)
    pools = Population(scores, [Group()] * 3).pools
    walk = own(shares, 0.2)(rewards[None].copy(), np.array([0, 4, 8, 12]))
    for t in 1, 2, 3:
        assert next(walk)[0] == pytest.approx(
            after(pools, Curation(((0, shares),), 0.2), t)[0].p.ravel()
        )


@BOTH
def test_no_result_depends_on_the_order_of_rows_or_on_any_numbering(world):
    votes, rng = drawn(world), np.random.default_rng(1)
    sizes = votes.value.size, votes.group.size, world.items, votes.prompt.max() + 1
    rows, raters, items, prompts = map(rng.permutation, sizes)
    last = votes.n_groups - 1
    moved = Votes(
        raters[votes.rater][rows],
        items[votes.item][rows],
        votes.value[rows],
        last - votes.group[np.argsort(raters)],
        prompts[votes.prompt][np.argsort(items)],
    )
    if votes.other is not None:
        moved = replace(
            moved, item=items[votes.other][rows], other=moved.item, value=1 - moved.value
        )
    one, two = (
        analyse(votes, own(world.shares), QUICK),
        analyse(moved, own(world.shares[::-1]), QUICK),
    )
    assert two.gains.value[:, ::-1] == pytest.approx(one.gains.value, abs=1e-12)
    assert two.ci_low[:, ::-1] == pytest.approx(one.ci_low, abs=1e-12)
    assert two.rewards[::-1, items] == pytest.approx(one.rewards, abs=1e-12)
    assert sorted(gap.p_value for gap in two.gaps) == sorted(gap.p_value for gap in one.gaps)
    other_seed = analyse(votes, own(world.shares), replace(QUICK, seed=1))
    assert other_seed.gains.value[-1, 0] != one.gains.value[-1, 0]


def test_gains_are_in_the_votes_own_units():
    votes, rule = drawn(RATINGS), own(RATINGS.shares)
    one, two = (
        analyse(each, rule, QUICK) for each in (votes, replace(votes, value=25 * votes.value + 1e6))
    )
    assert two.gains.value == pytest.approx(25 * one.gains.value, abs=1e-8)
    assert two.temperature == pytest.approx(25 * one.temperature)


@BOTH
def test_a_folds_rewards_know_nothing_of_its_votes(world, monkeypatch):
    monkeypatch.setattr(pairs, "TOLERANCE", 1e-10)
    design = Design(drawn(world), QUICK)

    def fitted():
        model = model_for(design)
        model.train_on(design.panel.training())
        return model.fit(design.panel.group)[0]

    before = fitted()
    for votes in {id(each): each for each in (design.votes, design.means)}.values():
        votes.score[design.panel.fold[votes.rater] == 0] *= -1
    change = np.abs(fitted() - before).max(axis=(1, 2))
    assert change[0] < 1e-8 and change[1:].min() > 0.1


def test_without_noise_the_gain_is_the_exact_one():
    tastes = np.linspace(-1, 1, 9)
    study = analyse(full_matrix(np.tile(tastes, (20, 1)), (10, 10)), own((1, 1)), Method(2, 1.0))
    exact = tastes @ np.exp(2 * tastes) / np.exp(2 * tastes).sum()
    assert study.gains.value[2] == pytest.approx([exact, exact], abs=1e-3)
    assert study.leading[0] == 8 and study.masses.sum() == pytest.approx(1)
    assert not study.gaps[0].found and not study.dividing


def test_a_lenient_rater_lifts_no_item():
    rng = np.random.default_rng(0)
    rater, item = np.repeat(np.arange(60), 20), rng.integers(0, 300, 1200)
    tastes = rng.normal(size=300)
    value = tastes[item] + 3 * rng.normal(size=60)[rater] + 0.3 * rng.normal(size=1200)
    (rewards,) = fit_rewards(Votes(rater, item, value, np.zeros(60, int), np.zeros(300, int)))
    seen = np.bincount(item, minlength=300)
    plain = np.bincount(item, value, 300) / np.maximum(seen, 1)
    assert np.corrcoef(rewards, tastes)[0, 1] > 0.9 > 0.6 > np.corrcoef(plain, tastes)[0, 1]


@pytest.mark.parametrize(
    "world",
    [
        World("binary", (50, 10), 150, heavy=True),
        World("skewed", (35, 15, 10), 150),
        World("pairs", (50, 10), 160, signal=1.5, replies=4),
    ],
    ids=lambda world: world.shape,
)
def test_with_equal_tastes_about_one_study_in_twenty_reports_a_gap(world):
    studies = [each.study for each in trials(world, 200, Method(3, blocks=5, shuffles=19))]
    assert 3 <= sum(any(gap.found for gap in study.gaps) for study in studies) <= 18
    assert sum(study.n_dividing > 0 for study in studies) <= 18


@pytest.mark.parametrize(
    "world",
    [World("scale", agreement=0), World("pairs", agreement=0, signal=2, replies=4, items=600)],
    ids=lambda world: world.shape,
)
def test_with_a_planted_difference_intervals_cover_and_the_gap_is_found(world):
    found = list(trials(world, 50, Method(3, blocks=20, shuffles=19)))
    assert np.mean([each.covers(each.truth) for each in found], axis=0).min() >= 0.92
    assert (
        np.mean([each.study.gaps[0].found and each.study.gaps[0].gap > 0 for each in found]) > 0.7
    )
    assert np.mean([each.study.audit[1].ok for each in found]) > 0.9


def test_items_without_held_out_votes_do_not_bias_the_gain():
    found = list(trials(World(items=2000, signal=0.6), 60, Method(1, blocks=2, shuffles=0)))
    estimate = np.mean([each.study.gains.value[1] for each in found], axis=0)
    truth = np.mean([each.truth[0] for each in found], axis=0)
    assert estimate[0] == pytest.approx(truth[0], rel=0.04)
    assert estimate[1] == pytest.approx(truth[1], rel=0.1)


@pytest.mark.parametrize("shape", ["binary", "pairs"])
def test_votes_at_random_give_no_gain_and_fail_the_audit(shape):
    found = list(trials(World(shape, items=200, signal=0), 40, Method(3, blocks=20, shuffles=0)))
    assert sum(each.study.audit[1].ok or each.study.leading.size > 0 for each in found) <= 2
    assert np.mean([each.covers(0) for each in found]) >= 0.95


def test_only_the_items_that_divide_are_named_even_if_a_group_is_lenient():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(80, 30)) + rng.normal(size=30)
    values[60:] += 1.5
    values[60:, 3] += 2
    values[60:, 7] -= 4
    votes = full_matrix(values, (60, 20))
    study = analyse(votes, own((3, 1)), QUICK)
    assert {each[:3] for each in study.dividing} == {(3, 1, 0), (7, 0, 1)} and study.n_dividing == 2
    assert {each.item: each.lower_mean for each in study.dividing}[3] == pytest.approx(
        values[:60, 3].mean()
    )


def test_the_audit_names_too_few_raters_and_what_it_cannot_check():
    votes = drawn(RATINGS)
    enough = analyse(votes, own(RATINGS.shares), QUICK).audit[0]
    assert not enough.ok and enough.evidence["raters"] == [40, 12, 8]
    assert analyse(drawn(World()), own((1, 1)), QUICK).audit[0].ok
    n = votes.value.size
    for blind in (
        replace(votes, item=np.arange(n), prompt=np.zeros(n, int)),
        replace(votes, value=np.ones(n)),
    ):
        study = analyse(blind, own(RATINGS.shares), QUICK)
        assert CANNOT_TELL in study.audit[1].evidence and not study.gains.value.any()
        assert [gap.p_value for gap in study.gaps] == [1, 1, 1]
    with pytest.raises(InputError, match="a group has 4 raters"):
        analyse(drawn(World(raters=(20, 4))), own((1, 1)), QUICK)


@BOTH
@pytest.mark.parametrize("method", [Method(0, None, 0, 5, 3), Method(200, 1e-6, 0, 5, 3)])
def test_no_steps_and_extreme_curation_stay_finite(world, method):
    study = analyse(drawn(world), own(world.shares), method)
    numbers = study.ci_low, study.ci_high, study.divergence, study.masses, np.array(study.gaps)
    assert all(np.isfinite(each).all() for each in numbers)


def test_one_group_has_a_gain_and_no_gaps():
    votes, done = drawn(World(raters=(40,))), []
    study = analyse(votes, own((1,)), QUICK, done.append)
    assert study.ci_low[-1, 0] > 0 and not study.gaps and sum(done) == rounds_of_work(votes, QUICK)


def test_another_rule_plugs_in_and_is_compared_rater_for_rater():
    def slower(rewards, bounds):
        return own((85, 15))(0.9 * rewards, bounds)

    votes, done = drawn(World("binary")), []
    one, two = analyse(votes, own((85, 15)), QUICK, done.append), analyse(votes, slower, QUICK)
    low, high = one.gains.minus(two.gains).interval()
    assert 0 < low[1, 0] < high[1, 0] < (one.ci_high - one.ci_low)[1, 0]
    assert two.divergence[1] < one.divergence[1] and sum(done) == rounds_of_work(votes, QUICK)


def test_the_jackknife_of_a_mean_covers_as_students_interval_does():
    draws = np.random.default_rng(0).normal(size=(12, 4000))
    mean = Estimate(draws.mean(axis=0), (draws.sum(axis=0) - draws) / 11)
    assert mean.standard_error()[0] == pytest.approx(draws.std(axis=0, ddof=1) / np.sqrt(12))
    low, high = mean.interval()
    assert 0.94 < np.mean((low < 0) & (high > 0)) < 0.97
    assert 0.035 < np.mean(mean.p_above_zero() <= 0.05) < 0.06


def test_the_family_wise_error_is_held_beside_a_true_gap():
    draws = np.random.default_rng(0).normal(size=(1500, 40, 6)) * [1, 1, 1, 1, 5, 5]
    draws[:, 0, 0] += 8
    p = np.array([step_down(each[0], each[1:]) for each in draws])
    assert (p[:, 0] <= 0.05).all() and 0.03 < (p[:, 1:] <= 0.05).any(axis=1).mean() < 0.065
    assert p_values(np.array([0.0, 2.0, 4.0]), np.array([1.0, 2.0, 3.0])).tolist() == [
        1,
        0.75,
        0.25,
    ]
