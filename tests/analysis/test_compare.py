import math
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest

from tests.support.user import plateau, write
from tracker.core.catalog import comparisons
from tracker.store import annotations
from tracker.store.migrate import open_database

KAPPA, LEAK = math.exp(-2.8), math.exp(-3)


def words(result):
    assert max(map(len, result.stdout.splitlines())) <= 100
    return " ".join(result.stdout.split())


def test_q_windows(landscapes):
    compromise, sound = landscapes.json("compare", "q-windows")
    edge = LEAK / (1 + LEAK)
    expected = {
        "lemma_low": KAPPA,
        "lemma_high": 1 - KAPPA,
        "appendix_low": math.exp(-2.9),
        "exact_low": edge,
        "exact_high": 1 - edge,
    }
    expected |= {"n_runs": 4, "n_both": 3, "n_too_narrow": 1, "n_false_promise": 0}
    assert {key: sound[key] for key in expected} == pytest.approx(expected)
    assert (compromise["exact_status"], compromise["n_false_promise"]) == ("empty", 1)
    tried = landscapes.api.compare("q-windows", "runs", experiment="sound")
    assert list(tried["outcome"]) == ["second_only", "both", "both", "both"]
    assert "In 1 run with a passed audit, both groups are lost, although q lies in the" in (
        words(landscapes("compare", "q-windows"))
    )


def test_overlapping_basins_have_no_outcome_at_any_k(user):
    user.launch(
        plateau(
            k=["inf", 2],
            landscape={"type": "plateau", "delta1": 0.05, "delta2": 0.05, "delta_outside": 3},
        )
    )
    assert [row["outcome"] for row in user.json("compare", "q-windows", "--table", "runs")] == [
        None
    ] * 2
    assert "No outcome is defined for 2 other runs" in words(user("compare", "q-windows"))


def test_rho(landscapes):
    (found,) = landscapes.json("compare", "rho")
    first_step = math.exp(-0.3) / (0.3 + 0.3 * LEAK + 0.4 * math.exp(-0.3))
    assert found["rho_max"] == pytest.approx(first_step)
    assert [found[key] for key in ("first_t", "last_t", "n_steps", "persistent", "audit_ok")] == [
        0,
        30,
        31,
        True,
        True,
    ]
    assert "In 1 of 5 runs some do not; 1 of those passed" in words(landscapes("compare", "rho"))
    assert landscapes.json("compare", "rho", "--experiment", "sound") == []


def test_claims(landscapes):
    found = {(row["claim"], row["status"]): row for row in landscapes.json("compare", "claims")}
    counts = {
        status: row["n_runs"] for (claim, status), row in found.items() if claim == "outside_decay"
    }
    assert counts == {"holds": 2, "violated": 1, "refused": 2}
    a = (0.3 - 0.7 * LEAK) / (1 - LEAK)
    tightest = found["non_collapse", "holds"]
    assert tightest["least_margin"] == pytest.approx(a - (0.3 - KAPPA) / (1 - KAPPA))
    assert "q=0.3" in tightest["name"] and "(outside_decay) is violated in 1 run" in words(
        landscapes("compare", "claims")
    )


def test_refinement(user):
    from benchmarks.plain_numpy import plain_trace
    from tracker.engine.landscapes.landscape import build
    from tracker.engine.landscapes.params import Start
    from tracker.engine.landscapes.shapes import Quadratic

    user.launch({"q": 0.3, "steps": 5, "landscape": {"type": "quadratic", "d": [4, 6], "n": 201}})
    found = user.api.compare("refinement", where="d = 4").iloc[0]
    ends = np.array(
        [plain_trace(build(Quadratic(4, n=n), Start()), 0.3, 5)[-1, 1:4] for n in (101, 201, 401)]
    )
    assert [found[f"a_{level}"] for level in ("coarse", "base", "fine")] == pytest.approx(
        ends[:, 0]
    )
    assert [found["coarse_to_base"], found["base_to_fine"]] == pytest.approx(
        np.abs(np.diff(ends, axis=0)).max(axis=1)
    )
    assert "Cut after 1 row." in words(user("compare", "refinement", "--limit", "1"))


