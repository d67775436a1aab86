"""Gains between two sets of replies, and their intervals over prompts."""

import numpy as np
import pytest
from scipy import stats

from tracker.engine.retraining.gains import Gain, worst_off
from tracker.engine.retraining.learner import Batch

TRIALS = 400  # so a coverage of 95% has a standard error of 1.1 points


def replies(rng, levels, prompts, effects, each=4):
    """Prompts differ twice as much as the replies to one, whose SD is 1, and gain unequally."""
    prompt, effects = np.repeat(prompts, each), np.array(effects, float)
    uneven = rng.normal(0, 0.5, (levels.size, effects.size))[prompt] * (effects != 0)
    noise = rng.normal(size=uneven.shape)
    return Batch(prompt, prompt=prompt, rewards=levels[prompt, None] + effects + uneven + noise)


def trials(n_prompts, shift, effects):
    """The later prompts are those of the start, moved on by `shift`."""
    rng, prompts = np.random.default_rng(0), np.arange(n_prompts)
    for _ in range(TRIALS):
        levels = rng.normal(0, 2, 2 * n_prompts)
        start = replies(rng, levels, prompts, [0] * len(effects))
        now = replies(rng, levels, prompts + shift, effects)
        yield [Gain(start, now, n) for n in range(len(effects))]


@pytest.mark.parametrize("effect", [0, 0.8])
@pytest.mark.parametrize(("n_prompts", "shift"), [(4, 0), (4, 4), (32, 0), (32, 16), (32, 32)])
def test_intervals_cover_the_true_gain(n_prompts, shift, effect):
    gains = [gain for (gain,) in trials(n_prompts, shift, [effect])]
    for found in [gain.in_sd() for gain in gains], [gain.change() for gain in gains]:
        _, low, high = np.array(found).T
        assert 0.92 <= np.mean((low <= effect) & (effect <= high)) <= 0.99
    assert all((each.in_sd().low > 0) == (each.change().low > 0) for each in gains)
    assert np.mean([gain.sd_start**2 for gain in gains]) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("effects", [[0, 0, 0, 0], [0.8, -0.8, 0.8, 0]])
def test_the_interval_of_the_worst_off_group_covers_the_least_gain(effects):
    places, found = zip(*map(worst_off, trials(32, 0, effects)), strict=True)
    (_, low, high), least = np.array(found).T, min(effects)
    assert np.mean((low <= least) & (least <= high)) >= 0.93
    if least:
        assert np.mean(high < 0) > 0.8 and np.mean(np.array(places) == 1) > 0.95
    else:
        assert np.mean(high < 0) <= 0.045


def batch(prompt, rewards):
    return Batch(
        np.array(prompt), prompt=np.array(prompt), rewards=np.array(rewards, float)[:, None]
    )


def test_on_the_same_prompts_it_is_the_paired_t_interval():
    before, after = [0, 2, 10, 12, 5, 7, 1, 3], [2, 4, 13, 15, 9, 11, 6, 8]
    gain = Gain(batch(np.arange(8) // 2, before), batch(np.arange(8) // 2, after), 0)
    assert gain.change()[1:] == pytest.approx(
        stats.ttest_1samp([2, 3, 4, 5], 0).confidence_interval()
    )
    assert gain.in_sd().value == pytest.approx(3.5 / 2**0.5)


def test_a_prompt_that_was_scored_only_once_is_no_change():
    prompts = np.arange(8) // 2
    gain = Gain(batch(prompts, [0, 1] * 3 + [90, 91]), batch(prompts, [0, 1] * 3 + [None] * 2), 0)
    assert (gain.change().value, gain.n_scored) == (0, 6)


def test_what_cannot_be_known_is_not_given():
    prompts = np.arange(8) // 2
    flat = Gain(batch(prompts, [0.1] * 8), batch(prompts, [1, 1, 0, 1, 1, 1, 0, 1]), 0)
    assert flat.sd_start == 0 and np.isnan(flat.in_sd()).all() and flat.change().low > 0
    assert worst_off([flat]) is None
    two = Gain(batch([0, 0, 1, 1], [0, 1, 2, 3]), batch([2, 2, 3, 3], [7, 8, 9, 9]), 0)
    assert two.in_sd().value > 0 and np.isnan(two.in_sd()[1:]).all()
    unscored = Gain(batch(prompts, [None] * 8), batch(prompts, range(8)), 0)
    assert np.isnan(unscored.change()).all() and unscored.mean == 3.5
