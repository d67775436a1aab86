"""Retraining runs on tables, mixtures and recorded samples."""

import json

import numpy as np
import pytest
from scipy.stats import binom, binomtest

from tests.execution.test_cluster import dask
from tests.support.servers import free_port
from tests.support.user import DATA, PLATEAU, User, write, write_table
from tracker.engine.seeds import share_interval
from tracker.kinds.retraining.summary.findings import mass_bound

CASES = json.loads((DATA / "groups.json").read_text())["survival"]


def small(**keys):
    groups = {"few": {"share": 1, "good": 0}, "many": {"share": 4, "good": 0}}
    return {"name": "r", "rounds": 8, "samples": 30, "model": PLATEAU, "groups": groups} | keys


def mixture(**keys):
    groups = {"a": {"optimum": [2, 0, 0]}, "b": {"optimum": [-2, 0, 1]}}
    return (
        small(
            model={"type": "gaussian_mixture", "components": 2},
            groups=groups,
            samples=400,
            rounds=4,
        )
        | keys
    )


def words(result):
    return " ".join(result.output.split())


@pytest.mark.slow("case2")
@pytest.mark.parametrize("case", CASES)
def test_the_reference_chances_of_keeping_both_groups(local, case):
    write_table("table.csv", case["table"])
    seeds = 300 if "k" in case["spec"] else 1500
    local.launch(case["spec"] | {"seed": {"from": 0, "to": seeds - 1, "count": seeds}}, workers=1)
    rows = local.json("compare", "survival")
    assert rows[0]["seeds"] == seeds
    sampled = rows[0]["n_all_kept"] - sum(row["n_unsampled"] for row in rows)
    assert binomtest(sampled, seeds, case["both_kept"]).pvalue > 0.005


@pytest.mark.parametrize("n", [1, 3, 5, 20, 200])
def test_the_chance_of_survival_and_an_unsampled_mass_are_covered(n):
    kept, chances = np.arange(n + 1), np.linspace(0.001, 0.999, 500)[:, None]
    low, high = np.array([share_interval(each, n) for each in kept]).T
    assert (low[n // 2], high[n // 2]) == pytest.approx(tuple(binomtest(n // 2, n).proportion_ci()))
    covered = binom.pmf(kept, n, chances) * ((low <= chances) & (chances <= high))
    assert covered.sum(axis=1).min() >= 0.95
    assert binom.pmf(0, n, mass_bound(n)) == pytest.approx(0.05)


def test_survival_and_forecast_agree_with_the_views(user):
    user.launch(small(samples=[10, 2000], seed=[0, 1, 2, 3, 4]))
    assert user.value("SELECT count(DISTINCT replicate_id) FROM retraining_runs") == 2
    mine = "JOIN retraining_runs USING (run_id) WHERE group_name = 'few' AND samples = 10"
    results = user.rows(f"SELECT * FROM group_results {mine}")
    row, _, large, _ = user.json("compare", "survival", "--plot", "s.png")
    lost = [each["lost_at"] for each in results if not each["kept"]]
    assert lost and (row["samples"], row["n_kept"], row["median_lost_at"]) == (
        10,
        5 - len(lost),
        np.median(lost),
    )
    assert (large["chance_kept"], large["n_forecast_kept"]) == (1, 5)
    assert "although the landscape keeps it" in words(user("compare", "survival"))

    traces = user.rows(
        f"SELECT t, mass, forecast_mass, one_step_mass FROM group_traces {mine} AND t = 2"
    )
    (found,) = (
        r
        for r in user.json("compare", "forecast", "--plot", "f.png")
        if (r["group_name"], r["t"]) == ("few", 2) and "=10 " in r["name"]
    )
    for key in "mass", "forecast_mass", "one_step_mass":
        assert found[key] == pytest.approx(np.mean([each[key] for each in traces]))
    assert found["mass_greatest"] == max(each["mass"] for each in traces)
    assert user.count("group_traces WHERE t = 0 AND one_step_mass IS NOT NULL") == 0
    assert len(user.json("compare", "groups")) == 20


def test_the_forecast_is_the_landscapes_trace(local):
    spec = small(real_share=0.1, k=3)
    local.launch(spec)
    local.launch(
        {"steps": 8, "landscape": PLATEAU}
        | {key: spec[key] for key in ("groups", "real_share", "k")}
    )
    query = "SELECT * FROM group_traces WHERE forecast_mass IS {} NULL ORDER BY t, group_name"
    for ours, right in zip(*(local.rows(query.format(x)) for x in ("NOT", "")), strict=True):
        assert (ours["forecast_mass"], ours["forecast_mean"]) == pytest.approx(
            (right["mass"], right["mean_reward"])
        )


def test_runs_verify_merge_launch_again_and_reach_mlflow(user, mlflow):
    write_table("t.csv", {"few": [0, -1, -2], "many": [-2, -1, 0]})
    specs = (
        small(model={"type": "table", "path": "t.csv"}),
        mixture(real_share=0.1, data="accumulate"),
    )
    other = User("other.db")
    for spec in specs:
        (run,) = user.launch(spec, mlflow="auto").run_ids
        other.launch(spec)
        assert user.api.launch(from_run=run, mlflow="off").run_ids == [run]
        assert "One seed is an anecdote" in words(user("show", run))
    assert set(user.api.verify(mlflow="off")["result"]) == {"confirmed"}
    merged = user.api.pull("other.db")
    assert (merged["runs"], merged["aliases"], merged["conflicts"]) == (0, 2, 0)
    mirrored = mlflow.search_runs(
        [mlflow.get_experiment_by_name("r").experiment_id], "params.model_type = 'table'"
    )[0]
    assert len(mlflow.get_metric_history(mirrored.info.run_id, "forecast.ideal.mass.few")) == 9
    user.tamper("UPDATE retraining_trace SET mass = 0.123 WHERE t = 3")
    assert set(user.api.verify(mlflow="off")["result"]) == {"differs"}


def test_a_mixture_takes_up_what_is_picked_and_workers_change_nothing(local):
    local.launch(mixture(seed=[0, 1]), workers=2)
    assert all(
        0.8 < row["uptake"] < 1.2 and row["audit_ok"]
        for row in local.rows("SELECT * FROM retraining_runs")
    )
    assert set(local.api.verify(mlflow="off")["result"]) == {"confirmed"}


def test_an_infinite_or_constant_reward_fails_the_audit(local):
    for few in [0, "-inf"], [1, 1]:
        write_table("t.csv", {"few": few, "many": [-2, 0]})
        (row,) = local.launch(small(model={"type": "table", "path": "t.csv"})).runs.to_dict(
            "records"
        )
        assert (row["audit_ok"], row["failed_clauses"]) == (False, "rewards_finite_and_varied")
        assert "audit fails" in words(local("show", row["run_id"]))
    local("report")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"q": 0.5}, "[groups] in place of q"),
        ({"groups": {"a": {"eps": 1}, "b": {}}}, "by `good` or `top`"),
        ({"model": {"type": "gaussian_mixture"}}, "'groups.few.optimum' is missing"),
        ({"model": {"type": "tabel"}}, "Did you mean 'table'?"),
        ({"model": {"type": "table", "path": "t.csv"}}, "groups.many.column names the column"),
        ({"model": PLATEAU | {"rounds": 3}}, "'rounds' belongs at the top"),
        ({"instrument": "everyday-values"}, "only a language model"),
        ({"model": {"type": "recorded", "path": "gap.csv"}}, "no samples of round 1"),
    ],
)
def test_bad_specs_get_one_message(local, keys, message):
    write("t.csv", "few\n1\n")
    write("gap.csv", "round,few,many\n0,1,2\n2,1,2\n")
    assert message in local.refused("launch", write("bad.json", small(**keys)))


