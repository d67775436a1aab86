"""`compare remedies` on exact landscapes, samples, votes and retraining."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tests.support.user import PLATEAU, write, write_table
from tests.test_tutorials import follow

# Each group's favourite, and a compromise.
REWARDS = np.array([[2.0, -1.0, 1.0], [-1.0, 2.0, 1.0]])
GROUPS = {"many": {"share": 9}, "few": {"share": 1}}


def exact(name="x", rewards=REWARDS, **keys):
    path = write_table(f"{name}.csv", dict(zip(GROUPS, rewards, strict=True)))
    landscape = {"type": "table", "path": path}
    return {"name": name, "steps": 4, "landscape": landscape, "groups": GROUPS} | keys


def retraining(**keys):
    groups = {name: own | {"good": 0} for name, own in GROUPS.items()}
    spec = {"name": "r", "rounds": 5, "samples": 300, "seed": [0, 1, 2, 3, 4, 5], "model": PLATEAU}
    return spec | {"groups": groups} | keys


def said(user, *options):
    return " ".join(user("compare", "remedies", *options).output.split())


def by_setting(user, *options):
    return {row["setting"]: row for row in user.json("compare", "remedies", *options)}


def test_gains_and_kl_match_the_closed_form_in_one_unit_at_any_temperature(user):
    user.launch(exact(rule="mean", temperature=[1, 4]))
    for step, options in (4, ()), (2, ("--step", "2")):
        rows = user.json("compare", "remedies", *options)
        assert [(row["temperature"], row["step"]) for row in rows] == [(1, step), (4, step)]
        for row in rows:
            p = np.exp(step * ([0.9, 0.1] @ REWARDS) / row["temperature"])
            p /= p.sum()
            gains = REWARDS @ (p - 1 / 3) / REWARDS.std(axis=1)
            assert [row["gain_many"], row["gain_few"]] == pytest.approx(gains)
            assert row["weighted_gain"] == pytest.approx(gains @ [0.9, 0.1])
            assert row["kl_from_start"] == pytest.approx(p @ np.log(3 * p))
        assert rows[1]["worst_difference"] == pytest.approx(
            rows[1]["gain_few"] - rows[0]["gain_few"]
        )


def test_a_penalty_that_only_slows_the_model_is_said_to_move_less(local):
    local.launch(exact(rule="mean", kl=[0, 1]))
    words = said(local)
    assert "help for the worst-off group is from kl = 1" in words
    assert "moves the model less" in words and "moving less" in words
    assert "does not come from moving less" not in words
    assert "would do as well without any retraining" in words


def test_a_rule_that_changes_the_direction_helps_at_equal_kl_and_its_cost_is_named(local):
    launched = local("launch", write("s.json", exact(rule=["maxmin", "own"])), "--mlflow", "off")
    assert "compare remedies --experiment x" in launched.output
    rows, words = by_setting(local), said(local, "--plot", "r.png")
    assert [row["verdict"] for row in rows.values()] == ["baseline", "better"]
    cost = rows["rule = maxmin"]["gain_many"] - rows["rule = own"]["gain_many"]
    assert cost < 0 and f"The change is {cost:.3f} for many" in words
    assert "the help does not come from moving less alone" in words
    _, picture = local.api.plot("remedies")
    drawn = {line.get_label(): line.get_xydata().tolist() for line in picture.axes[0].lines}
    for label, row in rows.items():
        assert drawn[label] == [[row["kl_from_start"], row["worst_gain"]]]
    assert "What helps the worst-off group" in Path(local.api.report()).read_text()


def test_the_baseline_is_chosen_by_values_or_by_run(local):
    local.launch(exact(rule=["mean", "own"], kl=[0.5, 0]))
    rows = by_setting(local)
    assert next(iter(rows)) == "rule = own, kl = 0"
    wanted = "rule = mean, kl = 0.5"
    for typed in wanted, "Mean,kl=.5", rows[wanted]["run_id"][:8]:
        assert by_setting(local, "--baseline", typed)[wanted]["verdict"] == "baseline"
    assert by_setting(local, "--baseline", "mean")["rule = mean, kl = 0"]["verdict"] == "baseline"
    assert "none of these settings" in local.refused("compare", "remedies", "--baseline", "nash")
    assert local.api.report(baseline="a model of another comparison")


def test_only_settings_on_the_same_data_are_compared(local):
    local.launch(exact(rule="own"))
    local.launch(exact("y", 2 * REWARDS, rule="mean"))
    local.launch({"q": 0.3, "steps": 2, "landscape": PLATEAU | {"delta1": [2, 3]}})
    assert "No sweeps on one set of data and groups" in said(local)
    local.launch(exact(rule="mean", steps=2))
    assert [(row["rule"], row["step"]) for row in by_setting(local).values()] == [
        ("own", 2),
        ("mean", 2),
    ]
    assert "1 setting that did not reach, support or record step 3" in said(local, "--step", "3")


def test_a_break_even_share_is_found_as_typed_or_said_not_to_be_reached(local):
    # In one step of `mean` on two opposed outputs, the sign of a gain follows the larger share.
    groups = {"many": {"share": 9}, "few": {"share": [1, 8, 10, 20]}}
    local.launch(exact(rewards=REWARDS[:, :2], rule="mean", steps=1, groups=groups))
    rows = local.json("compare", "remedies", "--table", "break_even")
    assert [(r["key"], r["group_name"], r["rises"], r["ci_low"], r["ci_high"]) for r in rows] == [
        ("groups.few.share", "many", False, 8, 10),
        ("groups.few.share", "few", True, 8, 10),
    ]
    assert [row["break_even"] for row in rows] == pytest.approx([9, 9], abs=0.05)
    assert "zero at about few.share = 9 (interval: 8 to 10). That is 50% of the" in said(local)
    assert "does not reach any break-even value" in said(local, "--where", "q > 0.5")


def test_retraining_is_paired_by_seed_without_the_failed_audits(user):
    user.launch(retraining(real_share=[0, 0.3]))
    lost = user.value("SELECT run_id FROM retraining_runs WHERE seed = 2 AND real_share > 0")
    key = f"run_key = (SELECT run_key FROM run WHERE run_id = '{lost}')"
    user.tamper(f"UPDATE run SET audit_ok = false WHERE {key}")
    user.tamper(f"UPDATE verdict SET ok = false WHERE {key}")
    gains = user.api.sql(
        "SELECT seed, real_share, gain_final FROM retraining_runs JOIN group_results "
        "USING (run_id) WHERE group_name = 'few' AND seed <> 2"
    ).pivot(index="seed", columns="real_share", values="gain_final")
    change = gains[0.3] - gains[0]
    *_, row = user.json("compare", "remedies", "--table", "differences")
    assert (row["seeds"], row["difference"]) == (5, pytest.approx(change.mean()))
    half = row["difference_high"] - row["difference"]
    assert half >= stats.sem(change) * stats.t.ppf(1 - 0.05 / 4, 4) - 1e-9
    assert row["verdict"] == "better"
    words = said(user, "--plot", "r.png")
    assert "leaves out 1 run with a failed audit" in words and "paired over the same seeds" in words


def test_one_seed_tells_nothing(local):
    local.launch(retraining(real_share=[0, 0.3], seed=0))
    words = said(local, "--plot", "r.png")
    assert "The data cannot tell" in words and "needs 3 seeds in common" in words


def test_survival_gives_the_samples_that_keep_a_group(local):
    seeds, model = {"from": 0, "to": 99, "count": 100}, PLATEAU | {"delta2": 3}
    local.launch(retraining(samples=[10, 1000], rounds=20, seed=seeds, model=model), workers=1)
    many, few = local.json("compare", "survival", "--table", "break_even")
    assert (few["outcome"], few["ci_low"], few["ci_high"]) == ("crosses", 10, 1000)
    assert many["break_even"] is None
    words = " ".join(local("compare", "survival").output.split())
    assert "chance of being kept for few rises above 0.95 at about samples" in words


def test_the_guide_quotes_what_its_example_prints(local, mlflow):
    ((rows, printed),) = follow(local, "remedies.md")
    assert [row for row in rows if " ".join(row) not in printed] == []
    assert "Held-out gains" in printed
    held_out = local.rows(
        "SELECT rule, gain, ci_low FROM held_out_gains JOIN landscape_runs USING (run_id) "
        "WHERE t = 3 AND group_name = 'accept_result' ORDER BY rule"
    )
    rows = local.json("compare", "remedies", "--table", "differences")
    assert sorted((r["rule"], r["gain"], r["gain_low"]) for r in rows[1::2]) == [
        (r["rule"], r["gain"], pytest.approx(r["ci_low"])) for r in held_out
    ]


def test_a_samples_paired_difference_is_tighter_than_its_gains(user):
    a, b = np.random.default_rng(0).normal(size=(2, 1000)).round(3)
    user.launch(exact(rewards=[a, b - a], steps=1, temperature=3, real_share=[0, 0.1]))
    *_, row = user.json("compare", "remedies", "--table", "differences")
    assert row["difference_high"] - row["difference_low"] < row["gain_high"] - row["gain_low"]
    stored = user.rows("SELECT kl_from_start FROM step_divergences WHERE t = 1 ORDER BY 1 DESC")
    assert [{"kl_from_start": r["kl_from_start"]} for r in by_setting(user).values()] == stored
    assert "paired over the same rows" in said(user)
