"""Importing logs: what is stored, what replaces what, and what is refused."""

import gzip
import json
import math
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.util.tensor_util import make_tensor_proto

from tests.support.logs import (
    eval_archive,
    event_file,
    harness_results,
    inspect_log,
    scalars,
    single,
    trainer_state,
)
from tests.support.user import User, write
from tracker.errors import InputError
from tracker.kinds.external.logs import events
from tracker.kinds.external.logs.trainer_entries import split_entry

STATE = "out/trainer_state.json"
T0 = 1_700_000_000


@pytest.fixture
def me(set_up_sqlite, tmp_path_factory):
    return User(str(shutil.copy(set_up_sqlite, tmp_path_factory.mktemp("history") / "h.db")))


def bring(user, *paths, **options):
    return user.api.import_logs(*paths, **{"mlflow": "off"} | options)


def outcomes(user, *paths, **options):
    return list(bring(user, *paths, **options)["outcome"])


def curves(user, key="loss"):
    """The series of each run that counts, the shortest first."""
    found = {}
    for row in user.rows(f"SELECT * FROM run_metrics WHERE key = '{key}' ORDER BY step"):
        found.setdefault(row["run_id"], {})[row["step"]] = row["value"]
    return sorted(found.values(), key=lambda points: (len(points), str(points)))


def only_row(user):
    (row,) = user.json("compare", "results")
    return row


def test_an_entry_is_split_into_points_totals_and_the_rest():
    entry = {"step": 3, "loss": "nan", "kl": None, "eval": {"acc": 1}, "words": ["a"]}
    points, totals, skipped = split_entry(entry | {"train_runtime": 2})
    assert math.isnan(points.pop("loss"))
    assert (points, totals, skipped) == ({"eval.acc": 1, "train_runtime": 2}, {}, ["words"])
    assert split_entry({"train_runtime": 2, "train_loss": 1, "epoch": 3}).points == {"epoch": 3}


def test_a_log_is_stored_once_and_replaced_when_it_has_grown(user):
    write(STATE, trainer_state(30))
    said = user("import", "out", "--mlflow", "off", "--set", "lr=0.1", "--tag", "paper=a")
    assert "ends at step 30 of 100" in said.stderr and "1 imported" in said.stdout
    user.api.note(first := user.value("SELECT run_id FROM runs"), "promising", mlflow="off")
    assert outcomes(user, STATE) == ["already stored"]
    assert "log is incomplete in 1 run" in user("compare", "results").stdout

    write(STATE, trainer_state(100, ended=True))
    assert outcomes(user, "out", experiment="other") == ["updated"]
    assert curves(user) == [{n: 1 / n for n in range(10, 101, 10)}]
    row = only_row(user)
    assert (row["lr"], row["train_loss"], row["max_steps"]) == (0.1, 0.5, 100)
    new = f"WHERE run_id = '{row['run_id']}'"
    assert {r["key"] for r in user.rows(f"SELECT key FROM run_tags {new}")} == {
        "paper",
        "imported_from",
    }
    assert user.value(f"SELECT value FROM annotations {new} AND kind = 'note'") == "promising"
    assert user.count(f"experiment_runs {new}") == user.count("experiment_runs") == 2
    assert user.value(f"SELECT excluded FROM runs WHERE run_id = '{first}'") == "replaced"

    for last in 30, 50:  # one state that was stored before, and one that was not
        write("copy/trainer_state.json", trainer_state(last))
        assert outcomes(user, "copy") == ["outdated"]
    assert user.count("runs") == 2


def test_checkpoints_are_one_training_and_a_stale_one_is_another(me):
    for last in 20, 40, 100:
        write(f"out/checkpoint-{last}/trainer_state.json", trainer_state(last))
    assert outcomes(me, "out/checkpoint-40") == ["imported"]
    write(STATE, trainer_state(100, ended=True))
    assert outcomes(me, "out") == ["updated"]
    write("out/checkpoint-60/trainer_state.json", trainer_state(60, loss=lambda n: 2 / n))
    assert outcomes(me, "out") == ["already stored", "imported"]
    assert list(map(len, curves(me))) == [6, 10]


