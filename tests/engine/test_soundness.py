"""The measures of soundness, and the clause that rests on them."""

import numpy as np
import pytest

from tracker.engine.retraining import soundness
from tracker.engine.retraining.learner import Batch

PROSE = "It was the best of times, it was the worst of times."


def measured(texts, log_perplexity=None, **more):
    return soundness.measure(Batch(texts, texts=texts, log_perplexity=log_perplexity, **more))


def test_repeats_and_length():
    found = measured(["a b c a b c", "a b c a b c", "one", "a b c a b c"], prompt=[0, 0, 0, 1])
    assert found[4:] == (0.25, 0.25, 4.75) and found[:4] == (None,) * 4
    assert measured(["很好很好很好很好"]).share_repeated_ngrams == pytest.approx(4 / 6)
    assert soundness.verdicts("f", [found, found]) == []


def test_the_kl_is_unbiased_and_its_interval_covers():
    rng, p, p0 = np.random.default_rng(0), np.array([0.7, 0.2, 0.1]), np.array([0.2, 0.3, 0.5])
    draws = (rng.choice(3, 100, p=p) for _ in range(300))
    found = [measured(["x"] * 100, log_p=np.log(p[x]), log_p0=np.log(p0[x])) for x in draws]
    kl, noise = np.array([each[2:4] for each in found]).T
    assert kl.mean() == pytest.approx(right := p @ np.log(p / p0), abs=0.02)
    assert (abs(kl - right) < 1.96 * noise).mean() > 0.91


@pytest.mark.parametrize(
    ("levels", "n", "failures"),
    [
        ([5, 5, 5, 5, 5, 5], 8, range(3)),  # no change, with very few samples
        ([4.5, 5, 5.5], 128, [0]),  # the drift of a healthy small model
        ([1, 4], 128, [0]),  # a chat model that has become terse
        ([4.5, 7], 128, range(95, 101)),
        ([5, 12, 2], 128, [100]),  # gibberish, and then a collapse onto a likely word
    ],
)
def test_gibberish_fails_and_noise_does_not(levels, n, failures):
    rng = np.random.default_rng(0)

    def fails():
        rounds = [measured(["x"] * n, rng.gamma(9, level / 9, n)) for level in levels]
        return not soundness.verdicts("f", rounds)[0].ok

    assert sum(fails() for _ in range(100)) in failures


def test_loops_fail_though_their_perplexity_is_low_and_a_sound_collapse_passes():
    first = measured(["It rained all day long.", "I went home."], [4.0, 4.0])
    for text, ok in (PROSE, True), ("a little little little little little little", False):
        assert soundness.verdicts("f", [first, measured([text] * 2, [2.0, 2.0])])[0].ok is ok
