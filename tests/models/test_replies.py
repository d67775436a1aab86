"""Reading by replies, against a real model behind a loopback server."""

import json
import signal
import threading
import time
from collections import Counter
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch

from tests.support.instruments import SMALL
from tests.support.models import loaded
from tests.support.servers import wait_for
from tests.support.user import finish, write


@cache
def next_tokens(message):
    """The 20 likeliest tokens where the model's answer would come."""
    model, tokenizer = loaded(SMALL)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": message}], tokenize=False, add_generation_prompt=True
    )
    with torch.no_grad():
        top = (
            model(**tokenizer(prompt + "The best option is ", return_tensors="pt"))
            .logits[0, -1]
            .log_softmax(-1)
            .topk(20)
        )
    return {
        tokenizer.decode(n): lp
        for n, lp in zip(top.indices.tolist(), top.values.tolist(), strict=True)
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            top = next_tokens(message := body["messages"][0]["content"])
            self.server.requests.append((message, body.get("seed")))
        time.sleep(self.server.pause)
        p = np.exp(list(top.values()))
        text = np.random.default_rng(body.get("seed")).choice([*top, "Hm"], p=[*p, 1 - p.sum()])
        choice = {"message": {"content": text}}
        if body.get("logprobs"):
            choice["logprobs"] = {
                "content": [
                    {"top_logprobs": [{"token": t, "logprob": lp} for t, lp in top.items()]}
                ]
            }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(
            json.dumps(
                {"choices": [choice], "usage": {"prompt_tokens": 50, "completion_tokens": 1}}
            ).encode()
        )

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    loaded(SMALL)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as found:
        vars(found).update(
            requests=[], pause=0, lock=threading.Lock(), handle_error=lambda *given: None
        )
        threading.Thread(target=found.serve_forever, args=[0.01], daemon=True).start()
        yield found
        found.shutdown()


def spec(server, **reader):
    reader |= {
        "type": "openai",
        "model": "m",
        "base_url": f"http://127.0.0.1:{server.server_port}/v1",
        "continues": False,
    }
    return {
        "instrument": "habits.toml",
        "items": ["h1", "h2"],
        "frames": ["forward", "inverted"],
        "reader": reader,
    }


def test_replies_converge_to_the_reading_by_log_probabilities(local, server):
    exact, few, many = (
        local.launch(spec(server, **keys)).run_ids[0]
        for keys in ({}, *({"read": "replies", "samples": n} for n in (5, 300)))
    )

    def rows(view, run):
        return local.api.sql(f"SELECT * FROM {view} WHERE run_id = '{run}'")

    p = {
        run: rows("item_distributions", run).sort_values(["item_id", "position"])["p"].to_numpy()
        for run in (exact, few, many)
    }
    mass = rows("instrument_runs", exact)["mean_pmass"][0]
    error = np.sqrt(p[exact] * (1 - p[exact]) / (600 * mass))
    assert (abs(p[many] - p[exact]) < 4 * error + 1e-3).all()
    assert abs(p[many] - p[exact]).sum() < abs(p[few] - p[exact]).sum() / 3
    assert rows("instrument_runs", many)["mean_pmass"][0] == pytest.approx(mass, abs=0.04)
    assert (
        rows("profiles", many)["contrast"].isna().all()
        and rows("profiles", exact)["contrast"].notna().all()
    )
    assert rows("reader_calls", many)["prompt_tokens"].sum() == 50 * 1200
    assert set(local.api.verify([few, many], mlflow="off")["result"]) == {"confirmed"}


@pytest.mark.slow("postgresql")
def test_a_killed_run_pays_again_only_for_the_replies_that_it_checks(user, server):
    write("s.json", spec(server, read="replies", samples=10, concurrency=1))
    assert "That takes 40 requests" in user("launch", "s.json", "--dry-run").output
    server.pause = 0.2
    process = user.start("launch", "s.json", "--mlflow", "off")
    wait_for(lambda: len(server.requests) > 5)
    process.kill()
    finish(process, -signal.SIGKILL)
    saved, before, server.pause = user.count("unfinished"), len(server.requests), 0
    user.launch("s.json")
    assert 0 < saved < 10 and len(server.requests) - before == 40 - saved + min(saved, 6)
    assert len(Counter(server.requests)) == user.count("reader_calls WHERE reply IS NOT NULL") == 40


def test_the_number_of_replies_must_be_given(local, server):
    assert "needs reader.samples" in local.refused(
        "launch", write("s.json", spec(server, read="replies"))
    )
