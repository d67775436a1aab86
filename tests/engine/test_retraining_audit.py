"""The uptake and the audit of retraining, held to their error rates by seeded simulation."""

from dataclasses import replace

import numpy as np
import pytest

from tracker.engine.groups.params import Curation, Group, Scores
from tracker.engine.retraining import audit, texts
from tracker.engine.retraining.baseline import MASS, MEAN, Baseline
from tracker.engine.retraining.curation import Curator
from tracker.engine.retraining.forecast import Forecast
from tracker.engine.retraining.learner import Batch, Learner
from tracker.engine.retraining.params import Loop
from tracker.engine.retraining.rounds import Retraining
from tracker.engine.retraining.table import TableLearner
from tracker.engine.retraining.table_kernel import Kernel
from tracker.engine.retraining.uptake import uptake
from tracker.engine.verdict import CANNOT_TELL

SCORES = {
    "normal": lambda rng, n: rng.normal(size=(n, 2)),
    "opposed": lambda rng, n: rng.normal(size=(n, 1)) * [1, -1],
    "skewed": lambda rng, n: rng.exponential(size=(n, 2)),
    "tied": lambda rng, n: rng.choice(5, (n, 2), p=[0.5, 0.2, 0.12, 0.1, 0.08]) + 1.0,
    "bounded": lambda rng, n: rng.beta(0.5, 0.5, (n, 2)),
    "heavy": lambda rng, n: rng.standard_t(3, (n, 2)),
}


def loop_of(rounds=4, samples=192, temperature="sd", groups=2, accumulate=False, **curation):
    curation = Curation(((0, (1 / groups,) * groups),), **curation)
    readers = (Group(temperature, top=0.1),) * groups
    return Loop(curation, readers, rounds, samples, samples, accumulate=accumulate)


def trajectories(make, loop, seeds, forecast=None):
    for seed in range(seeds):
        retraining = Retraining(make(), None, replace(loop, seed=seed), forecast=forecast)
        list(retraining)
        yield retraining.trajectory()


def took_up(trajectory, loop):
    return audit.audit(trajectory, loop)[2]


class Partial(Learner):
    """A fit replaces the part `way` of its mass by the picks. With 0 the model is frozen."""

    def __init__(self, way, scores, prompts=1):
        self.way, self.scores, self.prompts, self.fits = way, scores, prompts, []

    def draw(self, n, rng):
        points = self.scores(rng, n)
        for picks in self.fits:
            new = rng.random(n) < self.way
            points[new] = rng.choice(picks.items, new.sum(), p=picks.times / picks.size)
        prompt = np.arange(n) % self.prompts
        return Batch(points, prompt=prompt, rewards=points + prompt[:, None])

    def fit(self, picks, rng):
        self.fits += [picks] * bool(self.way)


FROZEN = {
    **{name: (scores, 1, {}) for name, scores in SCORES.items()},
    "weak curation": (SCORES["normal"], 1, {"temperature": 5.0}),
    "few samples": (SCORES["skewed"], 1, {"samples": 20}),
    "one round": (SCORES["opposed"], 1, {"rounds": 1}),
    "real data": (SCORES["opposed"], 1, {"real_share": 0.5, "accumulate": True}),
    "prompts": (SCORES["opposed"], 48, {}),
    "eight groups": (lambda rng, n: rng.exponential(size=(n, 8)), 1, {"groups": 8}),
}


def test_a_frozen_model_passes_about_once_in_a_hundred_runs():
    passed = {}
    for name, (scores, prompts, keys) in FROZEN.items():
        loop = loop_of(**keys)
        found = trajectories(lambda: Partial(0, scores, prompts), loop, 60)  # noqa: B023
        passed[name] = sum(took_up(each, loop).ok for each in found)
    assert max(passed.values()) <= 3 and sum(passed.values()) <= 12, passed


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize("way", [0.5, 1])
def test_a_model_that_learns_passes(name, way):
    loop = loop_of(6, 256)
    found = trajectories(lambda: Partial(way, SCORES[name]), loop, 20)
    assert sum(took_up(each, loop).ok for each in found) >= 19


