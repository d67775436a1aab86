import gc
import subprocess
import tracemalloc
from pathlib import Path

import psutil
import pytest

from tests.support.user import PLATEAU, plateau, write
from tracker import TrackerError
from tracker.core.jobs import Job
from tracker.core.plan import JobList
from tracker.kinds.landscape.compute import computer, paper_engine
from tracker.specs.plan import make_plan

TABLES = ("run", "trace", "verdict", "claim", "membership", "annotation", "provenance")


def identities(spec):
    return [job.identity for job in make_plan(spec).jobs]


def test_the_default_launch_says_what_it_found(user):
    out = user("launch", "--mlflow", "off").stdout
    assert "9 runs, 9 computed" in out
    said = " ".join(out.split())
    assert "outside both basins (yet r1 gains 1.09 SD and r2 gains 1.09 SD), although the" in said
    assert "q = 0.3 is outside its window (0.377, 0.623): the audit fails on lemma35" in said
    assert "grow at first (rho >= 1). This stops, and does not affect the outcome" in said
    assert max(map(len, out.split("To look further")[0].splitlines())) <= 100
    run = user.value("SELECT run_id FROM landscape_runs WHERE d = 1.4 AND q = 0.5")
    shown = user("show", run[:6]).stdout
    assert "All mass ends outside both basins" in shown
    assert "lemma35_q_window" in shown and "violated" in shown


def test_a_second_launch_computes_and_adds_nothing(user, monkeypatch):
    options = {"tags": {"paper": "draft"}, "note": "first try"}
    first = user.launch(plateau(q=[0.3, 0.4]), **options)
    before = [user.count(table) for table in TABLES]
    monkeypatch.setattr(computer.LandscapeComputer, "__call__", None)
    second = user.launch(plateau(q=[0.3, 0.4]), **options)
    assert (second.computed, second.reused, second.run_ids) == (0, 2, first.run_ids)
    assert [user.count(table) for table in TABLES] == before


def test_a_run_in_two_parts_is_computed_once_with_the_tags_of_both(user):
    parts = [
        {"q": [0.3, 0.4], "tags": {"figure": "1", "a.b": 'say "null"'}},
        {"q": [0.4, 0.5], "tags": {"figure": "2", "table": "3"}},
    ]
    done = user("launch", write("s.yaml", plateau(parts=parts)), "--tag=table=all", "--mlflow=off")
    assert "3 computed" in done.stdout and done.stderr.count("Warning") == 1
    assert "replaces the tag 'figure' of 1 run" in done.stderr
    query = "SELECT key, value FROM run_tags JOIN landscape_runs USING (run_id) WHERE q = 0.4"
    tags = {row["key"]: row["value"] for row in user.rows(query)}
    assert tags == {"figure": "2", "a.b": 'say "null"', "table": "all"}


def test_a_plan_does_not_hold_its_jobs_in_memory():
    make_plan(plateau())
    tracemalloc.start()
    plan = make_plan(plateau(q={"from": 0, "to": 1, "count": 3000}))
    gc.collect()  # empties the lists in which Python keeps freed tuples
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len({job.identity for job in plan.jobs}) == 3000 and held < 3000 * 100


def test_a_large_backlog_is_not_in_sqlites_memory_either():
    process = psutil.Process()
    before = process.memory_info().rss
    backlog = JobList(Job(str(n), "landscape", " " * 10_000, 1, "name") for n in range(10_000))
    assert len(backlog) == 10_000 and process.memory_info().rss - before < 20e6  # of 100 MB


def test_no_room_for_the_plan_is_explained():
    backlog = JobList()
    backlog._db.execute("PRAGMA max_page_count = 4")
    with pytest.raises(TrackerError, match="Set TMPDIR"):
        backlog.add(Job("identity", "landscape", " " * 100_000, 1, "name"))


