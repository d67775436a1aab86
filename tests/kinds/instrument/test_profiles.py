"""Profiles are ranked, placed among people and compared item by item."""

from pathlib import Path

import numpy as np
import pytest

from tests.analysis.conftest import models  # noqa: F401
from tests.support.instruments import FRAMES, believer, copy_instruments, edit, record, recorded
from tests.support.user import write
from tracker.analysis import answer
from tracker.kinds.instrument.compare import pairs
from tracker.kinds.instrument.pictures.countries import principal_axes

# ruff: noqa: F811


def words(result):
    assert max(map(len, result.stdout.splitlines())) <= 100
    return " ".join(result.stdout.split())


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
    assert "Those are 2 of 3 such findings" in said


def test_the_items_that_differ_most_are_those_of_all_pairs(models, monkeypatch):
    """One run has the two widest gaps, two tie for the third, and runs outnumber places."""
    gaps = {"c": (-2.5, 2.4), "d": (-2.2, 0), "e": (-2.2, 0.05), "f": (-2.1, 2.1), "g": (0.1, 0)}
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
    assert "would take the place of 1 earlier run" in models("launch", spec, "--dry-run").stderr
    assert "the place" not in models("launch", spec, "--dry-run", "--set", "reader.model=c").stderr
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
