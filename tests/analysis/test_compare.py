import math
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest

from tests.support.instruments import FRAMES, believer, copy_instruments, edit, record, recorded
from tests.support.user import plateau, write
from tracker.core.catalog import comparisons
from tracker.kinds.instrument.pictures.countries import principal_axes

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
    assert "In 1 run with a passed audit, a group is lost, although q lies in the window" in (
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
    from tracker.engine.landscapes.baseline import plain_trace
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


def test_profiles_rank_and_place_only_those_that_passed(models):
    found = [
        (r["dimension"], r["model"], round(r["score"], 6), r["rank"], r["countries_below"])
        for r in models.json("compare", "profiles")
    ]
    assert found == [
        ("planning", "lab/a", 4, 1, 3),
        ("planning", "lab/b", 3, 2, 1),
        ("planning", "stuck", 3, None, None),
        ("novelty", "lab/b", 2.4, 1, 2),
        ("novelty", "lab/a", 2, 2, 1),
        ("novelty", "stuck", 3, None, None),
    ]
    said = words(models("compare", "profiles"))
    assert (
        "Failed, and not ranked: stuck" in said and "stuck 3.00 [2.00, 4.00] AUDIT FAILED" in said
    )
    top = models.json("compare", "profiles", "--table", "items")[0]
    assert (top["item_id"], top["lowest"], top["highest"]) == (
        "h4",
        pytest.approx(2.5),
        pytest.approx(4),
    )


def test_differences_are_paired(models):
    found = models.api.compare("profiles", "differences", baseline="a").set_index(
        ["model", "dimension"]
    )
    assert list(found.loc["lab/b", "difference"]) == pytest.approx([0.4, -1])
    assert ((found.ci_low < found.difference) & (found.difference < found.ci_high)).all()
    models.launch(recorded(path=record("c.jsonl", believer([3.5, 3.02, 2.5, 2.52, 4, 1.5]))))
    said = words(models("compare", "profiles", "--baseline", "lab/a"))
    assert ": b shows no difference" in said  # its other items vary too much for three to show one
    assert (
        ": c differs from the baseline, with an interval clear of 0, on planning (-1.01)." in said
    )
    assert "stuck differs" not in said and "stuck shows" not in said
    assert "Did you mean" in models.refused("compare", "profiles", "--baseline", "lab/c")


def test_a_difference_is_the_mean_over_items_from_the_baseline_of_its_own_block(user):
    copy_instruments()
    rng, runs = np.random.default_rng(0), {}
    for block, names in enumerate([["base", "x", "gap"], ["x", "base"], ["x", "y"]]):
        for name in names:
            answers = believer(rng.uniform(1.2, 4.8, 6))

            def with_gap(item, frame, name=name, answers=answers):
                return [None] * 5 if (name, item) == ("gap", "h1") else answers(item, frame)

            spec = recorded(path=record(f"{name}{block}.jsonl", with_gap), model=name)
            (runs[block, name],) = user.launch(spec | {"frames": FRAMES[: 4 - block]}).run_ids
    scores = user.api.sql("SELECT * FROM item_scores").pivot(
        index=["dimension", "item_id"], columns="run_id", values="score"
    )
    found = user.api.compare("profiles", "differences", baseline="base")
    assert set(zip(found.run_id, found.baseline_run_id, strict=True)) == {
        (runs[block, name], runs[block, "base"]) for block, name in [(0, "x"), (0, "gap"), (1, "x")]
    }
    assert len(found) == 6 and found.difference.isna().sum() == 1
    for row in found.itertuples():
        each = (scores[row.run_id] - scores[row.baseline_run_id])[row.dimension].to_numpy()
        assert row.difference == pytest.approx(each.mean(), abs=1e-12, nan_ok=True)
        assert row.n_items == len(each)


def test_the_first_differences_are_told_as_the_whole_table_has_them(models, monkeypatch):
    from tracker.analysis import answer
    from tracker.kinds.instrument.compare import pairs

    for name, shift in ("c", 0.5), ("d", 0.75):
        path = record(f"{name}.jsonl", believer([2 + shift, 4, 2, 3 + shift, 2 + shift, 3 + shift]))
        models.launch(recorded(path=path))
    whole = models.json("compare", "profiles", "--baseline", "a", "--table", "differences")
    monkeypatch.setattr(answer, "_HEAD_ROWS", 3)
    options = "--baseline", "a", "--table", "differences", "--limit", "2"
    assert models.json("compare", "profiles", *options) == whole[:2]
    monkeypatch.setattr(pairs, "_MOST_FINDINGS", 2)
    said = words(models("compare", "profiles", "--baseline", "a"))
    assert ": b shows no" in said and ": c " in said and ": d " not in said
    assert "Cut after 2 of 3 such findings" in said


def test_the_items_that_differ_most_are_those_of_all_pairs(models, monkeypatch):
    """One run has the two widest gaps, two tie for the third, and runs outnumber places."""
    from tracker.kinds.instrument.compare import pairs

    gaps = {"c": (-2.5, 2.4), "d": (-2.2, 0), "e": (-2.2, 0), "f": (-2.1, 2.1), "g": (0.1, 0)}
    for name, (first, last) in gaps.items():
        answers = believer([4.5 + first, 2, 3.5, 2.5, 4, 1.5 + last])
        models.launch(recorded(path=record(f"{name}.jsonl", answers), model=name))
    options = "compare", "profiles", "--baseline", "a", "--table", "items"
    monkeypatch.setattr(pairs, "_ITEMS_IN_A_BLOCK", 100)
    every = models.json(*options)
    assert [row["difference"] for row in every[:4]] == pytest.approx([-2.5, 2.4, -2.2, -2.2])
    for places in 1, 2, 3, 4:
        monkeypatch.setattr(pairs, "_ITEMS_IN_A_BLOCK", places)
        assert models.json(*options) == every[:places]


def test_a_filter_holds_in_every_table_of_differences(models):
    models.launch(recorded(path=record("c.jsonl", believer([1.2, 4.8, 1.2, 4.8, 1.2, 4.8]))))
    options = "compare", "profiles", "--baseline", "a", "--where", "model IN ('lab/a', 'lab/b')"
    differences = models.json(*options, "--table", "differences")
    assert [row["model"] for row in differences] == ["lab/b", "lab/b"]
    items = models.json(*options, "--table", "items")
    assert [row["run_id"] for row in items] == [differences[0]["run_id"]] * 6
    assert ": c " not in words(models(*options))
    assert ": c " in words(models(*options[:4]))


def test_a_dimension_without_an_interval_is_not_called_equal(models):
    def said(version):
        for model in "lab/a", "lab/b":
            models.launch(recorded(path=f"{model}.jsonl", model=model))
        where = f"version = {version}"
        return words(models("compare", "profiles", "--baseline", "a", "--where", where))

    edit("habits.csv", "planning,-1", "haste,1")
    assert "Not tested, having no interval: haste." in said(2)
    rows = (f"h{n},Statement {n},Not {n},d{n}" for n in range(1, 7))
    Path("habits.csv").write_text("\n".join(["id,prompt,negated,dimension", *rows]))
    edit("habits.toml", 'human_norms = "norms.csv"', "")
    assert "b cannot be tested against the baseline" in said(3)


def test_new_readings_under_an_old_name_replace_the_old(models):
    record("lab/a.jsonl", believer([4, 2, 3, 2, 4, 1.5]))
    spec = write("s.yaml", recorded(path="lab/a.jsonl", model="lab/a"))
    assert "takes the place of 1 earlier run" in models("launch", spec, "--mlflow", "off").stderr
    query = "SELECT score FROM profiles WHERE model = 'lab/a' AND dimension = 'planning'"
    assert [row["score"] for row in models.rows(query)] == pytest.approx([11 / 3])


def test_a_failed_baseline_is_not_blamed_on_the_others(models):
    said = words(models("compare", "profiles", "--baseline", "stuck", "--table", "differences"))
    assert "BASELINE FAILED" in said and "AUDIT FAILED" not in said
    assert "needs a baseline" in models.refused("compare", "profiles", "--table", "differences")


def test_versions_and_settings_are_never_pooled_silently(models):
    models.launch(recorded(path="lab/b.jsonl", model="lab/b") | {"frames": ["forward", "inverted"]})
    edit("habits.csv", "planning,-1", "planning,1")
    models.launch(recorded(path="lab/b.jsonl", model="lab/b") | {"name": "later"})

    def ranks(*options):
        found = models.json(
            "compare", "profiles", "--where", "model = 'lab/b' OR model = 'lab/a'", *options
        )
        return sorted(
            r["rank"] for r in found if (r["model"], r["dimension"]) == ("lab/b", "planning")
        )

    assert ranks() == [1, 1, 2] and [rank > 1 for rank in ranks("--pool")] == [False, True, True]
    assert "3 blocks, which are not compared" in words(models("compare", "profiles"))


def test_the_map_has_the_countries_principal_axes():
    countries = np.array([[3, 1, 0], [3, -1, 0], [-3, 1, 0], [-3, -1, 0]]) + 5
    centre, axes, shares = principal_axes(countries)
    np.testing.assert_allclose([centre, *axes], [[5, 5, 5], [1, 0, 0], [0, 1, 0]], atol=1e-12)
    assert shares == pytest.approx([0.9, 0.1])


@pytest.mark.slow("sqlite")
def test_each_answer_is_a_query_and_a_picture(landscapes, models):
    models.launch({"q": 0.3, "steps": 5, "landscape": {"type": "quadratic", "d": 4, "n": 101}})
    groups = {"a": {}, "b": {}}
    models.launch({"rounds": 2, "model": {"type": "quadratic", "d": 4, "n": 101}, "groups": groups})
    with models.api.record("own", {"n": 1}, mlflow="off") as run:
        run.log(0, loss=1.0)
    for question, suffix in zip(comparisons(), cycle(["png", "svg", "pdf"]), strict=False):
        if question in ("effects", "robustness"):  # computed in Python, and tested by themselves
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
        advice = {"results": "history.record", "effects": "[personas]"}.get(
            question, "`tracker launch"
        )
        assert advice in user("compare", question, "--plot", "p.png").stdout
        assert user.json("compare", question) == []
    assert "No runs yet" in user("report").stderr and not [
        *Path().glob("*.png"),
        *Path().glob("*.html"),
    ]


def test_awkward_runs_can_be_compared_and_drawn(local):
    from tests.support.user import write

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
    assert "Wrote" in local("report").stderr and Path("report.html").read_text().count("<img") == 7


def test_diff_lists_what_differs_and_no_more(user):
    first, second = user.launch(plateau(q=[0.05, 0.4])).run_ids
    found = {(row["part"], row["key"]): row for row in user.json("diff", first[:8], second[:8])}
    assert found["spec", "q"]["difference"] == pytest.approx(0.35)
    assert found["claim", "non_collapse"]["first"] == "refused"
    assert [key for part, key in found if part in ("spec", "provenance")] == ["q"]
    assert "Nothing differs" in words(user("diff", first, first))
