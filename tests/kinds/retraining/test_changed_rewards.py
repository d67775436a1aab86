"""A run is reused or resumed only while its rewards give the scores that it stored."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.kinds.retraining.parrots import KEY
from tests.support.user import User, write
from tracker.kinds.retraining.rewards.rescoring import change_in
from tracker.kinds.retraining.rewards.samples import Samples

SCORE = """from pathlib import Path
from helper import SIGN
LETTER = (Path(__file__).parent / "letter.txt").read_text()
def score(texts, prompts):
    return [SIGN * text.count(LETTER) for text in texts]
"""


def files(sign="+1", letter="a", folder="."):
    write(f"{folder}/rewards.py", SCORE)
    write(f"{folder}/helper.py", f"SIGN = {sign}\n")
    write(f"{folder}/letter.txt", letter)


def scores(user, run, group="g"):
    query = f"SELECT * FROM sample_rewards WHERE run_id = '{run}' AND group_name = '{group}'"
    return {row["text"]: row["reward"] for row in user.rows(query)}


def members(user):
    return {row["run_id"] for row in user.rows("SELECT run_id FROM experiment_runs")}


@pytest.mark.parametrize("model", ["repeating", "saving"])
def test_a_change_to_what_a_reward_imports_or_reads_makes_a_new_run(user, parrot, model):
    files()
    (first,) = user.launch(spec := parrot(model=model)).run_ids
    assert user.launch(spec).reused == 1
    for sign, letter, expected in ("-1", "a", [-3, 0]), ("+1", "z", [0, 1]):
        files(sign, letter)
        (run,) = user.launch(spec).run_ids
        assert [scores(user, run)[text] for text in ("aaa", "z")] == expected
        assert members(user) == {run}
        assert user.launch(spec).run_ids == [run]
    files()
    assert user.launch(spec).run_ids == [first]
    assert user.value("SELECT count(*) FROM runs") == 3


def test_seeds_of_a_changed_reward_are_not_pooled_with_the_old(local, parrot):
    files()
    local.launch(parrot(seed=[0, 1]))
    files("-1")
    told = local("launch", write("s.json", parrot(seed=[2, 3, 4], name="q")), "--mlflow", "off")
    assert told.stderr.count("The reward of the group 'g' has changed") == 1
    query = "SELECT count(*) AS n FROM retraining_runs GROUP BY replicate_id ORDER BY 1"
    assert [row["n"] for row in local.rows(query)] == [2, 3]
    (run,) = local.launch(parrot(seed=2, name="q")).run_ids
    assert local.launch(None, from_run=run, allow_code=True).run_ids == [run]


def test_a_plug_in_reward_is_checked_too(local, parrot):
    write("letter.txt", "a")
    local.launch(spec := parrot(reward={"type": "letter"}))
    write("letter.txt", "z")
    assert scores(local, *local.launch(spec).run_ids)["zzzz"] == 4


def test_checkpoints_of_a_changed_reward_are_not_resumed(local, parrot):
    files()
    User("other.db").launch(parrot(model="saving"))
    files("-1")
    spec = write("s.json", parrot(model="saving", rounds=5))
    told = local("launch", spec, "--mlflow", "off").stderr
    assert "saved rounds are not resumed" in told and "going on" not in told
    assert local.value("SELECT max(reward) FROM sample_rewards") == 0
    folder = local.value("SELECT weights_id FROM retraining_runs")
    assert Path(".tracker/weights", folder, "round-5").exists()
    assert "going on from round 5" in User("third.db")("launch", spec, "--mlflow", "off").stderr


def test_renaming_a_group_trains_nothing_again(local, parrot):
    files()
    local.launch(spec := parrot(model="saving"))
    renamed = write("s.json", spec | {"groups": {"other": spec["groups"]["g"]}})
    assert "going on from round 3" in local("launch", renamed, "--mlflow", "off").stderr
    assert local.value("SELECT count(*) FROM runs") == 2


def test_a_reward_that_cannot_be_checked_is_not_reused(local, parrot):
    files()
    local.launch(parrot())
    Path("helper.py").unlink()
    told = local("launch", write("s.json", parrot()), status=2).stderr
    assert "cannot be scored again" in told and "No module named 'helper'" in told
    (checked,) = local.api.verify(mlflow="off", allow_code=True).to_dict("records")
    assert checked["result"] == "confirmed" and "from the stored rewards" in checked["how"]


def test_two_folders_keep_their_own_helpers(local, parrot):
    files("+1", folder="one"), files("-1", folder="two")
    groups = {
        name: {"reward": {"type": "function", "function": f"{name}/rewards.py:score"}}
        for name in ("one", "two")
    }
    (run,) = local.launch(parrot(groups=groups)).run_ids
    assert [scores(local, run, name)["aaa"] for name in groups] == [3, -3]
    assert local.launch(parrot(groups=groups)).reused == 1


@pytest.mark.parametrize("imported", [False, True])
def test_the_module_that_runs_is_the_one_in_the_identity(local, parrot, monkeypatch, imported):
    def edit(factor):
        write(
            "lib/pack/mine.py", f"def f(texts, _):\n    return [{factor} * len(t) for t in texts]\n"
        )

    edit(1)
    monkeypatch.syspath_prepend(Path("lib").resolve())
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    try:
        before = importlib.import_module("pack.mine") if imported else None
        (first,) = local.launch(parrot("pack.mine:f")).run_ids
        edit(2)
        (second,) = local.launch(parrot("pack.mine:f")).run_ids
        assert scores(local, second)["aaa"] == 6
        edit(3)
        (third,) = local.launch(None, from_run=second, allow_code=True).run_ids
        assert scores(local, third)["aaa"] == 9
        assert local.launch(parrot("pack.mine:f")).run_ids == [third]
        how = local.api.verify([first], mlflow="off", allow_code=True)["how"][0]
        assert "the module pack.mine has changed" in how
        assert sys.modules.get("pack.mine") is before
    finally:
        sys.modules.pop("pack", None), sys.modules.pop("pack.mine", None)


def test_a_pulled_runs_code_runs_only_with_the_flag(local, parrot):
    plain = "def score(texts, prompts):\n    return list(map(len, texts))\n"
    write("rewards.py", f"open('ran', 'w').close()\n{plain}")
    (run,) = User("theirs.db").launch(parrot()).run_ids
    Path("ran").unlink(), write("rewards.py", plain)
    local.api.pull("theirs.db")
    spec = write("s.toml", local("show", run, "--spec").stdout)
    for arguments in [spec], [spec, "--dry-run"], ["--from", run]:
        assert "--allow-code" in local.refused("launch", *arguments)
    assert local.launch(parrot()).computed == 1
    assert not Path("ran").exists()
    assert local.launch(spec, allow_code=True).run_ids == [run]
    assert Path("ran").exists()


def test_a_stored_function_without_its_source_needs_the_flag_too(local, parrot):
    files()
    (run,) = local.launch(parrot()).run_ids
    local.tamper("UPDATE run SET spec = json_remove(spec, '$.groups.r1.reward.source')")
    assert "--allow-code" in local.refused("launch", "--from", run)


def is_changed(before, now, size=64):
    """Both are functions of the samples' numbers."""
    samples = Samples(0, 0, list(map(str, range(size))), [""] * size, {}, None)
    rounds = [(samples, before(np.arange(size)))]
    return bool(change_in(lambda own: now(np.array(own.texts, int)), rounds, 2e-3))


