"""What a server is sent, what of that is stored, and what its errors do to a run."""

from pathlib import Path

import pytest

from tests.models.test_openai import spec
from tests.models.test_servers import error_of, server  # noqa: F401
from tests.support.user import write
from tracker.errors import TrackerError
from tracker.kinds.instrument.readers.base import READERS, ModelReader
from tracker.models.chat_api import ChatApi
from tracker.models.server import Server

# ruff: noqa: F811
REPLIES = {"read": "replies", "samples": 1, "reply_tokens": 1, "continues": False}


def with_secrets(server, n):
    url = spec(server)["reader"]["base_url"].replace("/v1", f"/FAKE{n}23456789abcdef0123/v1")
    body = {"api-key": f"FAKE-BODY-{n}", "litellm_params": {"api_key": f"FAKE-INNER-{n}"}, "k": 1}
    return spec(server, base_url=url, extra_body=body, headers={"X-Gate": f"FAKE-HEADER-{n}"})


def test_secrets_reach_the_server_alone_and_a_rotated_one_is_the_same_run(local, server):
    server.reject = lambda body: (400, {"message": f"bad: {[*body.values()]} {server.seen[-1]}"})
    failed = local("launch", write("s.json", with_secrets(server, 1)), "--mlflow", "off", status=1)
    server.reject = lambda body: None
    first = local.launch(with_secrets(server, 1))
    assert local.launch(with_secrets(server, 2)).run_ids == first.run_ids
    (path, headers), body = server.seen[-1], server.requests[-1]
    assert path.startswith("/FAKE2") and headers["x-gate"] == "FAKE-HEADER-2"
    assert (body["api-key"], body["litellm_params"]) == ("FAKE-BODY-2", {"api_key": "FAKE-INNER-2"})
    local.api.report("page.html")
    assert "FAKE" not in failed.output + Path("page.html").read_text()
    assert b"FAKE" not in Path(local.url).read_bytes()

    sent, (run,) = len(server.requests), first.run_ids
    assert "had a secret" in str(local.json("verify", run))
    assert "used as they are stored" in local("launch", "--from", run, "--mlflow", "off").stderr
    assert "was masked" in local.refused("launch", "--from", run, "--set", "reader.system=Hi")
    assert len(server.requests) == sent


def test_two_addresses_that_would_be_stored_alike_are_refused(local, server):
    urls = [with_secrets(server, n)["reader"]["base_url"] for n in (1, 2)]
    assert "both be stored" in local.refused("launch", write("s.json", spec(server, base_url=urls)))


def test_openais_variables_are_sent_to_openai_alone(local, server, monkeypatch):
    for name in "ORG_ID", "PROJECT_ID", "ADMIN_KEY", "API_KEY":
        monkeypatch.setenv(f"OPENAI_{name}", "FAKE-1")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-A: FAKE\nauthorization: FAKE\nx-b: FAKE")
    monkeypatch.setenv("MINE", "my-own-key")
    local.launch(spec(server, api_key_env="MINE", headers={"X-B": "mine"}, **REPLIES))
    assert "FAKE" not in str(server.seen)
    assert {(h["authorization"], h["x-b"]) for _, h in server.seen} == {
        ("Bearer my-own-key", "mine")
    }
    official = ChatApi(Server("https://api.openai.com/v1", "m", False), "k")._client.default_headers
    assert (official["OpenAI-Organization"], official["X-A"]) == ("FAKE-1", "FAKE")


@pytest.mark.parametrize(
    ("given", "sent"),
    [({}, {"temperature": 1}), ({"top_p": 0.9}, {"top_p": 0.9})],
)
def test_a_server_that_takes_one_sampling_key_gets_the_one_that_matters(local, server, given, sent):
    both = {"message": "`temperature` and `top_p` cannot both be specified for this model."}
    server.reject = lambda body: {"temperature", "top_p"} <= body.keys() and (400, both)
    assert local.launch(spec(server, **REPLIES, **given)).computed == 1
    assert {k: v for k, v in server.requests[-1].items() if k in ("temperature", "top_p")} == sent
    assert "Leave reader.temperature" in error_of(
        local, server, **REPLIES, temperature=0.5, top_p=0.5, model="n"
    )


