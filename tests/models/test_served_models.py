"""A server's model may change under its name, and its stored runs are then not reused."""

import math
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

from tests.models.test_openai import spec
from tests.models.test_servers import ANSWERS, server  # noqa: F401
from tests.support.user import write
from tracker.engine.instruments.readings import Asking, Question, Reading
from tracker.errors import TrackerError
from tracker.kinds.instrument.readers.base import READERS, ModelReader
from tracker.kinds.instrument.readers.rechecking import has_changed

# ruff: noqa: F811
OTHER = {"3": 0.6, "2": 0.3, "1": 0.05}
REPLIES = {"read": "replies", "samples": 2, "reply_tokens": 1}


def serve(server, answers):
    """A thought is always the same, whatever the answers."""
    server.model = lambda text, body: (
        answers if body.get("logprobs") or body["max_tokens"] == 1 else ANSWERS
    )


@pytest.mark.parametrize("keys", [{}, REPLIES, {"think_tokens": 2}])
def test_a_run_is_reused_only_while_the_server_answers_as_it_did(local, server, keys):
    own = spec(server, continues=False, **keys)
    first = local.launch(own).run_ids
    server.requests.clear()
    assert local.launch(own).run_ids == first and 1 <= len(server.requests) <= 6
    serve(server, OTHER)
    second = local.launch(own | {"name": "after"})
    assert second.computed == 1 and local.launch(own).run_ids == second.run_ids != first
    assert local.count("instrument_runs WHERE source_run_id IS NOT NULL") == 0
    serve(server, ANSWERS)
    assert local.launch(own).run_ids == first


def test_another_served_name_is_another_model_even_with_the_same_answers(local, server):
    local.launch(spec(server))
    server.amend = lambda reply, body: reply | {"model": "m-2"}
    assert local.launch(spec(server)).computed == 1


def test_stored_readings_of_another_model_are_not_scored_again(local, server):
    (run,) = local.launch(spec(server)).run_ids
    serve(server, OTHER)
    write("scenes.toml", Path("scenes.toml").read_text() + 'notes = "new"')
    local.launch(spec(server))
    assert local.api.launch(from_run=run, set={"name": "b"}, mlflow="off").run_ids != [run]
    assert local.count("instrument_runs WHERE source_run_id = " + repr(run)) == 0


def test_a_new_persona_is_not_taken_for_a_run_of_the_old_model(local, server):
    local.launch(spec(server))
    serve(server, OTHER)
    local.launch(spec(server, system="You are a nurse."))
    assert local.value("SELECT count(DISTINCT subject_id) FROM instrument_run") == 2


def test_a_stopped_run_of_the_new_model_goes_on_from_its_saved_readings(local, server):
    local.launch(spec(server))
    serve(server, OTHER)
    server.reject = lambda body: len(server.requests) > 13 + 8 + 5 and (400, {"message": "no"})
    assert local.launch(spec(server, concurrency=1)).failed == 1
    server.reject = lambda body: None
    said = local("launch", write("s.json", spec(server)), "--mlflow", "off").stderr
    assert "going on from 5 of 12" in said


def test_saved_replies_of_another_model_are_not_mixed_in(local, server):
    server.reject = lambda body: len(server.requests) > 14 and (400, {"message": "no"})
    own = spec(server, continues=False, concurrency=1, **REPLIES)
    assert local.launch(own).failed == 1
    server.reject = lambda body: None
    serve(server, OTHER)
    local.launch(own)
    assert local.count("reader_calls WHERE reply = '3'") == 24


def test_a_model_that_changes_during_a_run_fails_it(local, server):
    server.model = lambda text, body: ANSWERS if len(server.requests) < 6 else OTHER
    assert "no longer answers" in local.launch(spec(server, concurrency=1)).runs["error"][0]
    local.launch(spec(server))
    assert local.value("SELECT count(DISTINCT logprob) FROM reader_outputs WHERE answer = '1'") == 1


def test_a_server_that_is_down_confirms_nothing(local, server):
    first = local.launch(spec(server)).run_ids
    server.reject = lambda body: (503, {"message": "loading"})
    with pytest.raises(TrackerError, match=r"cannot be told.*loading.*reuse_unchecked"):
        local.launch(spec(server, retries=0))
    assert local.launch(spec(server, retries=0, reuse_unchecked=True)).run_ids == first
    server.requests.clear()
    server.reject = lambda body: len(server.requests) == 1 and (503, {"message": "loading"})
    assert local.launch(spec(server, retries=0, reuse_unchecked=True, system="Hi")).failed == 1


