"""Bands, held to learners whose truth is known, and the intervals of their scores."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.known_learners import Descending, Known, Shifting, loop_of, run, scores
from tracker.engine.groups.params import Group
from tracker.engine.retraining import scoring
from tracker.engine.retraining.baseline import MASS, MEAN
from tracker.engine.retraining.forecast import ideal_line
from tracker.engine.retraining.learner import Batch

COVERED, WIDTH, ERROR, NO_CHANGE, IDEAL = range(5)
DPO, TOP = {"rule": "pooled", "beta": 0.5}, (Group(0.7, top=0.1),) * 2


def same(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


@pytest.mark.slow("mean", "maxmin", "kl", "fast", "prompts")
@pytest.mark.parametrize(
    ("make", "keys"),
    [
        pytest.param(lambda: Known(0), {}, id="frozen"),
        pytest.param(lambda: Known(1), {}, id="perfect"),
        pytest.param(lambda: Known(0.5, 0.2), {}, id="noisy"),
        pytest.param(lambda: Descending(0.5, 0.1), DPO, id="dpo"),
        pytest.param(lambda: Shifting(0.4), {"groups": TOP}, id="unbounded"),
        pytest.param(lambda: Descending(1, 0.05, 32), {"groups": TOP}, id="prompts"),
        pytest.param(lambda: Known(0.6, 0.1), {"rule": "mean", "k": 3}, id="mean"),
        pytest.param(lambda: Known(0.6, 0.1), {"rule": "maxmin"}, id="maxmin"),
        pytest.param(lambda: Known(0.6, 0.1), {"rule": "pooled", "kl": 0.5}, id="kl"),
        pytest.param(lambda: Known(0.6, 0.1), {"real_share": 0.3, "accumulate": True}, id="real"),
        pytest.param(lambda: Descending(3, 0.2), DPO, id="fast-dpo"),
        pytest.param(lambda: Descending(0.5, 0.1), DPO | {"rule": "maxmin"}, id="maxmin-dpo"),
    ],
)
def test_the_bands_cover_what_a_known_learner_does_and_a_pilot_narrows_them(make, keys):
    prior, pilot = scores(make, range(20), **keys)
    assert prior[COVERED].min() >= 0.8 and pilot[COVERED].min() >= 0.8
    assert (pilot[WIDTH] < 0.8 * prior[WIDTH]).all()


@pytest.mark.parametrize(
    ("make", "keys"), [(lambda: Known(0.15, 0.05), {}), (lambda: Descending(0.5, 0.1), DPO)]
)
def test_the_median_beats_both_baselines_for_a_learner_that_lags(make, keys):
    _, pilot = scores(make, range(12), **keys)
    assert (pilot[ERROR] < 0.9 * pilot[[NO_CHANGE, IDEAL]].min(axis=0)).all()


def test_the_chance_to_be_worse_off_follows_the_truth():
    def chances(step):
        loops = (loop_of(seed, rounds=2, shares=(1.0, 0.0)) for seed in range(12))
        return np.mean([run(Known(step), loop).bands[1].worse_off[-1] for loop in loops], axis=0)

    served, ignored = chances(0.7)
    assert served < 0.01 and ignored > 0.95
    assert chances(0).min() > 0.1 and chances(0).max() < 0.9


@pytest.mark.parametrize("keys", [{}, DPO, {"kl": 0.3, "rule": "maxmin"}])
def test_a_forecast_uses_nothing_from_later_rounds(keys):
    whole = run(Descending(0.5, 0.1), loop := loop_of(**keys))
    assert [each.made_at for each in whole.bands] == [0, 2]
    for rounds in 0, 2:
        shorter = run(Descending(0.5, 0.1), replace(loop, rounds=rounds))
        assert len(shorter.bands) == 1 + bool(rounds)
        assert all(map(same, shorter.bands, whole.bands))
    further = run(Descending(0.5, 0.1), replace(loop, rounds=2, steps=9)).bands[1]
    assert same([each[:4] for each in further[1:]], whole.bands[1][1:])


def test_changing_a_round_changes_only_the_forecasts_that_are_made_from_then_on():
    loop = loop_of()
    whole = run(Known(0.5, 0.1), loop)
    for changed, kept in (3, [True, True]), (2, [True, False]), (0, [False, False]):
        done = [each.batch for each in whole.rounds]
        done[changed] = replace(done[changed], rewards=done[changed].rewards[:, ::-1])
        assert list(map(same, run(Known(0), loop, done).bands, whole.bands)) == kept


def test_a_model_that_is_not_trained_is_forecast_to_stay():
    done = run(Known(0), loop_of(rounds=0, samples=2000, effort=0.0))
    (band,), mass = done.bands, done.rounds[0].measures[:, MASS]
    assert band.median[-1, :, MASS] == pytest.approx(mass, abs=0.005)
    # The start's sampling error, and that of the round itself.
    width = 2 * 1.645 * np.sqrt(2 * mass * (1 - mass) / 2000)
    assert (band.high - band.low)[-1, :, MASS] == pytest.approx(width, rel=0.15)


@pytest.mark.parametrize("keys", [{}, {"real_share": 0.3, "accumulate": True}, DPO])
def test_the_ideal_line_of_a_forecast_starts_from_its_own_round(keys):
    done = run(Descending(0.5) if keys is DPO else Known(0.5), loop := loop_of(**keys))
    assert done.bands[0].ideal == pytest.approx(done.forecast.rounds[1:])
    start, last = done.forecast.start, done.rounds[2]
    line = ideal_line(start, loop, last.batch.scores(), range(2, 7))
    assert line[0] == pytest.approx(last.measures[:, :2])
    if "real_share" not in keys:
        assert done.bands[1].ideal[0] == pytest.approx(last.measures[:, 3:])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.integers(0, 10**6),
    st.sampled_from([{}, DPO, {"rule": "maxmin"}, {"rule": "nash"}, {"k": 2, "choice": "best"}]),
    st.sampled_from([1, 2, 7]),
    st.sampled_from([2, 5, 40]),
    st.sampled_from([1e-6, 1.0, 1e6]),
    st.sampled_from([0.0, 1.0, 1e4]),
)
def test_any_samples_give_ordered_finite_bands(seed, keys, groups, replies, scale, effort):
    rng = np.random.default_rng(seed)
    prompts, levels = rng.integers(1, 4), rng.choice([1, 2, 1000], (3, groups))
    prompt = np.arange(replies * prompts) % prompts
    done = [
        Batch(prompt, prompt=prompt, rewards=scale * rng.integers(0, n, (prompt.size, groups)))
        for n in levels
    ]
    own = {"groups": (Group("sd", top=0.1),) * groups, "shares": (1 / groups,) * groups}
    loop = loop_of(seed, 2, 4, prompt.size, effort=effort, **own, **keys)
    for band in run(Known(0), loop, done).bands:
        assert all(np.isfinite(each).all() for each in band)
        assert (band.low <= band.median).all() and (band.median <= band.high).all()
        assert band.low[..., MASS].min() >= 0 and band.high[..., MASS].max() <= 1 + 1e-12


def test_the_unit_of_a_reward_changes_no_band():
    groups, done = (Group("sd", top=0.1),) * 2, run(Known(0.5, 0.1), loop_of(rounds=2)).rounds
    plain, scaled = (
        run(
            Known(0),
            loop_of(rounds=2, groups=groups),
            [replace(each.batch, rewards=each.batch.rewards * unit) for each in done],
        ).bands[1]
        for unit in (1, 1024)
    )
    assert scaled.median[..., MASS] == pytest.approx(plain.median[..., MASS])
    assert scaled.high[..., MEAN] == pytest.approx(1024 * plain.high[..., MEAN])


@pytest.mark.parametrize("runs", [3, 10, 40])
@pytest.mark.parametrize("truth", [0.6, 0.9])
@pytest.mark.parametrize("alike", [0.1, 2, 50])
def test_the_interval_of_a_coverage_allows_for_rounds_that_move_together(runs, truth, alike):
    rng = np.random.default_rng(0)
    shares = rng.binomial(8, rng.beta(alike * truth, alike * (1 - truth), (1000, runs))) / 8
    _, low, high = np.transpose([scoring.coverage(each) for each in shares])
    assert np.mean((low <= truth) & (truth <= high)) >= 0.94
    assert runs < 40 or np.mean(high - low) < 0.35


@pytest.mark.parametrize("runs", [3, 12])
@pytest.mark.parametrize("truth", [0.6, 1.0])
def test_the_interval_of_an_error_ratio_covers_it(runs, truth):
    shared, ours, theirs = np.random.default_rng(0).gamma(4, size=(3, 2000, runs))
    pairs = zip(truth * shared * ours, shared * theirs, strict=True)
    _, low, high = np.transpose([scoring.ratio(*pair) for pair in pairs])
    assert 0.92 <= np.mean((low <= truth) & (truth <= high)) <= 0.97
