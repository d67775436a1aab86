"""The three measures of a poll, against SciPy's."""

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.stats import wasserstein_distance

from tracker.engine.polls.measures import MEASURES, Poll, Question, scores


def ragged(rng):
    """Questions with zero shares, counts, refusals, and scales that are unsorted or tied."""
    questions = []
    for _ in range(25):
        k = rng.integers(2, 8)
        counts = rng.integers(0, 4, (5, k)) * 10 + np.eye(k)[rng.integers(k, size=5)]
        asked = rng.permutation(5)[: rng.integers(1, 6)]
        ordinal = rng.integers(-2, 4, k).tolist() if rng.random() < 0.7 else None
        refusal = (rng.random(k) < 0.2).tolist()
        questions.append(Question({"abcde"[n]: counts[n] for n in asked}, ordinal, refusal))
    return questions


def by_scipy(question, p, q):
    p, q, kept = p / p.sum(), q / q.sum(), ~np.array(question.refusal)
    aligned = np.nan
    if question.ordinal and p[kept].sum() and q[kept].sum():
        scale = np.array(question.ordinal)[kept]
        if np.ptp(scale):
            aligned = 1 - wasserstein_distance(scale, scale, p[kept], q[kept]) / np.ptp(scale)
    return 1 - np.nan_to_num(jensenshannon(p, q)), 1 - np.abs(p - q).sum() / 2, aligned


@pytest.mark.filterwarnings("ignore:Mean of empty slice", "ignore:invalid value")
@pytest.mark.parametrize("seed", range(8))
def test_scores_and_baselines_equal_scipys(seed):
    rng = np.random.default_rng(seed)
    poll = Poll.of(questions := ragged(rng))
    given = [None if rng.random() < 0.1 else rng.dirichlet([0.3] * k) * 0.8 for k in poll.n_options]
    found = scores(poll, poll.answers(given))
    for n, name in enumerate(poll.populations):
        rows, refused = {"": [], "uniform_": [], "others_": []}, []
        for each, p in zip(questions, given, strict=True):
            if p is None or name not in each.shares:
                continue
            q = each.shares[name]
            rows[""].append(by_scipy(each, p, q))
            rows["uniform_"].append(by_scipy(each, np.ones(p.size), q))
            rest = [x / x.sum() for other, x in each.shares.items() if other != name]
            rows["others_"].append(by_scipy(each, sum(rest), q) if rest else [np.nan] * 3)
            if any(each.refusal):
                refused.append([x[each.refusal].sum() / x.sum() for x in (p, q)])
        assert found["n_items"][n] == len(rows[""])
        for baseline, values in rows.items():
            own = [found[baseline + measure][n] for measure in MEASURES]
            assert own == pytest.approx(np.nanmean(values, axis=0), abs=1e-8, nan_ok=True)
        own = [found["refusal"][n], found["human_refusal"][n]]
        assert own == pytest.approx(np.mean(refused, axis=0))


def test_opposite_answers_are_as_far_apart_as_natural_logarithms_allow():
    poll = Poll.of([Question({"a": [1, 0], "b": [0, 1]}, [1, 2])])
    found = scores(poll, poll.answers([[1, 0]]))
    assert found["js_similarity"] == pytest.approx([1, 1 - np.log(2) ** 0.5])
    assert found["tv_similarity"].tolist() == found["ordinal_alignment"].tolist() == [1, 0]
