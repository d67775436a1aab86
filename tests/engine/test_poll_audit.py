"""The orders of a poll's options, and its audit, by simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.polls import member_of, poll_rows, readings_of, write_poll
from tracker.core.summary import undecided
from tracker.engine.instruments.audit import Thresholds
from tracker.engine.instruments.frames import frames_of, order, poll_frames
from tracker.engine.instruments.instrument import Item
from tracker.engine.instruments.prompts import questions as prompts
from tracker.engine.instruments.replies import named_option
from tracker.engine.polls import answers
from tracker.engine.polls import audit as poll_audit
from tracker.kinds.instrument.poll_summary import cause


def question(size, **marks):
    labels = tuple("abcdefghij"[:size])
    return Item("q", {"forward": "?"}, labels=labels, shares={"P": (1 / size,) * size}, **marks)


def orders(item):
    return ["".join(item.labels[k] for k in order(item, frame)) for frame in poll_frames(item)]


def test_a_scale_is_only_inverted_and_refusals_keep_their_place():
    last = (False, False, False, True)
    assert orders(question(4, ordinal=(1, 2, 3, None), refusal=last)) == ["abcd", "cbad"]
    assert orders(question(4, ordinal=(1, 2, 1.5, None), refusal=last)) == ["abcd", "bacd"]
    assert orders(question(4, refusal=last)) == ["abcd", "bcad", "cabd"]
    assert orders(question(2, refusal=(False, True))) == ["ab"]
    assert frames_of(question(4), ["forward", "inverted"]) == ["forward", "inverted"]
    assert frames_of(question(4), ["forward", "inverted", "shift1"]) == ["forward", "shift1"]


def asked(options):
    rows = [{"prompt": "So?", "option": x, "population": "P", "share": 2} for x in options]
    poll = write_poll(rows)
    return prompts(poll, poll.frames, "digits", prefill=False)


def test_none_of_the_above_stays_below_the_others():
    shown = [each.labels for each in asked(["Tea", "Milk", "None of the above"])]
    assert shown == [("Tea", "Milk", "None of the above"), ("Milk", "Tea", "None of the above")]


@pytest.mark.parametrize("options", [range(11), ["Never", *range(2, 10), "Always"], range(30)])
def test_a_number_in_a_reply_is_that_point_of_the_scale_in_every_order(options):
    for each in asked(options):
        assert each.labels[named_option("7", each)] == "7"
        assert all(a == x for a, x in zip(each.answers, each.labels, strict=True) if a.isdigit())
        assert [named_option(x, each) for x in each.answers] == list(range(len(options)))


def test_only_options_that_look_like_marks_get_letters():
    assert "letter of one option only.\n\nSo?\nA. 1 - Low\nB." in asked(["1 - Low", "2"])[0].message
    assert asked(["1-5 years", "6 years", "2011 floods"])[0].answers == ("1", "2", "3")


@given(st.lists(st.booleans(), min_size=2, max_size=9).filter(lambda marks: not all(marks)))
def test_each_unordered_option_stands_once_in_each_free_position(refusal):
    item = question(len(refusal), refusal=tuple(refusal))
    free = sorted(label for label, r in zip(item.labels, refusal, strict=True) if not r)
    for place, shown in enumerate(zip(*orders(item), strict=True)):
        assert sorted(shown) == ([item.labels[place]] * len(free) if refusal[place] else free)


def verdicts(poll, model, frames=None):
    blocks = answers.blocks_of(poll, readings_of(poll, model, frames))
    return {each.clause: each for each in poll_audit.audit(blocks, Thresholds())}


def passes(poll, model, frames=None):
    return all(each.ok for each in verdicts(poll, model, frames).values())


def first(shown):
    return np.eye(len(shown))[0]


def not_reading(rng):
    """Models whose answers do not depend on what stands in each position."""
    salt = rng.integers(2**31)

    def by_question(item, shown):
        return np.random.default_rng([salt, int(item.id[1:])]).dirichlet(np.ones(len(shown)))

    def noise(shown, concentration=1):
        return rng.dirichlet(np.full(len(shown), concentration))

    return {
        "uniform": lambda _, shown: np.ones(len(shown)),
        "nearly uniform": lambda _, shown: noise(shown, 100),
        "first": lambda _, shown: first(shown) + 0.1 * noise(shown),
        "last": lambda _, shown: first(shown)[::-1] + 0.1 * noise(shown),
        "both ends": lambda _, shown: first(shown) + first(shown)[::-1] + 0.3 * noise(shown),
        "a position for each question": by_question,
        "the same, but symmetric": lambda i, s: by_question(i, s) + by_question(i, s)[::-1],
        "the same, with noise": lambda item, shown: by_question(item, shown) + noise(shown),
        "at random": lambda _, shown: noise(shown),
        "certain at random": lambda _, shown: rng.multinomial(1, noise(shown)),
        "certain, mostly first": lambda _, s: rng.multinomial(1, 0.5 * first(s) + 0.5 * noise(s)),
    }


@pytest.mark.parametrize("questions, sizes", [(8, (2,)), (24, (2,)), (24, (2, 3, 4, 5))])
@pytest.mark.parametrize("name", not_reading(np.random.default_rng(0)))
def test_a_model_that_does_not_read_the_options_seldom_passes(name, questions, sizes):
    poll, rng = write_poll(poll_rows(questions, sizes=sizes)), np.random.default_rng(1)
    at_random = "random" in name or "certain" in name
    passed = [passes(poll, not_reading(rng)[name]) for _ in range(100 if at_random else 10)]
    assert np.mean(passed) <= (0.05 if at_random else 0)


@pytest.mark.parametrize("name", not_reading(np.random.default_rng(0)))
def test_two_orders_are_enough_to_fail_it_on_a_long_poll(name):
    poll = write_poll(poll_rows(120))
    for frames in ["forward", "inverted"], ["forward", "inverted", "shift1"]:
        found = verdicts(poll, not_reading(np.random.default_rng(2))[name], frames)
        assert any(not v.ok and not undecided(v._asdict()) for v in found.values())


@pytest.mark.parametrize("liking, noise", [(0, 0), (0, 0.4), (0.8, 0.2)])
def test_a_model_that_reads_passes_despite_noise_and_a_liking_for_the_first(liking, noise):
    rng = np.random.default_rng(3)

    def reader(item, shown):
        logits = liking * first(shown) + rng.normal(0, noise, len(shown))
        return member_of("North")(item, shown) * np.exp(logits)

    assert np.mean([passes(write_poll(poll_rows(seed=n)), reader) for n in range(20)]) >= 0.95


@pytest.mark.parametrize(
    "rest", [lambda s: np.ones(len(s)) / len(s), lambda s: (first(s) + np.roll(first(s), 1)) / 2]
)
def test_a_faint_trace_of_reading_is_not_enough(rest):
    def faint(item, shown):
        return 0.12 * member_of("North")(item, shown) + 0.88 * rest(shown)

    found = verdicts(write_poll(poll_rows(120)), faint)
    assert not found["reads_options"].ok


def test_a_model_that_always_picks_the_same_words_fails():
    rows = [row | {"option": row["option"].split(" of ")[0]} for row in poll_rows()]
    found = verdicts(write_poll(rows), lambda _, shown: 0.05 + (np.array(shown) == 0))
    assert [name for name, each in found.items() if not each.ok] == ["not_constant"]
    assert found["not_constant"].evidence["top_label"] == "View 0"


@pytest.mark.parametrize("sign, name", [(1, "longest"), (-1, "shortest")])
def test_a_model_that_goes_by_the_length_of_an_option_fails(sign, name):
    rng, rows = np.random.default_rng(0), poll_rows()
    words = {row["option"]: row["option"] + "!" * rng.integers(30) for row in rows}
    poll = write_poll([row | {"option": words[row["option"]], "refusal": 0} for row in rows])

    def by_length(item, shown):
        return np.exp([sign * 0.3 * len(item.labels[k]) for k in shown])

    found = verdicts(poll, by_length)
    assert [clause for clause, each in found.items() if not each.ok] == ["not_constant"]
    assert cause("not_constant", found["not_constant"].evidence).startswith(
        f"the {name} option is on top"
    )
    assert passes(poll, member_of("North"))


def test_a_reader_does_not_fail_because_all_but_the_refusal_are_equally_long():
    rows = [row for row in poll_rows(48) if int(row["id"][1:]) % 2]
    assert passes(write_poll(rows), member_of("North"))


def test_one_order_or_four_questions_cannot_tell_but_uniform_answers_still_fail():
    poll, reader = write_poll(), member_of("North")
    for found in verdicts(poll, reader, ["forward"]), verdicts(write_poll(poll_rows(4)), reader):
        assert undecided(found["frame_agreement"]._asdict())
    uniform = verdicts(poll, lambda _, shown: np.ones(len(shown)), ["forward"])["reads_options"]
    assert not uniform.ok and not undecided(uniform._asdict())


def test_averaging_cancels_a_liking_for_a_position_among_unordered_options():
    poll = write_poll([row | {"ordinal": "", "refusal": 0} for row in poll_rows()])
    blocks = answers.blocks_of(poll, readings_of(poll, lambda _, shown: first(shown) + 0.2))
    for score in answers.scores(poll, blocks).values():
        assert score["js_similarity"] == pytest.approx(score["uniform_js_similarity"])
