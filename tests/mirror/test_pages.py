"""What a colleague reads in MLflow: descriptions, names, the tag to filter by, and pictures."""

import html
import math
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support.instruments import copy_instruments, record, recorded
from tests.support.user import plateau, write
from tracker import MirrorError
from tracker.engine.verdict import CANNOT_TELL
from tracker.mirror import content, description
from tracker.store import annotations
from tracker.store.migrate import open_database

MARKUP = "<script>alert(1)</script> **b** [a](b) `c` _d_ a_b &amp; \\* # ~~e~~"
PAPER = {"name": "p", "q": [0.05, 0.5], "landscape": {"type": "quadratic", "d": [1.4, 4]}}


def mirrored(mlflow, run_id):
    ids = [each.experiment_id for each in mlflow.search_experiments()]
    (run,) = mlflow.search_runs(ids, f"tags.`tracker.run_id` = '{run_id}'")
    return run


def described(mlflow, run_id):
    return mirrored(mlflow, run_id).data.tags[description.KEY]


def pictures(mlflow, run_id):
    return {
        Path(each.path).stem
        for each in mlflow.list_artifacts(mirrored(mlflow, run_id).info.run_id, "experiment")
    }


def test_a_runs_page_says_what_was_found_and_why_its_audit_failed(local, mlflow):
    runs = local.api.launch(PAPER).run_ids
    failed, violating, _, sound = (mirrored(mlflow, run) for run in runs)
    text = failed.data.tags[description.KEY]
    assert "The theorem does not cover this run, since q = 0.05 is outside its window" in text
    assert (
        "lemma35_q_window: q is outside its window; measured: q = 0.05; required: q above 0.3"
        in text
    )
    assert runs[0] in text and "is not judged, since the audit failed" in text
    assert "only falls, and vanishes) is violated: " in violating.data.tags[description.KEY]
    assert [
        (run.info.run_name, run.data.tags["tracker.status"]) for run in (failed, violating, sound)
    ] == [
        ("d=1.4 q=0.05 [audit failed] quadratic", "audit failed"),
        ("d=1.4 q=0.5 [claim violated] quadratic", "claim violated"),
        ("d=4 q=0.5 quadratic", "ok"),
    ]
    assert (
        failed.data.tags["audit.lemma35_q_window"] == "false"
        and sound.info.end_time > sound.info.start_time
    )
    assert local("show", sound.info.run_id[:12]).stdout == local("show", runs[3]).stdout
    assert (
        "runs?workflowType=machine_learning"
        in mlflow.get_experiment_by_name("p").tags[description.KEY]
    )

    copy_instruments()
    (stuck,) = local.api.launch(
        recorded(path=record("s.jsonl", lambda *_: [0.96, 0.01, 0.01, 0.01, 0.01]))
    ).run_ids
    assert "not_constant: option 1 is on top in 100% of the readings" in described(mlflow, stuck)


def test_names_follow_what_differs_as_an_experiment_grows(local, mlflow):
    (first,) = local.api.launch(plateau()).run_ids
    local.api.launch(plateau(q=0.5))
    assert mirrored(mlflow, first).info.run_name.startswith("q=0.4 plateau")


def test_tags_notes_and_voids_reach_mlflow_and_typed_text_stays(user, mlflow):
    first, second = user.api.launch(plateau(q=[0.3, 0.4])).run_ids
    there = mirrored(mlflow, first).info.run_id
    mlflow.set_tag(
        there,
        description.KEY,
        described(mlflow, first).replace("**Claims**", "Typed inside.\n**Claims**")
        + "\nTyped below.",
    )
    user("tag", first, second[:8], "paper=draft", "audit_ok=false")
    user("tag", first, "--remove", "paper")
    user("note", first, MARKUP)
    user("note", first, "Long. " * 900)
    user("void", second, "--reason", "wrong grid")
    one, two = mirrored(mlflow, first).data.tags, mirrored(mlflow, second).data.tags
    assert ("paper" in one, two["paper"], one["audit_ok"]) == (False, "draft", "true")
    text = one[description.KEY]
    assert (
        text.startswith("Typed inside.")
        and text.count("Typed below.") == text.count("**Claims**") == 1
    )
    assert (
        html.escape(MARKUP, quote=False) in MarkdownIt().render(text) and "... (cut here)" in text
    )
    assert (one["tracker.void"], two["tracker.void"], two["tracker.status"]) == (
        "false",
        "true",
        "void",
    )
    assert mirrored(mlflow, second).info.run_name.startswith("[void]")

    mlflow.set_tag(there, description.KEY, "All mine.")
    user("note", first, "Later.")
    assert described(mlflow, first).startswith("All mine.\n\n") and "Later." in described(
        mlflow, first
    )


@given(st.text("ab *_\n#-<", max_size=60), st.integers(0, 200))
def test_renewing_a_description_keeps_what_was_typed_and_changes_nothing_twice(typed, lines):
    once = description.merged(typed, [f"- {n} {'x' * 80}" for n in range(lines)] + ["", "The id."])
    later = description.merged(once, ["New."])
    assert len(once) <= 8000 and description.merged(later, ["New."]) == later
    assert later.partition("<!-- written")[0].split() == typed.split()


def test_pictures_are_drawn_by_sync_and_follow_a_void(local, mlflow):
    (first,) = local.api.launch(plateau()).run_ids
    (grid,) = local.api.launch(plateau(landscape={"type": "quadratic", "d": 4, "n": 101})).run_ids
    assert pictures(mlflow, first) == set()
    local.api.sync()
    assert {"q-windows", "refinement"} <= pictures(mlflow, first)
    (file,) = Path(".tracker").glob("**/q-windows.png")
    before = file.read_bytes()
    local.api.void(grid)
    assert "refinement" not in pictures(mlflow, first) and file.read_bytes() != before