def test_a_model_with_a_clear_uptake_passes_though_one_round_does_not_show_it():
    class Forgetting(Partial):
        def fit(self, picks, rng):
            self.fitted = getattr(self, "fitted", 0) + 1
            self.fits = [*self.fits, picks] if self.fitted < 6 else []

    loop = loop_of(6, 128, 1.5, groups=1)
    found = trajectories(lambda: Forgetting(0.6, lambda r, n: r.normal(size=(n, 1))), loop, 20)
    verdicts = [took_up(each, loop) for each in found]
    assert sum("uptake_z" in each.evidence for each in verdicts) >= 10
    assert sum(each.ok for each in verdicts) >= 17


def test_a_model_that_has_long_been_at_rest_still_passes():
    def sides(rng, n):
        return np.array([[0.0, -3], [-3, 0], [-2, -2]])[rng.choice(3, n, p=[0.1, 0.1, 0.8])]

    loop = replace(loop_of(60, 100), groups=(Group(good=0.0),) * 2)
    assert all(took_up(each, loop).ok for each in trajectories(lambda: Partial(1, sides), loop, 5))


@pytest.mark.parametrize("keys", [{"temperature": 100.0}, {"rounds": 0}, {"real_share": 1.0}])
def test_where_nothing_is_asked_for_the_audit_cannot_tell(keys):
    loop = loop_of(**keys)
    for trajectory in trajectories(lambda: Partial(1, SCORES["normal"]), loop, 10):
        verdict = took_up(trajectory, loop)
        assert not verdict.ok and verdict.evidence[CANNOT_TELL]
        assert uptake(trajectory, loop).value is None


def assert_centred(found, right, tolerance):
    values, noises = np.array([each for each in found if each.value is not None]).T
    assert values.size >= 0.9 * len(found)
    assert values.mean() == pytest.approx(right, abs=tolerance)
    assert (abs(values - right) <= 1.96 * noises).mean() >= 0.92


@pytest.mark.parametrize(
    ("name", "way"), [("normal", 0), ("normal", 0.3), ("opposed", 0), ("tied", 0.5), ("heavy", 1)]
)
def test_the_uptake_is_the_part_of_the_way_that_a_learner_goes(name, way):
    loop = loop_of(4, 400)
    found = trajectories(lambda: Partial(way, SCORES[name]), loop, 100)
    assert_centred([uptake(each, loop) for each in found], way, 0.03)


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize("keys", [{}, {"real_share": 0.3}, {"accumulate": True}])
def test_a_table_has_an_uptake_of_one(name, keys):
    table = Scores(SCORES[name](np.random.default_rng(0), 1000).T, np.full(1000, -np.log(1000)))
    loop = loop_of(10, 600, **keys)
    kernel = Kernel(Baseline(table, loop, True), loop)
    found = [uptake(kernel.run(replace(loop, seed=seed)), loop) for seed in range(300)]
    assert_centred(found, 1, 0.03)


@pytest.mark.parametrize(("samples", "real_share"), [(32, 0), (64, 0.2), (256, 0.5)])
def test_the_seeds_that_have_an_uptake_are_a_fair_sample(samples, real_share):
    table = Scores(np.random.default_rng(0).normal(size=(2, 1000)), np.full(1000, -np.log(1000)))
    loop = loop_of(10, samples, real_share=real_share)
    kernel = Kernel(Baseline(table, loop, True), loop)
    found = [uptake(kernel.run(replace(loop, seed=seed)), loop) for seed in range(1000)]
    assert_centred(found, 1, 0.05)


