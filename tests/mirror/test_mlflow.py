import shutil
import signal
import socket
import sqlite3
import subprocess
import urllib.request
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.support.servers import free_port, wait_for
from tests.support.user import finish, plateau, write
from tracker import settings
from tracker.kinds.landscape.summary.one_run import thin
from tracker.mirror import client, ui


def mirrored(mlflow, name="plateau"):
    found = mlflow.get_experiment_by_name(name)
    return mlflow.search_runs([found.experiment_id]) if found else []


def curve(mlflow, run, key="rho_t"):
    return sorted((m.step, m.value) for m in mlflow.get_metric_history(run.info.run_id, key))


def test_a_launch_is_mirrored_once_with_its_curves(user, mlflow):
    spec = {"name": "g", "q": 0.3, "steps": 300, "landscape": {"type": "quadratic", "d": 4}}
    (run_id,) = user.api.launch(spec, tags={"paper": "draft"}).run_ids
    (run,) = mirrored(mlflow, "g")
    assert (run.info.run_name, run.info.status) == ("quadratic d=4 q=0.3 steps=300", "FINISHED")
    assert (run.data.params["q"], run.data.metrics["d"]) == ("0.3", 4)
    assert run.data.metrics["a_limit"] == pytest.approx(0.29999995407680985)
    tags = {"tracker.run_id": run_id, "audit_ok": "true", "claim.non_collapse": "holds"}
    assert (tags | {"paper": "draft"}).items() <= run.data.tags.items()
    points = curve(mlflow, run)
    stored = {row["t"]: row["rho_t"] for row in user.rows("SELECT t, rho_t FROM trace_rows")}
    assert 50 <= len(points) <= 70 and {0, 300} <= dict(points).keys()
    assert dict(points).items() <= stored.items()

    assert user.api.sync() == 0  # it only draws the pictures
    before = Path(".tracker/mlflow.db").read_bytes()
    user.api.launch(spec, tags={"paper": "draft"})
    assert user.api.sync() == 0
    assert Path(".tracker/mlflow.db").read_bytes() == before


def test_thinning_keeps_the_peak():
    rho = np.zeros(5000)
    rho[3217] = 2
    assert {0, 3217, 4999} <= set(thin(rho))


def test_a_large_launch_leaves_summaries_to_sync(local, mlflow, monkeypatch):
    monkeypatch.setattr(settings, "MOST_RUNS_AT_ONCE", 2)
    assert "3 runs pending" in local("launch", write("s.yaml", plateau(q=[0.2, 0.3, 0.4]))).stderr
    assert not mirrored(mlflow)
    assert "3 runs written" in local("sync").stderr
    assert [curve(mlflow, run) for run in mirrored(mlflow)] == [[], [], []]
    local("sync", "--curves")
    assert [len(curve(mlflow, run)) for run in mirrored(mlflow)] == [21, 21, 21]


@pytest.mark.slow("postgresql")
def test_sync_puts_back_what_either_side_lost(user, mlflow):
    user.api.launch(plateau(q=[0.3, 0.4]))
    first = mirrored(mlflow)[0]
    mlflow.delete_run(first.info.run_id)
    assert user.api.sync() == 1
    user.tamper("DELETE FROM mirrored_run")
    assert user.api.sync() == 2
    mlflow.delete_experiment(first.info.experiment_id)
    user.api.sync()
    assert [len(curve(mlflow, run)) for run in mirrored(mlflow)] == [21, 21]


def test_no_point_is_sent_twice(local, mlflow, monkeypatch):
    (run,) = local.api.launch(plateau(steps=200)).run_ids
    sent, log_batch = [], type(mlflow).log_batch
    monkeypatch.setattr(
        type(mlflow), "log_batch", lambda *a, **k: sent.extend(k["metrics"]) or log_batch(*a, **k)
    )
    local.tamper("DELETE FROM mirrored_run")
    assert local.api.sync() == 1 and local.api.note(run, "again") == 1 and not sent


def test_a_folder_with_accents_and_brackets_holds_its_own_store(
    local, empty_mlflow_store, monkeypatch
):
    home = Path("José (lab) 100%25").absolute()
    home.mkdir(), shutil.copy(empty_mlflow_store, home / "mlflow.db")
    monkeypatch.setenv("TRACKER_HOME", str(home))
    local.api.launch(plateau())
    with closing(sqlite3.connect(home / "mlflow.db")) as store:
        assert store.execute("SELECT count(*) FROM runs").fetchall() == [(1,)]
    assert [path.name for path in Path().glob("Jos*")] == [home.name]


def test_databricks_gets_absolute_experiment_names(monkeypatch):
    assert client.experiment_name("sweep") == "sweep"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks://profile")
    assert client.experiment_name("sweep") == "/Shared/sweep"
    monkeypatch.setenv("TRACKER_DATABRICKS_FOLDER", "/Users/first/")
    assert [client.experiment_name(n) for n in ("sweep", "/own")] == ["/Users/first/sweep", "/own"]


def test_the_ui_is_stopped_with_its_children_where_there_are_no_process_groups(monkeypatch):
    monkeypatch.delattr("os.killpg")
    server = subprocess.Popen(["sh", "-c", "sleep 100 & wait"])
    (child,) = wait_for(psutil.Process(server.pid).children)
    ui._stop(server)
    assert server.poll() is not None
    wait_for(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE, 10)


def test_a_server_that_never_answers_does_not_fail_a_launch(local, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv(
            "MLFLOW_TRACKING_URI", f"http://u:sesame@127.0.0.1:{silent.getsockname()[1]}"
        )
        said = local("launch", write("s.yaml", plateau())).stderr
    assert "does not answer" in said and "sesame" not in said
    assert local.count("runs") == 1


def test_ui_serves_the_runs_and_sync_completes_a_launch_made_while_it_was_down(
    local, mlflow, monkeypatch
):
    port = free_port()
    local.launch(plateau(name="earlier"))
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        assert "`tracker sync` catches up" in local("launch", write("s.yaml", plateau())).stderr
        assert "does not answer" in local("sync", status=1).stderr
    server = local.start("ui", "--port", str(port), "--experiment", "earlier")
    try:
        link = server.stdout.readline().strip()
        assert link == f"http://127.0.0.1:{port}/#/experiments/1/runs?workflowType=machine_learning"
        lines = [server.stdout.readline().split() for _ in range(3)]
        assert [line[-1] for line in lines[1:]] == ["earlier", "plateau"] and lines[1][0] == link
        assert b"MLflow" in urllib.request.urlopen(link).read()
        wait_for(lambda: mirrored(mlflow, "earlier"))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        assert "2 runs written" in local("sync").stderr
    finally:
        server.send_signal(signal.SIGINT)
        finish(server)
    assert [len(curve(mlflow, run)) for run in mirrored(mlflow)] == [21]
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", port))