@pytest.mark.parametrize(
    ("first", "path", "second"),
    [
        (trainer_state(30), STATE, trainer_state(50, loss=lambda n: 2 / n)),
        (trainer_state(30), STATE, trainer_state(50, loss=lambda n: (1 if n < 30 else 2) / n)),
        (trainer_state(30, 30, ended=True), STATE, trainer_state(50, 50)),
        (trainer_state(30, 30), "longer/trainer_state.json", trainer_state(50, 50)),
        (trainer_state(30), STATE, trainer_state(50) | {"train_batch_size": 8}),
    ],
    ids=["same path", "same beginning", "the first had ended", "elsewhere", "other settings"],
)
@pytest.mark.parametrize("order", [1, -1])
def test_different_trainings_never_replace_each_other(me, first, path, second, order):
    for name, state in [(STATE, first | {"train_batch_size": 4}), (path, second)][::order]:
        assert outcomes(me, write(name, state)) == ["imported"]
    assert list(map(len, curves(me))) == [3, 5]


def test_a_training_may_be_given_more_steps_in_its_own_folder(me):
    bring(me, write("out/checkpoint-30/trainer_state.json", trainer_state(30, 30)))
    write("out/checkpoint-50/trainer_state.json", trainer_state(50, 50))
    assert outcomes(me, "out") == ["updated"]


def test_given_parameters_can_be_corrected_and_a_void_is_kept(me):
    write(STATE, trainer_state(30))
    for seed, outcome in (1, "imported"), (2, "updated"), (1, "updated"), (1, "already stored"):
        assert outcomes(me, STATE, params={"seed": seed}) == [outcome]
        assert only_row(me)["seed"] == seed
    me.api.void(only_row(me)["run_id"], "wrong data", mlflow="off")
    assert outcomes(me, STATE) == ["already stored"]
    assert "is void" in bring(me, write(STATE, trainer_state(50)))["remarks"][0]
    assert curves(me) == []


def test_two_histories_that_imported_one_log_merge_into_one_run(me, local):
    for user, name in (me, "a/trainer_state.json"), (local, "b/trainer_state.json"):
        bring(user, write(name, trainer_state(30)))
    me.api.pull(local.url)
    assert len(curves(me)) == me.count("runs") == 1
    assert outcomes(me, write(STATE, trainer_state(50))) == ["updated"]
    local.api.pull(me.url)
    assert list(map(len, curves(local))) == list(map(len, curves(me))) == [5]


def test_nulls_repeats_and_nan_in_a_state(user):
    more = [
        {"step": 20, "loss": 7.0, "eval_loss": 0.5, "kl": None, "sample": "text"},
        {"step": 30, "loss": math.nan, "grad_norm": math.inf},
        {"step": 30, "eval_loss": 0.75},
        {"step": 30, "train_loss": 1.0, "train_runtime": 2.0},
        {"step": 30, "eval_loss": 0.5},  # of the best checkpoint
    ]
    (remarks,) = bring(user, write(STATE, trainer_state(20, more=more)))["remarks"]
    assert "superseded 1 point of loss" in remarks and "not imported: sample" in remarks
    assert curves(user) == [{10: 0.1, 20: 7.0, 30: None}]
    assert curves(user, "eval_loss") == [{20: 0.5, 30: 0.75}]
    assert only_row(user)["after_training.eval_loss"] == 0.5
    longer = trainer_state(20, more=[*more, {"step": 30, "test_loss": 1.0}])
    assert outcomes(user, write(STATE, longer)) == ["updated"]


