"""`recorded` on the replies that a trainer logged at some steps, as in TRL's completions."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support.user import write


def completions(folder="out", steps=(10, 20, 30), n_prompts=12, seed=0, chat=False):
    """Every ten steps, `kind` gains 2 and `brief` loses 1. The prompts are fresh at each."""
    rng, parts = np.random.default_rng(seed), []
    Path(folder, "completions").mkdir(parents=True, exist_ok=True)
    for step in steps:
        prompt = np.repeat(np.arange(n_prompts), 4)
        rewards = rng.normal(size=(2, n_prompts))[:, prompt] + rng.normal(size=(2, prompt.size))
        texts = {
            "user": [f"question {step}-{n}" for n in prompt],
            "assistant": [f"reply number {n} of step {step}" for n in range(prompt.size)],
        }
        if chat:
            texts = {r: [[{"content": x, "role": r}] for x in own] for r, own in texts.items()}
        columns = {"step": step, "prompt": texts["user"], "completion": texts["assistant"]}
        columns |= {"kind": rewards[0] + step / 5, "brief": rewards[1] - step / 10, "advantage": 0}
        parts.append(pd.DataFrame(columns))
        parts[-1].to_parquet(f"{folder}/completions/completions_{step:05d}.parquet")
    return pd.concat(parts, ignore_index=True)


def spec(path="out/completions", groups=None, **model):
    groups = groups or {"kind": {}, "brief": {}}
    return {"name": "grpo", "model": {"type": "recorded", "path": path, **model}, "groups": groups}


def said(user, own):
    result = user("launch", write("spec.json", own), "--mlflow", "off")
    return " ".join((result.stdout + result.stderr).split())


def test_a_folder_of_completions_gives_gains_with_intervals(user):
    table = completions()
    words = said(user, spec())
    assert "at least one group is worse off. From step 10 to step 30" in words
    assert "gains are measured from step 10" in words and "not used" not in words
    assert "compare gains --experiment grpo" in words
    gains = user.api.compare("gains").set_index("group_name")
    for name, true in ("kind", 4), ("brief", -2):
        means = table.groupby("step")[name].mean()
        sd = table[table.step == 10].groupby("prompt")[name].var().mean() ** 0.5
        assert gains.gain[name] == pytest.approx((means[30] - means[10]) / sd)
        assert gains.gain_low[name] < true < gains.gain_high[name]
    (picture,) = user.api.plot("gains")
    assert [line.get_label() for line in picture.axes[0].lines[1:]] == ["brief", "kind"]
    steps = user.api.sql("SELECT * FROM training_steps ORDER BY t")
    assert steps.step.tolist() == [10, 20, 30] and steps.worst_group[2] == "brief"
    assert steps.design[2] == "unpaired"
    assert user.api.verify(mlflow="off").difference.isna().all()


def test_nothing_is_claimed_that_needs_the_trackers_own_loop(local):
    completions()
    words = said(local, spec(groups={"kind": {"top": 0.2}, "brief": {"good": -2}}) | {"k": 4})
    assert "nothing depends on k and groups.kind.top" in words
    (run,) = local.rows("SELECT * FROM retraining_runs")
    assert [run[key] for key in ("outcome", "uptake", "horizon", "k")] == [None] * 4
    assert local.count("group_traces WHERE coalesce(forecast_mass, forecast_mean) IS NOT NULL") == 0
    assert local.count("audit_verdicts WHERE clause LIKE 'uptake%' OR clause LIKE 'basin%'") == 0
    assert local.count("group_traces WHERE mass IS NOT NULL") == 3
    assert local.api.compare("forecast").empty and local.api.compare("survival").empty
    assert not {"uptake", "kept", "lost"} & {*local("show", run["run_id"]).stdout.split()}
    page = local.api.report().read_text()
    assert "group is worse off. From step 10" in page and "retrained on its own samples" not in page


def test_every_way_of_giving_the_steps_is_one_run(local):
    table = completions()
    table.to_parquet("all.parquet")
    table.to_csv("all.csv", sep=";", index=False)
    paths = "out", "out/completions", "out/completions/*.parquet", "all.parquet", "all.csv"
    (run,) = {local.launch(spec(path)).run_ids[0] for path in paths}
    assert local.api.launch(from_run=run, mlflow="off").run_ids == [run]


def test_a_folder_that_has_grown_replaces_its_earlier_run(local):
    for steps in (10, 20), (10, 20, 30):
        completions(steps=steps)
        local.launch(spec())
    completions("other", seed=1)
    local.launch(spec("other"))
    runs = local.rows("SELECT model, rounds FROM retraining_runs ORDER BY 1")
    assert [tuple(row.values()) for row in runs] == [("other", 2), ("out", 2)]


def test_messages_missing_rewards_and_files_that_hold_nothing_new(local):
    table = completions(chat=True)
    last = table[table.step == 30].assign(kind=lambda t: t.kind.mask(t.index % 4 == 0))
    last.to_parquet("out/completions/completions_00030.parquet")
    last.assign(step=31).to_parquet("out/completions/completions_00031.parquet")
    last[["step", "prompt"]][:0].to_parquet("out/completions/completions_00032.parquet")
    words = said(local, spec())
    assert "repeating the replies of the step before: step 31" in words
    assert "replies have no reward from the group 'kind'" in words
    assert "not read: completions_00032.parquet" in words
    assert local.value("SELECT min(text) FROM retraining_samples") == "reply number 0 of step 10"
    shown = " ".join(local("show", local.value("SELECT run_id FROM runs")).stdout.split())
    assert "48 of 48 at the start, and 36 of 48 samples at the end" in shown


def test_steps_of_one_prompt_get_no_verdict_until_they_are_pooled(local):
    completions(steps=range(1, 24), n_prompts=1)
    words = said(local, spec())
    assert "cannot tell whether" in words and "set model.pool_steps" in words
    (run,) = local.launch(spec(pool_steps=10)).run_ids
    rows = local.rows(f"SELECT * FROM training_steps WHERE run_id = '{run}' ORDER BY t")
    assert [(row["step"], row["n_prompts"]) for row in rows] == [(10, 10), (23, 13)]
    assert rows[1]["worst_gain_low"] < -1.15 < rows[1]["worst_gain_high"]


def test_a_reward_that_is_constant_at_the_start_is_given_in_its_own_units(local):
    table = completions()
    table["kind"] = (table.kind > 5.5) * (table.step > 10) * 1.0
    table.to_csv("t.csv", index=False)
    words = said(local, spec("t.csv"))
    assert "in its own units" in words and "cannot tell whether any group loses" in words


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:200]), "00020.parquet: not a readable"),
        (lambda file: shutil.copy(file, file.with_stem("copy")), "has the same rows as"),
        (lambda file: pd.read_parquet(file).drop(columns="kind").to_parquet(file), "no column"),
        (lambda file: pd.read_parquet(file).assign(kind=np.inf).to_parquet(file), "at step 20"),
        (lambda file: [f.unlink() for f in file.parent.iterdir()], "`log_completions` is True"),
    ],
)
def test_a_damaged_folder_gets_one_message(local, harm, message):
    completions()
    harm(Path("out/completions/completions_00020.parquet"))
    assert message in " ".join(local.refused("launch", write("s.json", spec())).split())
