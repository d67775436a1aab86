"""Recording from jobs as clusters run them."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.user import write

SHARED = {"MASTER_ADDR": "node0"}


@pytest.mark.parametrize(
    ("environment", "recorded"),
    [
        ({"RANK": "0", "WORLD_SIZE": "2"}, True),
        ({"RANK": "1", "WORLD_SIZE": "2"}, False),
        ({"RANK": "3"}, False),
        ({"RANK": "-1"}, True),
        ({"RANK": "0", "SLURM_PROCID": "1"} | SHARED, True),
        ({"SLURM_PROCID": "1"}, True),  # one of several independent tasks
        ({"SLURM_PROCID": "0"} | SHARED, True),
        ({"SLURM_PROCID": "1"} | SHARED, False),
        ({"NODE_RANK": "0", "LOCAL_RANK": "1"} | SHARED, False),
    ],
)
def test_only_rank_0_records(ready, monkeypatch, environment, recorded):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with ready.api.record("e", mlflow="off") as run:
        run.log(x=1), run.result(y=2), run.attach(write("f.txt", "x") if recorded else "missing")
        assert run.check("converged", True) and run.is_recorded == recorded
    assert ready.count("runs") == ready.count("run_metrics") == recorded
    ready.api.record("e", mlflow="off", all_ranks=True).finish()
    assert ready.count("runs") == recorded + 1


HYDRA = """
import os, hydra, tracker
@hydra.main(version_base=None, config_path=".", config_name="config")
def main(config):
    for history in tracker.open(), tracker.open("named.db"):
        with history.record("sweep", config, mlflow="off") as run:
            run.result(folder=os.getcwd())
main()
"""


def test_a_hydra_multirun_that_changes_folder_writes_to_one_history(local):
    write("config.yaml", "seed: 0\nmodel: {layers: [4, 8], name: 'net-${seed}'}")
    command = [sys.executable, write("train.py", HYDRA), "-m", "seed=1,2", "hydra.job.chdir=True"]
    subprocess.run(command, check=True, capture_output=True)
    assert sorted(map(str, Path().rglob("*.db"))) == [".tracker/tracker.db", "named.db"]
    assert local.value("SELECT count(DISTINCT text) FROM run_results") == 2
    params = local.rows("SELECT text FROM run_params WHERE key LIKE 'model.%' ORDER BY 1")
    assert [row["text"].replace(" ", "") for row in params] == ["[4,8]", "[4,8]", "net-1", "net-2"]
