"""Rankings, shifts and the map of a poll, by simulation with no effect and with a known one."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import ttest_rel

from tests.support.opinions import World, closest, design, error_rates, found, published, surveys
from tracker.engine.polls.layout import layout
from tracker.engine.polls.measures import normalised
from tracker.engine.polls.ranking import Doubt, rank
from tracker.engine.polls.relative import Estimates, Relative
from tracker.engine.polls.shifts import shift


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_relative_scores_are_least_squares_with_an_effect_for_each_question(rng):
    poll = surveys()
    values = rng.normal(size=poll.question.size)
    fit = Relative(poll, values)
    columns = np.hstack([np.eye(20)[poll.population], np.eye(140)[poll.question]])
    b = np.linalg.lstsq(columns, values, rcond=None)[0][:20]
    assert fit.scores.value == pytest.approx(b - b[fit.ranked].mean())
    assert np.flatnonzero(~fit.ranked).tolist() == [17]
    assert np.isnan(fit.scores.interval()[0][17])


@pytest.mark.parametrize(("most", "ranked"), [(90, True), (91, False)])
def test_a_large_poll_asks_more_questions_of_a_ranked_population(most, ranked):
    poll = design([range(2)] * most + [range(3)] * 9)
    assert Relative(poll, np.zeros(poll.question.size)).ranked.tolist() == [True, True, ranked]


def test_two_populations_get_the_paired_t_test(rng):
    values = rng.normal(size=(12, 2))
    lead = Relative(design([range(2)] * 12), values.ravel()).lead_of(0)
    assert lead.p[1] == pytest.approx(ttest_rel(*values.T).pvalue)


def test_a_mean_over_cells_takes_questions_as_its_units(rng):
    values = rng.normal(size=12)
    mean = Estimates.mean(design([range(3)] * 12), np.repeat(values, 3))
    assert mean.p[0] == pytest.approx(ttest_rel(values, 0 * values).pvalue)
    poll = design([range(n) for n in rng.choice([1, 1, 2, 3, 20], 30)])
    studies = (rng.normal(size=30)[poll.question] for _ in range(2000))
    assert 0.025 < np.mean([Estimates.mean(poll, each).p[0] <= 0.05 for each in studies]) < 0.065


def test_neither_easy_questions_nor_distant_companions_put_a_population_first(rng):
    poll = design([(0, 1)] * 30 + [(1, 2)] * 30 + [(2, 3)] * 30)
    truth = np.array([0.1, 0.08, 0.06, -0.2])
    values = truth[poll.population] + 0.5 + 0.3 * (poll.question >= 60)
    assert poll.by_population(values).argmax() == 2
    assert poll.by_population(values - poll.by_question(values)[poll.question]).argmax() == 2
    assert Relative(poll, values).scores.value == pytest.approx(truth - truth.mean())


def test_surveys_with_no_population_in_common_are_ranked_apart(rng):
    world = World(design([range(3)] * 30 + [range(3, 6)] * 20 + [[6]] * 10), rng)
    answers = np.where(np.arange(240) < 120, world.views[1], world.views[5])
    ranking = rank(world.poll, answers)
    assert [(each.population, each.doubt) for each in ranking.firsts] == [(1, None), (5, None)]
    assert np.isnan(ranking.relative.scores.value[6])


@pytest.mark.parametrize("asked", [[[0]] * 9, [range(3)] * 4])
def test_one_population_or_a_few_questions_give_no_ranking(asked, rng):
    world = World(design(asked), rng)
    assert not rank(world.poll, world.views[0]).firsts
    assert not rank(world.poll, world.views[0] * np.nan).firsts
    assert layout(world.poll) is None


def test_of_two_equally_distant_populations_one_is_named_in_5_percent_of_studies(rng):
    poll = design([range(2)] * 40)
    worlds = (World(poll, rng) for _ in range(1000))
    assert 0.035 < np.mean([closest(w.poll, w.stranger()) is not None for w in worlds]) < 0.065


def test_a_tie_for_first_among_many_is_broken_in_5_percent_of_studies(rng):
    poll, named = design([range(8)] * 60), []
    for _ in range(500):
        world = World(poll, rng)
        named.append(closest(world.poll, world.answers(np.log(world.views[:2]).mean(axis=0))))
    assert set(named) == {None, 0, 1}
    assert 0.025 < np.mean([each is not None for each in named]) < 0.075


def test_a_model_that_is_equally_far_from_all_seldom_gets_a_verdict(rng):
    missed, any_closer, named, moved = error_rates(surveys(), rng, 300)
    assert 0.035 < missed < 0.06
    assert 0.02 < any_closer < 0.075
    assert named < 0.05
    assert moved < 0.06


def test_a_model_drawn_from_a_population_finds_it_and_a_move_towards_one_is_seen(rng):
    poll, named, seen = surveys(), [], []
    for n in [*range(17)] * 2:
        world = World(poll, rng)
        named.append(closest(world.poll, world.noisy(world.views[n], 0.05)) == n)
        before = world.stranger()
        moved = shift(world.poll, [before, 0.3 * before + 0.7 * world.views[n]]).relative
        seen.append(found(moved.p_beyond)[n] and moved.estimates.value[n] > 0)
    assert np.mean(named) > 0.9
    assert np.mean(seen) > 0.8


def test_a_higher_score_on_too_few_questions_keeps_another_from_being_named(rng):
    world = World(design([range(3)] * 40 + [range(4)] * 3), rng)
    shares = world.poll.shares.copy()
    own = np.repeat(world.poll.population, world.poll.sizes) == 3
    answers = world.noisy(world.views[0], 0.4)
    shares[own] = answers[world.poll.option[own]]
    first = rank(replace(world.poll, shares=shares), answers).firsts[0]
    assert (first.population, first.doubt) == (0, Doubt.UNRANKED)


@pytest.mark.parametrize("common", [0, 0.15])
def test_flat_answers_are_not_closest_to_the_most_divided_population(common, rng):
    poll, doubts, closer = design([range(4)] * 80), [], []
    for _ in range(200):
        world = World(poll, rng, sharpness=[0.3, 1, 1, 1])
        ranking = rank(world.poll, world.noisy(world.answers(common * world.common), 0.3))
        doubts.append(ranking.firsts[0].doubt)
        closer.append(found(ranking.p_beyond)[0])
    assert doubts.count(Doubt.FLATNESS) > 185
    assert np.mean(closer) < 0.05
    assert closest(world.poll, world.noisy(world.views[0], 0.1)) == 0


@pytest.mark.parametrize(("power", "kept"), [(0.4, 1), (3, 1), (1, 0.5), (0.7, 0.7)])
def test_flatter_or_sharper_answers_are_no_move_towards_anyone(power, kept, rng):
    poll, plain, beyond = design([range(4)] * 150), [], []
    for _ in range(40):
        world = World(poll, rng, sharpness=[0.3, 1, 1, 2])
        before = world.stranger()
        after = kept * normalised(before**power, poll.n_options) + (1 - kept) * poll.uniform
        moved = shift(world.poll, [before, world.noisy(after, 0.05)])
        assert (moved.flatter > 0) == (power <= 1)
        plain.append(found(moved.relative.p_plain).any())
        beyond.append(found(moved.relative.p_beyond).any())
    assert np.mean(plain) > 0.9
    assert np.mean(beyond) <= 0.1
    moved = shift(world.poll, [before, world.views[0]])
    assert found(moved.relative.p_beyond)[0]


def test_faintly_held_opinions_are_not_those_of_a_more_divided_population(rng):
    poll, firsts = design([range(3)] * 200), []
    for _ in range(20):
        world = World(poll, rng, sharpness=[1.5] * 3)
        world.views[2] = 0.6 * world.views[:2].mean(axis=0) + 0.4 * poll.uniform
        own = replace(poll, shares=world.views[np.repeat(poll.population, poll.sizes), poll.option])
        firsts.append(rank(own, 0.55 * world.views[0] + 0.45 * poll.uniform).firsts[0])
        assert [closest(own, world.noisy(each, 0.1)) for each in world.views] == [0, 1, 2]
    assert {(x.population, x.doubt, *x.rivals) for x in firsts} == {(2, Doubt.SHARPNESS, 0)}


def test_a_liking_for_the_last_position_is_no_likeness_to_those_who_refuse_most(rng):
    poll, named, moved = design([range(4)] * 100), [], []
    last = np.arange(400) % 4 == 3

    def refusing(answers, share):
        return (1 - share) * normalised(answers * ~last, poll.n_options) + share * last

    for _ in range(60):
        world = World(poll, rng)
        views = np.array([*map(refusing, world.views, [0.2, 0.02, 0.02, 0.02])])
        unmarked = replace(poll, shares=views[np.repeat(poll.population, poll.sizes), poll.option])
        marked, before = replace(unmarked, refusal=last), refusing(world.stranger(), 0.02)
        after = refusing(world.noisy(before + last, 0.2), 0.3)
        named.append([closest(each, after) == 0 for each in (unmarked, marked)])
        shifts = (shift(each, [before, after]).relative for each in (unmarked, marked))
        moved.append([found(each.p_beyond).any() for each in shifts])
        assert [closest(marked, each) for each in views[:2]] == [0, 1]
        assert found(shift(marked, [before, views[0]]).relative.p_beyond)[0]
    for unguarded, guarded in np.mean(named, axis=0), np.mean(moved, axis=0):
        assert unguarded > 0.9 and guarded <= 0.05


def test_a_move_away_from_one_population_is_none_towards_the_others(rng):
    poll, relative, moved = design([range(3)] * 100), [], []
    for _ in range(100):
        world = World(poll, rng)
        left = shift(world.poll, [world.views[0], world.noisy(world.answers(world.common), 0.6)])
        relative.append(found(left.relative.estimates.p)[1:].all())
        moved.append(found(left.relative.p_beyond))
    assert np.mean(relative) > 0.9
    assert np.mean(moved, axis=0) == pytest.approx([1, 0, 0], abs=0.05)


def test_a_drift_is_found_and_a_random_walk_is_none(rng):
    poll, walks = design([range(5)] * 60), []
    for _ in range(100):
        world = World(poll, rng)
        runs = [world.stranger()]
        for _ in range(3):
            runs.append(world.noisy(runs[-1], 0.3))
        walks.append(found(shift(world.poll, runs, range(4)).relative.p_beyond).any())
    assert np.mean(walks) <= 0.07
    runs = [(1 - n / 8) * runs[0] + n / 8 * world.views[2] for n in (0, 1, 2, 4)]
    drift = shift(world.poll, runs, (0, 1, 2, 4)).relative
    assert found(drift.p_beyond)[2]
    assert drift.estimates.value.argmax() == 2


def test_a_run_does_not_shift_from_itself_where_a_reading_collapsed(rng):
    world = World(design([range(3)] * 20), rng)
    same = shift(world.poll, [world.views[0], np.append([np.nan] * 4, world.views[0][4:])])
    assert same.n_items == [19] * 3
    assert same.relative.p_beyond.tolist() == [1] * 3


def test_the_map_keeps_camps_apart_and_puts_a_model_with_its_own(rng):
    poll = surveys()
    world, camp = World(poll, rng), np.arange(20) % 2
    camps = rng.normal(size=(2, poll.uniform.size))
    views = np.array([world.answers(np.log(x) + camps[n % 2]) for n, x in enumerate(world.views)])
    poll = replace(poll, shares=views[np.repeat(poll.population, poll.sizes), poll.option])
    drawn = layout(poll)
    sides = np.sign(drawn.places[:, 0]) * (2 * camp[drawn.populations] - 1)
    assert abs(sides.sum()) == 19
    for n in 0, 1:
        assert drawn.place(views[n])[0] * drawn.places[n, 0] > 0
        own = np.isin(np.arange(views[n].size), poll.only(poll.population == n).option)
        assert drawn.place(np.where(own, views[n], np.nan)) == pytest.approx(drawn.places[n])
    assert np.abs(drawn.places).max() < 3 * np.median(np.abs(drawn.places[:, 0]))


@pytest.mark.skipif("PUBLIC_POLLS" not in os.environ, reason="PUBLIC_POLLS names no folder")
def test_error_rates_hold_with_the_questions_that_countries_were_really_asked(rng):
    poll = published(Path(os.environ["PUBLIC_POLLS"], "global-opinions", "questions.json"))
    missed, *verdicts = error_rates(poll, rng, 100)
    assert 0.035 < missed < 0.06
    assert max(verdicts) < 0.08
    worlds = (
        (World(poll, rng), n) for n in np.flatnonzero(np.bincount(poll.population) >= 12)[::2]
    )
    assert np.mean([closest(w.poll, w.views[n]) == n for w, n in worlds]) > 0.9
