"""Retraining a tiny language model."""

import shutil
import signal
from pathlib import Path

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    PreTrainedTokenizerFast,
)

from tests.support.instruments import copy_instruments
from tests.support.models import save_tiny
from tests.support.servers import wait_for
from tests.support.user import User, finish, write
from tracker.models import tuning

STOPS = ["x", "y", "z"]  # words, since a reply of one mark would fail the audit
WORDS = ["<end>", *STOPS, *"abcdefghijkl"]
COUNT = "def count(texts, prompts):\n    return [text.count('a') for text in texts]\n"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """A model of 16 words, which ends a quarter of its steps, and a classifier for it."""
    root = tmp_path_factory.mktemp("models")
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "l"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>")
    sizes = {
        "n_embd": 16,
        "n_layer": 1,
        "n_head": 2,
        "vocab_size": 16,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    torch.manual_seed(0)
    for name, loader in (
        ("words", AutoModelForCausalLM),
        ("judge", AutoModelForSequenceClassification),
    ):
        config = AutoConfig.for_model(
            "gpt2",
            **sizes,
            id2label={0: "bad", 1: "good"},
            initializer_range=0.02 if name == "words" else 0.5,
        )
        loader.from_config(config).save_pretrained(root / name)
        tokenizer.save_pretrained(root / name)
    return root


@pytest.fixture
def spec(folders):
    shutil.copytree(folders, ".", dirs_exist_ok=True)

    def make(model=(), reward=None, **keys):
        own = {"type": "transformers", "model": "words", "prompt": "a b", "max_tokens": 12}
        own |= {"stop": STOPS, "learning_rate": 0.01} | dict(model)
        groups = {"short": {"good": 0, "reward": reward or {"type": "length", "target": 1}}}
        return {"name": "t", "rounds": 3, "samples": 96, "model": own, "groups": groups} | keys

    return make


def content(user):
    views = "retraining_samples", "retraining_rounds", "group_traces"
    return [
        [row | {"run_id": None} for row in user.rows(f"SELECT * FROM {view} ORDER BY 2, 3")]
        for view in views
    ]


def kept():
    return sorted(path.parent.name for path in Path(".tracker/weights").glob("*/*/*.safetensors"))


def error_of(user, spec):
    return user.launch(spec).runs["error"][0]


def test_a_model_learns_what_is_picked_and_a_frozen_one_fails_the_audit(user, spec):
    runs = user.launch(spec({"learning_rate": [0.01, 0]})).runs
    assert list(runs["failed_clauses"].fillna("")) == ["", "uptake_above_noise"]
    assert runs["uptake"][0] > 0.5 and abs(runs["uptake"][1]) < 0.2
    run = f"run_id = '{runs['run_id'][0]}'"
    assert user.rows(
        f"SELECT sum(times_picked) AS n FROM retraining_samples WHERE {run} GROUP BY t ORDER BY t"
    ) == [{"n": n} for n in (96, 96, 96, 0)]
    assert all(
        row["reward"] == -abs(len(row["text"].split()) - 1)
        for row in user.rows("SELECT * FROM sample_rewards")
    )
    assert kept() == ["round-3"] * 2
    AutoModelForCausalLM.from_pretrained(next(Path(".tracker/weights").glob("*/round-3")))
    assert set(user.api.verify(mlflow="off")["how"]) == {"scored and picked again"}
    assert set(user.api.verify(mlflow="off")["result"]) == {"confirmed"}
    user.tamper("UPDATE retraining_sample SET times_picked = 50 WHERE t = 1 AND sample = 0")
    assert set(user.api.verify(mlflow="off")["result"]) == {"differs"}


@pytest.mark.parametrize("model", [{}, {"lora_rank": 2}])
def test_more_rounds_go_on_from_the_kept_weights(local, spec, model, monkeypatch):
    keys = {"real_share": 0.2, "data": "accumulate"}
    local.launch(spec(model, rounds=2, **keys))
    longer = User("longer.db")
    assert (
        "going on from round 2"
        in longer(
            "launch", write("s.json", spec(model, rounds=4, **keys)), "--mlflow", "off"
        ).stderr
    )
    assert kept() == ["round-2", "round-4"]
    monkeypatch.setenv("TRACKER_HOME", "elsewhere")
    (whole := User("whole.db")).launch(spec(model, rounds=4, **keys))
    assert content(whole) == content(longer)
    assert whole.api.pull("longer.db")["aliases"] == 1


@pytest.mark.slow("[dpo]")
@pytest.mark.parametrize("method", ["sft", "dpo"])
def test_a_killed_run_resumes_and_equals_an_undisturbed_one(local, spec, method, monkeypatch):
    write(
        "r.py",
        "import os, time\ndef slow(texts, prompts):\n    "
        "time.sleep(float(os.environ.get('PAUSE', 0)))\n    return [-len(text) for text in "
        "texts]\n",
    )
    reward = {"type": "function", "function": "r.py:slow"}
    write("s.json", spec({"method": method}, reward, rounds=5, keep="none"))
    process = local.start("launch", "s.json", "--mlflow", "off", env={"PAUSE": "0.7"})
    wait_for(lambda: list(Path(".tracker/weights").glob("*/round-2")))
    process.kill()
    finish(process, -signal.SIGKILL)
    assert "going on from round" in local("launch", "s.json", "--mlflow", "off").stderr
    assert kept() == []
    monkeypatch.setenv("TRACKER_HOME", "elsewhere")
    (whole := User("whole.db")).launch("s.json")
    assert content(whole) == content(local)


def test_a_recorded_copy_of_the_samples_gives_the_same_traces(local, spec):
    write("prompts.csv", "Prompt\na\nb c\n")
    own = spec({"prompt": None, "prompts": "prompts.csv"}, k=3, real_share=0.1)
    own["groups"]["long"] = {"reward": {"type": "length", "target": 6}, "temperature": "sd"}
    local.launch(own)
    query = """SELECT s.t AS round, s.prompt, s.text, s.times_picked,
        s.reward AS short, l.reward AS long
        FROM sample_rewards s JOIN sample_rewards l USING (t, sample)
        WHERE s.group_name = 'short' AND l.group_name = 'long' ORDER BY t, sample"""
    local.api.sql(query).to_csv("samples.csv", index=False)
    groups = {"short": {"good": 0, "temperature": 1}, "long": {"temperature": "sd"}}
    (copy := User("copy.db")).launch(
        {
            "k": 3,
            "real_share": 0.1,
            "model": {"type": "recorded", "path": "samples.csv"},
            "groups": groups,
        }
    )
    assert content(copy)[2] == content(local)[2]
    assert copy.count("retraining_samples") == 4 * 96
    assert list(copy.api.verify(mlflow="off")["result"]) == ["confirmed"]


def test_real_examples_pull_the_model_and_its_forecast(local, spec):
    write("real.csv", "text\nc d e f x\n")
    local.launch(spec({"real": "real.csv"}, real_share=1, rounds=2))
    last = local.rows("SELECT * FROM group_traces WHERE t = 2")[0]
    assert last["forecast_mean"] == pytest.approx(-4) and last["one_step_mean"] == pytest.approx(-4)
    assert last["mass"] < local.value("SELECT mass_start FROM group_results")
    Path("real.csv").unlink()
    assert list(local.api.verify(mlflow="off")["result"]) == ["confirmed"]


def test_a_classifier_gives_the_log_odds_of_its_label(local, spec):
    reward = {"type": "classifier", "model": "judge"}
    assert "needs the key `label`" in local.refused("launch", write("s.json", spec(reward=reward)))
    assert "no head that classifies" in local.refused(
        "launch", write("s.json", spec(reward=reward | {"model": "words"}))
    )
    local.launch(spec(reward=reward | {"label": "GOOD"}, rounds=0, samples=12))
    judge = AutoModelForSequenceClassification.from_pretrained("judge")
    for row in local.rows("SELECT * FROM sample_rewards WHERE text <> ''"):
        bad, good = (
            judge(torch.tensor([[WORDS.index(word) for word in row["text"].split()]]))
            .logits[0]
            .tolist()
        )
        assert row["reward"] == pytest.approx(good - bad, abs=1e-4)


def test_stored_code_runs_only_with_the_flag(local, spec):
    write("r.py", f"open('ran', 'w').close()\n{COUNT}")
    (run,) = local.launch(
        spec(reward={"type": "function", "function": "r.py:count"}, rounds=1)
    ).run_ids
    local("push", "other.db")
    for name in "ran", "r.py":
        Path(name).unlink()
    other, again = (
        User("other.db"),
        (
            "launch",
            "--from",
            run,
            "--set",
            "seed=1",
            "--set",
            "model.model=words",
            "--mlflow",
            "off",
        ),
    )
    assert "--allow-code would let r.py:count run" in other.api.verify(mlflow="off")["how"][0]
    assert "--allow-code" in other.refused(*again)
    other("show", run), other("report")
    assert not Path("ran").exists()
    assert other.api.verify(mlflow="off", allow_code=True)["how"][0] == "scored and picked again"
    other(*again, "--allow-code")
    assert Path("ran").exists() and other.count("retraining_runs") == 2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", "raised ZeroDivisionError: division by zero (r.py, line 2)"),
        ("[1, 2]", "returned 2 values for 96 texts"),
        ("texts", "must return a number for each text"),
    ],
)
def test_a_faulty_reward_is_named(local, spec, body, message):
    write("r.py", f"def f(texts, prompts):\n    return {body}\n")
    error = error_of(local, spec(reward={"type": "function", "function": "r.py:f"}))
    assert "the group 'short'" in error and message in error