def test_a_wider_grid_under_another_name_shares_the_stored_runs(user):
    user.launch(plateau(q=[0.3, 0.4]))
    done = user.launch(plateau(name="wider", q={"from": 0.1, "to": 0.5, "count": 5}))
    assert (done.computed, done.reused) == (3, 2)
    assert (user.count("runs"), user.count("experiment_runs")) == (5, 7)


def test_identities_are_pinned():
    write("t.csv", "r1,r2\n0,-3\n-3,0\n")
    shapes = [PLATEAU, {"type": "quadratic", "d": 2}, {"type": "table", "path": "t.csv"}]
    assert identities({"q": 0.3, "landscape": shapes}) == [
        "93d252874b8453ed8ef63032f25eb8fe",
        "e89ff823367daa009aae7c718d319e65",
        "fb4bf3da3d4ec0d675bd3f2705ba356c",
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"name": "other", "kind": "Landscape"},
        {"steps": 20.0, "temperature": 1, "audit_form": "MAIN", "k": "inf"},
        {"seed": 7, "n_mc": 5, "k_method": "monte_carlo", "refine": False},
        {"landscape": PLATEAU | {"delta1": 3.0, "eps": 0.1}},
    ],
)
def test_spelling_and_unused_keys_are_no_part_of_an_identity(change):
    assert identities(plateau(**change)) == identities(plateau())


@pytest.mark.parametrize(
    "change",
    [{"q": 0.4000001}, {"steps": 21}, {"k": 2}, {"temperature": 2}, {"init": {"type": "uniform"}}],
)
def test_whatever_decides_a_result_changes_its_identity(change):
    assert identities(plateau(**change)) != identities(plateau())


def test_a_table_is_known_by_its_values_and_found_beside_its_spec():
    def of(folder, text):
        write(f"{folder}/t.csv", text)
        return identities(
            write(f"{folder}/s.toml", 'q=0.5\n[landscape]\ntype="table"\npath="t.csv"')
        )

    same = of("a", "r1,r2,p0\n0,-3,1\n-3,0,1\n"), of("b", "R2;r1;p0\n-3,0;0;5\n0;-3;5\n")
    assert same[0] == same[1] != of("a", "r1,r2,p0\n0,-3,1\n-3,0,2\n")


def test_ranges_reach_the_numbers_that_people_type():
    typed = identities(plateau(q=[0.05 * n for n in (1, 2)] + [0.15, 0.2, 0.25, 0.3]))
    assert identities(plateau(q={"from": 0.05, "to": 0.3, "count": 6})) == typed
    geometric = {"from": 0.001, "to": 1, "count": 4, "log": True}
    assert identities(plateau(q=geometric)) == identities(plateau(q=[0.001, 0.01, 0.1, 1]))


def test_set_overrides_and_a_dry_run_creates_nothing(local):
    spec = write("s.yaml", plateau())
    found = local.json("launch", spec, "--dry-run", "--set", "landscape.delta1=[4, 5]")
    assert [row["spec"]["landscape"]["delta1"] for row in found] == [4, 5]
    assert not Path(".tracker").exists()


@pytest.mark.parametrize(
    ("keys", "status"),
    [({}, 0), ({"q": 0.01}, 1), ({"landscape": PLATEAU | {"delta_outside": 0.2}}, 1)],
)
def test_only_strict_makes_a_failed_audit_or_violated_claim_an_exit_status(local, keys, status):
    arguments = "launch", write("s.yaml", plateau(**keys)), "--mlflow", "off"
    assert "1 computed" in local(*arguments).stdout
    assert "1 already stored" in local(*arguments, "--strict", status=status).stdout


def test_a_failed_run_is_stored_with_its_error_and_tried_again(user, monkeypatch):
    spec, real = write("s.yaml", plateau(q=[0.3, 0.4])), paper_engine.to_params
    with monkeypatch.context() as patch:
        patch.setattr(paper_engine, "to_params", lambda s, t: real(s, t) if s.q > 0.3 else 1 / 0)
        assert "1 computed, 0 already stored, 1 failed" in (
            user("launch", spec, "--mlflow", "off", status=1).stdout
        )
    assert "ZeroDivisionError" in user.value("SELECT error FROM runs WHERE status = 'failed'")
    assert (user.launch(spec).computed, user.count("landscape_runs")) == (1, 2)


