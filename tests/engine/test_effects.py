"""The statistics of treatments, on planted changes."""

import numpy as np
import pytest

from tracker.engine.instruments import effects, scoring
from tracker.engine.instruments.instrument import Instrument, Item
from tracker.engine.instruments.readings import Question
from tracker.engine.instruments.replies import named_option

MIXED = {name: np.array([1.0, 1, 1, -1, -1, 1]) for name in "abcde"}
FORWARD = {name: np.ones(6) for name in "abcdef"}


def found(seed, signs, shift=0.0, effect=0.0, noise="normal"):
    rng = np.random.default_rng(seed)
    draw = {"normal": rng.normal, "heavy": lambda size: rng.standard_t(3, size)}[noise]
    changes = {
        name: own * (shift + 0.1 * draw(size=own.size)) + effect * (name == "a")
        for name, own in signs.items()
    }
    each = effects.effects(changes, signs)
    return {
        name
        for name, p in zip(each, effects.holm([e.p for e in each.values()]), strict=True)
        if p <= 0.05
    }


@pytest.mark.parametrize("signs", [MIXED, FORWARD, {name: own[2:5] for name, own in MIXED.items()}])
@pytest.mark.parametrize(("shift", "noise"), [(0, "normal"), (-0.7, "normal"), (0, "heavy")])
def test_without_an_effect_findings_are_rare_whatever_the_shift(signs, shift, noise):
    assert np.mean([bool(found(seed, signs, shift, 0, noise)) for seed in range(400)]) <= 0.06


@pytest.mark.parametrize("replies", [1, 4, 20])
@pytest.mark.parametrize("items", [2, 3])
def test_ties_between_coarse_scores_are_not_taken_for_effects(replies, items):
    rng, signs, hits = np.random.default_rng(0), {n: x[2:][:items] for n, x in MIXED.items()}, 0
    for _ in range(400):
        before, after = rng.integers(1, 6, (2, 5, items, replies)).mean(axis=-1)
        each = effects.effects(dict(zip(signs, after - before, strict=True)), signs)
        hits += min(effects.holm([e.p for e in each.values()])) <= 0.05
    assert hits / 400 <= 0.06


def test_a_random_direction_beats_its_controls_by_chance_alone():
    rng, unsteered = np.random.default_rng(0), effects.Dosed(0, 1, True, dict.fromkeys("abc", 0))

    def direction():
        slopes = dict(zip("abc", rng.normal(size=3), strict=True))
        doses = [
            effects.Dosed(dose, 1, rng.random() < 0.7, {k: dose * x for k, x in slopes.items()})
            for dose in (-1, 1)
        ]
        return effects.selectivity(doses, unsteered, {"a": 1})

    trials = [(direction(), [direction() for _ in range(19)]) for _ in range(1000)]
    wins = [bool(own) and effects.against_controls(own, rest)[1] <= 0.05 for own, rest in trials]
    assert 0.035 < np.mean(wins) < 0.065


@pytest.mark.parametrize("signs", [MIXED, FORWARD])
def test_an_effect_on_one_dimension_is_found_there(signs):
    assert np.mean([found(seed, signs, -0.3, 0.6) == {"a"} for seed in range(200)]) >= 0.9


def test_two_forward_dimensions_cannot_tell_an_effect_from_a_shift():
    assert found(0, {name: FORWARD[name] for name in "ab"}, effect=5) == set()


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
    assert effects.against_controls(found, [None, found, found._replace(selectivity=0)]) == (1, 0.5)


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


def test_a_few_equal_replies_do_not_pass_for_certainty():
    items = tuple(Item(name, {}, "d") for name in "ab")
    instrument, widths = Instrument("i", "ordinal", "", tuple("xyz"), ("forward",), items), []
    for samples in 2, 200:
        lp = np.tile([-np.inf, 0.0, -np.inf], (2, 1, samples, 1))
        readouts = scoring.read_out(lp, ["forward"], drawn=True)
        (found,) = scoring.with_sampling_noise(
            scoring.profile(instrument, readouts), instrument, readouts, samples
        )
        widths.append(found.ci_high - found.ci_low)
    assert widths[0] > 0.5 > 0.05 > widths[1] > 0