def test_sync_puts_back_a_deleted_tag_picture_or_file(local, mlflow):
    with local.api.record("own", {"n": 1}) as own:
        own.log(0, loss=1.0)
        own.attach(write("f.txt", "x"))
    local.api.sync()
    there = mirrored(mlflow, own.id)
    for key in "tracker.status", "tracker.run_id", description.KEY:
        mlflow.delete_tag(there.info.run_id, key)
        assert (local.api.sync(), local.api.sync()) == (1, 0)
        assert mirrored(mlflow, own.id).data.tags == there.data.tags
    files = sorted(Path(".tracker/mlflow-artifacts").rglob("*.*"))
    shutil.rmtree(".tracker/mlflow-artifacts")
    local.api.sync()
    assert len(files) == 3 and sorted(Path(".tracker/mlflow-artifacts").rglob("*.*")) == files


def own_run(user, experiment, params=None, **series):
    with user.api.record(experiment, params) as run:
        for name, values in series.items():
            for step, value in enumerate(values):
                run.log(step, {name: value})
        run.check("fine", True)
    return run.id


def test_a_typed_line_that_equals_one_of_ours_is_kept():
    ours = ["It passed.", "", "**Notes**", "", "- same", "- same"]
    once = description.merged("**Notes**\n- mine", ours) + "\nIt passed."
    again = description.merged(once, ours)
    assert again.startswith("**Notes**\n- mine\n\nIt passed.\n\n<!--")
    assert again.count("- same") == 2 and description.merged(again, ours) == again
    assert description.merged("\n".join(["Mine.", *ours]), ours).count("It passed.") == 1


def test_names_that_are_given_in_mlflow_are_kept(local, mlflow):
    runs = [own_run(local, "e", {"a": 1, "b": b}) for b in (1, 2, 3, 4)]
    there = [mirrored(mlflow, run).info for run in runs]
    for b, info in enumerate(there[2:], 3):  # as an earlier release wrote them
        mlflow.update_run(info.run_id, name=f"b={b} a=1")
        mlflow.delete_tag(info.run_id, content.OUR_NAME)
    mlflow.update_run(there[0].run_id, name="best"), mlflow.update_run(there[2].run_id, name="b=3")
    mlflow.rename_experiment(there[0].experiment_id, "For the paper")
    own_run(local, "e", {"a": 2, "b": 1})
    local.api.void(runs), local.api.sync()
    assert local.api.sync() == 0 and mlflow.get_experiment_by_name("e") is None
    assert [mirrored(mlflow, run).info.run_name for run in runs] == [
        *("best", "[void] a=1 b=2", "b=3", "[void] a=1 b=4")
    ]


def test_a_series_that_ends_in_nan_shows_it_and_sorts_last(local, mlflow):
    ends = [[0.1, math.nan], [0.1, -math.inf], [math.nan], [math.nan, 0.5]]
    *diverged, sound = (own_run(local, "e", loss=values) for values in ends)
    for run in (mirrored(mlflow, run).data for run in diverged):
        assert math.isnan(run.metrics["loss"]) and run.tags["tracker.status"] == "not finite"
    experiment = mlflow.get_experiment_by_name("e").experiment_id
    best = mlflow.search_runs([experiment], order_by=["metrics.loss"])[0].data.tags
    assert (best["tracker.run_id"], best["tracker.status"]) == (sound, "ok")
    local.tamper("DELETE FROM mirrored_run")
    local.api.sync()
    assert len(mlflow.get_metric_history(mirrored(mlflow, diverged[0]).info.run_id, "loss")) == 2


def test_an_outdated_or_undecided_audit_is_no_pass_and_no_failure(local, mlflow):
    old = own_run(local, "e")
    with open_database(local.url) as db, db.writing() as connection:
        annotations.mark_outdated(connection, [1], "Launch it again.")
    with local.api.record("e") as run:
        run.check("enough", False, **{CANNOT_TELL: "there are two samples"})
    local.api.sync()
    for own, state in (old, "outdated"), (run.id, "cannot tell"):
        tags = mirrored(mlflow, own).data.tags
        assert tags["tracker.status"] == tags["audit_ok"] == state
        assert tags[content.NAME].count("[") == 1 and f"[{state}]" in tags[content.NAME]
    assert mirrored(mlflow, old).data.tags["outdated"] == "Launch it again."
    assert "cannot tell, since there are two samples" in described(mlflow, run.id)


def test_only_the_picture_that_cannot_be_drawn_is_missing(local, mlflow):
    huge, later = own_run(local, "a", loss=[-1e308, 1e308]), own_run(local, "b", loss=[1, 2])
    local.launch(plateau(name="a"))
    said = local("sync").stderr
    assert "A picture of a is left out" in said and "mlflow.db:" not in said
    assert pictures(mlflow, later) == {"series", "all-pictures"}
    assert "series" not in pictures(mlflow, huge) and "q-windows" in pictures(mlflow, huge)
    assert local("report", "--experiment", "a").stderr.count("cannot be drawn") == 1
    assert "Recorded results" in Path("report.html").read_text()
    assert "cannot be drawn" in local("compare", "results", "--plot", "p.png", status=1).stderr


def test_an_experiment_that_mlflow_refuses_does_not_keep_out_the_others(local, mlflow, monkeypatch):
    for name in "ab":
        local.api.record(name, mlflow="off").finish()
    create = type(mlflow).create_experiment
    monkeypatch.setattr(
        type(mlflow), "create_experiment", lambda s, name, root: create(s, name.strip("a"), root)
    )
    with pytest.raises(MirrorError, match="all experiments except 'a'"):
        local.api.sync()
    assert len(mlflow.search_runs([mlflow.get_experiment_by_name("b").experiment_id])) == 1
