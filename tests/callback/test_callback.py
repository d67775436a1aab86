"""`TrackerCallback` in real trainings by transformers and TRL."""

import json
import random
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from datasets import Dataset

import tracker
from tests.callback.trainings import PROMPTS, Crash, few_vowels, trainer, vowels
from tests.support.models import save_tiny
from tests.support.user import ROOT
from tests.test_tutorials import follow

GROUPS = {"open": vowels, "closed": few_vowels}
EVALUATED = {"eval_strategy": "steps", "eval_steps": 2}
SAVED = {"save_strategy": "steps", "save_steps": 2}


def callback(user, **keys):
    usual = {"groups": GROUPS, "prompts": PROMPTS, "max_tokens": 6, "mlflow": "off", "db": user.url}
    return tracker.TrackerCallback("own", **usual | keys)


def series(user, view="run_metrics"):
    found = {}
    for row in user.rows(f"SELECT key, step, value FROM {view} ORDER BY step"):
        assert row["step"] not in found.setdefault(row["key"], {})
        found[row["key"]][row["step"]] = row["value"]
    return found


def steps(user):
    return [row["step"] for row in user.rows("SELECT step FROM training_steps ORDER BY t")]


@pytest.mark.parametrize(
    ("method", "keys"),
    [
        ("dpo", EVALUATED),
        ("grpo", EVALUATED),
        ("grpo", {"lora": True, "beta": 0.1}),
        ("sft", {"bf16": True, "neftune_noise_alpha": 5}),
        ("plain", {"gradient_checkpointing": True}),
    ],
)
def test_the_training_is_the_same_with_it_and_without_it(local, method, keys):
    def trained(callbacks):
        own = trainer(method, callbacks, **keys)
        before = {name: x.clone() for name, x in own.model.state_dict().items()}
        own.train()
        model, tokenizer = own.model, own.processing_class
        weights = {name: x.numpy().tobytes() for name, x in model.state_dict().items()}
        assert any(weights[name] != x.numpy().tobytes() for name, x in before.items())
        generators = random.random(), np.random.random(), torch.rand(1).item()
        settings = model.config.to_dict(), model.generation_config.to_dict()
        modes = [module.training for module in model.modules()]
        return weights, generators, settings, modes, tokenizer.backend_tokenizer.to_str()

    assert trained([callback(local)]) == trained([])
    assert steps(local) == ([0, 2, 4] if keys is EVALUATED else [0, 1, 2, 3, 4])
    assert local.count("run_results WHERE key = 'tracking_failures'") == 0
    kl = series(local)["kl_from_start"]
    assert kl[0] == 0 != kl[4]


def test_it_records_the_configuration_and_the_logs_as_an_import_would(local):
    own = tracker.TrackerCallback("own", params={"data": "toy"}, mlflow="off", db=local.url)
    training = trainer("dpo", [own], hub_token="my-secret", beta=0.3, **EVALUATED)
    training.train()
    logged = series(local)
    assert list(logged["loss"]) == [1, 2, 3, 4] and list(logged["eval_loss"]) == [2, 4]
    params = local.api.show(own.run_id)["spec"]["params"]
    assert (params["beta"], params["data"], params["model"]) == (0.3, "toy", "tiny")
    assert "hub_token" not in params
    assert not any(b"my-secret" in f.read_bytes() for f in Path().rglob("*") if f.is_file())

    training.state.stateful_callbacks.clear()
    training.state.save_to_json("trainer_state.json")
    local("import", "trainer_state.json", "--mlflow", "off")
    assert series(local, f"run_metrics WHERE run_id <> '{own.run_id}'") == logged

    training.evaluate()
    assert "eval_loss = " in local.value("SELECT value FROM annotations WHERE kind = 'note'")