class Hosted(ModelReader):
    """A plug-in for a server that favours the option at the position `liked`, or is down."""

    may_change = True
    liked: ClassVar = 0

    @classmethod
    def make(cls, settings, hints, cache):
        return cls.model_construct(**settings)

    def read(self, questions, asking):
        if self.liked is None:
            raise ConnectionRefusedError("it is down")
        for q in questions:
            lp = [math.log(0.8 if n == self.liked else 0.1) for n in range(len(q.answers))]
            yield [Reading(q.item_id, q.frame, 0, q.message, None, q.answers, lp)]


def test_a_plug_in_whose_model_may_change_is_asked_before_its_run_is_reused(local, monkeypatch):
    monkeypatch.setitem(READERS._built_in, "hosted", f"{__name__}:Hosted")
    own = {"instrument": "scenes.toml", "reader": {"type": "hosted", "model": "m"}}
    first = local.launch(own).run_ids
    assert local.launch(own).run_ids == first
    monkeypatch.setattr(Hosted, "liked", 1)
    second = local.launch(own | {"name": "after"})
    assert second.computed == 1 and second.run_ids != first
    assert local.api.launch(from_run=first[0], mlflow="off").run_ids == second.run_ids
    monkeypatch.setattr(Hosted, "liked", None)
    with pytest.raises(TrackerError, match=r"cannot be told.*it is down"):
        local.launch(own)
    own["reader"]["reuse_unchecked"] = True
    assert local.launch(own).run_ids == second.run_ids


def test_a_dry_run_counts_the_requests_of_the_missing_runs(local, server):
    local.launch(spec(server))
    swept = write("s.json", spec(server, model=["m", "n", "o"]))
    assert "at least 24 requests" in " ".join(local("launch", swept, "--dry-run").output.split())


QUESTIONS = [Question(f"i{n}", "forward", "", "", tuple("12345")) for n in range(24)]


class Noisy:
    """A model whose logits have noise, or whose replies are sampled without a seed."""

    def __init__(self, logits, rng, noise=None):
        self.logits, self.rng, self.noise = logits, rng, noise

    def read_again(self, question, asking, old):
        logits = self.logits[int(question.item_id[1:])]
        if self.noise:
            logits = logits + self.noise(self.rng)
            return old._replace(lp=logits - np.logaddexp.reduce(logits))
        drawn = np.argmax(logits + self.rng.gumbel(size=5))
        return old._replace(lp=np.where(np.arange(5) == drawn, 0, -np.inf), reply="")

    def readings(self, samples):
        blank = [
            (q, Reading(*q[:2], n, "", None, q.answers, ()))
            for q in QUESTIONS
            for n in range(samples)
        ]
        return [self.read_again(question, Asking(), each) for question, each in blank]


def share_changed(n, noise, shift, samples=1):
    rng, found = np.random.default_rng(1), 0
    for _ in range(n):
        centres = rng.uniform(0, 4, (len(QUESTIONS), 1))
        moved = centres + shift * np.where(centres < 2, 1, -1)
        old, new = (Noisy(-((np.arange(5) - c) ** 2), rng, noise) for c in (centres, moved))
        found += has_changed(new, Asking(), QUESTIONS, old.readings(samples))
    return found / n


@pytest.mark.parametrize(
    ("noise", "shift"),
    [
        (lambda rng: rng.normal(0, 0.02, 5), 0.1),
        (lambda rng: rng.normal(0, 0.3, 5), 1),
        (lambda rng: 0.05 * rng.standard_t(3, 5), 0.5),
        (lambda rng: 0.125 * rng.integers(-1, 2, 5), 0.5),
    ],
)
def test_numerical_noise_is_seldom_taken_for_a_change_and_a_change_is_found(noise, shift):
    assert share_changed(200, noise, 0) <= 0.05
    assert share_changed(40, noise, shift) >= 0.95


def test_sampled_replies_are_seldom_taken_for_a_change_and_a_change_is_found():
    assert share_changed(60, None, 0, samples=5) <= 0.05
    assert share_changed(20, None, 1, samples=5) >= 0.9
