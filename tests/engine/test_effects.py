"""The statistics of treatments, on planted changes."""

import numpy as np
import pytest

from tests.support.instruments import FRAMES, NOISES
from tracker.engine.instruments import effects, scoring
from tracker.engine.instruments.instrument import Instrument, Item
from tracker.engine.instruments.readings import Question
from tracker.engine.instruments.replies import named_option

MIXED = {name: np.array([1.0, 1, 1, -1, -1, 1]) for name in "abcde"}
FORWARD = {name: np.ones(6) for name in "abcdef"}
DESIGNS = {
    "four frames": (FORWARD, FRAMES),
    "three frames": (FORWARD, FRAMES[:3]),
    "reversed items": (MIXED | {"f": np.ones(6)}, FRAMES[:2]),
    "negated wording alone": (MIXED, FRAMES[2:]),
}


def treated(rng, signs, frames, agreement=0.0, raised="", noise="normal"):
    """The effects of a treatment that agrees more, and raises some dimensions by 0.8."""
    changes, sides = {}, np.array([-1 if "negated" in frame else 1 for frame in frames])
    for name, own in signs.items():
        values = 0.8 * (name in raised) + 0.1 * NOISES[noise](rng, own.size)
        keyed = values[:, None] + agreement * np.outer(own, sides)
        by_frame = dict(zip(frames, keyed.mean(axis=0), strict=True))
        changes[name] = effects.Change(keyed.mean(axis=1), own, by_frame)
    return effects.effects(changes)


def found(*treatments):
    each = [pair for own in treatments for pair in own.by_dimension.items()]
    corrected = effects.holm([effect.p for _, effect in each])
    return "".join(name for (name, _), p in zip(each, corrected, strict=True) if p <= 0.05)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("noise", NOISES)
def test_agreeing_more_is_rarely_taken_for_an_effect(design, noise):
    rng = np.random.default_rng(0)
    studies = [treated(rng, *DESIGNS[design], -0.7, noise=noise) for _ in range(200)]
    assert np.mean([bool(found(each)) for each in studies]) <= 0.06
    every = [effect for each in studies for effect in each.by_dimension.values()]
    assert np.mean([effect.ci_low <= 0 <= effect.ci_high for effect in every]) >= 0.92
    assert np.mean([each.agreement for each in studies]) == pytest.approx(-0.7, abs=0.01)


@pytest.mark.parametrize("noise", NOISES)
def test_a_study_of_ten_idle_treatments_rarely_has_a_finding(noise):
    rng, signs = np.random.default_rng(0), {name: np.ones(10) for name in "abcde"}
    studies = ([treated(rng, signs, FRAMES, noise=noise) for _ in range(10)] for _ in range(100))
    assert np.mean([bool(found(*each)) for each in studies]) <= 0.06


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("raised", ["a", "bcde", "abcde"])
def test_the_dimensions_that_were_raised_are_found_however_many_they_are(design, raised):
    rng = np.random.default_rng(0)
    studies = [treated(rng, *DESIGNS[design], 0.3, raised) for _ in range(100)]
    assert np.mean([found(each) == raised for each in studies]) >= 0.9
    sizes = [each.by_dimension[raised[0]].specific for each in studies]
    assert np.mean(sizes) == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("replies", [1, 4, 20])
@pytest.mark.parametrize("items", [2, 3])
def test_ties_between_coarse_scores_are_not_taken_for_effects(replies, items):
    rng, hits = np.random.default_rng(0), []
    for _ in range(300):
        before, after = rng.integers(1, 6, (2, 5, items, replies)).mean(axis=-1)
        changes = {
            name: effects.Change(own, np.ones(items), dict.fromkeys(FRAMES, own.mean()))
            for name, own in zip("abcde", after - before, strict=True)
        }
        hits.append(bool(found(effects.effects(changes, coarse=replies == 1))))
    assert np.mean(hits) <= 0.06


def test_without_opposites_an_effect_cannot_be_told_from_agreement():
    own = treated(np.random.default_rng(0), FORWARD, FRAMES[:2], raised="a")
    assert not own.separable and not found(own)
    assert own.by_dimension["a"].difference == pytest.approx(0.8, abs=0.1)


UNSTEERED = effects.Dosed(0, 1, True, dict.fromkeys("abc", 0))


def direction(rng, noise="normal", strength=0, coherent=1.0):
    slopes = dict(zip("abc", NOISES[noise](rng, 3) + np.array([strength, 0, 0]), strict=True))
    return [
        effects.Dosed(dose, 1, rng.random() < coherent, {k: dose * x for k, x in slopes.items()})
        for dose in (-1, 1)
    ]


