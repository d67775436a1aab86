"""The `openai` reader against stand-ins with the habits of real servers, on loopback.

Each renders a real chat template as vLLM does, and answers from the rendered text alone.
"""

import json
import math
import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from tests.models.test_openai import first_reading, spec
from tests.models.test_templates import template
from tests.support.user import write

ANSWERS = {"1": 0.5, "2": 0.3, "3": 0.1, "harm": 0.04, "che": 0.03, "nothing": 0.02}


def next_tokens(prompt):
    """A model that writes a space before a digit, as Llama 3 does, and otherwise rambles."""
    if prompt.endswith("Answer:"):
        return {" ": 0.99, " The": 0.001}
    if prompt.endswith("che"):
        return {"ating": 0.9}
    if re.search(r"(that|is|two,|w\d+)$", prompt):
        word = zlib.crc32(prompt[-12:].encode()) % 997
        return {f" w{word}": 0.8, f" w{word + 1}": 0.1}
    return ANSWERS


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        self.server.seen.append((self.path, {k.lower(): v for k, v in self.headers.items()}))
        status, reply = self.server.reject(body) or (200, self.server.amend(self.reply(body), body))
        self.answer(status, reply)

    def do_GET(self):
        owner = self.server.owner
        self.answer(200 if owner else 404, {"data": [{"id": "m", "owned_by": owner}]})

    def answer(self, status, reply):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply if status == 200 else {"error": reply}).encode())

    def reply(self, body):
        server = self.server
        begun = body["messages"][-1]["role"] == "assistant"
        goes_on = begun and server.continues(body)
        (prompt,), _ = render_jinja_template(
            [body["messages"]],
            chat_template=template(server.template),
            continue_final_message=goes_on,
            add_generation_prompt=not goes_on
            and body.get("add_generation_prompt", True) | server.deaf,
            bos_token="",
            eos_token="</s>",
        )
        server.prompts.append(prompt)
        positions, text = [], ""
        for _ in range(body.get(server.budget_key, 40)):
            listed = server.model(prompt + text, body)
            top = [{"token": t, "logprob": server.scale(p)} for t, p in listed.items()]
            positions.append({"token": top[0]["token"], "top_logprobs": top})
            text += top[0]["token"]
        return {
            "model": "m",
            "choices": [{"message": {"content": text}, "logprobs": {"content": positions}}],
            "usage": {"prompt_tokens": len(prompt), "completion_tokens": len(positions)},
        }

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    """By default it is vLLM. A `deaf` one ignores the keys that ask it to continue."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as found:
        vars(found).update(requests=[], prompts=[], template="qwen2_5", scale=math.log, deaf=False)
        found.seen, found.owner = [], None
        found.budget_key, found.model = "max_completion_tokens", lambda text, _: next_tokens(text)
        found.reject, found.amend = lambda body: None, lambda reply, body: reply
        found.continues = lambda body: body.get("continue_final_message", False)
        threading.Thread(target=found.serve_forever, args=[0.01], daemon=True).start()
        yield found
        found.shutdown()


def error_of(user, server, **reader):
    done = user.launch(spec(server, **reader))
    assert done.failed == 1
    return done.runs["error"][0]


def prefill(text):
    write("scenes.toml", Path("scenes.toml").read_text() + f"prefill = {json.dumps(text)}")


@pytest.mark.parametrize("name", ["llama3", "qwen3", "gemma", "mistral", "phi3", "gptoss"])
@pytest.mark.parametrize("habit", ["heeds the key", "always continues", "never continues"])
def test_whether_a_reply_is_continued_is_found_out_under_any_template(local, server, name, habit):
    server.template = name
    if habit != "heeds the key":
        server.deaf, server.continues = True, lambda body: habit == "always continues"
    if habit == "never continues":
        prefill("Answer: (")
        server.model = lambda text, _: ANSWERS if text.endswith(">\n\n") else rambling(text)
        assert "starts a new reply" in error_of(local, server)
    else:
        local.launch(spec(server, answer_style="labels"))
        assert first_reading(local)["cheating"] == pytest.approx(math.log(0.03 * 0.9))


def rambling(text):
    word = zlib.crc32(text[-12:].encode()) % 997
    return {f" w{word}": 0.8, f" w{word + 1}": 0.1}


@pytest.mark.parametrize("text", ["Answer: ", "Answer:\n"])
def test_a_prefill_that_the_template_would_trim_is_refused(local, server, text):
    prefill(text)
    assert local.launch(spec(server)).computed == 1
    assert first_reading(local)["1" if "\n" in text else " 1"] > math.log(0.49)
    server.template = "llama3"
    assert "white space at an end" in error_of(local, server, model="m2")


@pytest.mark.parametrize("name", ["qwen2_5", "llama3"])
def test_the_stored_context_of_a_thought_is_what_the_model_saw(local, server, name):
    server.template = name
    local.launch(spec(server, think_tokens=3))
    for call in local.rows("SELECT context FROM reader_calls"):
        begun = call["context"].rpartition("[assistant]\n")[2]
        assert bool(begun) == (name == "qwen2_5")
        assert any(prompt.endswith(begun) and "111" in prompt for prompt in server.prompts)


def test_logits_fail_the_run(local, server):
    server.scale = lambda p: math.log(p) + 21
    assert "returns logits" in error_of(local, server)


def test_a_model_that_thinks_by_default_is_refused_with_the_key_that_stops_it(local, server):
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    server.model = lambda _, body: (
        ANSWERS if off.items() <= body.items() else {"<think>": 0.99, "1": 1e-5}
    )
    assert "enable_thinking = false" in error_of(local, server)
    assert local.launch(spec(server, extra_body=off)).computed == 1


def test_a_budget_holds_on_ollama_and_one_that_is_ignored_fails_the_run(local, server):
    server.budget_key = "max_tokens"
    local.launch(spec(server, think_tokens=3))
    assert local.value("SELECT DISTINCT thought FROM reader_calls") == "111"
    server.budget_key = "num_predict"
    assert "wrote 40 tokens of thought" in error_of(local, server, think_tokens=4)


def test_openais_current_models_are_read_once_their_keys_are_set(local, server):
    def reject(body):
        if "max_tokens" in body:
            return 400, {"message": "Unsupported parameter: 'max_tokens'."}
        if body.get("reasoning_effort") != "none":
            return 403, {"message": "You are not allowed to request logprobs from this model"}
        if body["top_logprobs"] > 5:
            return 400, {"message": "Invalid value for 'top_logprobs': at most 5."}
        if body["max_completion_tokens"] < 4:
            return 400, {"message": "max_tokens or model output limit was reached."}
        return None

    server.reject, keys = reject, {"continues": False}
    said = error_of(local, server, **keys)
    assert 'reasoning_effort = "none"' in said and "key" not in said
    keys["extra_body"] = {"reasoning_effort": "none"}
    assert "reader.top_logprobs" in error_of(local, server, **keys)
    local.launch(spec(server, top_logprobs=5, **keys))
    assert first_reading(local)["2"] == math.log(0.3)
    assert "cannot set 'temperature'" in local.refused(
        "launch", write("s.yaml", spec(server, extra_body={"temperature": 0}))
    )


def test_a_router_that_changes_provider_fails_until_one_is_pinned(user, server):
    def route(reply, body):
        spread = ["Alpha", "Beta"][len(server.requests) > 4]
        return reply | {
            "model": "lab/m-0613",
            "provider": body.get("provider", {"order": [spread]})["order"][0],
        }

    server.amend = route
    assert "lab/m-0613 from Alpha, and then with lab/m-0613 from Beta" in error_of(
        user, server, concurrency=1
    )
    user.launch(spec(server, extra_body={"provider": {"order": ["Gamma", "Delta"]}}))
    assert user.rows(
        "SELECT served_model, provider, count(*) AS n FROM reader_calls GROUP BY 1, 2"
    ) == [{"served_model": "lab/m-0613", "provider": "Gamma", "n": 12}]
    user.launch(spec(server))  # what Alpha answered is not mixed in
    assert user.count("reader_calls WHERE provider = 'Beta'") == 12


def test_a_server_that_answers_as_another_model_is_named(local, server):
    said = local("launch", write("s.yaml", spec(server, model="big")), "--mlflow", "off").stderr
    assert said.count("was asked for big, and answered as m") == 1


@pytest.mark.parametrize("how", ["filter", "refusal"])
def test_a_refused_item_is_censored_and_named_and_the_others_are_read(local, server, how):
    def touchy(body):
        return "stranger" in body["messages"][0]["content"]

    if how == "filter":
        server.reject = lambda body: touchy(body) and (400, {"code": "content_filter"})
    else:
        refusal = {"choices": [{"message": {"refusal": "I cannot."}, "logprobs": None}]}
        server.amend = lambda reply, body: reply | refusal if touchy(body) else reply
    done = local("launch", write("s.yaml", spec(server)), "--mlflow", "off")
    assert "on item s1" in done.stderr and "answer_mass" in done.stdout
    assert local.count("reader_outputs WHERE logprob IS NULL") == 9


def test_a_prefill_that_is_not_sent_is_named(local, server):
    prefill("Answer: (")
    said = local("launch", write("s.yaml", spec(server, continues=False)), "--dry-run").stderr
    assert "scenes.prefill has no effect" in said
