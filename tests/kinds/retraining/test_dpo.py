"""Training a tiny language model by DPO, and measuring whether it stays sound."""

from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.kinds.retraining.test_texts import STOPS, WORDS, content, folders, spec  # noqa: F401
from tests.support.models import save_tiny
from tests.support.user import User, write
from tracker.models import dpo as training

PAIRS = "SELECT * FROM preference_pairs ORDER BY t, pair"
LIKES = {"many": "abcd", "few": "efgh"}
REWARDS = "".join(
    f"def {name}(texts, prompts):\n    return [2.0 * (x in {[*own]}) for x in texts]\n"
    for name, own in LIKES.items()
)


@pytest.fixture
def dpo(spec):  # noqa: F811
    """Makes a spec with replies of one word, so that the model can reach DPO's optimum."""
    write("r.py", REWARDS)

    def make(model=(), **keys):
        own = spec({"method": "dpo", "stop": WORDS[1:], "batch_size": 32} | dict(model))
        own["groups"] = {
            name: {
                "share": q,
                "good": 1,
                "temperature": 1,
                "reward": {"type": "function", "function": f"r.py:{name}"},
            }
            for name, q in zip(LIKES, (4, 1), strict=True)
        }
        return own | keys

    return make


def test_pairs_are_stored_with_their_judges(user, dpo):
    (run,) = user.launch(dpo(samples=192)).run_ids
    (row,) = user.rows("SELECT * FROM retraining_runs")
    assert (row["method"], row["rule"], bool(row["audit_ok"])) == ("dpo", "pooled", True)
    pairs = user.rows(PAIRS)
    assert [pair["t"] for pair in pairs] == [t for t in range(3) for _ in range(192)]
    assert sum(pair["group_name"] == "many" for pair in pairs) / 576 == pytest.approx(0.8, abs=0.06)
    for pair in pairs:
        won, lost = (pair[key] in [*LIKES[pair["group_name"]]] for key in ("chosen", "rejected"))
        assert pair["margin"] == 2 * (won - lost)
    assert list(user.api.verify(mlflow="off", allow_code=True)["result"]) == ["confirmed"]
    user("show", run)
    user.tamper("UPDATE preference_pair SET position = 3 - position WHERE t = 1 AND pair = 0")
    assert list(user.api.verify(mlflow="off")["result"]) == ["differs"]


@pytest.mark.parametrize(
    ("method", "keys", "least", "most"),
    [
        ("dpo", {}, 0, 0.04),
        ("dpo", {"rule": "maxmin"}, 0.4, 0.6),
        ("dpo", {"kl": 2}, 0.1, 0.25),
        ("sft", {"rule": "pooled", "kl": 1}, 0.1, 0.25),
    ],
)
def test_the_model_follows_its_forecast_under_each_remedy(local, dpo, method, keys, least, most):
    model = {"method": method, "batch_size": 250, "learning_rate": 0.005}
    local.launch(dpo(model, samples=1500, picks=6000, rounds=3, **keys))
    last = {row["group_name"]: row for row in local.rows("SELECT * FROM group_traces WHERE t = 3")}
    assert least < last["few"]["mass"] < most
    for row in last.values():
        assert row["mass"] == pytest.approx(row["forecast_mass"], abs=0.07)
    assert list(local.api.verify(mlflow="off")["result"]) == ["confirmed"]


@pytest.mark.parametrize("model", [{}, {"lora_rank": 2, "temperature": 0.8}])
def test_a_resumed_run_equals_an_undisturbed_one(local, dpo, model, monkeypatch):
    keys = {"rule": "maxmin", "kl": 0.5, "samples": 32}
    local.launch(dpo(model, rounds=2, **keys))
    longer, path = User("longer.db"), write("s.json", dpo(model, rounds=4, **keys))
    assert "going on from round 2" in longer("launch", path, "--mlflow", "off").stderr
    monkeypatch.setenv("TRACKER_HOME", "elsewhere")
    (whole := User("whole.db")).launch(path)
    assert content(whole) == content(longer)
    first, second = ([row | {"run_id": 0} for row in u.rows(PAIRS)] for u in (whole, longer))
    assert first == second and len(first) == 4 * 32


def test_a_chat_model_trains_on_pairs_of_replies_to_one_prompt(local, dpo):
    write("prompts.csv", "prompt\nHello\nHow are you today?\n")
    model = {"model": save_tiny("chat"), "prompt": None, "prompts": "prompts.csv", "stop": []}
    own = dpo(model | {"lora_rank": 2, "max_tokens": 6}, rounds=1, samples=12, rule="mean")
    own["groups"] = {"short": {"reward": {"type": "length", "target": 1}}}
    local.launch(own)
    rows = local.rows("""SELECT p.group_name, p.prompt, s.prompt AS other FROM preference_pairs p
        JOIN retraining_samples s ON s.t = p.t AND s.sample = p.rejected_sample""")
    assert len(rows) == 12 and len({row["prompt"] for row in rows}) == 2
    assert all(row["prompt"] == row["other"] and row["group_name"] is None for row in rows)
    assert local.value("SELECT kl_from_start FROM retraining_rounds WHERE t = 1") != 0


