"""A run can be seen while it runs, counts nowhere until it has finished, and may die and resume."""

import json
import multiprocessing
import signal
import sys
from pathlib import Path
from subprocess import PIPE, Popen

import pytest

from tests.support.live import ROUNDS, SPEC, held, killed, pausing
from tests.support.servers import wait_for
from tests.support.user import ROOT, User, finish, write
from tracker import InputError
from tracker.store import recovery
from tracker.store.journal import content, folders
from tracker.store.views import views

pytestmark = pytest.mark.usefixtures("saving_often")
SWEEP = {"seed": [0, 1], "rounds": 16}  # long enough for each to get a worker of its own
LAUNCH = f"""
import sys, tracker
sys.path.insert(0, {str(ROOT)!r})
from tracker.kinds.retraining.learners.base import LEARNERS
LEARNERS.register("saving", "tests.kinds.retraining.parrots:Saving")
tracker.open(sys.argv[1]).launch({SPEC!r} | {SWEEP!r}, workers=2, mlflow="off")
"""


@pytest.fixture
def spec():
    with pausing() as made:
        yield made


def statuses(user):
    return {row["run_id"]: row["status"] for row in user.rows("SELECT * FROM runs WHERE NOT void")}


def points(user, run_id):
    query = f"SELECT step, value FROM all_run_metrics WHERE run_id = '{run_id}'"
    return dict(user.api.sql(query).values.tolist())


def test_a_recording_is_seen_from_its_start_and_counts_once_it_has_finished(user):
    with user.api.record("new", {"lr": 0.1}, tags={"by": "code"}, mlflow="off") as run:
        (row,) = user.json("runs", "--experiment", "new", "--tag", "by=code", "--status", "running")
        assert (row["run_id"], row["state"]) == (run.id, "running")
        assert user.value("SELECT value FROM run_params") == 0.1
        run.log(0, x=9), run.log(1, x=float("nan"))
        wait_for(lambda: user.count("live_metrics") == 2)
        run.log(0, x=0.5), run.result(accuracy=1), run.check("converged", True)
        wait_for(lambda: points(user, run.id)[0] == 0.5)
        assert -1 < user.value("SELECT silent_seconds FROM live_runs") < 60
        shown = user("show", run.id[:8]).stdout
        assert "Running." in shown and "last sign of life" in shown and "last_step" in shown
        assert all(not user.count(name[4:]) for name, view in views().items() if view.is_twin)
        assert user.api.compare("results").empty and user.api.recover() == []
        user("db", "mask-secrets", "--dry-run")
        user.api.tag(run.id, {"by": "hand"}, mlflow="off")
        user.api.rename_experiment("new", "renamed", mlflow="off")
    shown = user.api.show(run.id)
    assert (shown["status"], shown["tags"]) == ("finished", {"by": "hand"})
    assert shown["experiments"] == ["renamed"] and user.count("runs") == 1
    assert user.count("run_metrics") == 2 and user.count("run_params") == 1
    assert user.count("live_runs") == user.count("journal_head") == user.count("unfinished") == 0


def test_a_run_that_is_voided_while_it_runs_stays_void(ready):
    with ready.api.record("e", mlflow="off") as run:
        ready.api.void(run.id, "wrong data", mlflow="off"), run.log(x=1)
    assert ready.value("SELECT excluded FROM runs") == "void"


def test_a_merge_during_a_run_doubles_nothing(user, new_database, capsys):
    other = User(new_database(set_up=True))
    with user.api.record("e", tags={"a": "1"}, note="n", mlflow="off") as run:
        run.log(0, x=1)
        wait_for(lambda: user.count("live_metrics"))
        for chosen in None, "e":
            assert not any(user.api.push(other.url, chosen).values())
            assert "Not copied: 1 run still running." in capsys.readouterr().err
        assert not any(user.api.pull(other.url).values()) and other.count("runs") == 0
        run.log(1, x=2)
    assert user.api.push(other.url)["runs"] == 1 and not any(user.api.pull(other.url).values())
    for each in user, other:
        assert [each.count(name) for name in ("runs", "run_metrics", "annotations")] == [1, 2, 2]


def test_follow_prints_each_point_once_and_ends_with_the_run(ready):
    with ready.api.record("e", mlflow="off") as run:
        run.log(0, loss=0.5)
        watcher = ready.start("show", "--follow")
        assert run.id[:8] in watcher.stdout.readline()
        assert watcher.stdout.readline() == "step 0: loss=0.5\n"
        run.log(1, loss=0.25, reward=2)
        assert watcher.stdout.readline() == "step 1: loss=0.25  reward=2\n"
        run.log(2, loss=0.125)
    rest = finish(watcher)
    assert rest.startswith("step 2: loss=0.125\n") and "unaudited" in rest
    assert "no run is running" in ready.refused("show", "--follow")


