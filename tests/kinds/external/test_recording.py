"""Results from a user's own code."""

import argparse
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.content import content
from tests.support.user import User, write
from tracker import InputError
from tracker.core.summary import stored_value, thinned, value_rows


def record(user, params=None, **options):
    return user.api.record("mine", params, **{"mlflow": "off"} | options)


def whole_run(user, seed=1, ok=True, **options):
    with record(user, {"n": 300, "seed": seed, "opt": {"name": "adam"}}, **options) as run:
        for step in range(3):
            run.log(step, {"val/loss": seed / (step + 1)}, mass=np.float32(0.5))
        run.result(lost=False, n=7, word="=1+1")
        run.check("converged", np.bool_(ok), gap=1e-9)
        run.attach(write("figure.txt", "picture"))
    return run.id


@pytest.mark.slow("postgresql")
def test_a_recorded_run_is_a_run_like_any_other(user, new_database):
    first, second = whole_run(user, tags={"paper": "x"}, note="a start"), whole_run(user, 2, False)
    own = f"WHERE run_id = '{first}' ORDER BY 1, 2"
    assert user.rows(f"SELECT key, value, text FROM run_params {own}") == [
        {"key": "n", "value": 300, "text": None},
        {"key": "opt.name", "value": None, "text": "adam"},
        {"key": "seed", "value": 1, "text": None},
    ]
    assert user.api.sql(f"SELECT key, step, value FROM run_metrics {own}").values.tolist()[2:] == [
        ["mass", 2, 0.5],
        ["val/loss", 0, 1],
        ["val/loss", 1, 0.5],
        ["val/loss", 2, 1 / 3],
    ]
    shown = user.api.show(first)
    assert (shown["name"], shown["audit_ok"], shown["tags"]) == (
        "n=300 seed=1 opt.name=adam",
        True,
        {"paper": "x"},
    )
    assert shown["audit"][0]["evidence"] == {"gap": 1e-9} and shown["user_name"] == "first"
    assert "The audit fails on converged" in user("show", second).stdout
    differences = {row["key"] for row in user.json("diff", first, second)}
    assert {"params.seed", "own.converged", "val/loss.last"} <= differences
    table = user.api.compare("results")
    assert table[["seed", "lost", "n", "result.n"]].values.tolist() == [
        [1, False, 300, 7],
        [2, False, 300, 7],
    ]
    assert "1 passed every check and 1 failed a check" in user("compare", "results").stdout
    page = user.api.report("r.html").read_text()
    assert "Recorded results" in page and "figure.txt" in page and "a start" in page
    assert set(user.api.verify(mlflow="off")["result"]) == {"skipped"}
    assert "your own code" in user.refused("launch", "--from", first)

    other = User(new_database())
    assert user.api.push(other.url)["runs"] == 2 and not any(user.api.push(other.url).values())
    assert content(other, ids=True) == content(user, ids=True)
    assert other.api.files(first) == {"figure.txt": b"picture"}
    other("files", first, "--save", "out")
    assert Path("out/figure.txt").read_text() == "picture"
    write("out/figure.txt", "edited")
    assert (
        other("files", first, "--save", "out", status=2)
        and Path("out/figure.txt").read_text() == "edited"
    )


def test_equal_parameters_make_two_runs_and_no_checks_no_pass(user):
    for _ in range(2):
        record(user, argparse.Namespace(out=Path("x"), sizes=np.arange(2))).finish()
    assert [(row["state"], row["audit_ok"]) for row in user.json("runs")] == [
        ("unaudited", None)
    ] * 2
    assert user.json("runs")[0]["name"] == "out=x sizes=[0, 1]"


def test_an_exception_stores_a_failed_run_with_its_log(user):
    with pytest.raises(ZeroDivisionError), record(user) as run:
        run.log(0, loss=math.nan, top=math.inf), run.check("fine", True)
        run.log(1, loss=1 / 0)
    shown = user.api.show(run.id)
    assert (shown["status"], shown["audit_ok"]) == ("failed", None)
    assert shown["error"] == "ZeroDivisionError: division by zero" and len(shown["audit"]) == 1
    assert [(row["series"], row["last"]) for row in shown["series"]] == [
        ("loss", None),
        ("top", math.inf),
    ]
    with pytest.raises(InputError, match="is stored"):
        run.log(2, loss=0)