def test_picks_follow_samples_when_a_run_is_launched_again(local):
    for keys, picks in ({}, 1000), ({"picks": 7}, 7):
        (run,) = local.launch(small(**keys)).run_ids
        again = local.api.launch(from_run=run, set={"samples": 1000}, mlflow="off").run_ids
        assert again == local.launch(small(samples=1000, picks=picks)).run_ids


def test_runs_under_corrected_names_take_the_place_of_the_old_ones(local):
    local.launch(small(seed=[0, 1, 7]))
    swapped = {"many": {"share": 1, "good": 0}, "few": {"share": 4, "good": 0}}
    assert local.launch(small(groups=swapped, seed=[0, 1])).computed == 2
    rows = local.api.compare("survival", experiment="r").query("group_name == 'few'")
    assert rows[["share", "seeds"]].values.tolist() == [[0.8, 2]]


def test_a_shown_spec_keeps_the_groups_names(local):
    (run,) = local.launch(small()).run_ids
    local.launch(local.api.show(run)["spec"] | {"seed": [0, 1]})
    assert [(r["group_name"], r["seeds"]) for r in local.json("compare", "survival")] == [
        ("few", 2),
        ("many", 2),
    ]


def test_the_forecast_ignores_shares_that_the_run_never_reaches(local):
    spec = small(samples=2000)
    spec["groups"]["few"]["schedule"] = {"50": 0}
    local.launch(spec)
    assert local.count("group_results WHERE forecast_kept") == 2


def test_a_recorded_table_is_one_run_and_its_oddities_are_told(local):
    rows = [f"{t},{'pq'[n % 2 * (t < 1)]},{n},{'' if t else 1}" for t in (0, 1) for n in range(8)]
    write("r.csv", "\n".join(["round,prompt,a,times_picked", *rows]))
    spec = {"model": {"type": "recorded", "path": "r.csv"}, "groups": {"a": {}}, "seed": [0, 1, 2]}
    said = words(local("launch", write("s.json", spec), "--mlflow", "off"))
    assert "round 1 has 1 of the first round's 2 prompts" in said and "nothing left to draw" in said
    assert local.count("retraining_runs") == 1
    write("r.csv", "round,a,times_picked\n0,1,\n1,2,\n")
    assert "an empty cell is not a whole number" in local.refused("launch", "s.json")


def test_a_stored_tables_columns_may_be_named_like_its_roles(local):
    write("t.csv", "r1,r2,r3\n1,10,100\n2,20,200\n")
    spec = small(model={"type": "table", "path": "t.csv"}, groups={"r2": {}, "r3": {}})
    runs = local.launch(spec).run_ids
    stored = {"type": "table", "data": local.value("SELECT table_id FROM landscape_tables")}
    assert local.launch(spec | {"model": stored}).run_ids == runs
    assert local.api.launch(from_run=runs[0], mlflow="off").run_ids == runs


def test_seeds_go_to_a_cluster(local, tmp_path):
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    with (
        dask(tmp_path, "scheduler", "--port", str(port)),
        dask(tmp_path, "worker", address, "--no-nanny"),
    ):
        assert local.launch(small(seed=[0, 1, 2]), scheduler=address).computed == 3
    assert list(local.api.verify(mlflow="off")["result"]) == ["confirmed"] * 3
    header = local("runs").stdout.splitlines()[0].split()
    assert len(header) == len(set(header))