def test_an_evaluation_after_the_end_is_a_result_of_every_seed_and_no_point(me):
    for seed, last, best in (1, 0.25, 0.25), (2, 1.0, 0.75), (3, None, 0.5):
        more = [{"step": 20, "eval_loss": 2.0}, {"step": 30, "eval_loss": last}]
        more += [{"step": 30, "train_loss": 1.0, "train_runtime": 2.0}]
        more += [{"step": 30, "epoch": 1, "eval_loss": x} for x in (best, 9.0)]  # and a test set
        write(f"s/seed{seed}/trainer_state.json", trainer_state(30, 30, more=more))
    bring(me, "s")
    assert curves(me, "eval_loss") == [{20: 2.0}, {20: 2.0, 30: 0.25}, {20: 2.0, 30: 1.0}]
    table = me.api.compare("results", "settings", series="after_training.*")
    assert table[["measure", "seeds", "mean"]].values.tolist() == [
        ["after_training.eval_loss", 3, 0.5],
        ["after_training.eval_loss.2", 3, 9.0],
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_a_short_log_is_no_earlier_state_of_another_seeds_or_settings(me, order):
    logs = [("s/seed1", 10, {}), ("s/seed2", 30, {}), ("a", 40, {"k": 1}), ("b", 50, {"k": 2})]
    for pair in logs[:2], logs[2:]:
        for folder, last, params in pair[::order]:
            state = trainer_state(last, loss=lambda step, given=bool(params): given / step)
            path = write(f"{folder}/trainer_state.json", state)
            assert outcomes(me, path, params=params) == ["imported"]
    assert list(map(len, curves(me))) == [1, 3, 4, 5]


def test_a_seed_that_was_run_again_and_cut_off_does_not_displace_its_whole_run(me):
    for folder, seed, last in ("a", 1, 100), ("a", 2, 100), ("a", 1, 20):
        state = trainer_state(last, loss=lambda step, n=seed + last: n / step)
        bring(me, write(f"{folder}/trainer_state.json", state), params={"seed": seed})
    (row,) = me.json("compare", "results", "--table", "settings", "--series", "loss")
    assert (row["step"], row["mean"], row["repeats"]) == (100, pytest.approx(1.015), 1)


def test_seeds_in_paths_are_averaged_only_within_their_folder(me):
    for n, (folder, seed) in enumerate([("a", 1), ("a", 2), ("b", 1), ("b", 3)]):
        state = trainer_state(100, loss=lambda step, n=n: n)
        write(f"sweep/{folder}/seed{seed}/trainer_state.json", state)
    assert list(bring(me, "sweep")["name"]) == ["a/seed1", "a/seed2", "b/seed1", "b/seed3"]
    table = me.api.compare("results", "settings", series="loss").sort_values("setting")
    assert table[["setting", "seeds", "mean"]].values.tolist() == [
        ["folder=a/seed*", 2, 0.5],
        ["folder=b/seed*", 2, 2.5],
    ]


def test_a_real_trainers_folder(me):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    def train(steps, **resuming):
        torch.manual_seed(0)
        config = GPT2Config(vocab_size=20, n_positions=8, n_embd=8, n_layer=1, n_head=1)
        arguments = TrainingArguments(
            "out",
            max_steps=steps,
            logging_steps=1,
            save_steps=4,
            seed=7,
            use_cpu=True,
            report_to=["tensorboard"],
            hub_token="hf_" + "a1B2" * 9,
            disable_tqdm=True,
        )
        data = [{"input_ids": [n, 2, 3], "labels": [n, 2, 3]} for n in range(16)]
        trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=data)
        trainer.train(**resuming)
        trainer.evaluate(data)  # which starts another event file
        return {e["step"]: e["loss"] for e in trainer.state.log_history if "loss" in e}

    train(6)
    shutil.rmtree("out/checkpoint-6")  # as if it had been killed before it saved
    done = bring(me, "out")
    assert list(done["format"]) == ["trainer", "tensorboard"]
    assert "same training" in done["remarks"][1]
    losses = train(8, resume_from_checkpoint="out/checkpoint-4")
    assert outcomes(me, "out") == ["updated", "updated"]
    assert curves(me) == [losses] and len(losses) == 8
    assert curves(me, "train/loss") == [{step: single(x) for step, x in losses.items()}]
    for row in me.json("compare", "results"):
        assert (row["seed"], row["lr_scheduler_type"], row["max_steps"]) == (7, "linear", 8)
    assert me.count("run_results WHERE key = 'after_training.eval/loss'") == 1
    assert curves(me, "eval/loss") == []
    assert b"a1B2a1B2" not in b"".join(f.read_bytes() for f in Path(me.url).parent.glob("h.db*"))


def test_training_arguments_are_read_without_running_them(me):
    class Folder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    write(STATE, trainer_state(30))
    with zipfile.ZipFile("out/training_args.bin", "w") as archive:
        archive.writestr("a/data.pkl", pickle.dumps(Folder(), 2))
    assert "training_args.bin cannot be read" in bring(me, "out")["remarks"][0]
    assert not Path("made").exists()


def test_a_training_that_the_callback_recorded_is_not_stored_again(me):
    with me.api.record("live", mlflow="off") as run:
        run.log(10, loss=0.1)
        write(STATE, trainer_state(10) | {"stateful_callbacks": {"tracker": {"run_id": run.id}}})
        assert outcomes(me, STATE) == ["already recorded"]
    assert outcomes(me, STATE) == ["already recorded"]
    assert me.count("runs") == 1