def test_a_change_to_one_text_or_on_a_small_scale_is_found():
    assert is_changed(lambda n: n * 1.0, lambda n: n + (n == 30) * 1.0)
    assert is_changed(lambda n: n * 1e-9, lambda n: n * 2e-9)
    assert is_changed(lambda n: np.where(n, n % 2, -1e9), lambda n: np.where(n, 1 - n % 2, -1e9))


def test_rounding_and_a_reward_that_compares_its_texts_are_no_change():
    assert not is_changed(lambda n: n * 0.1, lambda n: n * 0.1 + 1e-5)
    assert not is_changed(*[lambda n: (n - n.mean()) / n.std()] * 2)
    assert not is_changed(*[lambda n: n.reshape(-1, 16).ravel() * 1.0] * 2)


@pytest.mark.parametrize("noise", ["normal", "heavy", "rare flips"])
def test_a_random_reward_is_seldom_taken_for_a_changed_one(noise):
    rng = np.random.default_rng(0)

    def judge(n):
        if noise == "rare flips":
            return (n % 2 ^ (rng.random(len(n)) < 0.02)) * 1.0
        return n % 2 + 0.2 * rng.standard_t(3 if noise == "heavy" else 1000, len(n))

    assert sum(is_changed(judge, judge) for _ in range(100)) <= 5
    assert sum(is_changed(judge, lambda n: judge(n + 1)) for _ in range(20)) == 20


def test_a_plug_ins_secret_keys_are_used_and_not_stored(local, parrot):
    spec = parrot(reward={"type": "judge", "api_key": KEY})
    spec["model"] = {"type": "hosted", "api_key": KEY}
    (run,) = local.launch(spec).run_ids
    assert scores(local, run)["zzzz"] == 4 and local.launch(spec).reused == 1
    assert "FAKE" not in str(local.rows("SELECT * FROM runs"))
    (checked,) = local.api.verify(mlflow="off").to_dict("records")
    assert checked["result"] == "confirmed" and "from the stored rewards" in checked["how"]


def test_an_edit_that_changes_no_score_replaces_only_the_runs_that_are_repeated(local, parrot):
    code = "def score(texts, prompts):\n    return [len(text) for text in texts]\n"
    write("rewards.py", code)
    first, _ = local.launch(parrot(seed=[0, 1])).run_ids
    write("rewards.py", f"{code}def unrelated():\n    pass\n")
    later = local.launch(parrot(seed=[1, 2])).run_ids
    assert members(local) == {first, *later}
    write("rewards.py", code.replace("[len", "[-len"))
    last = local.launch(parrot(seed=3)).run_ids
    assert members(local) == {*last}
