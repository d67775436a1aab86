"""Worker processes on this machine."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.content import content
from tests.support.servers import wait_for
from tests.support.user import SLOW, User, finish, write, write_table


def living_workers(parent=None):
    found = []
    for child in psutil.Process(parent).children():
        with suppress(psutil.NoSuchProcess):  # such as git, which has ended meanwhile
            found += [child] * ("LokyProcess" in " ".join(child.cmdline()))
    return found


def test_workers_give_the_same_results(local):
    spec = {"q": [0.2, 0.5], "landscape": {"type": "quadratic", "d": [1.4, 2, 3], "n": 401}}
    query = "SELECT name, t, a_t, rho_t FROM trace_rows JOIN runs USING (run_id) ORDER BY 1, 2"
    other = User("other.db")
    local.launch(spec, workers=2), other.launch(spec, workers=1)
    assert local.rows(query) == other.rows(query)


@pytest.mark.parametrize("workers", ["1", "2"])
def test_ctrl_c_keeps_finished_runs_and_the_same_command_goes_on(local, workers):
    arguments = "launch", write("s.yaml", SLOW), "--mlflow", "off", "--workers", workers
    local("db", "upgrade")
    process = local.start(*arguments)
    wait_for(lambda: local.count("runs"))
    process.send_signal(signal.SIGINT)
    said = finish(process, status=130)
    kept = local.count("runs")
    assert 0 < kept < 60 and f"{kept} of 60 runs stored" in said
    assert f"{60 - kept} computed, {kept} already stored" in local(*arguments).stdout
    assert local.count("trace_rows") == 60 * 4


def test_workers_get_every_table_and_end_with_the_launch(local):
    paths = ["a.csv", "b.csv"]
    for n, path in enumerate(paths):
        write_table(path, {"r1": [0, -3 - n, -2], "r2": [-3, 0, -2]})
    spec = write("s.yaml", {"q": [0.2, 0.5], "landscape": {"type": "table", "path": paths}})
    other = User("other.db")
    local.launch(spec, workers=2), other.launch(spec, workers=1)
    assert content(local) == content(other)
    assert not living_workers()


def test_a_worker_that_is_killed_as_it_starts_gives_a_message(local):
    write_table("t.csv", {"r1": range(20_000), "r2": range(20_000, 0, -1)})
    spec = write("s.yaml", {"q": [0.2, 0.5], "landscape": {"type": "table", "path": "t.csv"}})
    process = local.start("launch", spec, "--workers", "2", env={"TMPDIR": os.getcwd()})
    wait_for(lambda: living_workers(process.pid))[0].kill()
    assert "a worker process was killed" in finish(process, status=1)
    assert not list(Path().glob("tracker-tables-*"))


@pytest.mark.parametrize("delay", [0.02, 0.12])
def test_ctrl_c_at_a_terminal_is_quiet_while_workers_start(local, delay):
    process = local.start("launch", write("s.yaml", SLOW), "--workers", "2", process_group=0)
    wait_for(lambda: living_workers(process.pid))
    time.sleep(delay)
    os.killpg(process.pid, signal.SIGINT)
    assert "KeyboardInterrupt" not in finish(process, status=130)
