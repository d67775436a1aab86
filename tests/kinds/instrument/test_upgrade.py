"""An upgrade scores the profiles of an earlier audit again."""

from tests.support import dumps
from tests.support.instruments import recorded
from tests.support.user import User
from tracker.migrations.backfills import profiles
from tracker.store.migrate import open_database

CURRENT = "SELECT * FROM instrument_runs WHERE audit_version = 3"


def upgraded(user):
    dumps.restore(user.url, "0002-audit")
    user("db", "upgrade")
    return {row["model"]: row for row in user.rows(CURRENT)}


def test_profiles_of_an_earlier_audit_are_marked_and_scored_again(new_user):
    new = upgraded(new_user)
    assert (new["yes"]["audit_ok"], new["reader"]["audit_ok"]) == (False, True)
    shown = new_user.api.show(new["reader"]["run_id"])
    assert (shown["tags"], shown["experiments"]) == ({"paper": "draft"}, ["again", "survey"])
    assert {row["run_id"] for row in new_user.json("compare", "profiles")} == {
        row["run_id"] for row in new.values()
    }

    assert new_user.value("SELECT sum(n_runs) FROM instruments") == len(new_user.rows(CURRENT))

    old = new["yes"]["source_run_id"]
    assert new_user.value(f"SELECT audit_ok FROM runs WHERE run_id = '{old}'")
    assert "outdated" in new_user.api.show(old)["tags"]
    assert "no longer counts" in " ".join(new_user("show", old).stdout.split())
    (check,) = new_user.json("verify", old, "--mlflow", "off")
    assert "cannot check its earlier audit" in str(check) and check["result"] == "confirmed"
    assert new_user.api.launch(from_run=old, mlflow="off").run_ids == [new["yes"]["run_id"]]
    assert new_user.api.rescore(old, mlflow="off").run_ids == [new["yes"]["run_id"]]


def test_copies_of_a_history_that_are_upgraded_apart_merge_with_nothing_new():
    first, second = User("first.db"), User("second.db")
    assert upgraded(first) == upgraded(second)
    tables = "run", "annotation", "membership"
    before = [first.count(table) for table in tables]
    first("db", "upgrade")
    first("pull", second.url)
    assert [first.count(table) for table in tables] == before
    assert first.count("run WHERE conflict OR alias") == 0


def test_a_profile_that_was_rescored_before_the_upgrade_counts_once(user):
    (source,) = user.launch(recorded()).run_ids
    user.api.rescore(source, set={"audit.min_pmass": 0.6}, mlflow="off")
    # As a release left them: both runs in the experiment, and no tag.
    user.tamper("UPDATE run SET result_version = 2, identity = run_id")
    user.tamper("UPDATE membership SET removed = false, left_at = 0")
    user.tamper("DELETE FROM annotation")
    assert user.count("instrument_runs") == 2
    with open_database(user.url, write=True) as db:
        profiles.complete(db)
    assert [row["min_pmass"] for row in user.rows(CURRENT)] == [0.6]
    assert user.value("SELECT n_runs FROM instruments") == 1
