"""What retraining concludes under its default settings, and which runs its conclusions count."""

import numpy as np
import psutil
import pytest
from scipy.special import softmax

from tests.support import dumps
from tests.support.models import save_tiny
from tests.support.user import PLATEAU, write, write_table
from tracker.kinds.retraining.summary.findings import is_clear_loss
from tracker.migrations.backfills import backfill
from tracker.store.database import Database

TABLE = {"type": "table", "path": "t.csv"}


def said(user, *arguments):
    return " ".join(user(*arguments).output.split())


def recorded(name, rewards, **columns):
    """The spec of a recorded run of two opposed groups, from the first's rewards by round."""
    a, rounds = np.concatenate(rewards), np.repeat(range(len(rewards)), len(rewards[0]))
    write_table(
        f"{name}.csv", {"round": rounds.tolist(), "a": a.tolist(), "b": (-a).tolist()} | columns
    )
    model = {"type": "recorded", "path": f"{name}.csv"}
    return {"name": "r", "model": model, "groups": {"a": {}, "b": {}}}


def test_only_runs_that_pass_their_audit_count_towards_survival(user):
    normal = np.random.default_rng(0).normal(size=(4, 400))
    specs = [
        recorded("learns", normal * [[1], [1.5], [2], [3]]),
        recorded("frozen", normal),
        recorded("gentle", normal[::-1]) | {"temperature": 100},
    ]
    runs = [user.launch(spec).runs.iloc[0] for spec in specs]
    assert [run["audit_ok"] for run in runs] == [True, False, False]
    assert "audit fails on uptake_above_noise" in runs[1]["finding"]
    shown = said(user, "show", runs[2]["run_id"])
    assert "cannot tell whether the model learned" in shown and "audit fails" not in shown
    rows = {row["family"][:6]: row for row in user.json("compare", "survival", "--plot", "s.png")}
    columns = "seeds", "n_failed_audit", "n_cannot_tell", "chance_kept"
    assert {name: [row[key] for key in columns] for name, row in rows.items()} == {
        "learns": [1, 0, 0, 1],
        "frozen": [0, 1, 0, None],
        "gentle": [0, 0, 1, None],
    }
    assert "leave out 1 run with a failed audit and 1 run whose audit cannot tell" in (
        said(user, "compare", "survival")
    )
    assert "These include 1 run with a failed audit" in said(user, "compare", "forecast")


def test_a_group_that_is_kept_but_loses_is_named(user):
    a = np.random.default_rng(0).normal(size=(3, 400)) + np.array([[0], [0.4], [0.8]])
    spec = recorded("drifts", a)
    spec["groups"]["a"] = {"share": 9}
    spec["groups"]["b"] = {"share": 1}
    words = said(user, "launch", write("s.json", spec | {"temperature": [2, 3]}), "--mlflow", "off")
    assert "2 runs: every group is kept, but the model is worse than at the start for b (" in words
    shown = said(user, "show", user.value("SELECT min(run_id) FROM runs"))
    assert "The model is worse than at the start for b." in shown
    loss = (a[0].mean() - a[2].mean()) / a[0].std()
    first = said(user, "compare", "survival").split(" - ")[0]
    assert "largest loss is that of b" in first and f"mean gain is {loss:.2f} SD" in first


@pytest.mark.parametrize(("prompts", "replies"), [(1, 20), (1, 128), (64, 2)])
def test_a_clear_loss_is_rare_by_chance_and_a_real_one_is_found(prompts, replies):
    def rate(change):
        first, last = np.random.default_rng(0).normal(size=(2, 2000, prompts, replies))
        sds, variances = first.var(axis=2).mean(axis=1) ** 0.5, last.var(axis=2).mean(axis=1)
        gains, n = ((last - first).mean(axis=(1, 2)) + change) / sds, prompts * replies
        return np.mean([is_clear_loss(*x, n, n) for x in zip(gains, sds, variances, strict=True)])

    assert rate(0) < 0.025 and rate(-6 / (prompts * replies) ** 0.5) > 0.8


def test_texts_that_loop_fail_the_audit_and_leave_no_chance(local):
    texts = ["It rained."] * 50 + ["the the the"] * 50
    spec = recorded("loops", [np.arange(50) % 10, np.full(50, 9)], text=texts)
    spec["groups"] = {"a": {}}
    assert list(local.launch(spec).runs["failed_clauses"]) == ["samples_whole"]
    assert "No seed counts in 1 setting" in said(local, "compare", "survival")
    local("report")