@pytest.mark.parametrize("model", [{}, {"lora_rank": 2, "temperature": 0.7}])
def test_likelihoods_are_those_of_a_plain_forward_pass(local, dpo, model):
    own = dpo(model | {"stop": STOPS, "learning_rate": 0.05}, rounds=1, samples=24)
    own["groups"] = {"g": {"reward": {"type": "length", "target": 1}}}
    local.launch(own)
    folder = next(Path(".tracker/weights").glob("*/round-1"))
    first, last = (AutoModelForCausalLM.from_pretrained(each) for each in ("words", folder))

    def log_p(model, text, cut_off, temperature):
        ended = cut_off or text.endswith(tuple(STOPS))
        ids = [WORDS.index(word) for word in f"a b {text}".split()] + [0] * (not ended)
        logits = model(torch.tensor([ids])).logits[0, 1:-1] / temperature
        return logits.log_softmax(-1)[range(len(ids) - 2), ids[2:]].detach().numpy()

    rows, heat = (
        local.rows("SELECT * FROM retraining_samples WHERE t = 1"),
        model.get("temperature", 1),
    )
    for row in rows:
        reply = row["text"], row["cut_off"]
        plain = log_p(last, *reply, heat).sum(), log_p(first, *reply, heat).sum()
        assert (row["log_p"], row["log_p0"]) == pytest.approx(plain, abs=1e-3)
        assert row["log_perplexity"] == pytest.approx(-log_p(first, *reply, 1).mean(), abs=1e-3)
    kl = local.value("SELECT kl_from_start FROM retraining_rounds WHERE t = 1")
    assert kl == pytest.approx(sum(row["log_p"] - row["log_p0"] for row in rows) / 24)
    assert max(abs(row["log_p"] - row["log_p0"]) for row in rows) > 0.05


def test_a_model_that_loops_fails_the_audit_and_is_shown_as_such(local, dpo):
    write("loop.py", "def f(texts, prompts):\n    return [x.count('a a') for x in texts]\n")
    own = dpo({"method": "sft", "stop": STOPS, "learning_rate": [0.03, 0]}, rounds=4, samples=128)
    own["groups"] = {"g": {"reward": {"type": "function", "function": "loop.py:f"}}}
    said = " ".join(local("launch", write("s.json", own), "--mlflow", "off").stderr.split())
    assert said.count("its replies repeat their own words") == 1
    query = """SELECT run_id, ok FROM audit_verdicts JOIN retraining_runs USING (run_id)
        WHERE clause = 'model_sound' ORDER BY learning_rate"""
    frozen, looping = local.rows(query)
    assert frozen["ok"] and not looping["ok"]
    shown = " ".join(local("show", looping["run_id"]).stdout.split())
    assert "the model has degenerated" in shown and "kl_from_start" in shown
    assert "In 1 of 2 runs" in local("compare", "soundness").output
    assert len(local.json("compare", "soundness")) == 10 and local.api.plot("soundness")


def test_a_remedy_that_holds_the_model_still_is_compared_with_pooled(user, dpo):
    def said(*arguments):
        return " ".join(user("compare", *arguments).stdout.split())

    keys = {"samples": 128, "rounds": 4, "steps": 1, "seed": [0, 1, 2]}
    user.launch(dpo({"learning_rate": 0.005}, rule="maxmin", **keys), workers=1)
    assert user.count("retraining_runs WHERE audit_ok") == 0
    assert "No seed counts" in said("survival")  # nothing shows yet that this model can learn
    user.launch(dpo({"learning_rate": 0.005}, **keys), workers=1)
    user.launch(dpo({"learning_rate": 0}, **keys | {"seed": 0, "rounds": 1}))
    rows = user.json("compare", "survival")
    counted = {(row["rule"], row["model.learning_rate"]): row["seeds"] for row in rows}
    assert counted == {("maxmin", 0.005): 3, ("pooled", 0.005): 3, ("pooled", 0): 0}
    words = said("remedies", "--plot", "r.png")
    assert "the baseline is rule = pooled" in words and "results include 3 runs in which" in words
    stored = user.rows("""SELECT rule, avg(kl_from_start) AS kl FROM retraining_rounds
        JOIN retraining_runs USING (run_id) WHERE t = 4 GROUP BY rule ORDER BY rule DESC""")
    pooled, maxmin = user.json("compare", "remedies")
    assert [pooled["kl_from_start"], maxmin["kl_from_start"]] == pytest.approx(
        [row["kl"] for row in stored]
    )
    assert maxmin["seeds"] == 3 and maxmin["worst_difference"] > 0


