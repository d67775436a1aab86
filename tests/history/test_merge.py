import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.content import content
from tests.support.instruments import copy_instruments, edit, recorded
from tests.support.user import User, plateau, write


@pytest.fixture
def other(new_database):
    return User(new_database(set_up=True))


def live(user):
    return {row["q"]: row["run_id"] for row in user.rows("SELECT q, run_id FROM landscape_runs")}


def test_everything_survives_an_archive_and_repeating_adds_nothing(user, other):
    copy_instruments()
    write("t.csv", "r1,r2\n0,-3\n-3,0\n")
    shapes = [{"type": "table", "path": "t.csv"}, {"type": "quadratic", "d": 2, "n": 101}]
    runs = user.launch(plateau(landscape=shapes), tags={"a": "1"}, note="first").run_ids
    user.launch(recorded())
    user.api.add_instrument("scenes.toml")
    user("void", runs[1], "--reason", "coarse")
    user("tag", runs[0], "a=2")

    (planned,) = user.json("push", "archive.db", "--dry-run")
    assert not Path("archive.db").exists()
    assert user.json("push", "archive.db") == [planned]
    assert (planned["runs"], planned["instruments"], planned["annotations"]) == (3, 2, 6)
    other("pull", "archive.db")
    assert content(other, ids=True) == content(user, ids=True)
    assert not any(other.api.pull(user.url).values()) and not any(other.api.push(user.url).values())
    Path("t.csv").unlink()
    assert list(other.api.verify()["result"]) == ["confirmed"] * 2


def test_one_experiment_can_be_sent_alone(user, other):
    user.launch(plateau(q=[0.3, 0.4]))
    user.launch(plateau(name="private", q=[0.4, 0.5]))
    user("push", other.url, "--experiment", "plateau")
    assert sorted(live(other)) == [0.3, 0.4] and other.count("experiment") == 1
    assert "no experiment 'x'" in user.refused("push", other.url, "--experiment", "x")
    assert "same database" in user.refused("push", user.url)
    assert "no such database file" in user.refused("pull", "absent.db")


def test_two_people_who_computed_the_same_run_end_with_one(user, other):
    (ours,) = user.launch(plateau()).run_ids
    (theirs,) = other.launch(plateau(name="theirs"), note="mine").run_ids
    other.tamper("UPDATE trace SET a_t = a_t * (1 + 1e-12)")
    assert user.api.pull(other.url)["aliases"] == 1
    shown = user.api.show(theirs[:10])
    assert (shown["run_id"], shown["experiments"]) == (ours, ["plateau", "theirs"])
    assert user.count("runs") == 1 and shown["annotations"][0]["value"] == "mine"


def test_numbers_that_differ_are_reported_and_neither_is_overwritten(user, other):
    (ours,), (theirs,) = user.launch(plateau()).run_ids, other.launch(plateau()).run_ids
    other.tamper("UPDATE trace SET a_t = 0.25 WHERE t = 7")
    said = " ".join(user("pull", other.url).stdout.split())
    assert f"Conflict: {theirs[:8]}" in said and "trace t=7 a_t: 0.25 against 0.43" in said
    values = user.rows(
        "SELECT a_t FROM all_trace_rows JOIN runs USING (run_id) WHERE t = 7 ORDER BY conflict"
    )
    assert [round(row["a_t"], 2) for row in values] == [0.43, 0.25]
    user("push", other.url)
    assert (live(user), live(other)) == ({0.4: ours}, {0.4: ours})
    other("void", ours)
    assert live(other) == {0.4: theirs}


def test_a_conflict_ends_when_its_rivals_void_arrives(user, other):
    (wrong,) = user.launch(plateau()).run_ids
    user.tamper("UPDATE trace SET a_t = 0.25")
    user("push", other.url)
    user("void", wrong)
    (right,) = user.launch(plateau(name="two")).run_ids
    assert user.api.push(other.url, "two")["conflicts"] == 1
    user("push", other.url)
    assert live(other) == {0.4: right}


def test_a_void_touches_only_its_own_run(user, other):
    (ours,), (theirs,) = user.launch(plateau()).run_ids, other.launch(plateau()).run_ids
    user("pull", other.url)
    assert f"alias of the run {ours[:8]}" in user.refused("void", theirs)
    other("void", theirs)
    user("pull", other.url)
    assert live(user) == {0.4: ours} and user.api.show(theirs)["void"]


def test_a_run_that_replaces_a_void_one_arrives_as_itself(user, other):
    (first,) = user.launch(plateau()).run_ids
    user("push", other.url)
    user("void", first)
    (second,) = user.launch(plateau()).run_ids
    assert user.api.push(other.url, dry_run=True) == user.api.push(other.url)
    assert live(other) == {0.4: second} and other.api.show(first)["void"]


def test_two_different_second_versions_both_survive(user, other):
    for person, wording in (user, "big task."), (other, "hard task."):
        copy_instruments()
        person.api.add_instrument("habits.toml")
        edit("habits.csv", "long task.", wording)
        person.launch(recorded())
    user("pull", other.url)
    found = user.rows("""SELECT version, prompt FROM instrument_items JOIN instrument_runs
        USING (instrument_id, version) WHERE item_id = 'h1' AND frame = 'forward' ORDER BY 1""")
    assert [(row["version"], row["prompt"][-10:]) for row in found] == [
        (2, " big task."),
        (3, "hard task."),
    ]


ACTIONS = st.sampled_from(["launch", "launch", "void", "push"])
STEPS = st.tuples(ACTIONS, st.integers(0, 2), st.sampled_from([0.3, 0.4]))


@pytest.mark.slow("[15]")
@pytest.mark.parametrize("histories", [5, 15])
def test_after_any_history_everyone_ends_with_the_same_voids_and_results(
    tmp_path_factory, set_up_sqlite, histories
):
    @settings(max_examples=histories)
    @given(st.lists(STEPS, min_size=4, max_size=10))
    def check(steps):
        assert_convergence(tmp_path_factory.mktemp("team"), set_up_sqlite, steps)

    check()


def assert_convergence(folder, set_up_sqlite, steps):
    people = [User(shutil.copy(set_up_sqlite, f"{folder}/{n}.db")) for n in range(3)]
    made, voided = {}, set()
    for action, who, q in steps:
        if action == "launch":
            made[people[who].launch(plateau(q=q, steps=1)).run_ids[0]] = q
        elif action == "push":
            people[who].api.push(people[who - 1].url)
        elif run := live(people[who]).get(q):
            people[who].api.void(run)
            voided.add(run)
    for person in people * 4:
        person.api.push(people[people.index(person) - 1].url)
    for person in people:
        assert {r["run_id"] for r in person.rows("SELECT run_id FROM runs WHERE void")} == voided
        assert set(live(person)) == {q for run, q in made.items() if run not in voided}
        assert all(person.api.show(run)["q"] == q for run, q in made.items())