def test_a_table_whose_first_samples_miss_a_basin_still_counts(local):
    groups = {"a": {"good": 0}, "b": {"good": 0}}
    local.launch({"model": PLATEAU, "groups": groups, "samples": 2, "seed": [*range(20)]})
    assert local.count("group_results WHERE mass_start = 0") > 0
    assert local.json("compare", "survival")[0]["seeds"] == 20


def test_a_group_that_real_data_restocks_is_never_lost(local):
    write_table("t.csv", {"few": [0] * 2 + [-3] * 98, "many": [-3] * 2 + [0] * 98})
    groups = {"few": {"share": 1, "good": 0}, "many": {"share": 99, "good": 0}}
    for own in groups.values():
        own["temperature"] = 1
    spec = {"model": TABLE, "groups": groups, "real_share": 0.1, "seed": [*range(10)]}
    findings = local.launch(spec).runs["finding"]
    row = local.json("compare", "survival")[0]
    assert (row["n_kept"], row["median_lost_at"]) == (10, None)
    bounded = findings.str.contains("few has no sample (mass under 1.2%", regex=False)
    assert row["n_unsampled"] == bounded.sum() > 0


def test_the_scale_of_a_reward_changes_no_gain(local):
    a = np.random.default_rng(0).uniform(size=300)
    for name, scale in ("unit", 1), ("tens", 16):
        write_table("t.csv", {"a": (a * scale).tolist(), "b": (1 - a).tolist()})
        local.launch({"name": name, "model": TABLE, "groups": {"a": {}, "b": {}}, "rounds": 2})
        spec = recorded(name, [a, a[::-1]], b=[*(1 - a) * scale] * 2)
        local.launch(spec | {"name": name})
    query = """SELECT mass, forecast_mass FROM group_traces JOIN experiment_runs USING (run_id)
        JOIN retraining_runs USING (run_id) WHERE experiment = '{}'
        ORDER BY model_type, group_name, t"""
    unit, tens = (local.api.sql(query.format(name)).to_numpy() for name in ("unit", "tens"))
    np.testing.assert_allclose(unit, tens, atol=1e-9)


def test_a_basin_of_tied_ratings_holds_only_the_best(local):
    write_table("t.csv", {"niche": [5] * 8 + [1] * 92, "main": [1] * 8 + [5] * 92})
    groups = {"niche": {"share": 1}, "main": {"share": 99}}
    local.launch({"model": TABLE, "groups": groups, "rounds": 30, "seed": [0, 1, 2]})
    query = "SELECT max(forecast_mass) FROM group_traces WHERE group_name = 'niche' AND t = 0"
    assert local.value(query) == pytest.approx(0.08)
    assert [row["n_kept"] for row in local.json("compare", "survival")] == [0, 3]


def test_runs_of_a_corrected_table_take_the_place_of_the_old_ones(local):
    for b, seeds in ([0, 1, 2], [0, 1]), ([2, 1, 0], [5]):
        write_table("t.csv", {"a": [0, 1, 2], "b": b})
        spec = {"name": "r", "model": TABLE, "groups": {"a": {}, "b": {}}, "seed": seeds}
        runs = local.launch(spec).run_ids
    assert [row["run_id"] for row in local.rows("SELECT run_id FROM experiment_runs")] == runs


def test_runs_of_corrected_prompts_take_the_place_of_the_old_ones(local):
    save_tiny("model")
    spec = {"name": "r", "rounds": 0, "samples": 4}
    spec["groups"] = {"a": {"reward": {"type": "length", "target": 1}}}
    runs = []
    for file, prompt in ("p.csv", "Hullo"), ("de/p.csv", "Hallo"), ("p.csv", "Hello"):
        model = {"type": "transformers", "model": "model", "max_tokens": 2, "prompts": file}
        write(file, f"prompt\n{prompt}\n")
        runs += local.launch(spec | {"model": model}).run_ids
    assert {row["run_id"] for row in local.rows("SELECT run_id FROM experiment_runs")} == {
        *runs[1:]
    }


