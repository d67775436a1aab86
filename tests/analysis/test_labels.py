"""Settings are labelled as the user typed them."""

import re

import numpy as np

from tests.support.user import PLATEAU, write_table

A, B, C = np.random.default_rng(0).normal(size=(3, 60)).round(3)
SHARES = {"majority": {"share": 9, "good": 0}, "minority": {"share": [1, 3], "good": 0}}


def retraining(model, groups):
    return {"name": "r", "rounds": 4, "samples": 200, "seed": [0, 1], "model": model} | {
        "groups": groups
    }


def without_hashes(user, *arguments):
    said = " ".join(user("compare", *arguments).output.split())
    ids = {row["run_id"][:8] for row in user.rows("SELECT run_id FROM runs")}
    assert set(re.findall(r"\b[0-9a-f]{8,}\b", said)) <= ids
    return said


def test_retraining_over_columns_shows_their_names(user):
    write_table("s.csv", {"a": A, "kind": B, "blunt": C})
    groups = {"a": {}, "b": {"column": ["kind", "blunt"]}}
    user.launch(retraining({"type": "table", "path": "s.csv"}, groups))
    rows = user.json("compare", "survival", "--against", "column")
    assert [row["groups.b.column"] for row in rows] == ["blunt", "blunt", "kind", "kind"]
    assert "b.column" in without_hashes(user, "survival")
    said = without_hashes(user, "forecast")
    assert "b.column=kind" in said and "b.column=blunt" in said
    (picture,) = user.api.plot("survival")
    assert [tick.get_text() for tick in picture.axes[0].get_xticklabels()] == ["blunt", "kind"]


def test_retraining_over_files_shows_their_names(local):
    files = [write_table(f"{name}.csv", {"a": A, "b": b}) for name, b in (("old", B), ("new", C))]
    local.launch(retraining({"type": "table", "path": files}, {"a": {}, "b": {}}))
    rows = local.json("compare", "survival", "--against", "path")
    assert [row["model.path"] for row in rows] == ["new.csv", "new.csv", "old.csv", "old.csv"]
    without_hashes(local, "survival", "--against", "path")


def test_two_contents_of_one_file_are_numbered_in_their_order(local):
    for name, b in ("first", B), ("second", C):
        model = {"type": "table", "path": write_table("s.csv", {"a": A, "b": b})}
        last = local.launch(retraining(model, {"a": {}, "b": {}}) | {"name": name}).run_ids
    rows = local.json("compare", "survival")
    assert [(row["model.data"], row["run_id"] in last) for row in rows[::2]] == [
        ("version 1", False),
        ("version 2", True),
    ]


def test_survival_is_drawn_against_the_share_that_was_swept(local):
    local.launch(retraining(PLATEAU, SHARES))
    rows = local.json("compare", "survival")
    assert [row["groups.minority.share"] for row in rows] == [1, 1, 3, 3]
    assert "groups.majority.share" not in rows[0]
    (picture,) = local.api.plot("survival")
    assert picture.axes[0].get_xlabel() == "minority.share"
    assert "minority.share" in without_hashes(local, "survival")


def test_shares_that_were_typed_on_different_scales_are_normalised(local):
    for shares in (9, 1), (0.7, 0.3):
        groups = {name: {"share": x, "good": 0} for name, x in zip(SHARES, shares, strict=True)}
        local.launch(retraining(PLATEAU, groups))
    rows = local.json("compare", "survival")
    assert [row["groups.minority.share"] for row in rows] == [0.1, 0.1, 0.3, 0.3]


def test_a_landscape_over_columns_is_drawn_against_their_names(local):
    landscape = {"type": "table", "path": write_table("s.csv", {"a": A, "kind": B, "blunt": C})}
    groups = {"a": {}, "b": {"column": ["kind", "blunt"]}}
    local.launch({"steps": 1, "landscape": landscape, "groups": groups})
    assert "s.csv (columns a, kind)" in without_hashes(local, "groups")
    picture, *_ = local.api.plot("groups", against="column")
    assert [tick.get_text() for tick in picture.axes[0].get_xticklabels()] == ["blunt", "kind"]


def test_a_landscape_is_drawn_against_the_share_that_was_swept(local):
    local.launch({"steps": 3, "landscape": PLATEAU, "groups": SHARES})
    axes = local.api.plot("groups")[0].axes[0]
    assert (axes.get_xlabel(), list(axes.lines[0].get_xdata())) == ("minority.share", [1, 3])
