"""Runs' names in MLflow, and the texts, forecasts and pictures that a colleague finds there."""

import json
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from tests.kinds.instrument.test_effects import PERSONAS, spec  # noqa: F401
from tests.mirror.test_pages import described, mirrored
from tests.support.histories import retrained
from tests.support.instruments import believer, copy_instruments, record, recorded
from tests.support.user import plateau
from tracker.analysis.one_run import summarize
from tracker.core.text import name_terms
from tracker.mirror import content, description
from tracker.mirror.names import Names
from tracker.store import runs
from tracker.store.migrate import open_database


def names(user, experiment, run_ids):
    with open_database(user.url) as db, db.reading() as connection:
        known = Names(connection, experiment)
        records = [runs.find_record(connection, run, ["summary"]) for run in run_ids]
        return [content._name(own.run, summarize(connection, own), known) for own in records]


def own_run(user, params, name=None):
    with user.api.record("own", params, name=name, mlflow="off") as run:
        return run.id


def test_the_runs_of_the_mixture_have_short_names_that_differ(user):
    small = {"rounds": 1, "samples": 60, "seed": [0, 1], "model.components": 2}
    found = names(user, "retrain-mixture", user.launch("retrain-mixture", set=small).run_ids)
    own = [name.split(" [")[0].removesuffix(" gaussian_mixture") for name in found]
    assert len(set(own)) == 10 and own[0] == "north=1 seed=0"
    assert own[-1] == "north=1 east=1 southeast=1 southwest=1 west=1 seed=1"


def test_a_name_that_a_user_gave_stays_as_typed(user):
    typed = ["big model with dropout", "small model with dropout", "b=2  a=1 (best)", "a/b c"]
    ids = [own_run(user, {"a": 1, "b": n}, name) for n, name in enumerate(typed)]
    assert names(user, "own", ids) == typed


def test_runs_of_one_name_are_told_apart_by_their_specs_or_their_ids(user):
    many = {f"parameter_{n}": n for n in range(30)}
    ids = [own_run(user, many | {"z": z}) for z in ("two words", "other", "other")]
    assert names(user, "own", ids) == ["z=two words", *(f"z=other #{own[:6]}" for own in ids[1:])]


def test_the_run_without_a_treatment_or_a_setting_has_a_label(local, spec):  # noqa: F811
    ids = local.launch(spec(name="e", personas=PERSONAS)).run_ids
    found = {name.removesuffix(" abc m") for name in names(local, "e", ids)}
    assert found == {"untreated", "persona=warm", "persona=eager"}
    ids = local.launch(plateau(name="p", k=["inf", 2])).run_ids
    assert names(local, "p", ids) == ["default k plateau", "k=2 plateau"]


@given(st.text("ab= ", max_size=20))
def test_splitting_a_name_loses_none_of_it(name):
    assert sorted(" ".join(name_terms(name).values()).split()) == sorted(name.split())


def test_a_retraining_run_has_its_texts_and_labelled_forecasts_before_its_settings(local, mlflow):
    (run,) = local.api.launch(retrained()).run_ids
    there = mirrored(mlflow, run)
    (file,) = Path(".tracker").rglob("samples.json")
    table = json.loads(file.read_text())
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    assert [row["round"] for row in rows] == [0] * 40 + [1] * 40 + [2] * 40
    for row in rows:
        kind, brief = row["reward: kind"], row["reward: brief"]
        assert row["text"] == f"round {row['round']}, prompt 0, kind {kind:g}, brief {brief:g}"
    listed = json.loads(there.data.tags["mlflow.loggedArtifacts"])
    assert listed == [{"path": "samples.json", "type": "table"}]
    assert f'After "Go on.": "{rows[80]["text"]}"' in described(mlflow, run)

    query = "SELECT one_step_mass FROM group_traces WHERE group_name = 'kind' AND t = 2"
    assert there.data.metrics["forecast.one_step.mass.kind"] == local.value(query)
    order = list(mlflow.get_run(there.info.run_id).data.metrics)
    is_setting = [key in there.data.params for key in order]
    assert order[0] == "mass_final.kind" and is_setting == sorted(is_setting) and any(is_setting)

    file.unlink()
    local.api.sync()
    assert json.loads(file.read_text()) == table
    text = mlflow.get_experiment_by_name("retrained").tags[description.KEY]
    path = text.partition("[Show the pictures](")[2].partition("/artifacts/")[2].partition("?")[0]
    page = (file.parent / path).read_text()
    assert page.count("<img ") == len(list(file.parent.rglob("*.png"))) > 0


def test_a_failed_agreement_between_frames_has_its_numbers(local):
    copy_instruments()
    (run,) = local.launch(recorded(path=record("flat.jsonl", believer([3] * 6)))).run_ids
    said = " ".join(local("show", run).stdout.split())
    assert "from item to item: their standard deviation is 0 of the scale (needed: 0.02)" in said