def test_the_uptakes_interval_holds_while_a_rare_kind_of_sample_dies_out():
    table = Scores(np.array([[5.0, 1], [1, 5]]), np.log([0.08, 0.92]))
    loop = replace(loop_of(30, 256), curation=Curation(((0, (0.01, 0.99)),)))
    kernel = Kernel(Baseline(table, loop, True), loop)
    found = [uptake(kernel.run(replace(loop, seed=seed)), loop) for seed in range(500)]
    assert_centred(found, 1, 0.03)


@pytest.mark.parametrize("keys", [{}, {"real_share": 0.2}, {"accumulate": True}])
def test_a_table_with_few_samples_a_prompt_has_an_uptake_of_one(keys):
    rewards = np.random.default_rng(0).normal(size=(2, 4000))
    table = Scores(rewards, np.full(4000, -np.log(4000)), np.repeat(np.arange(400), 10))
    loop = loop_of(4, 1200, **keys)
    found = trajectories(
        lambda: TableLearner(table), loop, 100, Forecast(Baseline(table, loop, True), loop)
    )
    assert_centred([uptake(each, loop) for each in found], 1, 0.04)


@pytest.mark.parametrize("mix", [(900, 100), (10, 990), (1000, 0)])
def test_the_mix_of_prompts_moves_no_measure(mix):
    def replies(easy, hard):
        good = np.concatenate([np.arange(easy) % 10 < 8, np.arange(hard) % 10 < 2])
        return Batch(good, prompt=np.repeat([0, 1], [easy, hard]), rewards=good[:, None] * 1.0)

    loop = replace(loop_of(groups=1), groups=(Group(good=1.0),))
    (found,) = Baseline(replies(500, 500).scores(), loop, False).measure(replies(*mix).scores())
    assert (found[MASS], found[MEAN]) == pytest.approx((0.5, 0))


def test_the_best_of_four_among_four_samples_is_the_best_one():
    loop = loop_of(1, 4, groups=1, k=4, choice="best")
    scores = Batch(np.arange(4), rewards=np.arange(4.0)[:, None]).scores()
    start = Baseline(scores, loop, False)
    assert Curator(start, loop).chances(scores, 0) == pytest.approx([0, 0, 0, 1])
    assert Forecast(start, loop).rounds[1, 0, MASS] == pytest.approx(1)


LOOPS = [
    "the the the",
    "The, the. THE the",
    "I am here. I am here. I am here. I am",
    "Yesterday I went and and and and and and and",
    "!!!!!!!!",
    "thethethethe",
    "很好很好很好很好",
    "1 1 1 1",
]
SOUND = [
    "It rained.",
    "No, no, no, I did not say that at all.",
    "1000000",
    "1,000,000,000",
    "Yes",
    "banana",
    "It was the best of times, it was the worst of times.",
    "今天天气很好。我们去公园散步。",
]


def test_a_text_that_loops_is_told_from_one_that_does_not():
    batch = Batch(np.arange(len(LOOPS + SOUND)), texts=LOOPS + SOUND)
    assert list(batch.texts[texts.repetitive(batch)]) == LOOPS


@pytest.mark.parametrize(("loops", "empty", "ok"), [(4, 0, True), (6, 0, False), (3, 3, False)])
def test_most_of_the_last_texts_must_be_whole(loops, empty, ok):
    last = Batch([0, 1, 2], [loops, empty, 10 - loops - empty], texts=[LOOPS[0], " ", SOUND[0]])
    (trajectory,) = trajectories(lambda: Partial(1, SCORES["normal"]), loop := loop_of(), 1)
    assert audit.audit(trajectory, loop, last)[3].ok is ok


def test_texts_of_marks_or_special_tokens_alone_are_not_whole():
    (trajectory,) = trajectories(lambda: Partial(1, SCORES["normal"]), loop := loop_of(), 1)
    junk, sound = ["!!!!", "...", "<unk>", "\ufffd\ufffd", "<|im_end|> [PAD]"], [*SOUND, "7", "👍"]
    found = [audit.audit(trajectory, loop, Batch([0], texts=[text]))[3].ok for text in junk + sound]
    assert found == [False] * len(junk) + [True] * len(sound)
