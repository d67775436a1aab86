"""Checkpoints that are damaged or changed on disk."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.user import User, write
from tracker.core.jobs import Context
from tracker.errors import TrackerError
from tracker.models import checksums

LENGTH = "def score(texts, prompts):\n    return list(map(len, texts))\n"


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def zero_the_end(path):
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))


def drop_the_last_line(path):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))


def change_a_reward(path):
    path.write_text(path.read_text().replace("[3.0]", "[9.0]"))


@pytest.fixture
def spec(parrot):
    write("rewards.py", LENGTH)
    return lambda **keys: write("s.json", parrot(model="saving", **keys))


def kept(t):
    (folder,) = Path(".tracker/weights").glob(f"*/round-{t}")
    return folder


def identity(user, run):
    return user.value(f"SELECT identity FROM runs WHERE run_id = '{run}'")


@pytest.mark.parametrize(
    ("harm", "file"),
    [
        (Path.unlink, "p.npy"),
        (zero_the_end, "p.npy"),
        (cut, "more/words.txt"),
        (Path.unlink, checksums.FILE),
        (Path.touch, "adapter_config.json"),
        (Path.unlink, "journal.jsonl"),
        (cut, "journal.jsonl"),
        (drop_the_last_line, "journal.jsonl"),
        (change_a_reward, "journal.jsonl"),
    ],
)
def test_a_damaged_round_is_noticed_and_trained_again(local, spec, monkeypatch, harm, file):
    local.launch(spec(keep="all"))
    harm(kept(3) / file)
    (checked,) = local.api.verify(mlflow="off").to_dict("records")
    assert checked["result"] == "differs" and file in checked["difference"]
    told = local("launch", spec(rounds=5), "--mlflow", "off").stderr
    assert f"is damaged: {file}" in told and "going on from round 2" in told
    assert set(local.api.verify(mlflow="off")["result"]) == {"confirmed"}
    (run,) = local.launch(spec(rounds=5)).run_ids
    monkeypatch.setenv("TRACKER_HOME", "elsewhere")
    whole = User("whole.db")
    assert identity(local, run) == identity(whole, *whole.launch(spec(rounds=5)).run_ids)


def test_the_weights_of_another_round_are_not_resumed(local, spec):
    local.launch(spec(keep="all"))
    for name in "p.npy", checksums.FILE:
        shutil.copy(kept(1) / name, kept(3))
    assert "going on from round 2" in local("launch", spec(rounds=4), "--mlflow", "off").stderr


def test_a_changed_round_is_refused_as_a_model_and_other_files_are_left_alone(local, spec):
    local.launch(spec())
    write(kept(3) / "notes.txt", "mine")
    checksums.refuse_changed(kept(3))
    zero_the_end(kept(3) / "p.npy")
    with pytest.raises(TrackerError, match=r"p\.npy has changed"):
        checksums.refuse_changed(kept(3))
    local.launch(spec(rounds=4))
    assert (kept(3).with_name("damaged-round-3") / "notes.txt").read_text() == "mine"


def test_only_files_that_are_open_for_writing_are_flushed(local, spec, monkeypatch):
    """Windows refuses any other."""
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda file: flushed.append(os.write(file, b"")))
    assert local.launch(spec()).computed == 1
    assert len(flushed) >= 3 * 4


def test_a_reused_run_that_did_not_keep_every_round_is_warned_of(local, spec):
    def warns(**keys):
        said = local("launch", spec(**keys), "--mlflow", "off").stderr
        return "For 1 stored run that this launch reuses, not every round's weights" in said

    assert not warns() and not warns()
    assert warns(keep="all")
    assert not warns(keep="all", seed=1) and not warns(keep="all", seed=1)


def test_each_round_is_logged_as_it_finishes_with_the_values_that_are_stored(
    local, spec, monkeypatch
):
    logged = {}
    for context in Context.__subclasses__():
        monkeypatch.setattr(context, "log", lambda _, t, new: logged.setdefault(t, {}).update(new))
    local.launch(spec())
    measured = {
        t: {key: x for key, x in values.items() if not key.startswith("forecast.")}
        for t, values in logged.items()
    }
    stored = """SELECT t, mass, mean_reward, (mean_reward - mean_start) / sd_start AS gain
        FROM group_traces JOIN group_results USING (run_id, group_name)"""
    assert measured == {
        row["t"]: {f"{key}.g": row[key] for key in ("mass", "mean_reward", "gain")}
        for row in local.rows(stored)
    }


@pytest.mark.parametrize("rounds", [3, 4])
def test_a_round_that_a_killed_run_had_not_yet_deleted_is_deleted_later(local, spec, rounds):
    User("killed.db").launch(spec(keep="all"))
    for mark in Path(".tracker/weights").glob("*/*/KEPT"):
        mark.unlink()
    local.launch(spec(rounds=rounds))
    assert [each.name for each in Path(".tracker/weights").glob("*/round-*")] == [f"round-{rounds}"]
