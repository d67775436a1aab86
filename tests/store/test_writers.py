"""Many processes at once, and servers and disks that fail."""

import re
import resource
import signal
from pathlib import Path

import pytest

from tests.support.content import content, mirror_content
from tests.support.servers import PASSWORD, Postgres, pgbouncer, wait_for
from tests.support.user import SLOW, User, finish, plateau, write
from tracker.store import database


def test_eight_overlapping_first_launches_give_each_run_once(new_user):
    sweeps = [plateau(q=[n / 100 for n in range(first, first + 30)]) for first in range(10, 50, 5)]
    paths = [write(f"{n}.yaml", sweep) for n, sweep in enumerate(sweeps)]
    for process in [
        new_user.start("launch", path, "--mlflow", "off", "--tag", "a=1") for path in paths
    ]:
        finish(process)
    alone = User("alone.db")
    alone.launch(plateau(q=[n / 100 for n in range(10, 75)]), tags={"a": "1"})
    assert content(new_user) == content(alone)


@pytest.mark.slow("postgresql")
def test_racing_launches_and_syncs_give_each_run_once_in_a_new_mlflow(user, request):
    from mlflow import MlflowClient

    if "://" in user.url:  # the race to create the store is the same on both, so it runs once
        request.getfixturevalue("mlflow")
    user.launch(plateau(q={"from": 0.1, "to": 0.39, "count": 30}, steps=2))
    path = write("s.yaml", plateau(q=[0.1, 0.5], steps=2))
    for process in [user.start(*command) for command in [["sync"], ["launch", path]] * 2]:
        finish(process)
    found = mirror_content(MlflowClient(f"sqlite:///{Path.cwd()}/.tracker/mlflow.db"))
    assert len(found) == len({run[1] for run in found}) == 31
    assert {(run[2], len(run[-1])) for run in found} == {("FINISHED", 3)}


def test_a_launch_outlasts_a_restart_of_postgresql_or_stops_clearly_and_resumes(monkeypatch):
    with Postgres(durable=True) as server:
        user = User(server.new_database())
        user("db", "upgrade")
        process = user.start("launch", write("s.yaml", SLOW), "--mlflow", "off", "--workers", "1")
        wait_for(lambda: user.count("runs"))
        server.stop()
        assert "Lost postgresql://admin:***@" in process.stderr.readline()
        server.start()
        assert "60 computed" in finish(process)

        from tracker.execution.recorder import Recorder

        add, path = Recorder.add, write("s.yaml", plateau(q=[0.3, 0.4]))
        with monkeypatch.context() as patch:
            patch.setattr(database, "SECONDS_TO_RECONNECT", 1)
            patch.setattr(Recorder, "add", lambda *given: (server.stop(), add(*given)))
            said = user("launch", path, "--mlflow", "off", status=1).stderr
        assert "the connection was lost" in said and "the same command resumes" in said
        server.start()
        assert user.launch(path).computed == 2 and user.count("trace_rows") == 60 * 4 + 2 * 21


def test_a_full_disk_under_sqlite_is_explained_and_loses_nothing(local):
    local.launch(plateau())

    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    path = write("s.yaml", plateau(steps=20_000))
    said = finish(local.start("launch", path, "--mlflow", "off", preexec_fn=small_disk), status=1)
    assert "disk" in said and "full" in said and "What was stored is safe" in said
    assert local.count("trace_rows") == 21 and local.launch(path).computed == 1


def test_postgresqls_disk_full_error_is_explained(postgres):
    user = User(postgres.new_database())
    user.launch(plateau())
    user.tamper("""CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN RAISE disk_full; END';
        CREATE TRIGGER no_room BEFORE INSERT ON trace EXECUTE FUNCTION no_room()""")
    said = user("launch", write("s.yaml", plateau(q=0.3)), "--mlflow", "off", status=1).stderr
    assert "the disk is full" in said and user.count("runs") == 1


def test_a_wrong_password_is_explained_and_not_repeated(postgres):
    for url in (
        postgres.url("postgres", password="sesame"),
        postgres.url("postgres?password=sesame", password=""),
    ):
        said = User(url).refused("launch")
        assert "refused the user name or password" in said and "sesame" not in said


@pytest.mark.parametrize(
    "url", ["postgresql://u:ses@me@127.0.0.1:1/x", "postgres:/u:sesame@x", "mysql://u:sesame@x/y"]
)
def test_a_malformed_url_is_not_repeated(local, url):
    assert not re.search("sesame|ses@me", local.refused("push", url))


def test_no_password_is_in_any_output_row_report_or_mlflow_tag(postgres, mlflow):
    user = User(postgres.new_database())
    said = user("launch", write("s.yaml", plateau())).output
    run = user.value("SELECT run_id FROM runs")
    for command in (
        f"show {run}",
        "db status",
        "db upgrade",
        "report",
        "push a.db",
        "sync",
        "verify --all",
    ):
        said += user(*command.split()).output
    said += User("b.db")("pull", user.url).output + repr(user.api)
    assert "admin:***@" in said and PASSWORD not in said + str(content(user))
    for path in "a.db", "b.db", "report.html", ".tracker/mlflow.db":
        assert PASSWORD.encode() not in Path(path).read_bytes()


def test_everything_works_behind_pgbouncer_in_transaction_mode(postgres, mlflow):
    with pgbouncer(postgres, postgres.new_database()) as url:
        user = User(url)
        for n in range(8):  # psycopg would prepare a statement from its fifth use on
            user.launch(plateau(q=[0.1 + n / 100, 0.5]), tags={"a": str(n)})
            assert user.rows("EXPLAIN SELECT 1") and user.value("SHOW jit") == "off"
        assert user.api.sync() == 9 and set(user.api.verify()["result"]) == {"confirmed"}
        busy = RuntimeError("busy")
        with database.Database(url) as first, database.Database(url) as second:
            with first.exclusive("mirror", 1, busy), pytest.raises(RuntimeError, match="busy"):
                second.exclusive("mirror", 0.2, busy).__enter__()
            with second.exclusive("mirror", 1, busy):
                pass
        assert "read-only" in user.refused("sql", "EXPLAIN SELECT 1; COMMIT; DELETE FROM trace")