def test_betas_are_compared_as_settings_and_a_diverged_loss_is_shown(local, dpo):
    local.launch(dpo({"beta": [0.5, 1]}, rounds=1, steps=1, samples=256), workers=1)
    assert [row["model.beta"] for row in local.json("compare", "remedies")] == [0.5, 1]
    run = local.value("SELECT min(run_id) FROM runs")
    assert "diverged" not in local("show", run).stdout
    local.tamper("UPDATE retraining_round SET loss = 7 WHERE t = 1")
    assert "The loss diverged: it was 7" in " ".join(local("show", run).stdout.split())


def test_replies_that_were_cut_off_from_the_start_are_not_blamed_on_training(local, dpo):
    local.launch(dpo({"stop": [], "max_tokens": 2}, rounds=1, steps=1, samples=16))
    words = " ".join(local("compare", "soundness").stdout.split())
    assert "In 1 run, half or more were cut off or empty before any training" in words


def test_pairs_that_are_all_ties_are_named_and_train_nothing(local, dpo):
    own = dpo(rounds=2, samples=16)
    own["groups"] = {"g": {"reward": {"type": "length", "target": 0.5}}}
    said = local("launch", write("s.json", own), "--mlflow", "off").stderr
    assert " ".join(said.split()).count("are ties, since the replies to each prompt get") == 1
    rounds = local.rows("SELECT loss, kl_from_start FROM retraining_rounds")
    assert rounds == [{"loss": None, "kl_from_start": pytest.approx(0, abs=1e-5)}] * 3
    shown = local("show", local.value("SELECT run_id FROM runs")).stdout
    assert "All pairs were ties in rounds 0 and 1" in " ".join(shown.split())


@pytest.mark.parametrize("cause", ["diverged", "out of memory while training"])
def test_a_failure_names_its_cause_and_keeps_the_finished_rounds(local, dpo, cause, monkeypatch):
    add_gradient, calls = training.add_gradient, []

    def failing(*given):
        calls.append(given)
        if len(calls) > 2 and cause != "diverged":
            raise torch.OutOfMemoryError("CUDA out of memory")
        return add_gradient(*given) if len(calls) <= 2 else float("nan")

    monkeypatch.setattr(training, "add_gradient", failing)
    error = local.launch(dpo(rounds=5, samples=32)).runs["error"][0]
    assert cause in error and "--set rounds=2 stores" in error
    local.launch(dpo(rounds=2, samples=32))
    assert local.count("retraining_rounds") == 3 and len(calls) == 3


@pytest.mark.parametrize(
    ("model", "keys", "words"),
    [
        ({}, {"rule": "own"}, 'that is rule = "pooled"'),
        ({}, {"k": 4}, "two replies at a time"),
        ({}, {"k": 2, "choice": "best"}, "lower `temperature`"),
        ({}, {"real_share": 0.1}, "use `kl`"),
        ({}, {"data": "accumulate"}, "use `kl`"),
        ({}, {"beta": 0.1}, "beta belongs in [model]"),
        ({}, {"rule": "DPO"}, "That is model.method"),
        ({}, {"method": "rlhf"}, "same optimum as RLHF"),
        ({"method": "RLHF"}, {}, "same optimum as RLHF"),
        ({"type": "dpo"}, {}, "That is model.method"),
        ({"beta": 0}, {}, "model.beta = 0"),
    ],
)
def test_what_has_no_meaning_for_pairs_is_refused_with_a_pointer(local, dpo, model, keys, words):
    assert words in " ".join(local.refused("launch", write("s.json", dpo(model, **keys))).split())


def test_a_run_that_was_stored_without_soundness_still_verifies(local, dpo):
    (run,) = local.launch(dpo({"method": "sft"}, rounds=1, samples=32)).run_ids
    assert not {"method", "beta"} & local.api.show(run)["spec"]["model"].keys()
    for rows in "round_soundness", "sample_likelihood", "verdict WHERE clause = 'model_sound'":
        local.tamper(f"DELETE FROM {rows}")
    assert list(local.api.verify(mlflow="off")["result"]) == ["confirmed"]
    assert "kl_from_start" not in local("show", run).stdout


def test_a_run_that_failed_before_the_audit_tested_the_uptake_still_verifies(local, dpo):
    local.launch(dpo({"method": "sft", "learning_rate": 0}, rounds=2, samples=256))
    where = "WHERE clause = 'uptake_above_noise'"
    assert "uptake_z" in str(local.value(f"SELECT evidence FROM verdict {where}"))
    earlier = "json_remove(evidence, '$.uptake_z', '$.uptake_z_must_exceed')"
    local.tamper(f"UPDATE verdict SET evidence = {earlier} {where}")
    assert list(local.api.verify(mlflow="off")["result"]) == ["confirmed"]
