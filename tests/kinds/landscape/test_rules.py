"""The keys `rule` and `kl`, from a spec to what SQL returns."""

import json

import numpy as np
import pytest
from scipy.special import softmax

from tests.support.user import DATA, plateau, write, write_table
from tracker.engine.groups import maxmin, params

CASES = json.loads((DATA / "remedies.json").read_text())["cases"]
RULES = list(params.RULES)
TABLE = {"a": [0, -3, -2.5, -0.9], "b": [-2, 0, -3, -1.1], "p0": [1, 1, 2, 3]}


def on_table(table=TABLE, shares=(0.6, 0.4), **keys):
    landscape = {"type": "table", "path": write_table("t.csv", table)}
    groups = {name: {"share": share} for name, share in zip("ab", shares, strict=True)}
    return {"landscape": landscape, "groups": groups, "steps": 6} | keys


def case_name(case):
    return " ".join(str(case["spec"].get(key, 0)) for key in ("rule", "kl", "real_share"))


@pytest.mark.parametrize("case", CASES, ids=case_name)
def test_a_reference_case_is_reproduced(local, case):
    write_table("table.csv", case["table"])
    local.launch(case["spec"])
    found = {
        row["group_name"]: row["mean_final"] for row in local.rows("SELECT * FROM group_results")
    }
    right = {name: each["mean_final"] for name, each in case["group_results"].items()}
    assert found == pytest.approx(right, abs=1e-7)
    (run,) = local.rows("SELECT rule, kl, audit_ok FROM landscape_runs")
    assert run == {"rule": case["spec"]["rule"], "kl": case["spec"].get("kl", 0), "audit_ok": True}


def test_pooled_rewards_pass_over_the_majoritys_favourite_and_nash_ends_there(local):
    table = {"a": [0, -1000, -2000], "b": [-2000, 0, -1000]}
    pooled, nash = (
        local.api.distribution(local.launch(on_table(table, rule=rule, steps=steps)).run_ids[0])
        for rule, steps in (("pooled", 1), ("nash", 200))
    )
    rho = np.log(pooled["mass"])
    assert list(rho - rho.mean()) == pytest.approx([0.312, 0.617, -0.929], abs=5e-4)
    assert list(nash["mass"]) == pytest.approx([1, 0, 0], abs=1e-9)


def test_one_group_under_a_penalty_ends_at_the_optimum_of_rlhf(local):
    local.launch(on_table(shares=(1, 0), rule=RULES[:4], kl=0.5, steps=100))
    p = softmax(np.log(TABLE["p0"]) + np.array(TABLE["a"]) / 0.5)
    rows = local.rows("SELECT * FROM group_results WHERE group_name = 'b'")
    assert len(rows) == 4
    for row in rows:
        assert row["mean_final"] == pytest.approx(p @ TABLE["b"], abs=1e-9)
        assert row["gain_limit"] == pytest.approx(row["gain_final"], abs=1e-9)
        assert row["mass_limit"] == pytest.approx(p[1], abs=1e-12)


def test_no_limit_is_given_where_none_is_known(local):
    local.launch(on_table(rule=RULES, kl=[0, 0.5], real_share=[0, 0.1]))
    rows = local.rows("SELECT * FROM landscape_runs")
    known = {(r["rule"], r["kl"], r["real_share"]) for r in rows if r["m_limit"] is not None}
    assert len(rows) == 20
    assert known == {
        ("own", 0, 0),
        ("own", 0, 0.1),
        ("mean", 0, 0),
        ("mean", 0, 0.1),
        ("mean", 0.5, 0),
    }


def test_the_defaults_change_no_identity_and_other_values_are_in_the_name(local):
    (plain,) = local.launch(plateau()).run_ids
    found = local.launch(plateau(rule=["own", "Mean"], kl=[0, 0.5]))
    assert found.run_ids[0] == plain and found.computed == 3
    assert "rule=mean kl=0.5" in found.runs["name"][3]
    assert set(local.api.verify(mlflow="off")["result"]) == {"confirmed"}


def test_the_papers_claims_are_not_judged_under_another_rule_or_a_penalty(local):
    local.launch(plateau(rule="mean")), local.launch(plateau(kl=0.1, k=2, real_share=0.8))
    assert {row["status"] for row in local.rows("SELECT * FROM claim_verdicts")} == {
        "not_applicable"
    }


def test_a_solver_that_does_not_converge_fails_the_audit(local, monkeypatch):
    monkeypatch.setattr(maxmin, "maxmin_weights", lambda *given: (given[-1], 0.01))
    (run,) = local.launch(on_table(rule="maxmin")).run_ids
    (failed,) = local.rows("SELECT * FROM audit_verdicts WHERE NOT ok")
    assert (failed["clause"], failed["evidence"]["error"]) == ("solver_converged", 0.01)
    assert "did not converge" in " ".join(local("show", run).stdout.split())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"rule": "minmax"}, "rule = 'minmax' is unknown"),
        ({"kl": -0.1}, "kl"),
        ({"rule": "mean", "choice": "best"}, "needs a finite k"),
        ({"groups": {"a": {"rule": "mean"}}}, "belongs at the top"),
    ],
)
def test_bad_keys_are_refused_by_name(local, keys, words):
    assert words in local.refused("launch", write("s.json", on_table(**keys)))


def test_the_limit_on_pairs_counts_within_prompts(local, monkeypatch):
    monkeypatch.setenv("TRACKER_MAX_PAIRS", "9")
    for rule in "pooled", "nash":
        message = local.refused("launch", write("s.json", on_table(rule=["own", rule])))
        assert rule in message and "TRACKER_MAX_PAIRS" in message
    assert local.count("runs") == 0
    assert local.launch(on_table(rule="maxmin")).computed == 1
    assert local.launch(on_table(TABLE | {"prompt": "xxyy"}, rule="pooled")).computed == 1
    uneven = on_table(TABLE | {"prompt": "xxxy"}, rule="pooled")
    assert "10 pairs" in " ".join(local.refused("launch", write("s.json", uneven)).split())


def test_maxmin_nearly_evens_the_held_out_gains_of_the_bundled_votes(local):
    shares = {"groups.oppose_brexit.share": 0.85, "groups.accept_result.share": 0.15}
    local.launch("votes", set=shares | {"rule": "maxmin"})
    found = local.rows("SELECT group_name, gain FROM held_out_gains WHERE t = 3")
    gains = {row["group_name"]: row["gain"] for row in found}
    assert gains == pytest.approx({"oppose_brexit": 0.45, "accept_result": 0.42}, abs=0.03)