def test_grpo_on_one_groups_reward_shows_the_other_left_behind_while_it_trains(user):
    live = {}

    def look():
        deadline = time.monotonic() + 30
        while 10 not in live.get("worst_gain", ()) and time.monotonic() < deadline:
            live.update(series(user, "live_metrics"), status=user.value("SELECT status FROM runs"))

    own = callback(user, every=10, replies=8)
    keys = {"per_device_train_batch_size": 32, "num_generations": 8, "log_completions": True}
    keys |= {"max_steps": 20, "logging_steps": 2, "num_completions_to_print": 1}
    keys |= {"learning_rate": 0.05, "lr_scheduler_type": "constant"}
    trainer("grpo", [own, Crash(10, look)], rewards=[vowels], **keys).train()
    assert live["status"] == "running" and list(live["gain.open"]) == [0, 10]
    assert user.api.show(own.gains_run_id)["finding"].startswith("at least one group is worse off")
    gains = user.api.compare("gains", "curves").set_index(["group_name", "step"])
    assert gains.gain_low["open", 20] > 0 > gains.gain_high["closed", 20]
    assert live["gain_low.open"][10] == pytest.approx(gains.gain_low["open", 10])

    model = {"type": "recorded", "path": "out", "pool_steps": 3}
    (run,) = user.launch({"name": "trl", "model": model, "groups": {"vowels": {}}}).run_ids
    assert "the group is better off" in user.api.show(run)["finding"]
    assert user.api.verify([run, own.gains_run_id], mlflow="off").difference.isna().all()

    user.api.void(own.run_id, "a test", mlflow="off")
    assert user.value("SELECT run_id FROM retraining_runs") == run


def test_the_tutorial(local, mlflow, monkeypatch):
    monkeypatch.setenv("TRACKER_DB", local.url)
    page = (ROOT / "docs" / "own-training.md").read_text()
    script = re.findall(r"```python\n(.*?)```", page, re.S)[1]
    exec(script.replace("EleutherAI/pythia-14m", save_tiny("tiny")), {})
    ((rows, printed),) = follow(local, "own-training.md")
    assert " ".join(rows[0]) in printed and Path("gains.png").exists()
    assert sorted(steps(local)) == [0, 2, 3, 4, 6, 6]


def test_the_kl_is_that_from_the_starting_weights(local):
    training = trainer(
        "plain", [callback(local, every=4, max_tokens=1, replies=100)], learning_rate=0.05
    )
    ids = torch.tensor(training.processing_class(PROMPTS).input_ids)

    def log_p():
        return training.model.eval()(ids).logits[:, -1].log_softmax(-1).detach()

    start = log_p()
    training.train()
    exact = (log_p().exp() * (log_p() - start)).sum(-1).mean().item()
    (last,) = local.rows("SELECT kl_from_start, kl_noise FROM retraining_rounds WHERE t = 1")
    assert abs(last["kl_from_start"] - exact) < 3 * last["kl_noise"] < exact / 2


def measured(user):
    columns = "t, sample, group_name, reward, text"
    kl = user.rows("SELECT kl_from_start FROM retraining_rounds ORDER BY t")
    logged = {key: points for key, points in series(user).items() if "gain" in key or key == "loss"}
    return user.rows(f"SELECT {columns} FROM sample_rewards ORDER BY 1, 2, 3"), kl, logged


@pytest.mark.slow("kill")
@pytest.mark.parametrize("stop", ["exception", "end", "kill"])
def test_a_resumed_training_continues_its_run(local, tmp_path, stop):
    keys = SAVED | {"lr_scheduler_type": "constant", "max_steps": 6}
    whole = type(local)(str(tmp_path / "whole.db"))
    trainer("plain", [callback(whole, every=1)], **keys | {"output_dir": "whole"}).train()
    if stop == "exception":
        with pytest.raises(MemoryError):
            trainer("plain", [callback(local, every=1), Crash(3)], **keys).train()
    elif stop == "end":
        trainer("plain", [callback(local, every=1)], **keys | {"max_steps": 3}).train()
    else:
        code = f"""import os, sys, types; sys.path.insert(0, {str(ROOT)!r})
from tests.callback.test_callback import *
own = callback(types.SimpleNamespace(url={local.url!r}), every=1)
trainer("plain", [own, Crash(3, lambda: os.kill(os.getpid(), 9))], **{keys}).train()"""
        assert subprocess.run([sys.executable, "-c", code], check=False).returncode == -9
    shutil.move("out", "moved")
    own = callback(local, every=1)
    keys |= {"output_dir": "moved", "restore_callback_states_from_checkpoint": True}
    trainer("plain", [own], **keys).train("moved/checkpoint-2")
    assert measured(local) == measured(whole)
    assert local.count("runs WHERE excluded IS NULL") == 2
    if stop != "end":
        state = json.loads(Path("moved/checkpoint-2/trainer_state.json").read_text())
        assert own.run_id == state["stateful_callbacks"]["tracker"]["run_id"]
        assert local.count("runs") == 2


