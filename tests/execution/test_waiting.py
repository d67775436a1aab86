"""Long waits and long launches say what they are, and hold up nobody else."""

import csv
import io
import signal
import sqlite3
from contextlib import closing

import pytest

from tests.support.user import User, finish, plateau, write
from tracker import TrackerError
from tracker.core import progress
from tracker.kinds.landscape.compute import paper_engine
from tracker.store import sqlite_retry
from tracker.store.migrate import open_database

GRID = {"type": "quadratic", "d": 4}


def test_a_stalled_pager_blocks_no_writer(local, monkeypatch):
    local.launch(plateau(steps=20_000))
    pager = local.start("sql", "SELECT * FROM trace_rows", "--format", "csv")
    assert pager.stdout.readline().startswith("run_id,t,")
    monkeypatch.setattr(sqlite_retry, "SECONDS", 20)
    assert local.launch(plateau(q=0.3)).computed == 1
    assert pager.poll() is None and len(pager.stdout.readlines()) == 20_001
    finish(pager)


def test_a_cut_table_does_not_wait_for_an_endless_query(local):
    endless = "WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n) SELECT x FROM n"
    local("db", "upgrade")
    assert "Cut after 100 rows" in local("sql", endless).stdout


def test_a_wait_for_the_write_lock_says_so_and_ends_at_ctrl_c(user):
    (run,) = user.launch(plateau()).run_ids
    with open_database(user.url) as db, db.writing():
        waiter = user.start("note", run, "blocked")
        assert waiter.stderr.readline().startswith("Waiting for")
        waiter.send_signal(signal.SIGINT)
        assert waiter.wait(30) == 130  # the lock itself would be waited for for 120 s
    finish(waiter, status=130)


def test_a_commit_waits_for_another_programs_query(local):
    (run,) = local.launch(plateau()).run_ids
    with closing(sqlite3.connect(local.url)) as other:
        cursor = other.execute("SELECT * FROM trace")
        waiter = local.start("note", run, "late", "--mlflow", "off")
        assert "another program's query" in waiter.stderr.readline()
        cursor.close()
    assert "1 note added" in finish(waiter)


def test_a_dry_run_gives_time_memory_and_disk(local):
    spec = write("s.yaml", {"q": [0.1, 0.2], "steps": 100_000, "landscape": GRID})
    said = " ".join(local("launch", spec, "--dry-run").stdout.split())
    assert "of computing" in said and "MB of memory" in said and "24 MB in the database" in said


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"q": {"from": 0, "to": 1, "count": 2000}, "steps": 10**6}, "would not fit on the disk"),
        ({"k": 16, "steps": 10**6, "landscape": GRID | {"n": 10**6}}, "TRACKER_MAX_DAYS"),
        ({"landscape": GRID | {"n": 10**11}}, "would not fit in this machine's"),
    ],
)
def test_what_cannot_fit_is_refused(local, monkeypatch, keys, words, options):
    monkeypatch.setenv("TRACKER_MAX_ATOMS", "1e12")
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Usage", (), {"free": 10**11}))
    assert words in local.refused("launch", write("s.yaml", plateau(**keys)), *options)
    assert local.count("runs") == 0


@pytest.mark.parametrize("keys", [{"k": 3}, {"landscape": GRID}])
def test_a_long_run_shows_its_progress(local, monkeypatch, keys):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", -1)
    said = local("launch", write("s.yaml", plateau(**keys)), "--mlflow", "off").stderr
    assert ("10 of 20 steps, about" if "k" in keys else "40 of 60 steps, about") in said


def test_csv_has_unix_line_ends_and_still_quotes_a_carriage_return(local):
    local.launch(plateau(), note="a\r=1+1")
    written = local("sql", "SELECT value FROM annotations", "--format", "csv").stdout_bytes
    assert written == b'value\n"a\r=1+1"\n'
    assert len(list(csv.reader(io.StringIO(written.decode(), newline="")))) == 2


def test_damaged_json_gets_a_message(local):
    (run,) = local.launch(plateau()).run_ids
    local.tamper("UPDATE run SET spec = '{\"q\": '")
    for command in ["show", run], ["sql", "SELECT spec FROM runs"], ["verify", run]:
        result = local(*command, status=1)
        assert "damaged JSON" in result.output and "Traceback" not in result.output
    with pytest.raises(TrackerError, match="damaged JSON"):
        local.api.distribution(run)


def test_an_unexpected_error_has_its_traceback_on_request(local, monkeypatch):
    monkeypatch.setenv("TRACKER_DEBUG", "0")
    monkeypatch.setattr(paper_engine, "to_params", lambda *_: 1 / 0)
    monkeypatch.setattr("tracker.analysis.listing.runs_query", lambda *_: 1 / 0)
    commands = ["launch", write("s.yaml", plateau()), "--mlflow", "off"], ["runs"]
    for command in commands:
        said = " ".join(local(*command, status=1).output.split())
        assert "ZeroDivisionError" in said and "--debug" in said and "Traceback" not in said
    for command in commands:
        assert "Traceback" in User(local.url)("--debug", *command, status=1).stderr