def test_a_mixture_that_cannot_fit_in_memory_is_refused(local, monkeypatch):
    spec = {"rounds": 1, "samples": 5_000_000, "model": {"type": "gaussian_mixture"}}
    spec["groups"] = {name: {"optimum": [n] * 1000} for n, name in enumerate("ab")}
    small = psutil.virtual_memory()._replace(total=39 * 10**9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: small)
    assert "would not fit in this machine's" in local.refused("launch", write("s.json", spec))
    assert local.count("runs") == 0


def test_an_upgrade_marks_the_runs_that_the_first_method_got_wrong(new_user):
    """The dump was written by the release of revision 0009, with an experiment for each case."""
    dumps.restore(new_user.url, "0009-retraining")
    (user := new_user)("db", "upgrade")
    query = """SELECT e.experiment, t.value FROM experiment_runs e
        LEFT JOIN run_tags t ON t.run_id = e.run_id AND t.key = 'outdated'"""
    reasons = {(row["experiment"], row["value"]) for row in user.rows(query)}
    expected = {
        "sound": None,
        "learns": None,
        "frozen": "without telling",
        "loops": "repeat one word",
        "restocked": "was called lost",
        "unlucky": "by chance",
        "ties": "Tied rewards",
        "mix": "mix of prompts",
        "real": "uptake is too low",
    }
    assert len(reasons) == len(expected)
    for name, reason in reasons:
        assert reason is None if expected[name] is None else expected[name] in reason
    counted = user.api.compare("survival", experiment=["sound", "frozen"])
    assert sorted(zip(counted["seeds"], counted["n_outdated"], strict=True))[::2] == [
        (0, 1),
        (2, 0),
    ]
    before = user.count("annotations")
    with Database(user.url) as db:
        backfill(db)
    assert user.count("annotations") == before


def test_the_samples_masses_and_means_of_an_earlier_release_are_verified(local):
    def verified():
        members = local.rows("SELECT run_id, experiment FROM experiment_runs")
        names = {row["run_id"]: row["experiment"] for row in members}
        return {names[r["run_id"]]: r for r in local.api.verify(mlflow="off").to_dict("records")}

    dumps.restore(local.url, "0009-retraining")
    local("db", "upgrade")
    found = verified()
    assert found.pop("mix")["result"] == "skipped"
    assert {name: row["result"] for name, row in found.items()} == dict.fromkeys(found, "confirmed")
    assert all("the audit, the uptake" in row["how"] for row in found.values())
    assert {name for name, row in found.items() if "masses" in row["how"]} == {"ties"}
    local.tamper("UPDATE retraining_trace SET mass = mass + 0.01 WHERE t = 1")
    assert {name for name, row in verified().items() if row["result"] != "differs"} == {
        "mix",
        "ties",
    }
    local.tamper("UPDATE retraining_trace SET mean_reward = mean_reward + 0.01 WHERE t = 1")
    assert verified()["ties"]["result"] == "differs"


@pytest.mark.parametrize(("sd", "temperature"), [(0.3, 1), (2, 4)])
def test_a_recorded_loop_is_held_to_its_own_picks_or_temperature(local, sd, temperature):
    rng, mean, rewards, picks = np.random.default_rng(0), 0, [], []
    for _ in range(4):  # a perfect learner
        rewards.append(x := rng.normal(mean, sd, 4000))
        picks += rng.multinomial(4000, softmax(x / temperature)).tolist()
        mean = x @ picks[-4000:] / 4000

    def uptake(group, **columns):
        spec = recorded("loop", rewards, **columns) | {"groups": {"a": group}}
        return local.launch(spec).runs.iloc[0][["uptake", "uptake_noise"]]

    for value, noise in uptake({}, times_picked=picks), uptake({"temperature": temperature}):
        assert abs(value - 1) < 1.96 * noise < 0.15
    assert uptake({}).isna().all()


def test_recorded_tables_of_one_name_in_two_folders_both_stay(local):
    runs = []
    for folder, last in ("one", 2), ("two", 3), ("one", 4):
        write(f"{folder}/samples.csv", f"round,a\n0,0\n0,1\n1,1\n1,{last}\n")
        model = {"type": "recorded", "path": f"{folder}/samples.csv"}
        runs += local.launch({"name": "r", "model": model, "groups": {"a": {}}}).run_ids
    assert {row["run_id"] for row in local.rows("SELECT run_id FROM experiment_runs")} == {
        *runs[1:]
    }
