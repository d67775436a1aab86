"""An upgrade scores the profiles of an earlier audit again."""

from tests.support import dumps
from tests.support.user import User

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

    old = new["yes"]["source_run_id"]
    assert new_user.value(f"SELECT audit_ok FROM runs WHERE run_id = '{old}'")
    assert "outdated" in new_user.api.show(old)["tags"]
    assert "no longer counts" in " ".join(new_user("show", old).stdout.split())
    (check,) = new_user.json("verify", old, "--mlflow", "off")
    assert "cannot check its earlier audit" in str(check) and check["result"] == "confirmed"
    assert new_user.api.rescore(old, mlflow="off").run_ids == [new["yes"]["run_id"]]
    assert new_user.api.launch(from_run=old, mlflow="off").run_ids == [new["yes"]["run_id"]]


def test_copies_of_a_history_that_are_upgraded_apart_merge_with_nothing_new():
    first, second = User("first.db"), User("second.db")
    assert upgraded(first) == upgraded(second)
    tables = "run", "annotation", "membership"
    before = [first.count(table) for table in tables]
    first("db", "upgrade")
    first("pull", second.url)
    assert [first.count(table) for table in tables] == before
    assert first.count("run WHERE conflict OR alias") == 0