def test_divergence_and_a_lack_of_memory_or_disk_are_explained(local, spec, monkeypatch):
    assert "diverged. Lower model.learning_rate" in error_of(local, spec({"learning_rate": 1e30}))

    def failing(error):
        def fail(*arguments, **keys):
            raise error

        return fail

    with monkeypatch.context() as patch:
        patch.setattr(tuning, "reply_loss", failing(torch.OutOfMemoryError("CUDA out of memory")))
        assert "out of memory while training. Lower model.batch_size" in error_of(local, spec())
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", failing(OSError(28, "No space left on device")))
        assert "(No space left on device); that disk has" in error_of(local, spec())
    assert local.launch(spec()).computed == 1


def test_training_that_went_otherwise_is_neither_lost_nor_a_conflict(local, spec, monkeypatch):
    local.launch(spec())
    tune = tuning.tune
    monkeypatch.setattr(
        tuning,
        "tune",
        lambda model, examples, how, rng: tune(model, examples, how._replace(epochs=2), rng),
    )
    monkeypatch.setenv("TRACKER_HOME", "elsewhere")
    User("other.db").launch(spec())
    merged = local.api.pull("other.db")
    assert (merged["runs"], merged["conflicts"], local.count("retraining_runs")) == (1, 0, 2)
    assert local.launch(spec()).reused == 1
    assert local.json("compare", "survival")[0]["seeds"] == 1


