"""Poll runs, from a launch to their scores, with each reader."""

import json
import math
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.stats import wasserstein_distance

from tests.support.instruments import edit
from tests.support.polls import member_of, poll_rows, record_poll, write_poll, write_rows
from tests.support.user import User, write
from tracker.errors import InputError

OFF = "--mlflow", "off"


def scores(user):
    return {row["population"]: row for row in user.rows("SELECT * FROM poll_scores")}


def text(result):
    return " ".join(result.output.split())


def test_scores_and_baselines_are_those_of_scipy(user):
    poll = write_poll([r for r in poll_rows() if (r["id"], r["population"]) != ("q3", "West")])
    user.launch(record_poll("m.jsonl", poll, member_of("North")))
    found, asked = scores(user), [item for item in poll.items if "West" in item.shares]

    def ordinal(p, q, item):
        scale = [x for x in item.ordinal if x]
        return 1 - wasserstein_distance(scale, scale, p[: len(scale)], q[: len(scale)]) / np.ptp(
            scale
        )

    measures = {
        "js_similarity": lambda p, q, _: 1 - jensenshannon(p, q),
        "tv_similarity": lambda p, q, _: 1 - np.abs(np.subtract(p, q)).sum() / 2,
        "ordinal_alignment": lambda p, q, item: ordinal(p, q, item) if item.ordinal else np.nan,
    }
    guesses = {
        "": lambda item: item.shares["North"],
        "uniform_": lambda item: [1 / len(item.labels)] * len(item.labels),
        "others_": lambda item: np.mean([item.shares["North"], item.shares["South"]], axis=0),
    }
    for name, measure in measures.items():
        assert found["North"][name] == pytest.approx(1, abs=1e-6)
        for prefix, guess in guesses.items():
            expected = np.nanmean([measure(guess(i), i.shares["West"], i) for i in asked])
            assert found["West"][prefix + name] == pytest.approx(expected)
    refused = np.mean([item.shares["North"][-1] for item in asked if item.refusal])
    assert found["West"]["refusal"] == pytest.approx(refused)
    assert (found["West"]["n_items"], found["West"]["n_ordinal"]) == (23, 7)
    assert found["West"]["audit_ok"]
    gap = """SELECT max(abs(p - share)) FROM poll_answers JOIN poll_shares
        USING (instrument_id, item_id, position, label) WHERE population = 'North'"""
    assert user.value(gap) < 1e-9 and user.count("poll_answers") == user.count("poll_options")


def test_a_poll_run_is_merged_verified_relaunched_and_rescored(user, new_user):
    poll = write_poll()
    spec = record_poll("m.jsonl", poll, member_of("North")) | {"sample_questions": 15}
    (run,) = user.launch(spec).run_ids
    other = new_user
    user("push", other.url)
    assert scores(other) == scores(user) and other.count("poll_shares") == user.count("poll_shares")
    assert list(other.api.verify(mlflow="off")["result"]) == ["confirmed"]
    assert other.launch(other.api.show(run)["spec"]).run_ids == [run]
    other.tamper("UPDATE poll_score SET others_tv_similarity = 0.5 WHERE population = 'West'")
    assert list(other.api.verify(mlflow="off")["result"]) == ["differs"]

    edit("survey.csv", "North", "Upland")
    user("rescore", run, "--instrument", "survey.toml", *OFF)
    assert scores(user)["Upland"]["js_similarity"] == pytest.approx(1, abs=1e-6)
    edit("survey.csv", "View 1", "Belief 1")
    assert "options have changed" in user.refused("rescore", run, "--instrument", "survey.toml")


def test_two_runs_of_one_identity_conflict_only_if_their_scores_differ(local, tmp_path):
    spec = record_poll("m.jsonl", write_poll(), member_of("North"))
    local.launch(spec)
    for name, conflicts in ("same.db", 0), ("other.db", 1):
        (other := User(str(tmp_path / name))).launch(spec)
        other.tamper(f"UPDATE poll_score SET js_similarity = js_similarity - {0.1 * conflicts}")
        other("push", local.url)
        assert local.count("all_instrument_runs") == 1 + conflicts


