"""A running run's points reach MLflow, where it becomes the finished run with nothing doubled."""

import math
import signal
from pathlib import Path

import pytest

from tests.mirror.test_mlflow import curve, mirrored
from tests.support.live import ROUNDS, held, killed, pausing
from tests.support.servers import free_port, wait_for
from tests.support.user import User, finish
from tracker.mirror import follower, live
from tracker.store.database import Database

pytestmark = pytest.mark.usefixtures("saving_often")


@pytest.fixture
def mirror(ready, mlflow):
    with Database(ready.url) as db:
        yield live.LiveMirror(db)


def saved(user, n):
    wait_for(lambda: user.count("live_metrics") == n)


def test_points_arrive_and_the_finished_run_is_the_same_one(ready, mlflow, mirror):
    with ready.api.record("e", {"lr": 0.1, "n": 3}) as run:
        mirror.update()
        (first,) = mirrored(mlflow, "e")
        assert (first.info.status, first.data.params["lr"]) == ("RUNNING", "0.1")
        assert "/runs?" in mlflow.get_experiment_by_name("e").tags["mlflow.note.content"]
        for step in range(3):
            run.log(step, {"loss (mean)": 1 / (step + 1), "lr": step}), saved(ready, 2 * step + 2)
            mirror.update(), ready.api.sync()
            assert curve(mlflow, first, "lr") == [(t, t) for t in range(step + 1)]
        run.log(3, lr=math.inf), saved(ready, 7), mirror.update()
        assert math.isnan(mirrored(mlflow, "e")[0].data.metrics["lr"])
        run.log(4, lr=4), run.result(accuracy=0.9)
    mirror.update()
    (last,) = mirrored(mlflow, "e")
    assert (last.info.run_id, last.info.status) == (first.info.run_id, "FINISHED")
    assert last.data.tags["tracker.status"] == "unaudited"
    assert "Running" not in last.data.tags["mlflow.note.content"]
    assert (last.data.metrics["accuracy"], last.data.metrics["n"]) == (0.9, 3)
    assert curve(mlflow, last, "loss _mean_") == [(0, 1), (1, 1 / 2), (2, 1 / 3)]
    assert [step for step, _ in curve(mlflow, last, "lr")] == [0, 1, 2, 3, 4]


def test_a_fast_loop_is_thinned_and_keeps_its_peak_and_its_newest_point(ready, mlflow, mirror):
    with ready.api.record("e", mlflow="off") as run:
        mirror.update()
        for step in range(5000):
            run.log(step, x=7 if step == 1234 else 0)
        saved(ready, 5000), mirror.update()
        points = curve(mlflow, mirrored(mlflow, "e")[0], "x")
    assert len(points) <= 410 and {(1234, 7), (4999, 0)} <= set(points)


def test_a_dead_run_is_killed_there_and_loses_the_points_that_resuming_drops(ready, mlflow, mirror):
    run_id = killed(ready, 4)
    ready.tamper("INSERT OR IGNORE INTO run_metric SELECT run_key, 'x', 3, 3 FROM run")
    mirror.update()
    (dead,) = mirrored(mlflow, "e")
    assert (dead.info.status, dead.data.tags["tracker.status"]) == ("KILLED", "died")
    mlflow.set_tag(dead.info.run_id, "theirs", "kept")
    with ready.api.record("e", {"lr": 1}, resume=run_id, resume_step=1) as run:
        mirror.update()
        (going,) = mirrored(mlflow, "e")
        assert going.info.status == "RUNNING" and curve(mlflow, going, "x") == [(0, 0), (1, 1)]
        run.log(x=20), saved(ready, 3), mirror.update()
        run.log(2, x=21)
    (last,) = mirrored(mlflow, "e")
    assert curve(mlflow, last, "x") == [(0, 0), (1, 1), (2, 21)]
    assert (last.info.status, last.data.tags["theirs"]) == ("FINISHED", "kept")


def test_a_retraining_stays_one_run_also_for_a_history_that_it_is_pushed_to(ready, mlflow, mirror):
    with pausing() as spec, held(lambda: ready.launch(spec)):
        wait_for(lambda: ready.count(ROUNDS) == 2), mirror.update()
        (first,) = mirrored(mlflow, "p")
        assert len(curve(mlflow, first, "mean_reward.g")) == 2
    mirror.update()
    ready.api.push(other := str(Path("other.db").absolute())), User(other).api.sync()
    (last,) = mirrored(mlflow, "p")
    assert (last.info.run_id, last.info.status) == (first.info.run_id, "FINISHED")
    for key in "mean_reward.g", "gain.g":
        assert [step for step, _ in curve(mlflow, last, key)] == [0, 1, 2, 3]
    assert last.data.metrics["gain.g"] == pytest.approx(last.data.metrics["gain_final.g"])


def test_ui_and_a_teams_server_get_points_while_the_run_goes_on(local, mlflow, monkeypatch):
    def arrives(run, name):
        for step in range(2):
            run.log(step, x=step)
            wait_for(lambda: [r for r in mirrored(mlflow, name) if curve(mlflow, r, "x")[step:]])  # noqa: B023

    monkeypatch.setattr(follower, "_started", {})
    server = local.start("ui", "--port", str(port := free_port()))  # before there is any history
    try:
        assert server.stdout.readline() == f"http://127.0.0.1:{port}\n"
        arrives(own := local.api.record("own", mlflow="off"), "own"), own.finish()
        *_, link = (server.stdout.readline() for _ in range(3))
        assert link.split()[1] == "own" and "/experiments/1/runs" in link
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        team = User(str(Path("team.db").absolute()))  # a history that the ui knows nothing of
        with team.api.record("team") as run, team.api.record("team", mlflow="off"):
            arrives(run, "team")
        ((process, _),) = follower._started.values()
        assert process.wait(90) == 0
        for name in "own", "team":
            (there,) = mirrored(mlflow, name)
            assert there.info.status == "FINISHED" and len(curve(mlflow, there, "x")) == 2
    finally:
        server.send_signal(signal.SIGINT)
        finish(server)