def test_a_server_that_takes_no_seed_is_sent_none_and_the_user_is_told(local, server):
    unknown = {"message": 'Invalid JSON payload received.\nUnknown name "seed": Cannot find field.'}
    server.reject = lambda body: "seed" in body and (400, unknown)
    done = local("launch", write("s.json", spec(server, **REPLIES)), "--mlflow", "off")
    assert "takes no seed" in done.stderr and local.count("reader_calls WHERE reply = '1'") == 12


@pytest.mark.parametrize(
    ("owner", "top_k"), [("llamacpp", 0), ("vllm", -1), ("x", None), ("", None)]
)
def test_a_known_servers_default_truncation_is_switched_off(local, server, owner, top_k):
    server.owner = owner
    local.launch(spec(server, **REPLIES))
    sent = {(r.get("top_k"), r.get("min_p"), r["top_p"]) for r in server.requests}
    assert sent == {(top_k, None if top_k is None else 0, 1)}
    assert local.launch(spec(server, truncation="server", **REPLIES)).computed == 1
    assert "top_k" not in server.requests[-1]
    local.launch(spec(server, extra_body={"top_k": 7}, **REPLIES))
    assert server.requests[-1]["top_k"] == 7


OUTAGES = [
    {"choices": None, "error": {"code": 502, "message": "upstream is down"}},
    {"choices": [{"message": {"content": ""}, "error": {"message": "upstream is down"}}]},
    {"choices": [{"message": {"content": "2"}, "finish_reason": "error"}]},
]


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_error_within_a_reply_is_retried_or_fails_the_run(local, server, outage):
    server.amend = lambda reply, body: reply | outage
    said = error_of(local, server, retries=0, **REPLIES)
    assert ("upstream is down" if "upstream" in str(outage) else "finish_reason") in said
    server.requests.clear()
    server.amend = lambda reply, body: reply | (outage if len(server.requests) == 2 else {})
    local.launch(spec(server, concurrency=1, **REPLIES))
    assert local.count("reader_calls WHERE reply = '1'") == 12 == len(server.requests) - 1


def test_an_empty_account_is_not_taken_for_too_many_requests(local, server):
    error = {"code": "insufficient_quota", "message": "You exceeded your current quota"}
    server.reject = lambda body: (429, error)
    said = error_of(local, server, retries=0)
    assert "exceeded your current quota" in said and "billing" in said and "concurrency" not in said


@pytest.mark.parametrize("keys", [{}, REPLIES])
@pytest.mark.parametrize(
    "refusal",
    [
        (400, {"code": "invalid_prompt", "message": "Invalid prompt: it was flagged"}),
        (403, {"code": 403, "metadata": {"reasons": ["violence"], "flagged_input": "..."}}),
    ],
)
def test_a_flagged_item_is_censored_and_the_others_are_read(local, server, refusal, keys):
    server.reject = lambda body: "stranger" in body["messages"][0]["content"] and refusal
    done = local("launch", write("s.json", spec(server, **keys)), "--mlflow", "off")
    assert "on item s1" in done.stderr
    assert local.count("reader_outputs WHERE logprob IS NULL") == 9


def test_content_given_as_a_list_is_read_without_its_thoughts(local, server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "3."}]}
    content = [thought, {"type": "text", "text": "2"}]
    server.amend = lambda reply, body: reply | {"choices": [{"message": {"content": content}}]}
    local.launch(spec(server, **REPLIES))
    assert local.rows("SELECT DISTINCT reply, thought, pmass FROM reader_calls") == [
        {"reply": "2", "thought": "3.", "pmass": 1}
    ]


def test_a_plug_in_reader_gets_its_key_and_the_history_does_not(local, monkeypatch):
    class Keyed(ModelReader):
        api_key: str

        @classmethod
        def make(cls, settings, hints, cache):
            raise TrackerError(f"its key has {len(settings['api_key'])} characters")

    monkeypatch.setitem(READERS._built_in, "keyed", f"{__name__}:Keyed")
    monkeypatch.setitem(globals(), "Keyed", Keyed)
    reader = {"type": "keyed", "model": "m", "api_key": "FAKE-1234"}
    done = local.launch({"instrument": "scenes.toml", "reader": reader})
    assert "9 characters" in done.runs["error"][0]
    assert b"FAKE" not in Path(local.url).read_bytes()