def test_a_killed_recording_has_died_and_resumes_under_its_id(user):
    run_id = killed(user, 10)
    assert statuses(user) == {run_id: "died"} and "tracker recover" in user("runs").stderr
    assert "Died" in user("show", "--follow", run_id, status=1).stdout
    with user.api.record("e", {"lr": 2}, resume=run_id, resume_step=5, mlflow="off") as run:
        assert statuses(user) == {run_id: "running"} and len(points(user, run_id)) == 6
        run.log(x=60), run.log(x=70)
    assert statuses(user) == {run_id: "finished"} and user.api.recover() == []
    assert points(user, run_id) == {**{t: t for t in range(6)}, 6: 60, 7: 70}
    assert user.value("SELECT value FROM run_params") == 2 and user.count("run_results") == 1


def test_on_another_machine_silence_tells_that_a_run_has_died(ready, monkeypatch):
    run_id = killed(ready, 3)
    monkeypatch.setattr(content.platform, "node", lambda: "another")
    monkeypatch.setattr(folders, "find", lambda *given: [])
    assert statuses(ready) == {run_id: "running"} and ready.api.recover() == []
    ready.tamper(f"UPDATE journal_head SET seen = seen - {content.SECONDS_OF_SILENCE}")
    assert statuses(ready) == {run_id: "died"} and ready.api.recover() == [run_id]
    assert ready.value("SELECT error FROM runs") == recovery.KILLED


def test_a_run_that_was_taken_for_dead_runs_again_with_its_next_point(ready):
    with ready.api.record("e", mlflow="off") as run:
        ready.tamper("UPDATE run SET status = 'died'"), run.log(x=1)
        wait_for(lambda: statuses(ready) == {run.id: "running"})


def test_resuming_a_stored_run_changes_nothing_of_it_and_takes_its_place(ready, capsys):
    def record(earlier, value, error=None):
        run = ready.api.record("e", resume=earlier and earlier.id, mlflow="off")
        run.log(x=value), run.finish(error)
        return run

    failed = record(None, 1, "preempted")
    first = record(failed, 2)
    assert statuses(ready) == {first.id: "finished"} and points(ready, failed.id) == {0: 1}
    broken = record(first, 3, "out of memory")
    assert statuses(ready) == {first.id: "finished", broken.id: "failed"}
    last = record(broken, 4)
    assert statuses(ready) == {last.id: "finished"}
    assert points(ready, last.id) == {0: 1, 1: 2, 2: 3, 3: 4}
    ready.api.record("e", resume="abcdef", mlflow="off").finish()
    assert "no run 'abcdef' to resume" in capsys.readouterr().err
    with pytest.raises(InputError, match="takes a run's id"):
        ready.api.record("e", resume=True)


def test_a_preempted_recording_keeps_its_parameters_results_checks_and_files(user, capsys):
    first = user.api.record("e", {"seed": 1, "betas": (0.9, 0.99)}, mlflow="off")
    first.result(baseline=0.5, words=["a"], ok=True), first.attach(write("config.txt", "text"))
    first.check("data_are_clean", False, leaks=3), first.finish("preempted")
    with user.api.record("e", resume=first.id, mlflow="off") as run:
        run.check("converged", True)
    (row,) = user.json("compare", "results")
    assert (row["seed"], row["baseline"], row["ok"], row["audit_ok"]) == (1, 0.5, True, False)
    assert (row["words"], user.api.files(run.id)) == ('["a"]', {"config.txt": b"text"})
    assert json.loads(user.api.compare("results", "checks")["evidence"][0]) == {"leaks": 3}
    assert "other values" not in capsys.readouterr().err
    user.api.record("e", {"seed": 2, "betas": (0.9, 0.99)}, resume=run.id, mlflow="off").finish()
    assert "with other values of seed." in capsys.readouterr().err
    assert user.count("run_results") == 0  # they described the end of a finished run


def test_a_recording_that_is_still_open_in_this_process_is_handed_over(ready):
    first = ready.api.record("e", mlflow="off")
    first.log(x=1)
    with ready.api.record("e", resume=first.id, mlflow="off") as second:
        first.finish(), second.log(x=2)
    assert statuses(ready) == {first.id: "finished"} and points(ready, first.id) == {0: 1, 1: 2}


