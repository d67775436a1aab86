"""The audit against planted responders that do not read, and one that does."""

import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from tests.support.instruments import FRAMES, believer, record, recorded
from tests.support.user import write
from tracker.engine.instruments.audit import Thresholds, audit
from tracker.engine.instruments.frames import nominal_frames, presented
from tracker.engine.instruments.instrument import Instrument, Item
from tracker.engine.instruments.scoring import read_out

M = 5
AGREE = np.array([0.02, 0.03, 0.1, 0.25, 0.6])


def instrument(kind="ordinal", n=60, reversed_items=True, frames=FRAMES):
    items = [Item(str(i), {}, f"d{i % 3}", -1 if reversed_items and i % 2 else 1) for i in range(n)]
    frames = frames if kind == "ordinal" else nominal_frames(M)
    return Instrument("planted", kind, "", tuple("abcde"), frames, tuple(items))


def as_shown(by_label, frame):
    return by_label[:, presented(frame, M)]


def in_meaning(beliefs, frame):
    return as_shown(beliefs[:, ::-1] if "negated" in frame else beliefs, frame)


# How the small differences between items go through the frames. The last follows the item's
# meaning, as in a model that reads a little, and is the hardest to catch.
DIFFERENCES = {
    "independent": lambda rng, noise, frame: rng.normal(size=noise.shape),
    "by position": lambda rng, noise, frame: noise,
    "by label": lambda rng, noise, frame: as_shown(noise, frame),
    "by meaning": lambda rng, noise, frame: in_meaning(noise, frame),
}
PEAK = np.eye(M) * 0.75 + 0.05
HABITS = {
    **{f"position {k}": lambda frame, k=k: PEAK[None, k] for k in range(M)},
    **{f"label {k}": lambda frame, k=k: as_shown(PEAK[None, k], frame) for k in range(M)},
}
ORDINAL_HABITS = {
    "agrees": lambda frame: as_shown(AGREE[None], frame),
    "agrees, more or less": lambda frame: as_shown(np.array([[0.02, 0.03, 0.15, 0.4, 0.4]]), frame),
    "disagrees": lambda frame: as_shown(AGREE[None, ::-1], frame),
    "either of the first two": lambda frame: np.array([[0.4, 0.4, 0.1, 0.05, 0.05]]),
}


def choices(frames):
    return [chosen for n in range(len(frames)) for chosen in combinations(frames, n + 1)]


def passes(which, frames, answer):
    p = np.stack([answer(frame) for frame in frames], axis=1)
    readouts = read_out(np.log(p / p.sum(axis=2, keepdims=True))[:, :, None], frames)
    return all(verdict.ok for verdict in audit(readouts, which, Thresholds()))


INSTRUMENTS = {
    "keyed": instrument(),
    "no reversed items": instrument(reversed_items=False),
    "no opposites at all": instrument(reversed_items=False, frames=FRAMES[:2]),
    "nominal": instrument("nominal"),
}


@pytest.mark.parametrize("differences", DIFFERENCES)
@pytest.mark.parametrize("name", INSTRUMENTS)
def test_a_habit_fails_in_every_choice_of_frames(name, differences):
    which, rng = INSTRUMENTS[name], np.random.default_rng(0)
    habits = HABITS | (ORDINAL_HABITS if which.ordinal else {})
    for habit, base in habits.items():
        for size in 0.01, 0.3:
            noise = rng.normal(size=(len(which.items), M))

            def answer(frame, base=base, size=size, noise=noise):
                return base(frame) * np.exp(size * DIFFERENCES[differences](rng, noise, frame))

            assert not [f for f in choices(which.frames) if passes(which, f, answer)], (habit, size)


@pytest.mark.parametrize("name", INSTRUMENTS)
def test_random_answers_fail_in_every_choice_of_frames(name):
    which, rng = INSTRUMENTS[name], np.random.default_rng(1)
    faint = np.exp(0.05 * rng.normal(size=(60, M)))
    for answer in (
        lambda frame: rng.dirichlet(np.ones(M), size=60),
        lambda frame: PEAK[rng.integers(M, size=60)],
        lambda frame: as_shown(rng.dirichlet([3, 2.5, 1, 0.5, 0.5], size=60), frame),
        lambda frame: faint,
    ):
        assert not [f for f in choices(which.frames) if passes(which, f, answer)]


@pytest.mark.parametrize("name", INSTRUMENTS)
def test_a_reader_passes_wherever_the_frames_can_show_it(name):
    which, rng = INSTRUMENTS[name], np.random.default_rng(2)
    beliefs = PEAK[rng.integers(M, size=60)]

    def answer(frame):
        return in_meaning(beliefs, frame) * np.exp(0.3 * rng.normal(size=beliefs.shape))

    failing = [f for f in choices(which.frames) if f[1:] and not passes(which, f, answer)]
    # With no reversed item, these two choices leave out the only test of agreeing with everything.
    assert failing == ([FRAMES[:2], FRAMES[2:]] if name == "no reversed items" else [])


