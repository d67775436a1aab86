import json
import sqlite3
from contextlib import closing

import pytest

from tests.support import dumps
from tests.support.content import content
from tests.support.user import DATA, User, finish, plateau
from tracker import StorageError
from tracker.kinds import INSTRUMENT
from tracker.migrations.backfills import landscape_gains
from tracker.store.database import Database
from tracker.store.migrate import migrating, upgrade
from tracker.store.revisions import HEAD, REVISIONS
from tracker.store.views import views

DUMPS = sorted({*REVISIONS, *(file.name.split(".")[0] for file in (DATA / "dumps").iterdir())})
RELEASED = ("0002", "0009-kinds")
NOT_VERIFIABLE = {
    "0009-kinds": ["your own code computed it, and the tracker holds only its results"],
    "0009-retraining": ["an earlier release weighted its prompts in another way"],
}


@pytest.mark.slow(*(f"postgresql-{dump}]" for dump in DUMPS if dump not in RELEASED))
@pytest.mark.parametrize("revision", DUMPS)
def test_a_database_of_each_revision_opens_whole(new_user, revision):
    dumps.restore(new_user.url, revision)
    new_user("db", "upgrade")
    stored = dumps.load(revision)
    ids = {row["run_id"] for row in stored["tables"]["run"]}
    rescored = {
        row["run_id"]
        for row in stored["tables"]["run"]
        if row["kind"] == "instrument" and row["result_version"] < INSTRUMENT.result_version
    }
    for view, rows in stored["views"].items():
        # An upgrade adds the tag `outdated`, and a new run for each profile that it scores again.
        before = [{key: x for key, x in row.items() if key != "n_runs"} for row in rows]
        for row in before:
            if "excluded" in row and row["run_id"] in rescored:
                row["excluded"] = "replaced"
        whole = f"all_{view}" if f"all_{view}" in views() else view
        now = new_user.rows(f"SELECT {', '.join(before[0]) if before else '*'} FROM {whole}")
        assert all(row in now for row in before), view
        old = [r for r in now if r.get("run_id", min(ids)) in ids and r.get("key") != "outdated"]
        assert whole != view or len(old) == len(before), view
    checked = new_user.api.verify(mlflow="off")
    others = checked[checked["result"] != "confirmed"][["result", "how"]].values.tolist()
    assert others == [["skipped", why] for why in NOT_VERIFIABLE.get(revision, [])]
    assert new_user.launch(plateau(name="later")).computed == 1


def test_racing_upgrades_give_what_one_upgrade_does(new_user):
    alone = User("alone.db")
    for user in new_user, alone:
        dumps.restore(user.url, "0002-audit")
    racing = [new_user.start("db", "upgrade") for _ in range(3)]
    alone("db", "upgrade")
    for process in racing:
        finish(process)
    assert content(new_user) == content(alone)
    assert new_user.json("db", "status")[0]["state"] == "current"


def test_a_local_database_is_copied_and_then_upgraded_by_itself():
    dumps.restore("old.db", REVISIONS[0])
    result = User("old.db")("runs", "--format", "json")
    assert len(json.loads(result.stdout)) == 4 and "old.db.0001.bak" in result.stderr
    for name, revision in ("old.db", HEAD), ("old.db.0001.bak", REVISIONS[0]):
        with closing(sqlite3.connect(name)) as connection:
            query = "SELECT version_num, (SELECT count(*) FROM run) FROM tracker_version"
            assert connection.execute(query).fetchall() == [(revision, 4)]


def test_an_interrupted_upgrade_does_not_pass_for_a_finished_one(new_user, monkeypatch):
    def interrupt(db):
        raise KeyboardInterrupt

    dumps.restore(new_user.url, "0002")
    with monkeypatch.context() as patch, Database(new_user.url) as db:
        patch.setattr(landscape_gains, "complete", interrupt)
        with pytest.raises(KeyboardInterrupt):
            upgrade(db)
    assert "needs" in new_user.json("db", "status")[0]["state"]
    assert "interrupted" in User("mine.db").refused("pull", new_user.url)
    new_user(*("db", "upgrade") if new_user.url.startswith("postgres") else ("runs",))
    assert (
        new_user.count("landscape_runs WHERE sample IS NULL")
        == 0
        < new_user.count("landscape_runs")
    )
    assert new_user.json("db", "status")[0]["state"] == "current"


def test_a_shared_database_with_data_is_upgraded_only_when_asked(postgres, local):
    shared = User(postgres.new_database())
    dumps.restore(shared.url, REVISIONS[0])
    dumps.restore("archive.db", REVISIONS[0])
    for said in (
        shared.refused("runs"),
        shared.refused("launch"),
        local.refused("pull", "archive.db"),
    ):
        assert "tracker db upgrade" in said
    assert shared.json("db", "status")[0]["revision"] == REVISIONS[0]


def test_finite_k_runs_of_an_older_release_are_marked_if_they_were_still_moving(new_user):
    dumps.restore(new_user.url, "0002-audit")
    new_user("db", "upgrade")
    settled = new_user.rows("SELECT steps, settled FROM landscape_runs ORDER BY steps")
    assert [tuple(row.values()) for row in settled] == [(5, False), (2000, True)]


def test_a_rebuilt_table_keeps_its_rules_and_the_views_that_users_made_on_it(new_user):
    dumps.restore(new_user.url, "0002")
    with Database(new_user.url) as db, db.writing() as connection:
        connection.exec_driver_sql("CREATE VIEW mine AS SELECT run_id FROM run")
    new_user("db", "upgrade")
    assert new_user.count("mine") == new_user.count("run") > 0
    new_user.tamper("UPDATE run SET kind = 'other'")
    for statement in (
        "UPDATE run SET identity = 'same'",
        "UPDATE run SET status = 'other'",
        "UPDATE verdict SET run_key = -run_key",
    ):
        with pytest.raises(StorageError):
            new_user.tamper(statement)


def test_a_revision_that_would_leave_a_dangling_row_changes_nothing():
    dumps.restore("old.db", "0002")
    refused = pytest.raises(StorageError, match="Nothing was changed")
    with refused, Database("old.db") as db, migrating(db) as connection:
        connection.exec_driver_sql("DELETE FROM run")
        connection.exec_driver_sql("UPDATE tracker_version SET version_num = '0003'")
    assert User("old.db").json("db", "status")[0]["revision"] == "0002"
    assert User("old.db").count("runs") > 0