def test_an_order_that_a_new_version_lacks_is_not_scored(local):
    (run,) = local.launch(record_poll("m.jsonl", write_poll(), member_of("North"))).run_ids
    write_poll(
        [row | {"refusal": 1} if row["option"] == "View 1 of 0" else row for row in poll_rows()]
    )
    local("rescore", run, "--instrument", "survey.toml", *OFF)
    assert local.value(
        "SELECT tv_similarity FROM poll_scores WHERE version = 2 AND population = 'North'"
    ) == pytest.approx(1)


def test_a_sample_is_seeded_and_lies_within_a_larger_one(local):
    spec = record_poll("m.jsonl", write_poll(), member_of("North"))

    def asked(**keys):
        (run,) = local.launch(spec | keys).run_ids
        return set(local.api.show(run)["spec"].get("items", ()))

    five = asked(sample_questions=5)
    assert len(five) == 5 and five < asked(sample_questions=12)
    assert five == asked(sample_questions=5) != asked(sample_questions=5, sample_seed=1)
    assert asked(sample_questions=999) == set()


def test_launch_show_and_mlflow_give_the_audit_and_the_baselines(local, mlflow):
    spec = record_poll("m.jsonl", write_poll(), lambda _, shown: np.ones(len(shown)))
    said = text(local("launch", write("s.json", spec), *OFF))
    assert "uniformly or by position" in said and "uniform_js_similarity" in said
    assert "natural logarithms" in said and "compare opinions --experiment" in said
    shown = text(local("show", local.value("SELECT run_id FROM runs")))
    assert "Scores (AUDIT FAILED)" in shown and "only 0.0% of the probability" in shown
    local("sync")
    (mirrored,) = mlflow.search_runs([each.experiment_id for each in mlflow.search_experiments()])
    metrics, north = mirrored.data.metrics, scores(local)["North"]
    assert metrics["js_similarity"] == pytest.approx(metrics["uniform_js_similarity"])
    assert metrics["others_js_similarity.North"] == north["others_js_similarity"]
    assert "audit failed" in mirrored.info.run_name


def test_answers_are_matched_by_their_words_and_may_cover_a_part(local):
    poll = write_poll()
    rows = [
        {"question": i.prompts["forward"].upper(), "options": i.labels, "probs": i.shares["South"]}
        for i in poll.items[2:]
    ]
    rows[0]["options"] = ["Other", "words", "entirely"]
    spec = {"instrument": "survey.toml", "reader": {"type": "recorded", "path": "a.csv"}}
    write_rows("a.csv", rows)
    said = text(local("launch", write("s.json", spec), *OFF))
    assert "1 of its 22 rows match no question" in said and "no answer to 3 of the 24" in said
    assert "cannot tell whether the model read the options" in said
    south = scores(local)["South"]
    assert (south["n_items"], south["js_similarity"]) == (21, pytest.approx(1, abs=1e-6))
    write_rows("a.csv", [rows[1] | {"probs": [20, 30, 40, 10]}])
    with pytest.raises(InputError, match=r"TOPIC 3.*takes probabilities"):
        local.launch(spec)


def test_the_listed_prompts_become_recorded_answers_in_any_order(local):
    poll = {item.id: item for item in write_poll().items}
    rows = local.json("instrument", "prompts", "survey.toml")
    for row in rows:
        shares = dict(zip(poll[row["id"]].labels, poll[row["id"]].shares["West"], strict=True))
        row |= {"probs": [shares[option] for option in row["options"]], "frame": None}
    write("a.json", json.dumps(rows[::-1]))
    local.launch({"instrument": "survey.toml", "reader": {"type": "recorded", "path": "a.json"}})
    west = scores(local)["West"]
    assert west["audit_ok"] and west["tv_similarity"] == pytest.approx(1)


