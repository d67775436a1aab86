import numpy as np
import pytest

from tests.support.user import plateau, write
from tracker.engine.landscapes.claims import Facts, judge
from tracker.engine.landscapes.geometry import Leakage
from tracker.engine.landscapes.limit import Limit
from tracker.engine.landscapes.trajectory import Masses

TRUE = Limit(Masses(0.4, 0.6, 0), 0.5, (2.16, 2.16))
FACTS = Facts(0.4, 0.1, Leakage(3, 3, 0.1, 0.2), 100, TRUE, (-0.5, 3))


def claims(user):
    return {row["claim"]: row for row in user.rows("SELECT * FROM claim_verdicts")}


def test_true_numbers_hold_with_their_margins():
    found = judge(FACTS)
    assert {claim.status for claim in found.values()} == {"holds"}
    margins = [0.5, 0.4 - 0.3 / 0.9, 2.16 - 0.24 * 2.8**2]
    assert [claim.margin for claim in found.values()] == pytest.approx(margins)


@pytest.mark.parametrize(
    ("claim", "change", "margin"),
    [
        ("outside_decay", {"rise": (1e-9, 7)}, -1e-9),
        ("outside_decay", {"limit": TRUE._replace(masses=Masses(0.4, 0.4, 0.2))}, -0.2),
        ("non_collapse", {"limit": TRUE._replace(masses=Masses(0.3, 0.7, 0))}, 0.3 - 1 / 3),
        ("non_collapse", {"limit": TRUE._replace(masses=Masses(0.6, 0.4, 0))}, -0.1),
        ("variance_floor", {"limit": TRUE._replace(variances=(2.16, 1.0))}, 1 - 0.24 * 2.8**2),
    ],
)
def test_false_numbers_violate(claim, change, margin):
    found = judge(FACTS._replace(**change))[claim]
    assert (found.status, found.margin) == ("violated", pytest.approx(margin))


def test_a_failed_audit_refuses_every_claim_and_names_the_clause(local):
    local.launch(plateau(q=0.01, steps=0))
    assert {(c["status"], c["reason"]) for c in claims(local).values()} == {
        ("refused", "the audit failed: lemma35_q_window")
    }


def test_the_audit_form_decides(local):
    local.launch(plateau(q=0.058, audit_form=["main", "appendix"]))
    found = local.rows("SELECT audit_ok, kappa1 FROM landscape_runs ORDER BY audit_form")
    assert [row["audit_ok"] for row in found] == [True, False]
    assert [row["kappa1"] for row in found] == pytest.approx(np.exp([-2.9, -2.8]))


def test_an_infinite_reward_fails_the_audit_and_leaves_no_trace(user):
    write("t.csv", "r1,r2\n0,-inf\n-3,0\n")
    done = user.launch({"q": 0.5, "landscape": {"type": "table", "path": "t.csv"}})
    verdict = user.api.show(done.run_ids[0])["audit"][0]
    assert (verdict["ok"], verdict["evidence"]["r2_range"]) == (False, ["-Infinity", 0])
    assert (done.computed, user.count("trace_rows")) == (1, 0)


def test_a_score_exactly_eps_below_the_best_is_in_the_basin(local):
    write("t.csv", "r1,r2\n0.8,-3\n0.7,-3\n-3,1.0\n-3,0.9\n")
    local.launch({"q": 0.5, "landscape": {"type": "table", "path": "t.csv"}})
    assert local.value("SELECT m_t FROM trace_rows WHERE t = 0") == 0


def test_each_grid_level_is_the_run_on_that_grid(user):
    shape = {"type": "quadratic", "d": 2, "n": 401}
    user.launch({"q": 0.3, "landscape": shape})
    levels = user.rows("SELECT n, a_final, a_limit FROM grid_levels ORDER BY n")
    error = user.value("SELECT grid_error FROM landscape_runs")
    user.launch({"q": 0.3, "refine": False, "landscape": shape | {"n": [201, 401, 801]}})
    alone = user.rows("SELECT n, a_final, a_limit FROM landscape_runs WHERE NOT refine ORDER BY n")
    assert levels == [pytest.approx(row) for row in alone]
    spreads = [np.ptp([row[key] for row in alone]) for key in ("a_final", "a_limit")]
    assert error == pytest.approx(max(spreads))
    assert user.count("claim_verdicts WHERE reason LIKE '%for this grid alone%'") == 9


def test_grids_that_disagree_leave_a_claim_unresolved(local):
    shape = {"type": "quadratic", "d": {"from": 1.5, "to": 1.7, "count": 21}, "n": 201}
    local.launch({"q": 0.5, "landscape": shape})
    found = local.rows("""SELECT c.status, count(DISTINCT g.outside_decay) AS views
        FROM claim_verdicts c JOIN grid_levels g USING (run_id)
        WHERE claim = 'outside_decay' GROUP BY run_id, c.status""")
    assert {(row["status"] == "unresolved", row["views"] > 1) for row in found} == {
        (True, True),
        (False, False),
    }


@pytest.mark.parametrize("extra", [{}, {"k": 3}, {"k": 3, "k_method": "monte_carlo", "n_mc": 50}])
def test_the_distribution_comes_from_the_database_alone_at_any_step(user, tmp_path, extra):
    write("t.csv", "r1,r2,x,volume\n0,-3,0,1\n-3,0,1,2\n-1,-1,2,4\n")
    spec = {"q": 0.4, "steps": 9, "landscape": {"type": "table", "path": "t.csv"}} | extra
    (run,) = user.launch(spec).run_ids
    (tmp_path / "t.csv").unlink()
    for step in 0, 4, None:
        atoms = user.api.distribution(run, step)
        (row,) = user.rows(
            f"SELECT a_t, b_t, m_t FROM trace_rows WHERE t = {9 if step is None else step}"
        )
        assert list(atoms["mass"]) == pytest.approx(list(row.values()))
        assert list(atoms["density"] * [1, 2, 4]) == pytest.approx(list(row.values()))
    assert user.json("show", run[:8], "--distribution") == atoms.to_dict("records")