def test_a_void_run_is_trained_anew(local, spec):
    local.api.void(local.launch(spec(rounds=1)).run_ids, mlflow="off")
    assert (
        "going on" not in local("launch", write("s.json", spec(rounds=1)), "--mlflow", "off").stderr
    )
    assert local.count("retraining_runs") == 1


def test_questionnaires_are_linked_runs_that_travel_with_their_parents(user, spec):
    copy_instruments()
    save_tiny("chat")
    model = {"model": "chat", "max_tokens": 3, "lora_rank": 2, "stop": []}
    own = spec(model, rounds=3, samples=4, seed=[0, 1], instrument="scenes.toml", read_every=2)
    first, second = user.launch(own).run_ids
    links = user.rows(
        "SELECT k.*, step FROM run_links k JOIN instrument_runs i ON i.run_id = linked_run_id"
    )
    assert sorted((row["position"], row["step"] or 0) for row in links) == [
        (t, t) for t in (0, 0, 2, 2, 3, 3)
    ]
    assert user.count("instrument_runs") == 5 and user.count("experiment_runs") == 7
    plain = user.launch(
        {
            "name": "p",
            "instrument": "scenes.toml",
            "reader": {"type": "transformers", "model": "chat"},
        }
    )
    assert plain.reused == 1
    verified = user.api.verify(mlflow="off")
    assert set(verified["result"]) == {"confirmed"}
    assert sum("read 3 of" in how for how in verified["how"]) == 0  # the base was a folder
    verified = user.api.verify(mlflow="off", folders="chat")
    assert set(verified["result"]) == {"confirmed"}
    assert sum("weights of that round are not" in how for how in verified["how"]) == 2

    user.launch(own | {"name": "again", "seed": 1})
    user("push", "other.db", "--experiment", "again")
    assert User("other.db").count("runs") == 4
    user.api.void(first, mlflow="off")
    assert user.count("instrument_runs") == 3
    user.api.void(second, mlflow="off")
    assert [row["run_id"] for row in user.rows("SELECT * FROM instrument_runs")] == plain.run_ids
    user.api.unvoid(first, mlflow="off")
    assert user.count("instrument_runs") == 3


