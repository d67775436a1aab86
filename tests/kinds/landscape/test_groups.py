"""Landscapes with any groups, as users launch them and read them back."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support import dumps
from tests.support.user import DATA, PLATEAU, User, plateau, write, write_table

CASES = json.loads((DATA / "groups.json").read_text())["cases"]
THREE = CASES[0]


def three(**keys):
    write_table("table.csv", THREE["table"])
    return THREE["spec"] | {"name": "three"} | keys


def sample(rows=400, prompts=0, **keys):
    rng = np.random.default_rng(0)
    columns = dict(zip(("kind", "brief"), rng.normal(size=(2, rows)).round(3), strict=True))
    columns |= {"reply": [f"=<b>text {n}" for n in range(rows)]}
    table = {"type": "table", "path": "s.csv", "text_column": "reply"}
    if prompts:
        columns["Prompt"] = [f"p{n % prompts}" for n in range(rows)]
        table["prompt_column"] = "prompt"
    write_table("s.csv", columns)
    groups = {"kind": {"share": 3}, "brief": {"share": 2}}
    return {"name": "s", "steps": 30, "temperature": 2, "landscape": table, "groups": groups} | keys


def sample_of_two():
    """A sample in the paper's setting."""
    spec = sample(q=0.6)
    del spec["groups"]
    return spec | {"landscape": spec["landscape"] | {"r1_column": "kind", "r2_column": "brief"}}


def words(result):
    return " ".join(result.output.split())


def test_every_reference_case(user):
    for case in CASES:
        write_table("table.csv", case["table"])
        (run,) = user.launch(case["spec"]).run_ids
        rows = user.rows(f"SELECT * FROM group_results WHERE run_id = '{run}' ORDER BY position")
        assert [row["group_name"] for row in rows] == list(case["group_results"])
        for row, right in zip(rows, case["group_results"].values(), strict=True):
            found = {key: row[key] for key in right}
            assert found == pytest.approx(right, rel=1e-9, abs=1e-9), case["name"]
            last = f"run_id = '{run}' AND group_name = '{row['group_name']}' ORDER BY t DESC"
            step = user.rows(f"SELECT * FROM group_traces WHERE {last}")[0]
            assert (step["mass"], step["mean_reward"]) == (row["mass_final"], row["mean_final"])
    assert set(user.api.verify()["result"]) == {"confirmed"}


def test_two_plain_groups_are_the_run_with_q_and_their_names(user):
    grid = {"type": "quadratic", "n": 101}
    named = {"x": {"share": 3, "optimum": -2}, "y": {"share": 7, "optimum": 2}}
    first = user.launch({"steps": 5, "temperature": 2, "landscape": grid, "groups": named})
    with_q = {"steps": 5, "temperature": 2, "landscape": grid | {"d": 4}, "q": 0.3}
    again = user.launch(with_q | {"group_names": {"r1": "x", "r2": "y"}})
    assert again.run_ids == first.run_ids and again.computed == 0
    assert user.count("group_trace") == 0 and user.count("claim_verdicts") == 3
    trace = user.rows("SELECT * FROM trace_rows ORDER BY t")
    assert user.rows(
        "SELECT run_id, group_name, t, mass, mean_reward, var_reward FROM group_traces "
        "WHERE group_name = 'y' ORDER BY t"
    ) == [
        {"run_id": row["run_id"], "group_name": "y", "t": row["t"], "mass": row["b_t"]}
        | {"mean_reward": 2 * row["mean_r2"], "var_reward": 4 * row["var_r2"]}
        for row in trace
    ]
    both = {"r1": {"share": 2}, "r2": {"share": 3}}
    with_real = user.launch(plateau(real_share=0.1)).run_ids
    spec = {"steps": 20, "real_share": 0.1, "landscape": PLATEAU, "groups": both}
    assert user.launch(spec).run_ids == with_real


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"groups": {"a": {"share": 0}, "b": {"share": 0}}}, "shares are all zero"),
        ({"groups": {"a": {"schedule": {"4": 0}}}}, "all zero from step 4 on"),
        ({"groups": {"a": {}, "helpful": {}}}, "no column 'helpful'"),
        ({"q": 0.5}, "give q or [groups], not both"),
        ({"choice": "best"}, "needs a finite k"),
        ({"groups": {"a": {"good": 0, "top": 0.1}}}, "good and top each define its basin"),
        ({"groups": {"a": {"k": 3}}}, "'k' belongs at the top"),
        ({"groups": {"a": {"shre": 3}}}, "Did you mean 'share'?"),
        ({"groups": ["a", "b"]}, "a table for each group"),
        ({"landscape": PLATEAU}, "has two rewards, and [groups] has 3"),
        ({"landscape": {"type": "quadratic"}}, "'groups.a.optimum' is missing"),
    ],
)
def test_bad_groups_get_one_message(local, keys, message):
    assert message in local.refused("launch", write("bad.json", three(**keys)))
    assert local.count("runs") == 0


