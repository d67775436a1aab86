"""How long a training loop waits for `log`, beside Trackio and MLflow, with our live view on.

The whole loop is timed, so what a library's background thread takes from it counts too. Starting
and ending a run are left out. The other two run without their dashboards.
"""

import contextlib
import io
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import mlflow

import tracker
from benchmarks.measure import report, speedup
from tracker.kinds.external.recording import Recording
from tracker.mirror import client

SECONDS = 5  # of each loop, which is several rounds of background work
MOST_QUEUED = 2000  # steps for MLflow's queue, which takes long to empty
Log = Callable[[dict[str, float], int], object]


def run() -> None:
    os.environ |= {"TRACKIO_DIR": str(Path("trackio").absolute()), "HF_HUB_OFFLINE": "1"}
    import trackio

    client.ensure_store()
    mlflow.set_tracking_uri(client.tracking_uri())
    theirs = {}
    with contextlib.redirect_stdout(io.StringIO()):
        trackio.init("loop", auto_log_gpu=False, auto_log_cpu=False, capture_console=False)
        theirs["Trackio"] = _each_step(trackio.log)
        trackio.finish()
    with mlflow.start_run():
        theirs["MLflow"] = _each_step(mlflow.log_metrics)
    with mlflow.start_run():
        theirs["MLflow with synchronous=False"] = _each_step(
            lambda values, step: mlflow.log_metrics(values, step, synchronous=False), MOST_QUEUED
        )
        mlflow.flush_async_logging()

    with tracker.open().record("loop", mlflow="off") as recording, _ui() as server:
        delays = [_until_in_mlflow(recording, step) for step in range(5)]
        first = _first_point_on(server)
        ours = _each_step(lambda values, step: recording.log(values, step=step))
    for name, each in theirs.items():
        speedup(f"1,000 steps of three values, against {name}", 1000 * each, 1000 * ours, 1)
    report("From log to MLflow's store, the longest of five", max(delays), "s", most=10)
    report("A machine's first point on a team's server", first, "s", most=10)


def _each_step(log: Log, most: int = 1_000_000) -> float:
    """The seconds that one step of a loop takes, which does nothing but log."""
    start, step = time.perf_counter(), 0
    while (taken := time.perf_counter() - start) < SECONDS and step < most:
        log({"loss": 1 / (step + 1), "reward": 0.001 * step, "kl": 0.5}, step)
        step += 1
    return taken / step


@contextlib.contextmanager
def _ui() -> Iterator[str]:
    command = [sys.executable, "-m", "tracker", "ui"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            link = server.stdout.readline() if server.stdout else b""
            assert link, "tracker ui did not start"
            yield link.decode().partition("/#")[0]
        finally:
            server.send_signal(signal.SIGINT)
            server.communicate()


def _first_point_on(server: str) -> float:
    """The ui's server stands in for a team's, with a history that the ui knows nothing of."""
    with (
        mock.patch.dict(os.environ, MLFLOW_TRACKING_URI=server),
        tracker.open("team.db").record("loop") as recording,
    ):
        return _until_in_mlflow(recording, 100)


def _until_in_mlflow(recording: Recording, step: int) -> float:
    start, reader = time.perf_counter(), mlflow.MlflowClient()
    experiment = reader.get_experiment_by_name("loop").experiment_id
    recording.log(step, probe=step)
    while time.perf_counter() - start < 60:
        if reader.search_runs([experiment], f"metrics.probe = {step}"):
            break
        time.sleep(0.1)
    return time.perf_counter() - start