def test_bad_calls_are_refused_whole(local, monkeypatch, capsys):
    for bad in ([1], {"f": b"x"}, {"a.b": 1, "a": {"b": 2}}, {"": 1}, {"a": "\0"}):
        with pytest.raises(InputError):
            record(local, bad)
    assert not Path(local.url).exists()
    monkeypatch.setenv("TRACKER_MAX_ATTACHED_BYTES", "5")
    monkeypatch.setenv("TRACKER_MAX_POINTS", "3")
    with record(local) as run:
        for call, words in [
            (lambda: run.log(0.5, a=1), "whole number"),
            (lambda: run.log(0, a=1, b="x"), "one number"),
            (lambda: run.log(0, 0.5), "names"),
            (lambda: run.log(0, a=np.zeros(2)), "one number"),
            (lambda: run.log(0, a=1, b=2, c=3, d=4), "TRACKER_MAX_POINTS"),
            (lambda: run.result(a=1, b=object()), "cannot be stored"),
            (lambda: run.check("c", 0.3), "True or False"),
            (lambda: run.attach("none.png"), "no such file"),
            (lambda: run.attach(write("big", "123456")), "past the limit"),
            (lambda: run.attach(write("small", "1"), "../up"), "file's name"),
        ]:
            with pytest.raises(InputError, match=words):
                call()
        run.log(1, a=1), run.log(1, a=2), run.check("c", False), run.check("c", True)
    assert local.rows("SELECT step, value FROM run_metrics") == [{"step": 1, "value": 2}]
    assert local.count("run_results") == local.count("run_files") == 0
    assert local.value("SELECT audit_ok FROM runs") is False
    warnings = capsys.readouterr().err
    assert "logged again at step 1" in warnings and "stays failed" in warnings


def test_mlflow_gets_everything_under_names_that_do_not_collide(local, mlflow):
    with record(local, {"lr": 0.1, "a(b)": 1, "a[b]": 2}, mlflow="auto") as run:
        for step in range(5000):
            run.log(step, {"val/loss": 9 if step == 3217 else 1})
        run.log(0, lr=0.5), run.result(lr=0.7, word="fine"), run.attach(write("f.txt", "x"))
    (there,) = mlflow.search_runs([mlflow.get_experiment_by_name("mine").experiment_id])
    data, key = there.data, there.info.run_id
    assert (data.metrics["lr"], data.metrics["result.lr"], data.tags["result.word"]) == (
        0.5,
        0.7,
        "fine",
    )
    assert sorted(data.params.values()) == ["0.1", "1", "2"] and "audit_ok" not in data.tags
    curve = {point.step: point.value for point in mlflow.get_metric_history(key, "val/loss")}
    assert len(curve) <= 1002 and curve[3217] == 9 and 4999 in curve
    assert {each.path for each in mlflow.list_artifacts(key)} == {"f.txt"}


@given(
    st.none()
    | st.booleans()
    | st.integers(-(10**30), 10**30)
    | st.floats(allow_nan=False)
    | st.text()
)
def test_a_value_comes_back_as_it_was_given(value):
    back = stored_value(value_rows({"k": value})[0])
    assert back == value and isinstance(back, bool) == isinstance(value, bool)


@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=200))
def test_thinning_keeps_the_ends_and_the_extremes(values):
    kept = dict(thinned(list(enumerate(values)), 10))
    assert len(kept) <= 12 and {0, len(values) - 1} <= kept.keys()
    assert (min(kept.values()), max(kept.values())) == (min(values), max(values))


def test_a_series_that_diverges_is_marked(user):
    with user.api.record("own", {}, mlflow="off") as run:
        for step, value in enumerate([1, math.nan, math.inf, -math.inf]):
            run.log(step, loss=value, fine=step)
        run.result(score=math.nan)
    shown = user.api.show(run.run_id)
    assert "Some points of loss are NaN or infinite" in shown["finding"]
    assert [row["not_finite"] for row in shown["series"]] == [0, 3]
    assert "NaN or None: score" in user("show", run.run_id).stdout
    assert "In 1 run, a series has points" in user("compare", "results").stdout
