"""What a colleague reads in MLflow: descriptions, names, the tag to filter by, and pictures."""

import html
import shutil
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support.instruments import copy_instruments, record, recorded
from tests.support.user import plateau, write
from tracker.mirror import description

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
    assert len(files) == 2 and sorted(Path(".tracker/mlflow-artifacts").rglob("*.*")) == files
