"""Retraining runs with the keys `rule` and `kl`."""

import pytest

from tests.support.user import write, write_table
from tracker.engine.groups import maxmin

GROUPS = {"a": {"share": 0.9, "good": 0}, "b": {"share": 0.1, "good": 0}}
LOOP = {"kind": "retraining", "rounds": 10, "samples": 2000, "groups": GROUPS}


def on_table(**keys):
    table = write_table("t.csv", {"a": [0, -2, -2], "b": [-2, 0, -2]})
    return LOOP | {"model": {"type": "table", "path": table}} | keys


def test_the_mean_loses_a_minority_that_maxmin_or_a_penalty_keeps(local):
    local.launch(on_table(rule=["mean", "maxmin"], kl=[0, 1]))
    rows = local.rows("""SELECT r.rule, r.kl, g.* FROM retraining_runs r
        JOIN group_results g ON g.run_id = r.run_id WHERE group_name = 'b' AND r.audit_ok""")
    found = {(row["rule"], row["kl"]): row for row in rows}
    assert [key for key, row in found.items() if not row["kept"]] == [("mean", 0)]
    assert found["maxmin", 0]["mass_final"] == pytest.approx(0.5, abs=0.05)
    assert found["maxmin", 0]["forecast_limit"] is None
    assert found["mean", 1]["mass_final"] == pytest.approx(
        found["mean", 1]["forecast_limit"], abs=0.04
    )
    assert set(local.api.verify(mlflow="off")["result"]) == {"confirmed"}


def test_a_solver_that_does_not_converge_fails_the_audit(local, monkeypatch):
    monkeypatch.setattr(maxmin, "maxmin_weights", lambda *given: (given[-1], float("nan")))
    (run,) = local.launch(on_table(rule="maxmin")).run_ids
    assert local.value("SELECT clause FROM audit_verdicts WHERE NOT ok") == "solver_converged"
    assert "did not converge" in " ".join(local("show", run).stdout.split())


def test_a_penalty_is_refused_for_a_model_without_likelihoods(local):
    model = {"type": "recorded", "path": "t.csv"}
    message = local.refused("launch", write("s.json", LOOP | {"model": model, "kl": 0.1}))
    assert "kl = 0.1" in message and model["type"] in message


def test_the_limit_on_pairs_holds_for_a_rounds_samples(local):
    spec = LOOP | {"model": {"type": "gaussian_mixture"}, "samples": 40_000, "rule": "nash"}
    spec["groups"] = {"a": {"optimum": 1}, "b": {"optimum": -1}}
    assert "TRACKER_MAX_PAIRS" in local.refused("launch", write("s.json", spec))