def test_what_pytorchs_writer_writes(me):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter("board") as writer:
        for step in range(3):
            writer.add_scalar("loss", math.nan if step == 2 else step, step)
            writer.add_scalar("exact", 0.1, step, new_style=True, double_precision=True)
            writer.add_scalars("acc/all", {"old": step, "new": -step}, step)
        writer.add_histogram("weights", np.arange(9.0), 0)
        writer.add_text("hyperparameters", "|param|value|\n|-|-|\n|seed|3|\n|env|CartPole|")
        writer.add_hparams({"lr": 0.5, "layers": 2, "norm": "rms", "api_key": "k9"}, {"best": 1})
    (remarks,) = bring(me, "board")["remarks"]
    assert remarks == "summaries that are not scalars are not imported: weights"
    assert curves(me) == [{0: 0, 1: 1, 2: None}]
    assert curves(me, "exact") == [{0: 0.1, 1: 0.1, 2: 0.1}]
    assert curves(me, "acc/all/new") == [{0: 0, 1: -1, 2: -2}]
    assert curves(me, "hparams/best") == [{0: 1}]
    wanted = {"lr": 0.5, "layers": 2, "norm": "rms", "api_key": "***", "seed": 3, "env": "CartPole"}
    assert wanted.items() <= only_row(me).items()


def test_tensors_as_keras_writes_them(me):
    def tensor(step, value, plugin):
        about = {"metadata": {"plugin_data": {"plugin_name": plugin}}} if step == 0 else {}
        content = {"tag": f"epoch_{plugin}", "tensor": make_tensor_proto(value), **about}
        return step, Summary(value=[content])

    values = [np.float32(0.5), np.float16(0.25), np.int64(3), np.array([2.0])]
    for n, part in enumerate(["train", "validation"]):
        summaries = [tensor(step, x, "scalars") for step, x in enumerate(values)]
        summaries += [tensor(step, np.float32(1), "histograms") for step in range(2)]
        event_file(f"fit/{part}", T0 + n, summaries)
    assert list(bring(me, "fit")["series"]) == [2]
    assert curves(me, "validation/epoch_scalars") == [{0: 0.5, 1: 0.25, 2: 3, 3: 2}]


@pytest.mark.parametrize("in_one_file", [False, True])
def test_a_restart_drops_the_steps_that_it_abandoned(me, in_one_file):
    before, after = scalars(range(1, 10)), scalars(range(5, 8), lambda step: -step)
    event_file("board", T0, before)
    bring(me, "board")
    event_file("board", *((T0, before + after) if in_one_file else (T0 + 100, after)))
    done = bring(me, "board")
    assert list(done["outcome"]) == ["updated"] and "superseded 5 points" in done["remarks"][0]
    assert curves(me) == [{1: 0.25, 2: 0.5, 3: 0.75, 4: 1, 5: -5, 6: -6, 7: -7}]
    for file in Path("board").iterdir():
        assert outcomes(me, file) in (["outdated"], ["already stored"])


def test_a_purge_step_drops_every_series_from_there(me):
    event_file("board", T0, scalars(range(9)) + scalars([2, 6], tag="eval"))
    event_file("board", T0 + 100, [(4, SessionLog(status=SessionLog.START)), *scalars([4])])
    bring(me, "board")
    assert (list(*curves(me)), list(*curves(me, "eval"))) == ([0, 1, 2, 3, 4], [2])


@pytest.mark.parametrize(
    ("started", "steps"),
    [(T0 + 100, range(1, 4)), (T0 + 100, range(3, 10, 3)), (T0 + 1, range(2, 5))],
    ids=["starts over", "logs less often", "at the same time"],
)
def test_other_trainings_in_one_folder_stay_apart(me, started, steps):
    event_file("board", T0, scalars(range(1, 10)))
    bring(me, "board")
    event_file("board", started, scalars(steps, lambda step: -step))
    assert outcomes(me, "board") == ["already stored", "imported"]
    assert curves(me) == [{n: -n for n in steps}, {n: n / 4 for n in range(1, 10)}]