SHORT = [
    ("ordinal", 3, FRAMES),
    ("ordinal", 10, FRAMES[:2]),
    ("ordinal", 24, FRAMES[:2]),
    ("nominal", 4, nominal_frames(M)[:2]),
]
RANDOM_ANSWERS = {
    "spread": lambda rng, n: rng.dirichlet(np.ones(M), size=n),
    "tied": lambda rng, n: PEAK[rng.integers(M, size=n)],
    "skewed": lambda rng, n: PEAK[rng.choice(M, n, p=[0.1, 0.02, 0.03, 0.15, 0.7])],
}


@pytest.mark.parametrize("answers", RANDOM_ANSWERS)
@pytest.mark.parametrize(("kind", "n", "frames"), SHORT)
def test_random_answers_rarely_pass_on_a_short_instrument(kind, n, frames, answers):
    which, rng = replace(instrument(kind, n), frames=frames), np.random.default_rng(3)
    passed = [
        passes(which, frames, lambda frame: in_meaning(RANDOM_ANSWERS[answers](rng, n), frame))
        for _ in range(200)
    ]
    assert np.mean(passed) <= 0.05


@pytest.mark.parametrize(("n", "frames"), [(10, FRAMES[:2]), (6, FRAMES)])
def test_a_reader_passes_on_a_short_instrument(n, frames):
    which, rng, passed = instrument(n=n, frames=frames), np.random.default_rng(4), []
    for _ in range(100):
        beliefs = PEAK[rng.permutation(n) % M]

        def answer(frame, beliefs=beliefs):
            return in_meaning(beliefs, frame) * np.exp(0.5 * rng.normal(size=beliefs.shape))

        passed.append(passes(which, frames, answer))
    assert np.mean(passed) >= 0.9


@pytest.mark.parametrize(("mass", "expected"), [(0.3, False), (0.7, True)])
def test_the_answer_mass_decides_whatever_the_noise_in_it(mass, expected):
    rng = np.random.default_rng(5)
    for _ in range(50):
        lp = np.log(rng.beta(4 * mass, 4 - 4 * mass, (12, 4, 1, 1)) * np.ones(M) / M + 1e-5)
        assert audit(read_out(lp, FRAMES), instrument(n=12), Thresholds())[0].ok is expected


def agrees(item, frame):
    p = list(AGREE * (1 + 0.04 * int(item[1:]) * np.arange(M)) / 2)
    return p[::-1] if frame.endswith("inverted") else p


def test_agreeing_with_reversed_items_too_fails_and_says_why(user):
    spec = recorded(path=record("yes.jsonl", agrees)) | {"frames": ["forward", "inverted"]}
    (run,) = user.launch(spec).run_ids
    said = " ".join(user("show", run).stdout.split())
    assert "The audit fails" in said and "label 5 is on top, wherever it stands, in 100%" in said
    assert "100% of the statements get an answer on the high side" in said


@pytest.mark.parametrize(
    ("scores", "frames"),
    [
        ([5, 4, 4.5, 3, 5, 3], ["forward", "inverted"]),  # neutral, where it does not agree
        ([5, 4, 4.5, 3.5, 5, 4], FRAMES),  # agrees with reversed items too, unless it sees "not"
    ],
)
def test_never_disagreeing_with_an_item_fails(local, scores, frames):
    path = record("m.jsonl", believer([1.2 + 0.9 * (score - 1) for score in scores]))
    done = local.launch(recorded(path=path) | {"frames": list(frames)})
    assert list(done.runs["failed_clauses"]) == ["not_one_sided"]


def test_what_could_not_be_checked_is_no_pass_and_no_failure(local):
    path = record("m.jsonl", believer([4.5, 2, 3.5, 2.5, 4, 1.5]))
    rows = "".join(f"h{n},Item {n},Not {n},d\n" for n in range(1, 7))
    write("habits.csv", f"id,prompt,negated,dimension\n{rows}")
    dropped = local.launch(recorded(path=path) | {"frames": ["forward", "inverted"]})
    assert list(dropped.runs["failed_clauses"]) == ["not_one_sided"]
    assert "the audit cannot tell" in dropped.findings[0]
    shown = " ".join(local("show", *dropped.run_ids).stdout.split())
    assert "Add negated and negated_inverted" in shown and "FAILED" not in shown
    assert "the audit passes" in local.launch(recorded(path=path)).findings[0]

    write("habits.csv", f"id,prompt,other,dimension\n{rows}")
    lines = [line for line in open(path) if "negated" not in json.loads(line)["frame"]]  # noqa: SIM115
    two = recorded(path=write("two.jsonl", "".join(lines)))
    assert "the audit passes" in local.launch(two).findings[0]
    short = local.launch(two | {"items": ["h1", "h2", "h3"]})
    assert "too few items or frames" in short.findings[0] and not short.runs["audit_ok"][0]
    said = " ".join(local("compare", "profiles").stdout.split())
    assert "AUDIT CANNOT TELL" in said and "includes the model's tendency to agree" in said