def test_a_retrainings_rounds_arrive_one_by_one(user, spec):
    with held(lambda: user.launch(spec, tags={"a": "1"})):
        wait_for(lambda: user.count("live_runs WHERE progress = '2 of 4 rounds'"))
        (row,) = user.json("runs", "--experiment", "p", "--tag", "a=1")
        seen = user.api.sql(f"SELECT value FROM {ROUNDS} ORDER BY step")["value"].tolist()
        assert row["state"] == "running" and "2 of 4 rounds" in user("show", row["run_id"]).stdout
        assert user.api.compare("survival").empty and user.count("group_traces") == 0
        assert "Not compared: 1 run still running." in user("compare", "survival").stderr
        assert "live_metrics has" in user("sql", "SELECT * FROM retraining_rounds").stderr
        assert user.count("live_metrics WHERE key IN ('gain.g', 'mass.g')") == 4
    assert not user("sql", "SELECT * FROM retraining_rounds").stderr
    assert statuses(user) == {row["run_id"]: "finished"} and user.count("run_metric") == 0
    stored = user.api.sql("SELECT mean_reward FROM group_traces WHERE t < 2 ORDER BY t")
    assert seen == pytest.approx(stored["mean_reward"].tolist()) and user.count("annotations") == 1


def test_workers_show_their_runs_and_a_relaunch_goes_on_with_them_after_a_kill(ready, spec):
    write("hold", "")
    with Popen([sys.executable, "-c", LAUNCH, ready.url]) as launch:
        try:
            wait_for(lambda: ready.count(ROUNDS) == 4)
            before = statuses(ready)
        finally:
            launch.send_signal(signal.SIGKILL)
    Path("hold").unlink()
    assert list(before.values()) == ["running"] * 2
    assert statuses(ready) == dict.fromkeys(before, "died")
    assert ready.api.recover() == [] and "Launch the same spec again" in ready("runs").stderr
    assert all(run_id[:8] in ready("runs").stderr for run_id in before)
    ready.api.note(list(before), "was slow", mlflow="off")
    assert ready.launch(spec | SWEEP, workers=1).computed == 2
    assert ready.count("runs WHERE status = 'finished'") == ready.count("runs") == 2
    assert ready.count("annotations") == 2 and ready.count("journal_head") == 0


@pytest.mark.parametrize(("stop", "status"), [("ctrl-c", "died"), ("error", "failed")])
def test_a_launch_that_stops_in_a_living_process_is_not_left_running(ready, spec, stop, status):
    def launch():
        with pytest.raises(KeyboardInterrupt):
            ready.launch(spec)
            raise KeyboardInterrupt

    write("stop", stop)
    with held(launch):
        wait_for(lambda: ready.count(ROUNDS) == 2)
    assert list(statuses(ready).values()) == [status]
    assert ready.count("all_run_metrics WHERE key = 'mean_reward.g'") == 2


RECORDERS = """
import json, multiprocessing, sqlite3, sys, time, tracker
from tracker.kinds.external import recording
history, fork = tracker.open(sys.argv[1]), multiprocessing.get_context("fork")
history.record("first", mlflow="off").finish()
all_were_seen = fork.Event()
def record(n):
    with history.record("e", {"n": n}, mlflow="off") as run:
        for step in range(200):
            run.log(step, x=1000 * n + step), time.sleep(0.01)
            if step == 99:
                all_were_seen.wait(120)
recorders = [fork.Process(target=record, args=[n]) for n in range(32)]
[each.start() for each in recorders]
counts = []
while any(each.is_alive() for each in recorders):
    query = "SELECT count(*), (SELECT count(*) FROM live_runs) FROM all_run_metrics"
    counts.append(history.sql(query).values.tolist()[0])
    if counts[-1] == [3200, 32]:
        all_were_seen.set()
    time.sleep(0.2)
print(json.dumps([counts, [each.exitcode for each in recorders]]))
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_thirty_two_recorders_and_a_reader_share_one_file(ready):
    script = [sys.executable, write("many.py", RECORDERS), ready.url]
    said = finish(Popen(script, stdout=PIPE, stderr=PIPE, text=True))
    counts, exits = json.loads(said.partition("\n")[0])
    totals = [total for total, _ in counts]
    assert exits == [0] * 32 and [3200, 32] in counts and totals == sorted(totals)
    right = "run_metrics m JOIN run_params p USING (run_id) WHERE m.value = 1000 * p.value + step"
    assert ready.count(right) == ready.count("run_metric") == 6400
    assert ready.count("runs WHERE status = 'finished'") == ready.count("runs") == 33