def test_a_branch_from_a_checkpoint_leaves_the_first_training_alone(local):
    trainer("plain", [callback(local, every=2)], **SAVED).train()
    trainer("plain", [callback(local, every=2)], seed=1).train("out/checkpoint-2")
    assert local.count("runs WHERE excluded IS NULL") == 4
    assert sorted(steps(local)) == [0, 0, 2, 2, 4, 4]


def test_other_prompts_after_a_resumption_get_a_start_of_their_own(local, capsys):
    with pytest.raises(MemoryError):
        trainer("plain", [callback(local, every=1), Crash(3)], **SAVED).train()
    trainer("plain", [callback(local, every=1, prompts=PROMPTS[:4])]).train("out/checkpoint-2")
    assert "gains are measured from step 2" in capsys.readouterr().err
    assert steps(local) == list(series(local)["gain.open"]) == [2, 3, 4]


def test_the_last_step_is_measured_before_the_best_model_is_loaded(local, capsys):
    keys = EVALUATED | SAVED | {"max_steps": 5, "greater_is_better": True}
    trainer("plain", [callback(local, every=2)], load_best_model_at_end=True, **keys).train()
    assert "has loaded the model of step 2" in capsys.readouterr().err
    best = measured(local)
    other = type(local)("other.db")
    trainer("plain", [callback(other, every=2)], **keys).train()
    assert best == measured(other) and steps(local) == [0, 2, 4, 5]


def test_only_the_main_process_records(local):
    training = trainer("plain", [callback(local)])
    training.is_world_process_zero = lambda: False
    training.train()
    assert local.count("runs") == 0 and not Path("out/_tracker").exists()


def test_rewards_are_called_as_trl_calls_them(local):
    seen = []

    def solved(prompts, completions, completion_ids, answer, trainer_state, **more):
        seen.append((prompts[0], completions[0], completion_ids[0], answer[0], trainer_state.epoch))
        return [own and len(c[0]["content"]) for own, c in zip(answer, completions, strict=True)]

    rows = [{"prompt": [{"role": "user", "content": p}], "answer": [1]} for p in PROMPTS]
    rows[-1]["answer"] = None
    own = callback(local, groups=[solved, vowels], prompts=Dataset.from_list(rows), every=4)
    trainer("plain", [own]).train()
    prompt, (reply,), ids, answer, epoch = seen[-1]
    assert (prompt, reply["role"], answer, epoch) == (rows[0]["prompt"], "assistant", [1], 2)
    assert 0 < len(ids) <= 6
    gains = local.api.compare("gains").set_index("group_name")
    assert gains.n_scored.to_dict() == {"solved": 20, "vowels": 24} and gains.gain.notna().all()


def test_a_reward_that_raises_is_reported_and_costs_only_its_own_step(local, capsys):
    calls = iter([False, True, True, False, True, True])

    def flaky(completions, **columns):
        return vowels(completions) if next(calls) else 1 / 0

    groups = {"flaky": flaky, "short": {"type": "length", "target": 2}}
    assert trainer("plain", [callback(local, groups=groups)]).train().global_step == 4
    assert capsys.readouterr().err.count("ZeroDivisionError") == 2  # at once, and at the end
    failures = local.value("SELECT text FROM run_results WHERE key = 'tracking_failures'")
    assert "'flaky' raised ZeroDivisionError" in failures and "step 0 and step 2" in failures
    known = local.rows("SELECT step FROM training_gains WHERE gain IS NULL")
    assert known == [{"step": 2}]


