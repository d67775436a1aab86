"""Corrected gains for many prompts with few replies, by seeded simulation."""

from itertools import islice

import numpy as np
import pytest
from scipy.special import log_ndtr, ndtr, ndtri

from tracker.engine.groups import choice, dynamics, few_replies, intervals, sample_check, subsets
from tracker.engine.groups.params import Curation, Group, Scores
from tracker.engine.groups.pools import Population, expected
from tracker.engine.paired import Gains

# Each shape turns a normal draw, and a prompt's own uniform draw, into a score.
SHAPES = {
    "normal": lambda z, u: z,
    "spread differs by prompt": lambda z, u: z * np.exp(ndtri(u) / 2),
    "skewed": lambda z, u: log_ndtr(z),
    "bounded": lambda z, u: ndtr(z),
    "ratings": lambda z, u: np.clip(np.round(3 + z + 0.6 * ndtri(u)), 1, 5),
    "right or wrong": lambda z, u: 1.0 * (z > ndtri(u)),
    "bimodal": lambda z, u: z + 3 * np.tanh(8 * z),
}
# The angles between the groups' tastes, and their shares.
INDEPENDENT, OPPOSED = ((0, 90), (0.7, 0.3)), ((0, 143), (0.7, 0.3))
THREE = (0, 55, 200), (0.5, 0.3, 0.2)


def scores(shape, tastes, z, u):
    angles = np.radians(tastes[0])
    return shape(np.c_[np.cos(angles), np.sin(angles)] @ z, u)


def population(rewards, prompt, temperature=1, log_p0=None):
    log_p0 = np.zeros(prompt.size) if log_p0 is None else log_p0
    start = log_p0 - np.logaddexp.reduce(log_p0)
    return Population(Scores(rewards, start, prompt), [Group("sd")] * len(rewards), temperature)


def table(shape, tastes, rng, prompts=500, replies=8, temperature=1):
    prompt = np.repeat(range(prompts), np.resize(replies, prompts))
    z, u = rng.normal(size=(2, prompt.size)), rng.random(prompts)[prompt]
    return population(scores(shape, tastes, z, u), prompt, temperature)


def curation_of(tastes, **keys):
    return Curation(((0, tastes[1]),), **keys)


def true_gains(shape, tastes, curation, temperature=1, side=120, prompts=30, reach=9):
    """The gains at steps 1 to 5, on a grid of replies that reaches far into the tails."""
    line = np.linspace(-reach, reach, side)
    z = np.array([[0.96, 0.28], [-0.28, 0.96]]) @ np.reshape(np.meshgrid(line, line), (2, -1))
    prompt, z = np.repeat(range(prompts), side**2), np.tile(z, prompts)
    rewards = scores(shape, tastes, z, (prompt + 0.5) / prompts)
    world = population(rewards, prompt, temperature, -np.square(z).sum(axis=0) / 2)
    walk, (pool,) = islice(dynamics.walk(world.pools, curation), 1, 6), world.pools
    return np.array([world.gain(pool.weight @ expected(pool.gaps, x.p)) for (x,) in walk])


def covers(found, truth):
    low, high = found.ends()
    return (low <= truth[: len(low)]) & (truth[: len(low)] <= high)


@pytest.fixture
def quick(monkeypatch):
    """Fewer deals and draws, which only adds noise that the intervals must allow for."""
    monkeypatch.setattr(intervals, "_MOST_DRAWS", 20)
    monkeypatch.setattr(subsets, "_MOST_DEALS", 2)


@pytest.mark.parametrize("name", SHAPES)
def test_500_prompts_of_8_replies_get_two_steps_whose_intervals_cover(name, quick):
    rng, covered = np.random.default_rng(0), []
    for tastes in INDEPENDENT, OPPOSED:
        truth = true_gains(SHAPES[name], tastes, curation := curation_of(tastes))
        tables = (table(SHAPES[name], tastes, rng) for _ in range(13))
        found = [few_replies.forecast(each, curation, 2) for each in tables]
        assert {len(each.gains) for each in found} == {2}
        covered += [covers(each, truth) for each in found]
        widths = np.median([np.ptp(each.ends(), axis=0) for each in found], axis=0).max(axis=1)
        assert widths[0] < 0.5 and widths[1] < (2.5 if "spread" in name else 1.3)
        assert np.median([each.gains for each in found], 0) == pytest.approx(truth[:2], abs=0.2)
    assert np.mean(covered, axis=0).min() >= 0.92