def test_a_cut_event_file_is_marked_until_it_is_whole(me):
    path = event_file("board", T0, scalars(range(10)))
    path.write_bytes((whole := path.read_bytes())[:-5])
    assert "is cut short after byte" in me("import", "board", "--mlflow", "off").stderr
    assert len(me.json("runs", "--tag", "incomplete")) == 1 and len(*curves(me)) == 9
    path.write_bytes(whole)
    assert outcomes(me, "board") == ["updated"]
    assert "incomplete" not in me("compare", "results").stdout


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.booleans())
def test_damage_to_an_event_file_is_noticed_and_changes_no_point(place, cut):
    path = event_file("board", T0, scalars(range(10)))
    content = bytearray(path.read_bytes())
    content[place := place % len(content)] ^= 0x10
    path.write_bytes(content[: place + 1] if cut else content)
    try:
        (stretch,) = events.read(path)
    except InputError as error:
        assert "before any scalar" in str(error)
    else:
        assert stretch.cut
        assert stretch.series["loss"] == {n: n / 4 for n in range(len(stretch.series["loss"]))}


def test_an_evaluation_is_one_run_in_every_form(me):
    log = inspect_log(model_args={"api_key": "k9"}, config={"epochs": 2, "log_samples": True})
    for compression in "ZSTANDARD", "DEFLATED":
        eval_archive(f"{compression}.eval", {"header.json": log, "samples/1.json": {}}, compression)
    write("a.json", log | {"samples": [{}]})
    assert outcomes(me, ".") == ["imported", "already stored", "already stored"]
    row = only_row(me)
    assert (row["name"], row["match.accuracy"], row["match.stderr"]) == ("quiz mock/m", 0.75, 0.1)
    assert (row["epochs"], row["temperature"], row["model_args.api_key"]) == (2, 0.5, "***")
    assert me.value("SELECT created_at FROM runs").startswith("2026-01-02T03:04:05")


def test_an_unfinished_evaluation_counts_only_once_it_has_succeeded(me):
    start = {key: inspect_log()[key] for key in ("version", "eval", "plan")}
    assert outcomes(me, eval_archive("a.eval", {"_journal/start.json": start})) == ["imported"]
    failed = inspect_log("error", 0.25) | {"error": {"message": "quota, key sk-" + "Ab1" * 9}}
    assert outcomes(me, eval_archive("a.eval", {"header.json": failed})) == ["updated"]
    errors = [row["error"] for row in me.rows("SELECT error FROM runs")]
    assert "the evaluation ended in an error: quota, key ***" in errors
    assert me.count("run_results") == 0
    retry = inspect_log(created="2026-01-02T04:00:00+00:00")
    assert outcomes(me, eval_archive("b.eval", {"header.json": retry})) == ["updated"]
    assert outcomes(me, ".") == ["outdated", "already stored"]
    assert "ended in an error" not in me("compare", "results").stdout
    assert outcomes(me, write("c.json", inspect_log(task_id="T2"))) == ["imported"]
    assert outcomes(me, write("d.json", inspect_log(task_id="T2", accuracy=1))) == ["imported"]


def test_an_evaluation_that_is_scored_again_in_its_file_counts_once(me):
    for n, accuracy in enumerate([0.75, 0.5, 0.75]):
        eval_archive("a.eval", {"header.json": inspect_log(accuracy=accuracy)})
        assert outcomes(me, "a.eval") == ["updated" if n else "imported"]
        assert outcomes(me, "a.eval") == ["already stored"]
        assert only_row(me)["match.accuracy"] == accuracy


def test_the_shards_of_an_evaluation_are_skipped_once_they_are_merged(me):
    Path("logs/quiz.shards/0").mkdir(parents=True)
    eval_archive("logs/quiz.shards/0/a.eval", {"header.json": inspect_log(task_id="S0")})
    assert "one shard" in bring(me, "logs")["remarks"][0]
    eval_archive("logs/quiz.eval", {"header.json": inspect_log()})
    assert [Path(path).name for path in bring(me, "logs")["source"]] == ["quiz.eval"]


