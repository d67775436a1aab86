"""Which runs the views of results hold."""

from contextlib import suppress

from tests.support import dumps
from tests.support.instruments import copy_instruments, recorded
from tests.support.user import plateau, write
from tracker.store.database import Database
from tracker.store.views import views


def record(user, value, crash=False):
    with suppress(RuntimeError), user.api.record("e", {"x": value}, mlflow="off") as run:
        run.log(0, mass=value), run.result(accuracy=value)
        if crash:
            raise RuntimeError
    return run.id


def test_void_and_failed_runs_are_only_in_the_twins(user):
    good = {record(user, 0.25), record(user, 0.75)}
    user.api.void(record(user, 100), mlflow="off"), record(user, -20, crash=True)
    user.api.void(user.launch(plateau()).run_ids, mlflow="off")
    good |= {*user.launch(plateau()).run_ids}
    for view in "run_results", "run_metrics":
        assert user.value(f"SELECT avg(value) FROM {view}") == 0.5
        assert user.count(f"all_{view}") == 4
    results = [name[4:] for name, view in views().items() if view.is_twin]
    assert {"trace_rows", "audit_verdicts", "profiles", "sample_rewards"} <= set(results)
    assert {run for name in results for run in user.api.view(name)["run_id"]} == good
    assert user.value("SELECT count(DISTINCT run_id) FROM all_trace_rows") == 2
    assert sorted(user.api.runs["excluded"].dropna()) == ["failed", "void", "void"]


def test_a_replaced_run_counts_only_while_an_experiment_holds_it(user):
    spec = {"name": "e", "q": 0.5, "landscape": {"type": "table", "path": "t.csv"}}
    write("t.csv", "r1,r2\n0,-3\n-3,0\n")
    (old,) = user.launch(spec).run_ids
    write("t.csv", "r1,r2\n0,-2\n-3,0\n")
    (new,) = user.launch(spec).run_ids
    assert set(user.api.compare("groups")["run_id"]) == set(user.api.group_results.run_id) == {new}
    assert "taken the place of this one" in user("show", old).stdout
    assert [row["state"] for row in user.json("runs")] == ["audit ok", "replaced"]
    user.api.add_to_experiment("before", old, mlflow="off")
    assert user.count("landscape_runs") == 2


def test_a_rescored_profile_counts_once(user):
    copy_instruments()
    (read,) = user.launch(recorded("scenes")).run_ids
    for least in 0.8, 0.7:
        (copy,) = user.api.rescore(read, set={"audit.min_pmass": least}, mlflow="off").run_ids
        assert set(user.api.profiles["run_id"]) == set(user.api.item_scores["run_id"]) == {copy}


def test_a_users_tag_is_never_taken_for_one_of_our_marks(ready):
    (run,) = ready.launch(plateau(), tags={"outdated": "no"}).run_ids
    ready.api.tag(run, {"replaced": "false"}, mlflow="off")
    ready.api.remove_experiment("plateau", mlflow="off")
    assert ready.api.show(run)["tags"] == {"user.outdated": "no", "user.replaced": "false"}
    assert ready.json("runs")[0]["state"] == "audit ok" and ready.count("landscape_runs") == 1
    ready.api.tag(run, {"outdated": None}, mlflow="off")
    assert list(ready.api.show(run)["tags"]) == ["user.replaced"]


def test_an_upgrade_tells_users_tags_from_our_marks(new_user):
    dumps.restore(new_user.url, "0009")
    tags = [(1, "outdated", "mine"), (1, "replaced", "no"), (2, "replaced", "in e")]
    with Database(new_user.url) as db, db.writing() as connection:
        for n, (run, key, value) in enumerate(tags):
            connection.exec_driver_sql(
                "INSERT INTO annotation (annotation_id, run_key, kind, key, value, author, "
                f"created_at) VALUES ('{n}', {run}, 'tag', '{key}', '{value}', 'x', '2026-01-01')"
            )
    new_user("db", "upgrade")
    found = new_user.rows(
        "SELECT DISTINCT key, value FROM annotation WHERE length(annotation_id) = 1 ORDER BY value"
    )
    assert [row["key"] for row in found] == ["replaced", "user.outdated", "user.replaced"]