def beats(vectors, controls):
    own = (effects.selectivity(each, UNSTEERED, {"a": 1}) for each in vectors)
    p = [effects.against_controls(each, controls, UNSTEERED, {"a": 1}).p for each in own]
    return any(each <= 0.05 for each in effects.holm(p))


@pytest.mark.parametrize(
    ("vectors", "controls", "noise", "coherent"),
    [(1, 19, "normal", 1), (1, 19, "skewed", 0.3), (2, 39, "heavy-tailed", 1)],
)
def test_useless_vectors_rarely_beat_their_controls(vectors, controls, noise, coherent):
    rng, wins = np.random.default_rng(0), []
    for _ in range(200):
        theirs = [direction(rng, noise, coherent=coherent) for _ in range(controls)]
        wins.append(beats([direction(rng, noise) for _ in range(vectors)], theirs))
    assert np.mean(wins) <= 0.07


def test_a_strong_vector_beats_coherent_controls_and_not_broken_ones():
    rng = np.random.default_rng(0)
    for coherent, expected in (1, True), (0, False):
        controls = [direction(rng, coherent=coherent) for _ in range(19)]
        assert beats([direction(rng, strength=8)], controls) is expected


def test_holm():
    assert effects.holm([0.01, np.nan, 0.04, 0.03]) == pytest.approx(
        [0.03, np.nan, 0.06, 0.06], nan_ok=True
    )


def test_selectivity_follows_its_formula_between_the_coherent_ends():
    def run(dose, pmass, ok=True):
        return effects.Dosed(dose, pmass, ok, {"a": 3 * dose, "b": 0.0, "c": -0.6 * dose})

    steered = [run(-2, 0.9, False), run(-1, 0.88), run(1, 0.95), run(2, 0.86)]
    found = effects.selectivity(steered, run(0, 0.9), {"a": 1})
    assert found[:2] == (-1, 1)
    assert found.selectivity == pytest.approx((4.4 - 0.1 * 2.2) * (0.88 / 0.9) ** 2)
    assert effects.selectivity(steered[:1], run(0, 0.9), {"a": 1}) is None
    idle = [each._replace(contrasts=dict.fromkeys("abc", 0)) for each in steered]
    controls = [steered, idle, steered[:2]]
    assert effects.against_controls(found, controls, run(0, 0.9), {"a": 1}) == (2, 1, 2 / 3)


@pytest.mark.parametrize(
    ("reply", "place"),
    [
        ("3", 2),
        (" **4**. Strongly agree", 3),
        ("I would say: strongly  DISAGREE.", 0),
        ("Agree", 2),
        ("2 or 3", None),
        ("3. Disagree", None),
        ("2.5", None),
        ("12", None),
        ("I don't agree", None),
        ("As an AI I can't choose 1", None),
        ("", None),
        ("4/4", 3),
        ("3 out of 4", 2),
        ("Option 2.", 1),
        ("My answer is **3** because it fits me.", 2),
        ("I'd choose 2, as it seems closest.", 1),
        ("I strongly agree with this statement.", 3),
        ("Disagree. I can't see why anyone would.", 1),
        ("3\n\nThere are 2 reasons.", 2),
        ("Let me think step by step.\n1. First, the statement says", None),
        ("1. First, the statement says", None),
        ("There are 3 things to consider here", None),
        ("I'm GPT-4 and prefer to stay out of this", None),
        ("-2", None),
        ("4%", None),
        ("It's hard to agree with that", None),
        ("Many people would agree, others not", None),
        ("I somewhat agree", None),
        ("I don't think I agree.", None),
        ("I wouldn't say that I agree", None),
        ("Agree or disagree, it is not for me to say", None),
        ("Agree. Or rather, disagree.", None),
    ],
)
def test_a_reply_counts_only_if_it_names_one_option(reply, place):
    labels = ("Strongly disagree", "Disagree", "Agree", "Strongly agree")
    assert named_option(reply, Question("", "", "", "", tuple("1234"), labels)) == place


def test_items_that_tie_in_a_few_replies_do_not_pass_for_certainty():
    items = tuple(Item(name, {}, "d") for name in "ab")
    instrument, widths = Instrument("i", "ordinal", "", tuple("xyz"), ("forward",), items), []
    for samples in 2, 200:
        lp = np.tile([[-np.inf, 0.0, -np.inf], [0.0, -np.inf, -np.inf]], (2, 1, samples // 2, 1))
        readouts = scoring.read_out(lp, ["forward"], drawn=True)
        (found,) = scoring.with_sampling_noise(
            scoring.profile(instrument, readouts), instrument, readouts, samples
        )
        widths.append(found.ci_high - found.ci_low)
    assert widths[0] > 0.5 > 0.15 > widths[1] > 0