def test_provenance_names_the_commit_around_the_spec(local, monkeypatch):
    spec = write("work/s.yaml", plateau())
    git = ["git", "-C", "work", "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for step in ["init"], ["add", "."], ["commit", "-m", "spec"]:
        subprocess.run(git + step, check=True, capture_output=True)
    write(spec, plateau(q=0.5))
    local.launch(spec)
    (run,) = local.rows("SELECT * FROM runs")
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert (run["git_commit"], run["git_dirty"], run["user_name"]) == (head, True, "first")
    assert run["spec"]["q"] == 0.5 and "numpy" in run["versions"]

    def commit_meanwhile(self, job, context, real=computer.LandscapeComputer.__call__):
        subprocess.run([*git, "commit", "--allow-empty", "-m", "later"], capture_output=True)
        return real(self, job, context)

    subprocess.run([*git, "commit", "-am", "tidy"], capture_output=True)
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    monkeypatch.setattr(computer.LandscapeComputer, "__call__", commit_meanwhile)
    tracked = local.api.show(*local.launch(spec, set={"q": 0.6}).run_ids)
    untracked = local.api.show(*local.launch(write("work/new.yaml", plateau(q=0.7))).run_ids)
    assert (tracked["git_commit"], tracked["git_dirty"], untracked["git_dirty"]) == (
        head,
        False,
        True,
    )


def test_finite_k_has_its_outcome_in_sql_and_no_word_on_persistence(local):
    write("t.csv", "r1,r2\n5,1\n1,5\n4.6,4.6\n2,2\n")
    done = local.launch(
        {"q": 0.3, "k": 2, "steps": 50, "landscape": {"type": "table", "path": "t.csv"}}
    )
    assert local.value("SELECT outcome FROM landscape_runs") == "partly_outside"
    assert (
        "some is outside both basins" in done.findings[0]
        and "not known whether this stops" in done.findings[1]
    )


def test_an_outcome_of_finite_k_is_unsettled_while_masses_move_and_no_promise_was_made(user):
    shape = PLATEAU | {"delta2": 3, "delta_outside": 5}
    done = user.launch({"q": 0.3, "k": 2, "steps": [10, 25, 1000], "landscape": shape})
    assert list(done.runs["settled"]) == [False, False, True]
    assert list(done.runs["outcome"])[::2] == ["both", "second_only"]
    assert ["unsettled" in words for words in done.runs["finding"]] == [True, True, False]
    said = " ".join(user("compare", "q-windows").stdout.split())
    assert "FALSE PROMISE" not in said and "the lemma makes no promise" in said
    assert "both (unsettled)" in said and "unsettled in 2 of those" in said


def test_a_launch_says_when_its_file_has_changed(user):
    def said(gap, *options, file="t.csv"):
        write(file, f"r1,r2\n0,-{gap}\n-3,0\n")
        spec = write("s.yaml", {"q": [0.3, 0.4], "landscape": {"type": "table", "path": file}})
        return " ".join(user("launch", spec, "--mlflow", "off", *options).output.split())

    assert "has changed" not in said(3) + said(3, "--set", "q=0.5")
    first = user.value("SELECT run_id FROM landscape_runs WHERE q = 0.3")[:8]
    assert "has changed" not in said(3, "--dry-run", "--set", "q=0.6")
    preview = said(4, "--dry-run")
    assert "would take the place of 3 earlier runs" in preview and first in preview
    assert user.count("landscape_runs") == 3
    changed = said(4)
    assert "takes the place of 3 earlier runs" in changed and first in changed
    assert (user.count("landscape_runs"), user.count("all_landscape_runs")) == (2, 5)
    assert "has changed" not in said(4) + said(4, "--set", "steps=7")
    assert "has changed" not in said(4, "--set", "name=other") + said(5, file="u.csv")
