"""Histories that are merged in any order end with the same content."""

import random
import shutil
from itertools import permutations

import pytest

from tests.support.instruments import copy_instruments, edit, recorded
from tests.support.user import User, plateau
from tracker.store.database import Database


def content(user):
    """All that users see. A run is known by all of its ids, since each history shows its own."""
    ids = {row["run_id"]: {row["run_id"]} for row in user.rows("SELECT run_id FROM runs")}
    for row in user.rows("SELECT * FROM run_aliases"):
        ids[row["run_id"]].add(row["alias_id"])
    queries = [
        "SELECT run_id, identity, void, conflict FROM runs",
        "SELECT run_id, t, a_t FROM trace_rows",
        "SELECT run_id, q FROM landscape_runs",
        "SELECT run_id, instrument_id, dimension, score FROM profiles",
        "SELECT * FROM annotations",
        "SELECT * FROM run_tags",
        "SELECT * FROM experiment_runs",
        "SELECT instrument_id, added_at, is_current FROM instruments",
    ]
    return [
        sorted(
            str(row | {"run_id": sorted(ids.get(row.get("run_id"), ()))}) for row in user.rows(q)
        )
        for q in queries
    ]


def launch(user, name="plateau", q=0.4, error=0.0):
    """With an `error`, a new run's numbers are off by that much."""
    done = user.launch(plateau(name=name, q=q, steps=1))
    if error and done.computed:
        key = f"SELECT run_key FROM run WHERE run_id = '{done.run_ids[0]}'"
        user.tamper(f"UPDATE trace SET a_t = a_t + {error} WHERE run_key = ({key})")
    return done.run_ids[0]


def tidy(rng, person):
    voided = person.rows("SELECT run_id FROM runs WHERE void ORDER BY created_at")
    names = sorted(set(person.api.experiment_runs["experiment"]))
    if voided and rng.random() < 0.6:
        person.api.unvoid(rng.choice(voided)["run_id"], mlflow="off")
    elif names and (name := rng.choice(names)) != (new := rng.choice("xyz")):
        person.api.rename_experiment(name, new, combine=True, mlflow="off")
    elif names:
        person.api.remove_experiment(name, mlflow="off")


def act(rng, person, people):
    runs = sorted(row["run_id"] for row in person.rows("SELECT run_id FROM runs WHERE NOT void"))
    action = rng.choice(
        ["launch"] * 4 + ["push"] * 3 + ["void", "tag", "tag", "note", "version", "tidy", "tidy"]
    )
    if action == "launch":
        launch(person, rng.choice("xyz"), rng.choice([0.3, 0.4]), rng.choice([0, 0, 0.1, 0.2]))
    elif action == "push":
        other = rng.choice([each for each in people if each is not person])
        names = sorted(set(person.api.experiment_runs["experiment"]))
        only = rng.sample(names, 1) if names and rng.random() < 0.3 else None
        assert person.api.push(other.url, only, dry_run=True) == person.api.push(other.url, only)
    elif action == "tidy":
        tidy(rng, person)
    elif action == "version":
        copy_instruments()
        edit("scenes.csv", "soup", rng.choice(["soup", "rice", "cake"]))
        rng.choice(
            [
                lambda: person.api.add_instrument("scenes.toml"),
                lambda: person.launch(recorded("scenes")),
            ]
        )()
    elif runs:
        order = "SELECT run_id FROM runs WHERE NOT void ORDER BY created_at"
        run = rng.choice([row["run_id"] for row in person.rows(order)])
        {
            "void": lambda: person.api.void(run, mlflow="off"),
            "tag": lambda: person.api.tag(
                run, {"paper": rng.choice(["a", "b", None])}, mlflow="off"
            ),
            "note": lambda: person.api.note(run, str(rng.random()), mlflow="off"),
        }[action]()


