"""Nothing that a program logs is lost to an outage, a signal, a fork or a kill."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.support.servers import PASSWORD, Postgres, wait_for
from tests.support.user import User, write
from tracker import InputError
from tracker.kinds.external import session
from tracker.store import recovery
from tracker.store.journal import folders, saver
from tracker.store.journal.content import Head
from tracker.store.journal.folders import ENDED, OPEN, WAITING
from tracker.store.migrate import open_database

OUTCOMES = """SELECT name, error, (SELECT count(*) FROM run_metric m WHERE m.run_key = r.run_key),
    (SELECT count(*) FROM run_result s WHERE s.run_key = r.run_key) FROM run r WHERE NOT void"""
JOURNALS = "(SELECT identity FROM unfinished UNION SELECT journal_id FROM journal_head) j"
START = """
import multiprocessing, os, signal, sys, threading, time, tracker
history = tracker.open(sys.argv[1])
def begin(name):
    run = history.record("e", name=name, mlflow="off")
    for step in range(100):
        run.log(step, x=step)
    run.result(accuracy=0.9)
    return run
def forked(work, *arguments):
    worker = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    worker.start(), worker.join(30), worker.kill()
    return worker.exitcode
"""


def outcomes(user):
    """Each run's error, and its numbers of points and results."""
    return {name: tuple(rest) for name, *rest in user.api.sql(OUTCOMES).fillna("").values.tolist()}


def journals(user):
    return folders.find(user.url, OPEN, ENDED, WAITING)


def command(user, script):
    return [sys.executable, write("s.py", START + script), user.url]


def log_some(run, steps):
    for step in steps:
        run.log(step, x=step)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(session, "SECONDS_TO_STORE", 0.1)
    monkeypatch.setattr(session, "_SECONDS_TO_START", 0.1)
    monkeypatch.setattr(saver, "SECONDS_BETWEEN_SAVES", 0.05)


@contextmanager
def locked(user):
    with open_database(user.url, write=True) as db, db.writing():
        yield


def test_a_run_that_ends_while_its_folder_is_away_is_stored_by_the_next_command(local, capsys):
    with local.api.record("e", name="a", mlflow="off", tags={"paper": "x"}) as run:
        log_some(run, range(100))
        os.rename(".tracker", "away")
        log_some(run, range(100, 200))
        run.result(accuracy=0.9), run.check("converged", True), run.attach(write("f.txt", "x"))
    assert "the next command" in capsys.readouterr().err
    assert local.count("runs") == 0 and local.api.recover() == [] and not Path(".tracker").exists()
    os.rename("away", ".tracker")
    assert f"Stored run {run.id[:8]}" in local("runs").stderr
    shown = local.api.show(run.id)
    assert (shown["status"], shown["audit_ok"], shown["tags"]) == ("finished", True, {"paper": "x"})
    assert outcomes(local) == {"a": ("", 200, 1)} and local.api.files(run.id) == {"f.txt": b"x"}
    assert not journals(local) and local.count(JOURNALS) == 0


def test_a_lock_at_the_start_in_the_middle_or_at_the_end_loses_nothing(user, impatient):
    with locked(user):
        early = user.api.record("e", name="early", mlflow="off")
        log_some(early, range(5))
    wait_for(lambda: user.count("live_metrics"))
    late = user.api.record("e", name="late", mlflow="off")
    with locked(user):
        log_some(early, range(5, 10)), log_some(late, range(3))
        with pytest.raises(ZeroDivisionError), late:
            raise ZeroDivisionError
    assert user.api.recover() == [late.id]
    early.finish()
    assert outcomes(user) == {"early": ("", 10, 0), "late": ("ZeroDivisionError", 3, 0)}
    assert not journals(user) and user.count(JOURNALS) == 0


def test_runs_outlast_a_stopped_postgresql(impatient, monkeypatch):
    with Postgres(durable=True) as server:
        user, never_set_up = User(server.new_database()), User(server.new_database())
        for wrong in server.url("missing"), server.url("postgres", password="sesame"):
            with pytest.raises(InputError):
                User(wrong).api.record("e")
        before, across = (user.api.record("e", name=n, mlflow="off") for n in ("before", "across"))
        server.stop()
        during, first = (
            u.api.record("e", name="during", mlflow="off") for u in (user, never_set_up)
        )
        for run in before, during, first, across:
            log_some(run, range(50)), run.result(accuracy=0.9)
        before.finish(), during.finish(), first.finish()
        assert not any(PASSWORD in path.read_text() + str(path) for path in journals(user))
        server.start()
        across.finish()
        monkeypatch.setenv("TRACKER_HOME", "elsewhere")
        assert outcomes(user) == dict.fromkeys(["before", "across", "during"], ("", 50, 1))
        assert outcomes(never_set_up) == {"during": ("", 50, 1)}


def test_a_waiting_run_outlasts_the_users_own_folder_and_can_go_to_another_history(
    local, impatient, tmp_path
):
    run = local.api.record("e", name="a", mlflow="off")
    with locked(local):
        log_some(run, range(3)), run.finish()
    shutil.rmtree(os.environ["XDG_STATE_HOME"])
    (copy,) = journals(local)
    other = User(str(tmp_path / "other.db"))
    other("db", "upgrade"), other("recover", str(copy)), other("recover", str(copy))
    assert outcomes(other) == outcomes(local) == {"a": ("", 3, 0)}
    assert "not the journal" in other.refused("recover", write("x.txt", "text"))


