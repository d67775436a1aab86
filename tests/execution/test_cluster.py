"""A real Dask scheduler, and workers that stand in a folder without the user's files."""

import subprocess
import sys
from contextlib import contextmanager

import pytest
from distributed import Client

from tests.support.content import content
from tests.support.instruments import copy_instruments, recorded
from tests.support.servers import free_port, wait_for
from tests.support.user import SLOW, User, finish, plateau, write, write_table
from tracker.core import provenance
from tracker.execution import cluster


@contextmanager
def dask(folder, *arguments):
    command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
    process = subprocess.Popen(
        [*command, "--dashboard-address", "127.0.0.1:0"], cwd=folder, stderr=subprocess.DEVNULL
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("cluster"), free_port()
    address = f"tcp://127.0.0.1:{port}"

    def worker():
        return dask(folder, "worker", address, "--nthreads", "1", "--no-nanny")

    with (
        dask(folder, "scheduler", "--port", str(port)),
        worker(),
        Client(address, timeout=120, set_as_default=False) as client,
    ):
        client.wait_for_workers(1)
        yield address, client, worker
    assert not list(folder.glob("**/*.db"))


@pytest.mark.slow("postgresql")
def test_a_cluster_gives_the_same_results_and_gets_a_table_once(user, scheduler, monkeypatch):
    copy_instruments()
    write_table(
        "t.csv", {"r1": [-n / 500 for n in range(2000)], "r2": [n / 500 for n in range(2000)]}
    )
    sweep = {
        "q": [0.2, 0.4, 0.6],
        "k": 3,
        "steps": 80,
        "landscape": {"type": "table", "path": "t.csv"},
    }
    sent, wrap = [], cluster._Opaque.__init__
    monkeypatch.setattr(
        cluster._Opaque,
        "__init__",
        lambda self, value: sent.append(type(value)) or wrap(self, value),
    )
    alone = User("alone.db")
    for spec in sweep, recorded():
        user.launch(spec, scheduler=scheduler[0]), alone.launch(spec)
    assert content(user) == content(alone)
    assert sent == [dict, list, list, list, dict, list]


def test_provenance_names_the_worker_and_the_user_who_launched(local, scheduler, monkeypatch):
    here = provenance.this_machine()
    monkeypatch.setattr(provenance, "this_machine", lambda: here | {"host": "laptop"})
    local.launch(plateau(q=0.1), scheduler=scheduler[0]), local.launch(plateau(q=0.2))
    rows = local.rows("SELECT host, user_name FROM run_details ORDER BY q")
    assert [tuple(row.values()) for row in rows] == [(here["host"], "first"), ("laptop", "first")]


@pytest.mark.slow("postgresql")
def test_a_launch_outlives_a_killed_worker(user, scheduler):
    address, client, worker = scheduler
    user("db", "upgrade")
    wait_for(lambda: len(client.nthreads()) == 1)
    with worker() as victim:
        client.wait_for_workers(2)
        process = user.start(
            "launch", write("s.yaml", SLOW), "--mlflow", "off", "--scheduler", address
        )
        wait_for(lambda: user.count("runs"))
        victim.kill()
        assert user.count("runs") < 60
    assert "60 computed" in finish(process) and user.count("trace_rows") == 240


def test_a_scheduler_that_is_not_there_is_named(local, monkeypatch):
    monkeypatch.setattr(cluster, "_SECONDS_TO_CONNECT", 1)
    address = f"tcp://127.0.0.1:{free_port()}"
    said = local("launch", "--scheduler", address, status=1).stderr
    assert f"the scheduler {address} cannot be reached" in said
