"""Plug-ins of an installed package, which the manual's example stands for."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.analysis.test_docs import blocks
from tests.execution.test_cluster import dask
from tests.support.instruments import copy_instruments
from tests.support.servers import free_port
from tests.support.user import User, finish, write

POINTS = """
[tracker.landscape_types]
ladder = my_plugin:Ladder
[tracker.kinds]
coin = my_plugin:Coin
broken = no_such_module:Kind
[tracker.learners]
parrot = my_models:ParrotType
[tracker.rewards]
letter = my_models:Letter
[tracker.rules]
veto = my_rule:Veto
[tracker.readers]
counting = tests.test_toys:Counting
"""
SPECS = [
    {"q": [0.3, 0.4], "steps": 5, "landscape": {"type": "ladder", "rungs": 4}},
    {"kind": "coin", "p": [0.3, 0.5]},
    {"instrument": "habits.toml", "reader": {"type": "counting", "model": "abacus"}},
]


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Only the processes that a test starts see the package."""
    code, models, rule = blocks("docs/plugins.md", "python")
    write("site/my_plugin.py", code)
    write("site/my_models.py", models)
    write("site/my_rule.py", rule)
    write(
        "site/my_plugin-1.0.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: my-plugin\nVersion: 1.0\n",
    )
    write("site/my_plugin-1.0.dist-info/entry_points.txt", POINTS)
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join([str(tmp_path / "site"), str(Path(__file__).parents[1])])
    )
    copy_instruments()


def launch(user, spec, *options):
    command = "launch", write("s.json", spec), "--mlflow", "off", "--output", "out.json", *options
    finish(user.start(*command))
    return [row["run_id"] for row in json.loads(Path("out.json").read_text())]


def test_a_history_needs_no_plug_in_to_list_show_and_merge(installed, local, mlflow):
    runs = [run for spec in SPECS for run in launch(local, spec, "--workers", "2")]
    assert "5 confirmed" in finish(local.start("verify", "--all", "--mlflow", "off"))
    assert "cannot be used" in finish(local.start("launch", write("b.json", {"kind": "broken"})), 2)

    assert len(local.json("runs")) == 5 and len(local.json("runs", "--kind", "coin")) == 2
    assert (
        all(local("show", run).stdout for run in runs) and "heads" in local("show", runs[2]).stdout
    )
    assert local.api.push((other := User("other.db")).url)["runs"] == 5 == local.api.sync()
    assert other.api.report("r.html") and len(other.api.compare("results")) == 2
    assert "not installed" in other.api.verify(runs[0], mlflow="off")["how"][0]
    assert "not installed" in other.refused("launch", "--from", runs[2])

    code = Path("site/my_plugin.py")
    code.write_text(code.read_text().replace("result_version = 1", "result_version = 20"))
    assert not {*launch(local, SPECS[0]), *launch(local, SPECS[1])} & set(runs)


def test_a_learner_and_a_reward_are_plug_ins(installed, local):
    groups = {"a": {"good": 3, "reward": {"type": "letter", "letter": "a"}}}
    model = {"type": "parrot", "words": "banana cherry date"}
    spec = {"kind": "retraining", "rounds": 4, "seed": [0, 1], "model": model, "groups": groups}
    launch(local, spec, "--workers", "2")
    assert local.count("retraining_runs WHERE audit_ok AND uptake BETWEEN 0.8 AND 1.2") == 2
    assert local.rows("SELECT DISTINCT text FROM retraining_samples WHERE t = 4") == [
        {"text": "banana"}
    ]
    assert "2 confirmed" in finish(local.start("verify", "--all", "--mlflow", "off"))
    assert local.json("compare", "survival")[0]["chance_kept"] == 1


def test_a_rule_is_a_plug_in(installed, local):
    """Each group's favourite is the other's worst, so a veto leaves the compromise."""
    shape = {"type": "plateau", "delta1": 3, "delta2": 3, "delta_outside": 1}
    spec = {"q": 0.9, "rule": "veto", "kl": [0, 0.1], "steps": 30, "landscape": shape}
    runs = launch(local, spec, "--workers", "2")
    assert local.count("landscape_runs WHERE rule = 'veto' AND m_final > 0.999") == 2
    assert "rule=veto" in local("show", runs[0]).stdout
    assert "not installed" in local.api.verify(runs[0], mlflow="off")["how"][0]

    code = Path("site/my_rule.py")
    code.write_text(code.read_text() + "    result_version = 2\n")
    assert not {*launch(local, spec)} & set(runs)


def test_dask_workers_find_plug_ins(installed, local, tmp_path):
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    with (
        dask(tmp_path, "scheduler", "--port", str(port)),
        dask(tmp_path, "worker", address, "--no-nanny"),
    ):
        for spec in SPECS[:2]:
            launch(local, spec, "--scheduler", address)
    shutil.rmtree("site")
    assert local.count("runs WHERE status = 'finished'") == 4