def test_a_sample_of_a_poll_is_asked_after_each_round(local, spec):
    save_tiny("chat")
    own = spec({"model": "chat", "max_tokens": 3, "stop": []}, rounds=2, samples=4)
    own |= {"instrument": "everyday-opinions", "sample_questions": 3, "sample_seed": 1}
    (run,) = local.launch(own).run_ids
    rounds = local.rows(f"""SELECT k.position AS t, count(*) AS populations FROM run_links k
        JOIN poll_scores s ON s.run_id = k.linked_run_id WHERE k.run_id = '{run}'
        GROUP BY 1 ORDER BY 1""")
    assert rounds == [{"t": t, "populations": 3} for t in range(3)]
    asked = local.rows("SELECT run_id, item_id, sum(pmass) AS p FROM reader_calls GROUP BY 1, 2")
    assert len({row["item_id"] for row in asked}) == 3 and len({row["p"] for row in asked}) == 9
    assert local.launch(local.api.show(run)["spec"] | {"model": own["model"]}).run_ids == [run]


def test_rounds_that_are_kept_still_save_a_later_questionnaire(local, spec):
    copy_instruments()
    save_tiny("chat")
    own = spec({"model": "chat", "max_tokens": 3, "stop": []}, rounds=2, samples=4, keep="all")
    local.launch(own)
    local.launch(own | {"instrument": "scenes.toml"})
    again = write("s.json", own | {"instrument": "scenes.toml"})
    assert "going on from round 2" in User("new.db")("launch", again, "--mlflow", "off").stderr


def test_launching_again_takes_the_new_reward_and_refuses_changed_weights(local, spec):
    write("old.py", COUNT), write("new.py", COUNT.replace("[text.count", "[-text.count"))
    own = spec(reward={"type": "function", "function": "old.py:count"}, rounds=1)
    (run,) = local.launch(own).run_ids
    assert local.launch(local.api.show(run)["spec"], allow_code=True).run_ids == [run]
    again = "launch", "--from", run, "--allow-code", "--mlflow", "off", "--set"
    local(*again, 'groups.short.reward.function="new.py:count"')
    first, second = (r["mean_start"] for r in local.rows("SELECT mean_start FROM group_results"))
    assert first == pytest.approx(-second) and first != 0
    assert "not every round's weights" not in local(*again, 'keep="all"').stderr
    local.launch(own | {"rounds": 3})
    assert "not every round's weights" in local(*again, 'keep="all"', "--set", "rounds=3").stderr
    shutil.copy("judge/model.safetensors", "words")
    assert "no longer holds the model of that run" in local.refused(*again, "seed=7")
