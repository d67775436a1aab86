"""The `openai` reader against a stand-in for the server, on loopback."""

import json
import math
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.servers import wait_for
from tests.support.user import User, write

KEY = "sk-very-secret-123"
DIGITS = {"1": math.log(0.5), "2": math.log(0.3), "3": math.log(0.1), "The": -4}


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(
                body | {"key": self.headers["Authorization"], "at": time.monotonic()}
            )
            server.busy += 1
            server.most_busy, trouble = (
                max(server.most_busy, server.busy),
                server.trouble(len(server.requests)),
            )
        time.sleep({"hang": 2, "slow": 0.5}.get(trouble, 0.01))
        trouble = None if trouble == "slow" else trouble
        with server.lock:
            server.busy -= 1
        last = body["messages"][-1]
        begun = last["content"] if last["role"] == "assistant" else ""
        top = [{"token": t, "logprob": lp} for t, lp in server.next_tokens(begun).items()]
        choice = {
            "message": {"content": f"thought {body.get('seed')}"},
            "logprobs": {"content": [{"top_logprobs": top}]},
        }
        reply = {
            "choices": [choice],
            "usage": {"prompt_tokens": 50 + len(begun)},
        }
        if trouble != "hang":
            self.send_response(trouble or 200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After", "1")
            self.end_headers()
            self.wfile.write(json.dumps({"error": f"bad {KEY}"} if trouble else reply).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as found:
        vars(found).update(requests=[], busy=0, most_busy=0, lock=threading.Lock())
        found.trouble, found.next_tokens = lambda n: None, lambda begun: DIGITS
        threading.Thread(target=found.serve_forever, args=[0.01], daemon=True).start()
        yield found
        found.shutdown()


def spec(server, **reader):
    url = f"http://127.0.0.1:{server.server_port}/v1"
    return {
        "instrument": "scenes.toml",
        "reader": {"type": "openai", "model": "m", "base_url": url} | reader,
    }


def first_reading(user):
    query = """SELECT answer, logprob FROM reader_outputs
        WHERE item_id = 's1' AND frame = 'forward' AND sample = 0 ORDER BY position"""
    return {row["answer"]: row["logprob"] for row in user.rows(query)}


def test_missing_and_very_unlikely_answers_are_censored(local, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.next_tokens = lambda begun: {"1": -0.25, "2": -9999.0, "No": -2}
    local.launch(spec(server, concurrency=2))
    assert first_reading(local) == {"1": -0.25, "2": None, "3": None}
    assert len(server.requests) == 12 + 1  # the first is asked again at the end
    assert server.most_busy == 2
    assert {request["model"] for request in server.requests} == {"m"}
    assert all(KEY not in r["key"] and r["top_logprobs"] == 20 for r in server.requests)


def test_an_answer_of_several_tokens_is_followed_to_its_end(local, server):
    tokens = {
        "": {" harm": -1, "harm": -5, "che": -2, "no": -3},
        "che": {"ating": -0.5},
        "no": {"thing": -9},
    }
    server.next_tokens = lambda begun: tokens.get(begun, DIGITS)
    local.launch(spec(server, answer_style="labels"))
    assert first_reading(local) == {" harm": -1, "cheating": -2.5, "nothing": None}
    followed = [r for r in server.requests if r["messages"][-1]["content"] in ("che", "no")]
    assert followed and all(r["continue_final_message"] for r in followed)

    assert (
        "cannot continue"
        in local.launch(spec(server, answer_style="labels", continues=False)).runs["error"][0]
    )
    server.next_tokens = lambda begun: tokens[""]
    assert (
        "starts a new reply"
        in local.launch(spec(server, answer_style="labels", model="n")).runs["error"][0]
    )


def test_one_is_not_credited_with_what_goes_on_to_ten(local, server):
    write("scenes.csv", "id,prompt\ns1,Pick.\n")
    write(
        "scenes.yaml",
        {
            "name": "ten",
            "kind": "nominal",
            "task": "t",
            "answers": list("abcdefghij"),
            "items": "scenes.csv",
        },
    )
    server.next_tokens = lambda begun: (
        {"0": math.log(0.75), ".": math.log(0.25)} if begun == "1" else DIGITS
    )
    local.launch(spec(server) | {"instrument": "scenes.yaml", "frames": ["forward"]})
    found = first_reading(local)
    assert [math.exp(found[answer]) for answer in ("1", "10")] == pytest.approx([0.125, 0.375])


@pytest.mark.parametrize("continues", [True, False])
def test_the_server_sees_its_seeded_thought_at_the_answer(local, server, continues):
    local.launch(spec(server, think_tokens=9, samples=2, continues=continues))
    calls = local.rows("SELECT * FROM reader_calls")
    assert len({call["thought"] for call in calls}) == 24
    shown = {r["messages"][1]["content"].strip() for r in server.requests if len(r["messages"]) > 1}
    assert all(call["thought"] in shown and call["thought"] in call["context"] for call in calls)


def test_a_429_is_tried_again_after_its_retry_after(local, server):
    server.trouble = lambda n: 429 if n == 1 else None
    assert local.launch(spec(server, concurrency=1)).computed == 1
    first, second = server.requests[:2]
    assert first["messages"] == second["messages"] and second["at"] - first["at"] >= 1


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ("hang", "gave no answer in 1 s"),
        (429, "too many requests"),
        (401, "refused the key"),
        (400, "bad ***"),
    ],
)
def test_a_failure_is_explained_without_the_key_and_the_run_resumes(
    local, server, monkeypatch, trouble, words
):
    monkeypatch.setenv("MY_KEY", KEY)
    server.trouble = lambda n: trouble if n > 5 else None
    path = write("s.yaml", spec(server, api_key_env="MY_KEY", concurrency=1, retries=0, timeout=1))
    failed = local("launch", path, "--mlflow", "off", status=1)
    assert (
        words in local.value("SELECT error FROM runs")
        and server.requests[0]["key"] == f"Bearer {KEY}"
    )
    server.trouble = lambda n: None
    assert "going on from 5 of 12" in local("launch", path, "--mlflow", "off").stderr
    assert KEY not in failed.output and KEY.encode() not in Path(local.url).read_bytes()


@pytest.mark.parametrize(
    "keys", [{"api_key_env": KEY}, {"base_url": f"http://u:{KEY}@127.0.0.1:1/v1"}, {"api_key": KEY}]
)
def test_a_key_written_into_a_spec_is_refused_and_not_repeated(local, server, keys):
    assert KEY not in local.refused("launch", write("s.yaml", spec(server, **keys)))


def test_readings_saved_from_other_weights_are_not_mixed_in(local, server):
    server.trouble = lambda n: 400 if n > 5 else None
    assert local.launch(spec(server, concurrency=1)).failed == 1
    server.trouble, server.next_tokens = lambda n: None, lambda begun: {"1": -3, "2": -3, "3": -0.2}
    local.launch(spec(server))
    assert local.count("reader_outputs WHERE logprob IN (-3, -0.2)") == 36


def test_replies_under_way_when_a_request_fails_are_kept(local, server):
    server.trouble = lambda n: 400 if n == 4 else "slow"
    assert local.launch(spec(server, concurrency=4)).failed == 1
    assert local.count("unfinished") == len(server.requests) - 1 >= 3


def test_a_long_questionnaire_shows_how_far_it_is(ready, server, saving_often):
    def look(n):
        if n == 5:
            seen.extend(wait_for(lambda: ready.api.sql(query).values.tolist()))

    query = """SELECT run_id, status, value FROM live_runs JOIN live_metrics USING (run_id)
        WHERE progress LIKE '3 of %' OR progress LIKE '4 of %' LIMIT 1"""
    seen, server.trouble = [], look
    (run_id,) = ready.launch(spec(server, concurrency=1)).run_ids
    assert seen == [[run_id, "running", pytest.approx(ready.api.show(run_id)["mean_pmass"])]]


def test_voiding_a_failed_run_drops_its_saved_readings(local, server):
    server.trouble = lambda n: 400 if n > 5 else None
    failed = local.launch(spec(server, concurrency=1)).run_ids
    assert local.count("unfinished") == 5
    local.api.void(failed)
    assert local.count("unfinished") == 0


def test_a_slightly_different_server_is_a_conflict_and_fails_verification(local, server):
    (run,) = local.launch(spec(server)).run_ids
    server.next_tokens = lambda begun: DIGITS | {"1": DIGITS["1"] - 0.1}
    User("other.db").launch(spec(server))
    assert local.api.pull("other.db")["conflicts"] == 1
    assert "logprob" in local.json("verify", run, status=1)[0]["difference"]


def test_verify_sends_a_key_to_the_named_server_alone(local, server, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    local.launch(spec(server))
    for url in "http://127.0.0.1:1/v1", spec(server)["reader"]["base_url"]:
        assert all(KEY not in request["key"] for request in server.requests)
        local("verify", "--all", "--api-key-env", "MY_KEY", "--base-url", url)
    assert KEY in server.requests[-1]["key"]