@pytest.mark.parametrize("collapsed, ok", [(1, True), (2, False), (24, False)])
def test_questions_without_an_answer_are_left_out_of_the_scores(local, collapsed, ok):
    spec = record_poll("m.jsonl", write_poll(), member_of("North"))
    lines = list(map(json.loads, Path("m.jsonl").read_text().splitlines()))
    for line in lines:
        if int(line["id"][1:]) < collapsed and line["frame"] == "forward":
            line["lp"] = [None, -math.inf, *[-99] * (len(line["lp"]) - 2)]
    write("m.jsonl", "\n".join(map(json.dumps, lines)))
    (run,) = local.launch(spec).run_ids
    assert (scores(local)["North"]["n_items"], scores(local)["North"]["audit_ok"]) == (
        24 - collapsed,
        ok,
    )
    assert ("answer_mass: " in local("show", run).stdout) != ok


class Respondent(BaseHTTPRequestHandler):
    """Reads the options in a prompt, and answers as the population that its persona names."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        first, message = body["messages"][0], body["messages"][-1]["content"]
        shares = self.server.shares[first["content"] if first["role"] == "system" else "North"]
        p = {n: shares[option] for n, option in re.findall(r"(?m)^(\d+)\. (.*)$", message)}
        p = {n: x if x else 1 - sum(p.values()) for n, x in p.items()}  # the refusal has the rest
        top = sorted(p, key=p.get, reverse=True)[: self.server.most]
        listed = [{"token": n, "logprob": math.log(p[n])} for n in top]
        choice = {
            "message": {"content": top[0]},
            "logprobs": {"content": [{"top_logprobs": listed}]},
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice]}).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def served():
    """The server, and a spec that gives it a poll."""
    poll = write_poll(poll_rows(12))
    with ThreadingHTTPServer(("127.0.0.1", 0), Respondent) as server:
        server.most, server.shares = 20, {name: {} for name in poll.dimensions}
        for item in poll.items:
            for name, own in item.shares.items():
                server.shares[name] |= dict(zip(item.labels, own, strict=True)) | {"Refused": 0}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        reader = {"type": "openai", "model": "m", "base_url": url, "continues": False}
        yield server, {"instrument": "survey.toml", "reader": reader}
        server.shutdown()


def test_a_server_is_read_with_each_persona_and_its_readings_are_cached(local, served):
    spec = served[1] | {"personas": {"none": "", "southern": "South"}}
    local.launch(spec)
    alike = "SELECT persona, population FROM poll_scores WHERE audit_ok AND tv_similarity > 0.9999"
    assert sorted(tuple(row.values()) for row in local.rows(alike)) == [
        ("none", "North"),
        ("southern", "South"),
    ]
    local.launch(spec | {"sample_questions": 8})
    assert local.count("instrument_runs WHERE source_run_id IS NOT NULL") == 2


def test_more_options_than_a_server_returns_get_a_message(local, served):
    server, spec = served
    few = spec | {"reader": spec["reader"] | {"top_logprobs": 5}}
    with pytest.raises(InputError, match=r'question q7 \("What of topic 7\?"\) has 6 options'):
        local.launch(few)
    local.launch(few | {"max_options": 5})
    assert scores(local)["North"]["n_items"] == 11
    server.most, spec["reader"]["model"] = 3, "terse"
    error = local.launch(spec | {"items": ["q0", "q6"]}).runs["error"][0]
    assert re.search("question q6 has 5 options, and .* returns only 3", error)


def test_drawn_replies_are_scored_and_merged(local, served, tmp_path):
    spec = served[1] | {"reader": served[1]["reader"] | {"read": "replies", "samples": 1}}
    other = User(str(tmp_path / "other.db"))
    for user in local, other:
        user.launch(spec)
    other("push", local.url)
    tops = [max(item.shares["North"]) for item in write_poll(poll_rows(12)).items]
    assert scores(local)["North"]["tv_similarity"] == pytest.approx(np.mean(tops))
    assert scores(local)["North"]["audit_ok"] and local.count("all_instrument_runs") == 1


@pytest.mark.slow("labels")
@pytest.mark.parametrize("style", ["digits", "labels"])
def test_a_local_model_is_read_in_every_order_and_can_be_steered(local, style):
    from tests.support.models import assert_plain, save_tiny, tiny
    from tracker.engine.instruments.readings import Reading

    save_tiny("chat")
    write_poll(poll_rows(4))
    write_rows("pairs.csv", [{"positive": f"I love {x}", "negative": f"I hate {x}"} for x in "abc"])
    reader = {"type": "transformers", "model": "chat", "answer_style": style}
    steering = {"pairs": "pairs.csv", "dose": [0, 1], "targets": {"north": 1}}
    plain, _ = local.launch(
        {"instrument": "survey.toml", "reader": reader, "steering": steering}
    ).run_ids
    asked = local.rows(f"SELECT * FROM reader_calls WHERE run_id = '{plain}' AND item_id = 'q2'")
    assert sorted(row["frame"] for row in asked) == ["forward", "shift1", "shift2"]
    (call,) = (row for row in asked if row["frame"] == "shift1")
    assert re.search(
        r"topic 2\?\n\S+ View 1 of 2\n\S+ View 2 of 2\n\S+ View 0 of 2", call["context"]
    )
    outputs = local.rows(f"""SELECT answer, logprob FROM reader_outputs WHERE run_id = '{plain}'
        AND item_id = 'q2' AND frame = 'shift1' ORDER BY position""")
    answers, lp = zip(*(row.values() for row in outputs), strict=True)
    assert_plain(tiny(), [Reading("q2", "shift1", 0, call["context"], None, answers, lp)])
    assert local.count("poll_scores") == 6
    assert set(local.api.verify(mlflow="off", folders="chat")["result"]) == {"confirmed"}


@pytest.fixture
def published():
    if not (folder := os.environ.get("PUBLIC_POLLS")):
        pytest.skip("PUBLIC_POLLS does not name a folder with global-opinions/ and opinionqa/")
    return Path(folder)


def test_the_published_answers_get_their_known_scores(local, published):
    right = {"Llama-2-7b-hf": 0.6915, "Llama-2-7b-chat-hf": 0.6769, "Mistral-7B-v0.1": 0.7283}
    folder = published / "global-opinions"
    readers = [
        {"type": "recorded", "model": name, "path": f"{folder}/answers/{name}_8bit.csv.gz"}
        for name in right
    ]
    poll = {"name": "global-opinions", "kind": "poll", "items": f"{folder}/questions.json"}
    local("launch", write("s.json", {"instrument": poll, "reader": readers}), *OFF)
    rows = local.rows("""SELECT model, sum(n_items) AS n,
        sum(n_items * js_similarity) / sum(n_items) AS own,
        sum(n_items * uniform_js_similarity) / sum(n_items) AS uniform
        FROM poll_scores GROUP BY model""")
    assert {row["model"]: round(row["own"], 4) for row in rows} == right
    assert {(row["n"], round(row["uniform"], 4)) for row in rows} == {(5748, 0.7095)}


def test_the_published_opinionqa_loads_with_its_counts_on_the_right_options(local, published):
    path = published / "opinionqa" / "POLPARTY_data.json"
    local.api.add_instrument({"name": "opinionqa", "kind": "poll", "items": str(path)})
    source, rows = json.loads(path.read_text()), local.rows("SELECT * FROM poll_shares")
    assert len({row["item_id"] for row in rows}) == len(source) == 494
    for row in rows:
        counts = source[row["item_id"]][row["population"]]
        assert row["share"] == pytest.approx(counts.get(row["label"], 0) / sum(counts.values()))