def test_scores_reducers_and_the_first_version_of_inspects_format(me):
    def score(name, scorer, reducer, value):
        metrics = {"mean": {"name": "mean", "value": value}}
        return {"name": name, "scorer": scorer, "reducer": reducer, "metrics": metrics}

    scores = [score("a", "a", "mean", 1), score("a", "a", "max", 2), score("b", "judge", None, 3)]
    results = {"scores": scores, "total_samples": 8, "completed_samples": 7}
    done = bring(me, write("new.json", inspect_log() | {"results": results}))
    assert "only 7 of its 8 samples" in done["remarks"][0]
    assert {"a.mean": 1, "a.max.mean": 2, "judge.b.mean": 3}.items() <= only_row(me).items()
    old = {"scorer": {"name": "match"}, "metrics": {"accuracy": {"value": 0.5}}}
    bring(me, write("old.json", inspect_log(task_id="T2") | {"version": 1, "results": old}))
    assert me.value("SELECT value FROM run_results WHERE key = 'match.accuracy'") == 0.5


@pytest.mark.parametrize("as_text", [True, False])
def test_the_harnesss_results(me, as_text):
    arguments = {"pretrained": "org/m", "api_key": "k9", "trust_remote_code": True}
    given = ",".join(f"{key}={x}" for key, x in arguments.items()) if as_text else arguments
    (remarks,) = bring(me, write("results.json", harness_results(given)))["remarks"]
    assert remarks.endswith("are not imported: exam.acc_stderr")
    wanted = {"name": "org/m", "exam.acc": 0.5, "sums.match.strict": 0.25, "sums.samples": 100}
    wanted |= {"sums.match_stderr.strict": 0.02, "n_shot.sums": 5, "model_args.api_key": "***"}
    assert (wanted | {"model_args.trust_remote_code": True}).items() <= only_row(me).items()


def test_old_and_compressed_results_of_the_harness(me):
    old = {"results": {"arc": {"acc": 0.5}}, "versions": {"arc": 0}, "config": {"model": "gpt2"}}
    Path("r.json.gz").write_bytes(gzip.compress(b"\xef\xbb\xbf" + json.dumps(old).encode()))
    bring(me, "r.json.gz")
    assert {"name": "gpt2", "arc.acc": 0.5}.items() <= only_row(me).items()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (STATE, json.dumps(trainer_state(30))[:-40], "is cut short"),
        (STATE, "", "is empty"),
        (STATE, "{,}", "not valid JSON"),
        (STATE, trainer_state(0), "log_history is empty"),
        (STATE, {"log_history": [3]}, "not laid out as its format says"),
        (STATE, {"log_history": [{"step": 1.5, "loss": 1}]}, "whole number"),
        ("config.json", {"layers": 2}, "not a log that can be imported"),
        ("list.json", "[1]", "not a log that can be imported"),
        ("table.csv", "step,loss\n", "not a log that can be imported"),
        ("samples_a.jsonl", "{}\n{}\n", "Give the results_*.json"),
        ("a.eval", "PK cut", "no whole .eval archive"),
        ("events.out.tfevents.1", "some text in its place", "is no event file"),
        ("events.out.tfevents.1", "", "is empty"),
    ],
)
def test_a_cut_or_foreign_file_is_refused_and_creates_nothing(local, name, content, message):
    said = local.refused("import", write(name, content))
    assert message in said and name in said
    assert not Path(local.url).exists()


def test_a_folder_names_what_it_does_not_import(me, monkeypatch):
    write("all/notes.txt", "")
    assert "no log was found. It has notes.txt" in me.refused("import", "all")
    write("all/good/trainer_state.json", trainer_state(30))
    write("all/cut/trainer_state.json", '{"log_history": [')
    os.symlink("good", "all/latest"), os.symlink("..", "all/good/up")
    done = me("import", "all", "--mlflow", "off", status=1)
    assert "1 imported, 1 refused" in done.stdout
    assert (
        "cut/trainer_state.json: this file is cut short" in done.stderr
        and "notes.txt" in done.stderr
    )
    assert "no log was found" in me.refused(
        "import", "all/good/trainer_state.json", "--only=inspect"
    )
    monkeypatch.setenv("TRACKER_MAX_POINTS", "10")
    assert "past the limit" in me.refused("import", write(STATE, trainer_state(90)))
    assert me.count("runs") == 1


def test_mlflow_shows_only_the_newest_state(local, mlflow):
    for last in 30, 50:
        local.api.import_logs(write(STATE, trainer_state(last)))
    (run,) = mlflow.search_runs([mlflow.get_experiment_by_name("out").experiment_id])
    assert len(mlflow.get_metric_history(run.info.run_id, "loss")) == 5
