"""Which runs a call selects, and which runs follow a void."""

import pytest

from tests.support.instruments import copy_instruments, recorded
from tests.support.user import User, plateau, write


def test_an_empty_list_selects_nothing(user):
    user.launch(plateau(q=[0.3, 0.5]))
    api, off = user.api, {"mlflow": "off"}
    assert api.verify([], **off).empty and len(api.verify(**off)) == 2
    assert not any(api.push("public.db", experiment=[]).values())
    assert not any(User("mine.db").api.pull(user.url, experiment=[]).values())
    assert api.compare("groups", experiment=[]).empty and api.report(experiment=[]) is None
    assert api.void(experiment=[], where="q > 0", **off) == api.void([], **off) == 0
    assert api.remove_experiment("plateau", [], **off) == 0
    assert api.remove_experiment("plateau", experiment=[], **off) == 0
    assert api.add_to_experiment("other", [], **off) == api.tag([], {"a": "b"}, **off) == 0
    assert user.count("landscape_runs") == user.count("experiment_runs") == 2


@pytest.mark.parametrize("option", ["--user", "--where", "--since", "--experiment"])
def test_an_empty_shell_variable_never_widens_a_choice(local, option):
    local.launch(plateau())
    status = 0 if option == "--user" else 2
    local("void", "--experiment=plateau", option, "", "--mlflow=off", status=status)
    assert local.count("runs WHERE void") == 0


def voided(user):
    return set(user.api.sql("SELECT run_id FROM runs WHERE void")["run_id"])


def rescore(user, run, min_pmass):
    return user.api.rescore(run, set={"audit.min_pmass": min_pmass}, mlflow="off").run_ids[0]


def test_a_void_reaches_the_runs_scored_from_its_readings_and_is_undone_with_them(user):
    copy_instruments()
    (read,) = user.launch(recorded("scenes")).run_ids
    copy = rescore(user, read, 0.8)
    second, own = rescore(user, copy, 0.7), rescore(user, read, 0.6)
    user.api.add_to_experiment("kept", read, mlflow="off")  # so that the source still counts
    assert "which is not void" in user("void", own, "--mlflow=off").stderr
    assert user.api.void(read, dry_run=True) == user.api.void(read, mlflow="off") == 3
    assert voided(user) == {read, copy, second, own}
    assert user.api.unvoid(read, mlflow="off") == 3 and voided(user) == {own}


def test_a_void_reaches_a_replaced_source_that_nothing_else_uses(user):
    copy_instruments()
    (source,) = user.launch(recorded("scenes")).run_ids
    copy = rescore(user, source, 0.8)
    assert user.api.show(source)["excluded"] == "replaced"
    assert user.api.void(copy, mlflow="off") == 2 and voided(user) == {source, copy}
    assert user.api.unvoid(copy, mlflow="off") == 2 and not voided(user)
    user.api.void(copy, mlflow="off")
    assert user.launch(recorded("scenes")).run_ids != [source]


def test_a_void_reaches_a_colleagues_copy_in_a_merge(local):
    copy_instruments()
    (read,) = local.launch(recorded("scenes")).run_ids
    local.api.push((other := User("other.db")).url)
    copy = rescore(other, read, 0.8)
    local.api.void(read, mlflow="off")
    local.api.pull(other.url), local.api.push(other.url)
    assert voided(local) == voided(other) == {read, copy}
    other.api.unvoid(copy, mlflow="off"), local.api.pull(other.url)
    assert voided(local) == voided(other) == {read}
    assert not any(local.api.push(other.url).values())


def test_a_secret_in_a_tag_a_note_or_a_reason_is_not_stored(local):
    key = "sk-proj-" + "a1B2" * 8
    (run,) = local.launch(plateau(), tags={"api_key": "hunter2"}, note=f"with {key}").run_ids
    local.api.note(run, f"postgresql://me:hunter2@db/x {key}", mlflow="off")
    local.api.void(run, f"wrong key {key}", mlflow="off")
    stored = " ".join(local.api.annotations["value"])
    assert stored.count("***") == 5 and key not in stored and "hunter2" not in stored


def test_launching_from_a_replaced_run_does_not_bring_it_back_unasked(local):
    spec = plateau(landscape={"type": "table", "path": "t.csv"})
    write("t.csv", "r1,r2\n0,-3\n-3,0\n")
    (old,) = local.launch(spec).run_ids
    write("t.csv", "r1,r2\n0,-2\n-2,0\n")
    local.launch(spec)
    assert "a later launch in plateau replaced it" in local.refused("launch", "--from", old)
    assert "replaced it" in local("show", old, "--spec").stderr
    assert local.api.show(old)["excluded"] == "replaced"
    said = local("launch", "--from", old, "--set", "name=before", "--mlflow", "off").stderr
    assert "replaced it" in said and local.api.show(old)["experiments"] == ["before"]


def test_a_replaced_run_that_is_brought_back_loses_its_tag(local):
    def launch(gap):
        write("t.csv", f"r1,r2\n0,-{gap}\n-{gap},0\n")
        return local.launch(plateau(landscape={"type": "table", "path": "t.csv"})).run_ids[0]

    def replaced():
        return [r["run_id"] for r in local.rows("SELECT * FROM run_tags WHERE key = 'replaced'")]

    first, second = launch(3), launch(2)
    assert replaced() == [first]
    assert launch(3) == first and replaced() == [second]
    local.api.add_to_experiment("plateau", second, mlflow="off")
    assert replaced() == []