def test_what_is_not_used_or_out_of_scale_is_said(local):
    write("t.csv", "a,b\n0,0\n1,-9\n2,-20\n")
    groups = {"a": {"optimum": 1, "schedule": {"50": 2}}, "b": {}}
    spec = {"steps": 5, "audit_form": "main", "landscape": {"type": "table", "path": "t.csv"}}
    said = words(local("launch", write("s.json", spec | {"groups": groups}), "--mlflow", "off"))
    for part in (
        "the reward of 'b' varies 10 times as much as that of 'a'",
        "groups.a.optimum has no effect",
        "audit_form has no effect",
        "changes the share at step 50",
    ):
        assert part in said


def test_a_pair_of_coordinates_is_one_optimum_and_a_nested_list_sweeps(local):
    groups = {"a": {"optimum": [[1, 1], [2, 0]]}, "count": {"optimum": [-1, 0]}}
    grid = {"type": "quadratic", "dim": 2, "n": 21, "half_width": 5.25}
    runs = local.launch(
        {
            "steps": 60,
            "landscape": grid,
            "groups": groups | {"count": {"share": 0, "optimum": [-1, 0]}},
        }
    ).run_ids
    peaks = [local.api.distribution(run).nlargest(1, "mass").iloc[0] for run in runs]
    assert [(peak.x, peak.y) for peak in peaks] == [(1, 1), (2, 0)]
    assert local.count("grid_levels") == 6


def test_a_run_launches_again_under_its_names_without_its_file(local):
    groups = {
        "a": {"share": 1, "top": 0.3},
        "b": {"share": 1},
        "c": {"share": 1, "schedule": {"3": 5}},
    }
    (run,) = local.launch(three(groups=groups)).run_ids
    local("show", run, "--spec", "--output", "again.toml")
    wanted = three(groups=groups | {"b": {"share": 2}})
    identity = local.json("launch", write("wanted.json", wanted), "--dry-run")[0]["identity"]
    Path("table.csv").unlink()
    assert local.launch("again.toml").run_ids == [run]
    assert (
        local.json("launch", "--from", run, "--set", "groups.b.share=2", "--dry-run")[0]["identity"]
        == identity
    )


def test_a_sample_says_what_it_supports_and_never_for_ever(user):
    said = words(user("launch", write("s.json", sample()), "--mlflow", "off"))
    (row,) = user.rows("SELECT * FROM landscape_runs")
    assert 0 < row["horizon"] < 30 and row["effective_rows"] < 5
    assert user.value("SELECT max(t) FROM supported_gains") == row["horizon"]
    shown = words(user("show", row["run_id"]))
    for text in said, shown:
        assert f"y step {row['horizon']}, the sample's horizon, kind is better off (+" in text
        assert "for ever" not in text
    assert "a property of these 400 rows" in shown and "limit" not in said

    masses = [user.api.distribution(row["run_id"], t) for t in range(row["horizon"])]
    rewards = [masses[0][f"reward_{name}"] for name in ("kind", "brief")]
    chosen = [(d.mass * np.exp(r / 2 / r.std(ddof=0))).to_numpy() for d in masses for r in rewards]
    assert min(x.sum() ** 2 / (x @ x) for x in chosen) >= 100

    spec = sample()
    user.launch(spec | {"landscape": spec["landscape"] | {"sample": False}})
    assert user.count("landscape_runs WHERE horizon IS NULL AND NOT sample") == 1


def test_many_prompts_with_few_replies_get_corrected_gains_that_can_be_paired(user):
    said = words(user("launch", write("s.json", sample(prompts=50)), "--mlflow", "off"))
    assert "corrected for the small number of replies to each prompt" in said
    gains = user.rows("SELECT * FROM supported_gains")
    assert {1, 2} <= {row["t"] for row in gains}
    assert all(row["ci_low"] < row["gain"] < row["ci_high"] and row["bias"] > 0 for row in gains)
    assert user.count("gain_replicates") == 40 * len(gains)
    assert user.count("step_divergences WHERE kl_from_start > 0") == len(gains) / 2
    assert set(user.api.verify()["result"]) == {"confirmed"}


