"""Work in progress outlasts a stop, in the launching process, in a worker and in an outage."""

import json
import os
from pathlib import Path

import pytest

from tests.support import dumps
from tests.support.servers import wait_for
from tests.support.user import plateau
from tracker.core import provenance
from tracker.core.jobs import Job
from tracker.kinds.landscape.kind import KIND
from tracker.store import recovery
from tracker.store.database import Database
from tracker.store.journal import context, folders, snapshot, table
from tracker.store.journal.content import Head
from tracker.store.journal.context import JournalContext, Launcher
from tracker.store.migrate import open_database

JOB = Job("abc", "landscape", "{}", 1, "a job")
OPENED = []


def context_of(user, db=None):
    details = {"provenance": provenance.row(provenance.of_launch(None), {}), "tags": {}}
    head = Head.start("", JOB.kind, "", "e", details | {"note": None, "mlflow": "off"})
    made = JournalContext(JOB, Launcher(head, user.url, folders.of_history(user.url)), db)
    OPENED.append(made)
    return made


@pytest.fixture(autouse=True)
def ending_contexts():
    yield
    while OPENED:
        OPENED.pop().end(failed=False)


def files(user):
    return folders.find(user.url, folders.OF_A_JOB)


def test_a_job_in_progress_has_a_head_and_points_and_is_not_recovered(user):
    with open_database(user.url) as db:
        first = context_of(user, db)
        assert first.load() == {} and user.count("journal_head") == 0
        first.save({"a": (1, 2)}), first.save({"a": 3, "b": None})
        first.log(0, {"loss": 1}), first.log(1, {"loss": 9}), first.log(1, {"loss": 0.5})
        assert first.load() == context_of(user, db).load() == {"a": [1, 2], "b": None}
        wait_for(lambda: user.count("live_metrics") == 2)
        with db.reading() as connection:
            (head,) = table.heads(connection)
            assert table.read(connection, head).series == {"loss": {0: 1, 1: 0.5}}
        assert head[:4] == ("abc", "landscape", "a job", "e") and head.owner["pid"] == os.getpid()
        assert head.seen >= head.started and not head.is_abandoned()
        assert recovery.recoverable(db) == [] and not files(user)
        first.discard()
        assert first.load() == {} and user.count("unfinished") == 0


def test_a_job_goes_on_through_an_outage_and_a_retry_has_all_that_it_saved(
    user, monkeypatch, capsys
):
    monkeypatch.setattr(context, "_SECONDS_TO_SAVE", 0.1)
    with open_database(user.url) as db, open_database(user.url) as other:
        first = context_of(user, db)
        first.save({"before": 1})
        with other.writing():
            first.save({"during": 2}), first.save({"later": 3})
        assert capsys.readouterr().err.count("cannot be written just now") == 1
        (file,) = files(user)
        file.write_bytes(file.read_bytes() + b'{"parts": {"cut')
        retry = context_of(user, db)
        assert retry.load() == {"before": 1, "during": 2, "later": 3}
        retry.save({"after": 4})
        assert user.count("unfinished") == 4


def test_a_damaged_file_is_reported_and_not_resumed(local, capsys):
    context_of(local).save({"a": 1})
    (file,) = files(local)
    file.write_text(file.read_text().replace('"a": 1', '"a": '))
    assert context_of(local).load() == {} and "done again" in capsys.readouterr().err


@pytest.mark.parametrize("voided", [False, True])
def test_a_failed_job_of_a_worker_resumes_unless_it_was_voided(local, monkeypatch, voided):
    def computer(inputs, real=KIND.computer):
        def compute(job, context):
            loaded.append(context.load())
            context.save({"part": 1})
            return real(inputs)(job, context) if len(loaded) > 1 else 1 / 0

        return compute

    loaded = []
    monkeypatch.setattr(KIND, "computer", computer)
    (failed,) = local.launch(plateau()).run_ids
    assert len(files(local)) == 1
    if voided:
        local.api.void(failed)
    assert local.launch(plateau()).computed == 1
    assert loaded == [{}, {} if voided else {"part": 1}] and not files(local)


def test_a_snapshot_gives_its_parts_back_in_order_or_says_that_it_has_changed():
    file, parts = Path("journal.jsonl"), {"z": [1.5, None], "a": {"text": "x\u2028\ny"}}
    with pytest.raises(snapshot.Damaged, match="is missing"):
        snapshot.read(file)
    snapshot.write(file, parts)
    assert list(snapshot.read(file).items()) == list(parts.items())
    file.write_text(file.read_text().replace("1.5", "2.5"))
    with pytest.raises(snapshot.Damaged, match="has changed"):
        snapshot.read(file)


def test_unfinished_work_in_a_released_database_is_recovered_or_resumed(new_user):
    dumps.restore(new_user.url, "0009")
    head = {
        "run_id": "f" * 32,
        "experiment": "e",
        "name": "old",
        "params": {"lr": 0.1},
        "tags": {"a": "1"},
        "note": None,
        "mlflow": "off",
        "started": "2026-01-01T00:00:00+00:00",
        "seen": 1767225660.0,
        "process": {"host": "elsewhere", "pid": 1, "born": 0},
        "provenance": {"provenance_id": dumps.load("0009")["tables"]["run"][0]["provenance_id"]},
    }
    parts = [
        ("f" * 32, "recording", head),
        ("f" * 32, "000000000001", [{"x": [[0, 1], [5, 6]]}, {"r": 1}, {"c": [True, {}]}, {}]),
        ("f" * 32, "000000000002", [{"x": [[1], [7]]}, {"r": 2}, {}, {"f.txt": "eA=="}]),
        (JOB.identity, "recording", [1]),
    ]
    with Database(new_user.url) as db, db.writing() as connection:
        for identity, key, part in parts:
            values = f"'{identity}', '{key}', '{json.dumps(part)}'"
            connection.exec_driver_sql(f"INSERT INTO unfinished VALUES ({values})")
    new_user("db", "upgrade")
    (run,) = new_user.api.recover()
    shown = new_user.api.show(run)
    assert (run, shown["error"], shown["tags"]) == ("f" * 32, recovery.KILLED, {"a": "1"})
    assert new_user.value(f"SELECT seconds FROM run WHERE run_id = '{run}'") == 60
    assert new_user.api.files(run) == {"f.txt": b"x"}
    points = new_user.rows("SELECT value FROM all_run_metrics WHERE key = 'x' ORDER BY step")
    assert points == [{"value": 5}, {"value": 7}]
    assert new_user.value("SELECT value FROM all_run_results WHERE key = 'r'") == 2
    assert new_user.value("SELECT ok FROM all_audit_verdicts WHERE clause = 'c'")
    with open_database(new_user.url) as db:
        assert context_of(new_user, db).load() == {"recording": [1]}