def test_a_damaged_journal_is_reported_and_the_history_still_opens(local, impatient):
    run = local.api.record("e", name="a", mlflow="off")
    with locked(local):
        log_some(run, range(3)), run.finish()
    file, copy = journals(local)
    copy.unlink(), file.write_text(file.read_text().replace("[1,{", "[1,"))
    assert "line 4 is damaged" in local("runs").stderr and local.count("run_metrics") == 0
    file.write_text("".join(s for s in file.read_text().splitlines(True) if s[:3] != "[1,"))
    assert outcomes(local) == {"a": ("", 2, 0)}


def test_a_recording_needs_no_folder_of_the_users_own(local, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", write("a-file", ""))
    with local.api.record("e", name="a", mlflow="off") as run:
        log_some(run, range(3))
        assert [path.parent.name for path in journals(local)] == ["tracker.db.journals"]
    assert outcomes(local) == {"a": ("", 3, 0)} and not journals(local)


def test_ctrl_c_while_storing_keeps_the_finished_run(local, monkeypatch):
    def interrupted(*arguments):
        store(*arguments)
        signal.raise_signal(signal.SIGINT)

    store = recovery.store
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(recovery, "store", interrupted)
        with local.api.record("e", name="a", mlflow="off") as run:
            log_some(run, range(3)), run.check("converged", True)
    assert outcomes(local) == {"a": ("", 3, 0)} and local.value("SELECT audit_ok FROM runs")
    run.finish()
    assert local.count("runs") == 1 and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


ENDINGS = """
from tracker.store import recovery
def stopped(name, number):
    with begin(name):
        os.kill(os.getpid(), number), time.sleep(30)
def handled(name, early):
    install = lambda: signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    early and install()
    with begin(name):
        early or install()
        os.kill(os.getpid(), signal.SIGTERM), time.sleep(30)
def ignored():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with begin("nohup"):
        os.kill(os.getpid(), signal.SIGHUP)
def while_storing():
    store = recovery.store
    recovery.store = lambda *given: (store(*given), os.kill(os.getpid(), signal.SIGTERM))
    begin("storing").finish()
main = begin("main")
assert forked(begin, "worker") == 0
assert forked(lambda: (begin("error"), 1 / 0)) == 1
assert forked(stopped, "term", signal.SIGTERM) == -signal.SIGTERM
assert forked(stopped, "hup", signal.SIGHUP) == -signal.SIGHUP
assert forked(handled, "handled before", True) == forked(handled, "handled after", False) == 0
assert forked(ignored) == 0 and forked(while_storing) == -signal.SIGTERM
assert forked(lambda: os.kill(os.getpid(), signal.SIGTERM)) == -signal.SIGTERM
raise ValueError("the end")
"""


def test_each_way_of_ending_keeps_everything_with_its_true_cause(user):
    done = subprocess.run(command(user, ENDINGS), capture_output=True, text=True)
    assert done.stderr.endswith("ValueError: the end\n")
    term = "its program was stopped by SIGTERM"
    causes = {
        "main": "ValueError: the end",
        "worker": "its program ended without calling finish()",
        "error": "ZeroDivisionError: division by zero",
        "hup": "its program was stopped by SIGHUP",
        **dict.fromkeys(["term", "handled before", "handled after"], term),
        **dict.fromkeys(["nohup", "storing"], ""),
    }
    assert outcomes(user) == {name: (cause, 100, 1) for name, cause in causes.items()}
    assert not journals(user) and user.count(JOURNALS) == 0


FORK_DURING_A_SAVE = """
from tracker.store.journal import table
saving, append = threading.Event(), table.append
table.append = lambda *given: (append(*given), saving.set(), time.sleep(0.5))
with begin("parent"):
    saving.clear()
    saving.wait()
    assert forked(lambda: begin("child").finish()) == 0
"""


def test_a_child_that_is_forked_during_a_save_stores_its_own_run(local):
    subprocess.run(command(local, FORK_DURING_A_SAVE), check=True)
    with closing(sqlite3.connect(local.url)) as file:  # so that no later command is needed
        assert sorted(file.execute(OUTCOMES)) == [(n, None, 100, 1) for n in ("child", "parent")]


KILLED = """
run = begin("long")
run.attach(__file__)
input()
run.log(100, x=0)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("same_machine", [True, False])
def test_a_killed_program_is_recovered_and_a_live_one_is_left(local, same_machine):
    with subprocess.Popen(command(local, KILLED), stdin=subprocess.PIPE) as process:
        wait_for(lambda: local.count("unfinished WHERE key = 'file s.py'"))
        assert local.api.recover() == [] and local.value("SELECT status FROM runs") == "running"
        process.communicate(b"\n") if same_machine else process.kill()
    (file,) = journals(local)
    if same_machine:
        file.write_bytes(file.read_bytes() + b'[101, {"x')
    else:
        file.unlink()
    assert "tracker recover" in local("runs").stderr
    (run_id,) = local.api.recover()
    assert outcomes(local) == {"long": (recovery.KILLED, 100 + same_machine, 1)}
    assert list(local.api.files(run_id)) == ["s.py"] and local.count(JOURNALS) == 0
    assert "nothing to recover" in local("recover").stderr


def test_a_program_that_was_taken_for_killed_loses_nothing(user, monkeypatch, impatient):
    monkeypatch.setattr(Head, "is_abandoned", lambda head: True)
    run = user.api.record("e", name="a", mlflow="off")
    run.log(0, x=1)
    (early,) = user.api.recover()
    with locked(user):
        run.log(1, x=2), run.finish()
    assert user.api.show(early)["void"] and outcomes(user) == {"a": ("", 2, 0)}