def test_each_answer_is_a_query_and_a_picture(landscapes, models):
    models.launch({"q": 0.3, "steps": 5, "landscape": {"type": "quadratic", "d": 4, "n": 101}})
    groups = {"a": {}, "b": {}}
    models.launch({"rounds": 2, "model": {"type": "quadratic", "d": 4, "n": 101}, "groups": groups})
    with models.api.record("own", {"n": 1}, mlflow="off") as run:
        run.log(0, loss=1.0)
    for question, suffix in zip(comparisons(), cycle(["png", "svg", "pdf"]), strict=False):
        if question in ("opinions", "soundness", "gains"):  # they need other runs, tested apart
            continue
        if question in ("effects", "robustness", "remedies"):  # computed in Python, tested apart
            assert models.rows(models("compare", question, "--show-sql").stdout)
            continue
        rows = models.json("compare", question, "--user", "first", "--plot", f"{question}.{suffix}")
        queried = models.rows(models("compare", question, "--user", "first", "--show-sql").stdout)
        assert rows and len(rows) == len(queried)
        shared = [key for key in rows[0] if key in queried[0]]  # a few are computed in Python
        assert shared[2:] and all(
            any(all(row[key] == other[key] for key in shared) for other in queried) for row in rows
        )
        assert (
            Path(f"{question}.{suffix}").read_bytes()[1:4]
            == {"png": b"PNG", "svg": b"?xm", "pdf": b"PDF"}[suffix]
        )
    assert list(Path().glob("profiles-habits-map.*"))
    assert ".png, .svg or .pdf" in models.refused("compare", "rho", "--plot", "rho.bmp")


def test_an_empty_history_gets_a_useful_line(user):
    user("db", "upgrade")
    for question in comparisons():
        advice = {"results": "history.record", "effects": "[personas]", "gains": "TrackerCallback"}
        advice = advice.get(question, "`tracker launch")
        assert advice in user("compare", question, "--plot", "p.png").stdout
        assert user.json("compare", question) == []
    assert "No runs yet" in user("report").stderr and not [
        *Path().glob("*.png"),
        *Path().glob("*.html"),
    ]


def test_awkward_runs_can_be_compared_and_drawn(local):

    write("$x^$.csv", "r1,r2\n0,-inf\n-3,0\n")
    far = {"type": "quadratic", "d": 60, "n": 201, "half_width": 40}
    local.launch(
        {
            "q": [0, 0.3],
            "steps": [0, 3],
            "landscape": [far, far | {"d": 0}],
            "init": {"type": "gaussian", "mean": -30, "sd": 1},
        }
    )
    local.launch({"q": 0.5, "landscape": {"type": "table", "path": "$x^$.csv"}})
    local.launch(plateau(k=2))
    assert "Wrote" in local("report").stderr and Path("report.html").read_text().count("<img") == 10


def test_diff_lists_what_differs_and_no_more(user):
    first, second = user.launch(plateau(q=[0.05, 0.4])).run_ids
    found = {(row["part"], row["key"]): row for row in user.json("diff", first[:8], second[:8])}
    assert found["spec", "q"]["difference"] == pytest.approx(0.35)
    assert found["claim", "non_collapse"]["first"] == "refused"
    assert [key for part, key in found if part in ("spec", "provenance")] == ["q"]
    assert "Nothing differs" in words(user("diff", first, first))


def test_a_comparison_begins_by_counting_its_outdated_runs(user):
    user.launch(plateau(name="old", q=[0.3, 0.4])), user.launch(plateau(name="new", q=0.5))
    with open_database(user.url) as db, db.writing() as connection:
        annotations.mark_outdated(connection, [1, 2], "Launch it again.")
    assert words(user("compare", "groups")).startswith("- An upgrade has marked 2 runs here")
    assert "outdated" not in words(user("compare", "groups", "--experiment", "new"))
    assert "outdated" not in words(user("compare", "profiles"))
