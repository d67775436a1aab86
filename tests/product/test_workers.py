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
from tests.support.user import SLOW, User, finish, plateau, write, write_table
from tracker import pool


@pytest.fixture
def started(monkeypatch):
    """The size of each pool that is started. Any sweep gets a head start, on any machine."""
    sizes, start = [], pool.Pool._start
    monkeypatch.setattr(pool, "_SECONDS_TO_REPAY_A_HEAD_START", 0)
    monkeypatch.setattr(pool, "_room", lambda memory: 1 if memory > 10**7 else 4)
    monkeypatch.setattr(
        pool.Pool, "_start", lambda self, size: sizes.append(size) or start(self, size)
    )
    return sizes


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


def test_workers_with_a_head_start_get_the_tables_that_are_read_after_it(local, started):
    paths = ["a.csv", "b.csv"]
    for n, path in enumerate(paths):
        write_table(path, {"r1": [0, -3 - n, -2], "r2": [-3, 0, -2]})
    spec = write("s.yaml", {"q": [0.2, 0.5], "landscape": {"type": "table", "path": paths}})
    other = User("other.db")
    local("launch", spec, "--mlflow", "off"), other.launch(spec, workers=1)
    assert content(local) == content(other)
    assert started == [1] and not living_workers()


def test_a_head_start_that_guessed_too_little_gives_way(local, started, monkeypatch):
    monkeypatch.setattr(pool, "_SECONDS_TO_REPAY_A_WORKER", 0.004)
    local("launch", write("s.yaml", plateau(steps=[1, 5000, 5001])), "--mlflow", "off")
    assert started == [1, 2] and local.count("landscape_runs") == 3


def test_a_head_start_is_ended_by_bad_input_and_by_stored_runs(local, started):
    assert "q = 7" in local.refused("launch", write("bad.yaml", plateau(q=[0.2, 7])))
    assert started == [1] and not living_workers()
    local.launch(spec := write("s.yaml", plateau(q=[0.2, 0.3])))
    assert "2 already stored" in local("launch", spec, "--mlflow", "off").stdout
    assert started == [1, 1] and not living_workers()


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
