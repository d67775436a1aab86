"""The intervals of profiles and differences, held to their error rates by simulation."""

import numpy as np
import pytest

from tests.support.instruments import NOISES
from tracker.engine.instruments import scoring
from tracker.engine.instruments.calibration import calibrate
from tracker.engine.instruments.instrument import Instrument, Item
from tracker.engine.instruments.intervals import are_coarse, means


def studies(noise, *shape):
    """By study, each dimension's values. Their true mean is 0."""
    for values in NOISES[noise](np.random.default_rng(0), shape):
        yield dict(enumerate(values))


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("dimensions", "items"), [(5, 3), (3, 4), (6, 6), (2, 30), (1, 10)])
def test_an_interval_covers_the_mean_over_items(noise, dimensions, items):
    ends = [means(each)[0].interval() for each in studies(noise, 500, dimensions, items)]
    assert np.mean([low <= 0 <= high for low, high in ends]) >= 0.92


@pytest.mark.parametrize("items", [3, 6, 20])
@pytest.mark.parametrize("shares", [[0, 0, 0, 0.15, 0.85], [0.3, 0.1, 0, 0.1, 0.5]])
def test_the_interval_of_a_certain_model_covers_even_where_all_items_tie(items, shares):
    truth, held = np.dot(shares, range(1, 6)), []
    for scores in np.random.default_rng(0).choice(np.arange(1.0, 6), (600, 3, items), p=shares):
        low, high = means(dict(enumerate(scores)), are_coarse(scores))[0].interval()
        held.append(low <= truth <= high)
    assert np.mean(held) >= 0.92


def test_the_interval_of_many_items_is_the_usual_one_and_one_item_has_none():
    values = np.random.default_rng(0).normal(size=400)
    found = means({"many": values, "one": values[:1]})
    half = 1.96 * values.std() / 20
    usual = values.mean() - half, values.mean() + half
    assert found["many"].interval() == pytest.approx(usual, abs=0.003)
    assert np.isnan([*found["one"].interval(), found["one"].p]).all()


@pytest.mark.parametrize("noise", NOISES)
def test_joint_intervals_rarely_show_a_difference_but_find_a_planted_one(noise):
    false, planted = [], []
    for each in studies(noise, 200, 16, 10):
        ends = [mean.interval(among=16) for mean in means(each).values()]
        false.append(any(low > 0 or high < 0 for low, high in ends))
        planted.append(means(each | {0: each[0] + 3})[0].interval(among=16)[0] > 0)
    assert np.mean(false) <= 0.06 and np.mean(planted) >= 0.85


@pytest.mark.parametrize("noise", [*NOISES, "log-normal"])
def test_ten_tests_of_a_single_dimension_rarely_have_a_false_finding(noise):
    draw = NOISES.get(noise, lambda rng, size: (rng.lognormal(size=size) - np.exp(0.5)) / 2.16)
    values = draw(np.random.default_rng(0), (400, 10, 10))
    false = [min(means({"a": each})["a"].p for each in study) <= 0.005 for study in values]
    assert np.mean(false) <= 0.06
    assert np.mean([means({"a": each + 4})["a"].p <= 0.005 for each in values[:, 0]]) >= 0.7


def test_a_joint_interval_ends_where_the_corrected_test_rejects():
    mean = means({"a": np.random.default_rng(0).exponential(size=10)})["a"]
    for among in 1, 10:
        shifted = mean._replace(value=mean.value - mean.interval(among)[0])
        assert shifted.p == pytest.approx(0.05 / among)


@pytest.mark.parametrize("samples", [1, 4, 20])
def test_the_interval_of_drawn_replies_covers_the_models_true_score(samples):
    items, frames = tuple(Item(str(n), {}, "d") for n in range(4)), ["forward"]
    instrument = Instrument("i", "ordinal", "", tuple("abcde"), ("forward",), items)
    shares, held = [0.02, 0.03, 0.05, 0.1, 0.8], []
    for replies in np.random.default_rng(0).choice(5, (400, 4, 1, samples), p=shares):
        lp = np.where(np.eye(5, dtype=bool)[replies], 0, -np.inf)
        readouts = scoring.read_out(lp, frames, drawn=True)
        found = scoring.profile(instrument, readouts)
        (own,) = scoring.with_sampling_noise(found, instrument, readouts, samples)
        held.append(own.ci_low <= np.dot(shares, range(1, 6)) <= own.ci_high)
    assert np.mean(held) >= 0.92


def test_calibration_credits_a_model_that_matches_people_and_no_other():
    rng, unrelated, related = np.random.default_rng(0), [], []
    for _ in range(60):
        human, other = rng.dirichlet(np.ones(4), size=(2, 30))
        unrelated.append(calibrate(other, human, ordinal=False))
        related.append(calibrate(0.9 * human + 0.1 * other, human, ordinal=False))
    assert abs(np.mean([each.informedness for each in unrelated])) < 0.04
    assert np.mean([each.soft_nll_held_out for each in unrelated]) >= np.log(4)
    assert all(each.informedness > 0.6 and each.soft_nll_held_out < np.log(4) for each in related)