@pytest.mark.parametrize("replies", [4, 16, 32, (3, 5, 8, 9, 14)])
@pytest.mark.parametrize("name", ["normal", "spread differs by prompt", "ratings"])
def test_intervals_cover_up_to_the_horizon_with_other_numbers_of_replies(name, replies, quick):
    rng, curation = np.random.default_rng(0), curation_of(THREE)
    truth = true_gains(SHAPES[name], THREE, curation, 2)
    prompts = 100 if replies == 4 else 50  # 50 prompts of 4 are often too few for any interval
    tables = (table(SHAPES[name], THREE, rng, prompts, replies, 2) for _ in range(25))
    found = [few_replies.forecast(each, curation, 5) for each in tables]
    covered = [covers(each, truth)[-1] for each in found if each]
    assert np.mean(covered) >= 0.92
    assert len(covered) >= 20


@pytest.mark.parametrize(
    "keys",
    [
        *({"rule": rule} for rule in ("mean", "pooled", "maxmin", "nash")),
        *({"kl": 0.5}, {"real_share": 0.3}, {"k": 4}, {"k": 2, "choice": "best"}),
    ],
    ids=str,
)
def test_intervals_and_paired_differences_cover_under_other_curations(keys, quick):
    rng, shape = np.random.default_rng(0), SHAPES["normal"]
    curations = curation_of(OPPOSED, **keys), curation_of(OPPOSED)
    ours, theirs = (true_gains(shape, OPPOSED, each, 2, 44, 1, 6)[:2] for each in curations)
    covered = []
    for _ in range(25):
        own = table(shape, OPPOSED, rng, 100, temperature=2)
        first, second = (paired(own, each) for each in curations)
        ends = [first.interval(), first.minus(second).interval()]
        pairs = zip(ends, [ours, ours - theirs], strict=True)
        covered.append([(low <= truth) & (truth <= high) for (low, high), truth in pairs])
    assert np.mean(covered, axis=(0, 2, 3)).min() >= 0.92
    assert np.ptp(ends[0], axis=0).max() < 0.6


def paired(table, curation, steps=2):
    found = sample_check.supported(table, curation, steps)
    return Gains.stored(*np.moveaxis(list(found.gains.values()), -1, 0), found.replicates)


@pytest.mark.parametrize(("prompts", "replies"), [(1, 500), (1, 3000), (6, 300)])
def test_paired_differences_on_many_replies_cover_and_gain_from_the_pairing(
    prompts, replies, quick
):
    rng, shape, covered, narrower = np.random.default_rng(0), SHAPES["bounded"], [], []
    curations = curation_of(INDEPENDENT, kl=0.3), curation_of(INDEPENDENT)
    ours, theirs = (true_gains(shape, INDEPENDENT, each, 2, prompts=1)[:1] for each in curations)
    for _ in range(40):
        own = table(shape, INDEPENDENT, rng, prompts, replies, 2)
        first, second = (paired(own, each, 1) for each in curations)
        low, high = first.minus(second).interval()
        covered.append((low <= ours - theirs) & (ours - theirs <= high))
        narrower.append((high - low) / np.ptp(second.interval(), axis=0))
    assert np.mean(covered, axis=0).min() >= 0.92 and np.median(narrower) < 1


@pytest.mark.parametrize(
    "shape",
    [lambda z, u: z * (1 + z**2 / 8), lambda z, u: np.exp(z / 2), lambda z, u: -log_ndtr(-z)],
    ids=["symmetric", "log-normal", "exponential"],
)
def test_a_tail_with_no_finite_gain_leaves_the_interval_open(shape):
    own = table(shape, INDEPENDENT, np.random.default_rng(0))
    low, high = few_replies.forecast(own, curation_of(INDEPENDENT), 5).ends()
    assert len(low) == 2 and (low > 0).all() and np.isposinf(high).all()
    bounded = few_replies.forecast(own, curation_of(INDEPENDENT, k=2), 2)
    assert np.isfinite(bounded.ends()).all()