def test_a_training_outlives_its_history(local, capsys):
    Path("gone").write_text("a file, where a folder is needed")
    assert trainer("plain", [callback(local, db="gone/h.db")]).train().global_step == 4
    assert "tracker launch" in capsys.readouterr().err
    local.launch(next(Path("out/_tracker").glob("*/spec.toml")))
    assert steps(local) == [0, 1, 2, 3, 4]


def test_a_database_that_goes_away_midway_loses_nothing(local, capsys, monkeypatch):
    monkeypatch.setattr("tracker.kinds.external.session.SECONDS_TO_STORE", 1)
    away = type(local)("disk/h.db")
    Path("disk").mkdir()

    def unplug():
        Path("disk").rename("unplugged")
        Path("disk").write_text("")

    assert trainer("plain", [callback(away), Crash(2, unplug)]).train().global_step == 4
    assert "could not store the gains" in capsys.readouterr().err
    Path("disk").unlink()
    Path("unplugged").rename("disk")
    away("runs")
    logged = series(away)
    assert list(logged["loss"]) == [1, 2, 3, 4] and list(logged["gain.open"]) == [0, 1, 2, 3, 4]


def test_a_model_that_diverges_has_no_final_gain(local):
    training = trainer("plain", [callback(local)])
    training.add_callback(Crash(2, lambda: training.model.lm_head.weight.data.fill_(torch.nan)))
    assert training.train().global_step == 4
    assert local.count("run_results WHERE key LIKE '%gain%'") == 0
    assert local.count("runs WHERE NOT audit_ok") == 2
    assert local.count("audit_verdicts WHERE clause = 'last_step_scored' AND NOT ok") == 1


def test_prompts_that_the_model_cannot_take_are_never_sampled(local, capsys):
    trainer("plain", [callback(local, max_tokens=5000)]).train()
    assert "and the model sees 2,048" in capsys.readouterr().err and steps(local) == []


def test_trainings_that_differ_in_the_seed_are_one_setting(local):
    for seed in 0, 1:
        own = callback(local, every=4)
        trainer("plain", [own], seed=seed, output_dir=f"out{seed}").train()
    gains = local.api.group_results.query("group_name == 'open'").gain_final
    (row,) = (
        local.api.compare("results", "settings")
        .query("measure == 'gain.open' and kind == 'result'")
        .itertuples()
    )
    assert row.mean == pytest.approx(gains.mean()) and len(gains) == 2


def test_a_sharded_model_is_recorded_and_not_sampled(local, capsys):
    training = trainer("plain", [callback(local)])
    training.model.lm_head.weight.ds_id = 0  # as ZeRO-3 marks its parameters
    training.train()
    assert "is sharded over processes" in capsys.readouterr().err
    assert local.value("SELECT kind FROM runs") == "external" and len(series(local)["loss"]) == 4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prompts": None}, "needs both"),
        ({"prompts": []}, "not empty"),
        ({"prompts": pd.DataFrame({"question": ["a"]})}, "no column 'prompt'"),
        ({"groups": [lambda texts: 1, lambda texts: 2]}, "is taken"),
        ({"groups": {"a": torch.nn.Identity()}}, "is a loaded model"),
        ({"groups": {"a": {"type": "lenght"}}}, "Did you mean 'length'"),
        ({"replys": 4}, "Did you mean 'replies'"),
        ({"replies": 1}, "replies"),
    ],
)
def test_wrong_arguments_are_refused_before_the_training(local, keys, message):
    with pytest.raises(tracker.InputError, match=message):
        callback(local, **keys)


def test_transformers_is_imported_only_with_the_callback():
    code = "import sys; from tracker import *; assert 'transformers' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