def test_few_prompts_do_not_make_up_for_few_replies(local):
    said = words(local("launch", write("s.json", sample(prompts=10)), "--mlflow", "off"))
    assert "choosing once among these very replies" in said and "replies to each prompt" in said
    assert local.rows("SELECT t, ci_low FROM supported_gains") == [{"t": 1, "ci_low": None}] * 2
    assert local.value("SELECT rows_needed FROM landscape_runs") > 100


def test_texts_come_from_the_database_alone_and_travel_with_it(user):
    (run,) = user.launch(sample(prompts=2)).run_ids
    Path("s.csv").unlink()
    user("push", "other.db")
    other = User("other.db")
    heaviest = other.api.distribution(run).nlargest(1, "mass").iloc[0]
    (top,) = other.rows("SELECT * FROM landscape_texts WHERE rank = 1")
    assert (top["text"], top["prompt"]) == (heaviest.text, heaviest.prompt)
    assert heaviest.text == f"=<b>text {heaviest.atom}" and top["mass_start"] == pytest.approx(
        1 / 400
    )
    assert heaviest.text in other("show", run, "--distribution", "--limit", "3").stdout
    other("report", "--output", "r.html")
    assert f"=&lt;b&gt;text {heaviest.atom}" in Path("r.html").read_text()
    assert set(other.api.verify()["result"]) == {"confirmed"}


def test_stored_runs_gain_the_check_and_no_verdicts(user, new_database):
    """The run is stripped of what revision 0006 adds, as an upgrade would find it."""
    user.launch(sample_of_two())
    views = ("landscape_runs", "group_results", "supported_gains", "audit_verdicts")
    before = {view: user.rows(f"SELECT * FROM {view} ORDER BY 2, 3") for view in views}
    user.tamper("DELETE FROM gain_interval")
    user.tamper("DELETE FROM run_result")
    user.tamper("UPDATE group_result SET gain_final = NULL, gain_limit = NULL, kept = NULL")
    user.tamper("UPDATE landscape_run SET sample = NULL, horizon = NULL, stability = NULL")
    assert "`tracker db upgrade` adds them" in words(
        user("show", before["group_results"][0]["run_id"])
    )
    user("db", "upgrade")
    assert before == {view: user.rows(f"SELECT * FROM {view} ORDER BY 2, 3") for view in views}


def test_the_runs_of_a_release_appear_in_the_group_views(new_user):
    dumps.restore(new_user.url, "0002")
    new_user("db", "upgrade")
    runs = new_user.count("landscape_runs")
    assert (
        new_user.count("group_results WHERE gain_final IS NOT NULL AND kept IS NOT NULL")
        == 2 * runs
    )
    assert new_user.count("group_results WHERE gain_limit IS NOT NULL") == 2 * new_user.count(
        "landscape_runs WHERE k IS NULL"
    )
    assert new_user.count("group_traces") == 2 * 4 * runs > 0


def test_comparisons_keep_old_and_new_settings_apart(user):
    user.launch(plateau(q=[0.02, 0.4]))
    alone = {name: user.json("compare", name) for name in ("q-windows", "rho")}
    windows = user.rows("SELECT * FROM q_windows")
    user.launch(plateau(q=[0.02, 0.4], real_share=0.1))
    assert windows == user.rows("SELECT * FROM q_windows")
    for name, rows in alone.items():
        assert user.json("compare", name) == rows
        assert "leaves out 2 runs beyond the paper's setting" in words(user("compare", name))
    rows = user.json("compare", "groups", "--against", "real_share")
    first = [
        (r["groups.r1.share"], r["real_share"], r["kept"]) for r in rows if r["group_name"] == "r1"
    ]
    assert first == [(0.02, 0, False), (0.02, 0.1, True), (0.4, 0, True), (0.4, 0.1, True)]
    assert "Did you mean 'real_share'?" in user.refused(
        "compare", "groups", "--against", "realshare"
    )


def test_three_groups_are_drawn_on_a_triangle(local):
    local.launch(three(groups={"a": {"share": [1, 30]}, "b": {"share": [1, 30]}, "c": {}}))
    said = words(local("compare", "groups", "--plot", "g.png"))
    assert (
        "every group keeps mass in "
        f"{local.count('landscape_runs WHERE outcome = ' + repr('all_kept'))} of 4 runs" in said
    )
    triangle, steps = local.api.plot("groups")
    assert sum(len(points.get_offsets()) for points in triangle.axes[0].collections) == 4
    assert len(steps.axes[0].lines) == 3 and Path("g-steps.png").exists()
