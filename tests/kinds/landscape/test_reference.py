"""Every reference case, from a spec to what SQL returns."""

import json

import pytest

from tests.support.user import DATA, write_table

REFERENCE = json.loads((DATA / "landscapes.json").read_text())


def close(value):
    return pytest.approx(float(value), rel=1e-9, abs=1e-12)


def launch(user, case):
    if "table" in case:
        write_table("table.csv", case["table"])
    (run_id,) = user.launch(case["spec"]).run_ids
    return lambda view: user.rows(f"SELECT * FROM {view} WHERE run_id = '{run_id}'")


@pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: case["name"])
def test_a_reference_case_is_reproduced(user, case):
    rows = launch(user, case)
    (run,) = rows("landscape_runs")

    trace = {row["t"]: row for row in rows("trace_rows")}
    assert sorted(trace) == list(range(case["spec"]["steps"] + 1))
    for expected in case["trace_rows"]:
        for column, value in expected.items():
            wanted = pytest.approx(float(value), abs=1e-8) if column == "log_m_t" else close(value)
            assert float(trace[expected["t"]][column]) == wanted, (expected["t"], column)

    verdicts = {(row["form"], row["clause"]): row for row in rows("audit_verdicts")}
    assert len(verdicts) == 14
    for form, audit in case["audit"].items():
        assert {name: verdicts[form, name]["ok"] for name in audit["clauses"]} == audit["clauses"]
        for clause, symbol in ("A1_iii_cross_gaps", "Delta"), ("leakage_factors", "kappa"):
            for name in f"{symbol}1", f"{symbol}2":
                assert float(verdicts[form, clause]["evidence"][name]) == close(audit[name])
    assert run["audit_ok"] is all(case["audit"]["main"]["clauses"].values())

    assert float(run["rho_max"]) == close(case["rho_max"])
    times = [
        {k: row[k] for k in ("first_t", "last_t", "n_steps")} for row in rows("rho_violations")
    ]
    assert times == ([case["rho_violation"]] if case["rho_violation"] else [])

    for column, value in case.get("limit", {}).items():
        assert run[column] == close(value), column
    if "exact_window" in case:
        (window,) = user.rows("SELECT exact_status, exact_low, exact_high FROM q_windows")
        ends = case["exact_window"]
        assert list(window.values()) == (
            ["open", *map(close, ends)] if ends else ["empty", None, None]
        )
    if "claims" in case:
        assert {row["claim"]: row["status"] for row in rows("claim_verdicts")} == case["claims"]


@pytest.mark.parametrize("case", REFERENCE["finite_k"], ids=lambda case: f"K={case['spec']['k']}")
def test_a_finite_k_case_is_reproduced(local, case):
    (run,) = launch(local, case)("landscape_runs")
    assert run["a_final"] == pytest.approx(case["a_final"], rel=1e-9, abs=0)
    assert (run["k"], run["a_limit"], run["exact_status"]) == (case["spec"]["k"], None, "undefined")


def test_the_published_distances_from_q_are_reproduced(local):
    grid = {"type": "quadratic", "d": [2, 3]}
    local.launch({"q": {"from": 0.1, "to": 0.9, "count": 9}, "steps": 400, "landscape": grid})
    query = (
        "SELECT avg((a_final - q) * (a_final - q)) AS e FROM landscape_runs GROUP BY d ORDER BY d"
    )
    assert [f"{row['e']:.2e}" for row in local.rows(query)] == ["1.35e-04", "4.27e-09"]


def test_the_paper_example_shows_what_its_page_says(local):
    local.launch("reproduce-paper")

    def part(name):
        return local.json("runs", "--tag", f"part={name}")

    assert [(r["audit_ok"], r["outcome"]) for r in part("counterexample")] == [(True, "outside")]
    assert [(r["audit_ok"], r["outcome"]) for r in part("control")] == [(True, "both")]
    gaps = [max(r["nash_gap"] for r in part("interval") if r["d"] == d) for d in (2, 3, 4, 6)]
    assert gaps == sorted(gaps, reverse=True) and gaps[-1] < 1e-12
    outcomes = {r["d"]: r["outcome"] for r in part("compromise")}
    assert (outcomes[1.4], outcomes[1.8]) == ("outside", "both")
    small = {r["k"]: r for r in part("small-k")}
    assert small[2]["audit_ok"] and small[2]["a_final"] < 1e-50 < 0.27 < small[64]["a_final"]
