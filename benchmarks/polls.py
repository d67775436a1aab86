"""Scoring and ranking a poll, against a loop over SciPy's distance."""

from functools import partial

import numpy as np
from scipy.spatial.distance import jensenshannon

from benchmarks.measure import race, report, speedup
from tracker.engine.numerics import Floats
from tracker.engine.polls.measures import Poll, Question, scores
from tracker.engine.polls.ranking import rank

QUESTIONS, POPULATIONS = 2500, 130
ASKED = {"each question put to 18 of them": 18, "each question put to all": POPULATIONS}


def simulated(n_questions: int, asked: int) -> tuple[list[Question], list[Floats]]:
    """Seeded questions with 2 to 7 options on a scale, and a model's answers to them.

    There are refusals, and the model answers as one population, so the ranking makes every check.
    """
    rng = np.random.default_rng(0)
    questions, answers = [], []
    for k in rng.integers(2, 8, n_questions):
        names = (f"p{n}" for n in rng.permutation(POPULATIONS)[:asked])
        shares = dict(zip(names, rng.dirichlet(np.ones(k), asked).tolist(), strict=True))
        questions.append(Question(shares, range(k), [n == k - 1 > 1 for n in range(k)]))
        answers.append(np.array(shares.get("p0", rng.dirichlet(np.ones(k)))))
    return questions, answers


def plain(questions: list[Question], answers: list[Floats]) -> dict[str, float]:
    """One measure, with no baselines, ranking or intervals."""
    found: dict[str, list[float]] = {}
    for question, p in zip(questions, answers, strict=True):
        for name, shares in question.shares.items():
            found.setdefault(name, []).append(1 - jensenshannon(p, shares))
    return {name: float(np.mean(own)) for name, own in found.items()}


def ours(questions: list[Question], answers: list[Floats]) -> dict[str, float]:
    """From the same lists: three measures with their baselines, and the ranking with intervals."""
    poll = Poll.of(questions)
    p = poll.answers(answers)
    found = scores(poll, p)["js_similarity"]
    rank(poll, p).relative.scores.interval()
    return dict(zip(poll.populations, found.tolist(), strict=True))


def run(n_questions: int = QUESTIONS) -> None:
    for pattern, asked in ASKED.items():
        small, large = (simulated(n, asked) for n in (n_questions, 10 * n_questions))
        theirs, own = plain(*small), ours(*small)
        assert max(abs(own[name] - score) for name, score in theirs.items()) < 1e-9
        works = partial(plain, *small), partial(ours, *small), partial(ours, *large)
        slow, fast, tenfold = race(*works, rounds=3)
        size = f"{n_questions:,} questions and {POPULATIONS} populations, {pattern}"
        speedup(f"scoring and ranking {size}", slow, fast, least=1)
        report("ten times the questions", tenfold / fast, "times as long", most=13)