def test_a_low_temperature_gives_no_interval_that_misses():
    """The model sits on each prompt's best reply, so the table cannot show how far it would go."""
    lone = (0,), (1.0,)
    own = table(SHAPES["normal"], lone, np.random.default_rng(0), temperature=0.1)
    assert covers(few_replies.forecast(own, curation_of(lone), 2), np.array([[10], [20]])).all()


def test_the_order_of_rows_and_the_units_change_nothing():
    rng, curation = np.random.default_rng(0), curation_of(OPPOSED)
    own = table(SHAPES["ratings"], OPPOSED, rng, 60, (5, 8, 12))
    order, (rewards, _, prompt, *_) = rng.permutation(own.scores.prompt.size), own.scores
    other = population(rewards[:, order] * [[4], [0.5]] + 7, rng.permutation(60)[prompt[order]])
    first, second = (few_replies.forecast(each, curation, 2) for each in (own, other))
    assert first.replicates == pytest.approx(second.replicates)
    assert first.ends() == pytest.approx(second.ends())


def test_prompts_with_under_four_replies_are_left_out_unless_they_are_most_of_the_table():
    rng, curation = np.random.default_rng(0), curation_of(INDEPENDENT)
    some, most = (table(SHAPES["bounded"], INDEPENDENT, rng, 120, n) for n in [(1, 8), (3, 3, 4)])
    assert few_replies.forecast(some, curation, 2).prompts == 60
    assert few_replies.forecast(most, curation, 2) is None


def test_the_divergence_from_the_start_is_corrected_too():
    lone = (0,), (1.0,)
    own = table(SHAPES["normal"], lone, np.random.default_rng(0), 3000, temperature=2)
    found = few_replies.forecast(own, curation_of(lone), 2)
    assert found.divergences == pytest.approx([0.5**2 / 2, 1 / 2], rel=0.08)


@pytest.mark.parametrize("k", [2, 5, 300])
@pytest.mark.parametrize("temperature", [0.03, 1])
def test_many_small_prompts_choose_among_k_as_each_does_alone(k, temperature):
    rng = np.random.default_rng(0)
    (pool,) = table(SHAPES["normal"], INDEPENDENT, rng, 20, 6, temperature).pools
    log_p = np.log(rng.dirichlet(np.full(6, 0.2), 20))
    among = choice.AmongK(pool, k)
    alone = [[x.log_H(p, k) for x in each] for each, p in zip(among._rules, log_p, strict=True)]
    assert among.log_H(log_p) == pytest.approx(np.array(alone), abs=1e-9)


@pytest.mark.parametrize("rule", ["own", "maxmin", "pooled"])
def test_a_reward_that_never_varies_has_no_gain_and_harms_no_other(rule):
    own = table(SHAPES["bounded"], OPPOSED, np.random.default_rng(0), 60, (4, 6))
    rewards = np.vstack([own.scores.rewards, np.ones(own.scores.log_p0.size)])
    three = Population(own.scores._replace(rewards=rewards), [Group("sd"), Group("sd"), Group()], 3)
    found = sample_check.supported(three, Curation(((0, (0.6, 0.4, 0.0)),), rule=rule), 1)
    assert np.isfinite(found.gains[1][:2]).all() and np.isnan(found.gains[1][2]).all()


def test_real_data_alone_gains_nothing_and_a_schedule_is_followed():
    own = table(SHAPES["bounded"], INDEPENDENT, np.random.default_rng(0), 200, temperature=2)
    assert not few_replies.forecast(own, curation_of(INDEPENDENT, real_share=1), 3).ends().any()
    in_turn = Curation(((0, (1.0, 0.0)), (1, (0.0, 1.0))))
    truth = true_gains(SHAPES["bounded"], INDEPENDENT, in_turn, 2, prompts=1)
    assert covers(few_replies.forecast(own, in_turn, 3), truth).all()