@pytest.mark.slow(*(f"[{seed}]" for seed in range(2, 8)))
@pytest.mark.parametrize("seed", range(8))
def test_any_order_of_merges_ends_with_the_same_content(set_up_sqlite, seed):
    def copy(source, name):
        return User(shutil.copy(source, f"{name}.db"))

    rng = random.Random(seed)
    people = [copy(set_up_sqlite, n) for n in range(3 + seed % 2)]
    for _ in range(36):
        act(rng, rng.choice(people), people)

    ends = []
    for n, order in enumerate(rng.sample(list(permutations(people)), 4)):
        hub = copy(order[0].url if n else set_up_sqlite, f"hub{n}")
        for person in order:  # once each
            hub.api.pull(person.url)
        ends.append(content(hub))
    for person in people:
        person.api.pull(hub.url)
        assert not any(person.api.push(hub.url).values())
        ends.append(content(person))
    assert all(end == ends[0] for end in ends)
    unvoided = hub.count("(SELECT DISTINCT identity FROM runs WHERE NOT void) AS r")
    assert hub.count("runs WHERE NOT void AND NOT conflict") == unvoided


def test_two_equal_runs_take_over_from_a_wrong_one(new_database):
    a, b, c, hub, reader = (User(new_database(set_up=True)) for _ in range(5))
    wrong, first, second = launch(c, "c", error=0.1), launch(a, "a"), launch(b, "b")
    counts = [person.api.push(hub.url) for person in (c, a, b)]
    assert [(n["runs"], n["conflicts"], n["aliases"]) for n in counts] == [
        (1, 0, 0),
        (0, 1, 0),
        (0, 0, 1),
    ]
    assert reader.api.pull(hub.url, "a")["runs"] == 1 and reader.count("landscape_runs") == 1

    assert f"Run {first[:8]}, which was in conflict, counts now" in hub("void", wrong).stderr
    joined = "SELECT experiment, run_id FROM experiment_runs JOIN landscape_runs USING (run_id)"
    assert sorted(map(tuple, hub.api.sql(joined).values)) == [("a", first), ("b", first)]
    a("void", first), a("push", hub.url)
    assert hub.rows(joined) == [{"experiment": "b", "run_id": second}]
    assert hub.count("all_trace_rows") == 6 and list(hub.api.verify()["result"]) == ["confirmed"]


def test_a_corrected_instrument_is_the_current_one_in_the_copy(user):
    copy_instruments()
    archive = User("archive.db")
    user.api.add_instrument("habits.toml"), user.api.push(archive.url)
    edit("habits.csv", "planning,-1", "planning,1")
    user.api.add_instrument("habits.toml")
    assert "habits now stands for" in user("push", archive.url).stderr
    assert archive.value("SELECT version FROM instruments WHERE is_current") == 2
    copy_instruments()
    user.api.add_instrument("habits.toml"), user.api.push(archive.url)
    assert archive.value("SELECT version FROM instruments WHERE is_current") == 1


def test_the_alias_of_an_older_release_travels_and_gives_way_to_its_run(local):
    other, third = User("other.db"), User("third.db")
    ours, theirs = launch(local), launch(other)
    with Database(local.url) as db, db.writing() as connection:
        connection.exec_driver_sql(f"INSERT INTO run_alias VALUES ('{theirs}', 1)")
    local("push", third.url)
    assert third.api.show(theirs)["run_id"] == ours
    third("void", ours), other("push", third.url)
    assert (
        third.value("SELECT run_id FROM landscape_runs")
        == third.api.show(theirs)["run_id"]
        == theirs
    )


def test_mlflow_follows_an_alias_that_takes_over(local, mlflow):
    other = User("other.db")
    ours, theirs = launch(local, "ours"), launch(other, "theirs")
    local("pull", other.url), local("sync"), local("void", ours), local("sync")
    found = mlflow.search_runs([mlflow.get_experiment_by_name("theirs").experiment_id])
    assert [run.data.tags["tracker.run_id"] for run in found] == [theirs]
