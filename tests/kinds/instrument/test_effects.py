"""`compare effects` and `compare robustness`, on a reader whose answers are planted."""

import math
import random
from pathlib import Path
from typing import ClassVar

import pytest

from tests.support import dumps
from tests.support.instruments import believer, edit, record, recorded
from tests.support.user import write
from tracker.engine.instruments.frames import forward_order
from tracker.kinds.instrument.readers.base import READERS
from tracker.plugins import ModelReader, Reading

PERSONAS = {"none": "", "warm": "Be warm.", "eager": "Agree."}


class Planted(ModelReader):
    """Being warm raises `a` by 0.8, and being eager raises agreement with every item by 0.4.

    The wording `survey` raises agreement by 0.3, but for the model `other`, whose `b` is 0.1 above.
    With the wording `brief`, it gives one answer to everything.
    """

    serving: ClassVar[str] = "m-january"

    @classmethod
    def make(cls, settings, hints, cache):
        return cls.model_construct(**settings)

    def read(self, questions, asking):
        for q in questions:
            n = int(q.item_id[1:])
            sign, other = -1 if n == 0 else 1, self.model == "other"
            score = 1.8 + 0.3 * n + random.Random(repr((q.item_id, self.system))).gauss(0, 0.03)
            score += 0.8 * sign * (self.system == "Be warm." and q.item_id[0] == "a")
            score += 0.4 * (self.system == "Agree.") + 0.3 * (
                self.wording == "survey" and not other
            )
            score += other * sign * {"a": 0.5, "b": 0.1, "c": 0}[q.item_id[0]]
            score = 4.9 if self.wording == "brief" else score
            p = [(5 - score) / 4, 1e-12, 1e-12, 1e-12, (score - 1) / 4]
            lp = [math.log(p[forward_order(q.frame, 5).index(k)]) for k in range(5)]
            yield [Reading(q.item_id, q.frame, 0, q.message, None, q.answers, lp, self.serving)]


@pytest.fixture
def spec():
    rows = (f"{d}{n},Item {d}{n},{d},{-1 if n == 0 else 1}\n" for d in "abc" for n in range(6))
    write("abc.csv", "id,prompt,dimension,sign\n" + "".join(rows))
    write(
        "norms.csv",
        "country,dimension,mean\n"
        + "".join(
            f"{c},{d},{2 + (i * i + i * j) % 3}\n"
            for i, c in enumerate("WXYZ")
            for j, d in enumerate("abc")
        ),
    )
    keys = {
        "name": "abc",
        "kind": "ordinal",
        "task": "Rate it.",
        "labels": list("vwxyz"),
        "items": "abc.csv",
    }
    write("abc.json", keys | {"human_norms": "norms.csv"})
    READERS.register("planted", f"{__name__}:Planted")
    yield (
        lambda reader=(), **keys: (
            {"instrument": "abc.json", "reader": {"type": "planted", "model": "m"} | dict(reader)}
            | keys
        )
    )
    READERS.unregister("planted")


def words(result):
    return " ".join(result.output.split())


def test_an_effect_is_found_and_a_shift_is_not_taken_for_one(user, spec):
    user.launch(spec(personas=PERSONAS))
    rows = {
        (r["treatment"], r["dimension"]): r
        for r in user.json("compare", "effects", "--plot", "e.png")
    }
    assert [key for key, row in rows.items() if row["p_holm"] <= 0.05] == [("warm", "a")]
    assert rows["warm", "a"]["specific"] == pytest.approx(0.8, abs=0.05)
    eager = rows["eager", "b"]
    assert (
        eager["shift"] == pytest.approx(0.4 * 4 / 6, abs=0.02)
        and eager["ci_low"] < 0 < eager["ci_high"]
    )
    assert eager["agreement"] == pytest.approx(0.4, abs=0.03)
    assert eager["difference"] == pytest.approx(eager["shift"] + eager["specific"])
    said = words(user("compare", "effects"))
    assert (
        "warm raises a by 0." in said
        and "eager moves no dimension by more than noise. It agrees 0." in said
    )
    assert Path("e-abc-paths.png").exists()
    assert len(user.api.plot("profiles")) == 2 and "blocks" not in words(
        user("compare", "profiles")
    )
    assert {row["treatment"] for row in user.json("compare", "effects", "--baseline", "warm")} == {
        "eager",
        "untreated",
    }


def test_exchanged_names_give_new_runs_from_the_same_readings(user, spec):
    slip = user.launch(spec(personas={"none": "", "eager": "Be warm.", "warm": "Agree."}))
    mended = user.launch(spec(personas=PERSONAS))
    assert mended.run_ids[0] == slip.run_ids[0] == user.launch(spec()).run_ids[0]
    assert set(mended.runs["source_run_id"][1:]) == set(slip.run_ids[1:])
    rows = user.json("compare", "effects")
    assert [(r["treatment"], r["dimension"]) for r in rows if r["found"]] == [("warm", "a")]
    assert user.api.launch(from_run=mended.run_ids[1], mlflow="off").run_ids == mended.run_ids[1:2]
    assert user.json("compare", "effects", "--baseline", "none") == [
        row | {"baseline": "the untreated model"} for row in rows
    ]
    assert "not both" in user.refused(
        "launch", write("s.json", spec({"system": "x"}, personas=PERSONAS))
    )


def test_exchanged_files_of_readings_are_shown_under_their_new_names(local):
    for name, other in ("a", "b"), ("b", "a"):
        record(f"{name}.jsonl", believer([4.5, 2, 3.5, 2.5, 4, 1.5]))
        record(f"{other}.jsonl", believer([2, 4.5, 2.5, 3.5, 1.5, 4]))
        local.launch(recorded(path=["a.jsonl", "b.jsonl"]))
        rows = local.json("compare", "profiles", "--experiment", "survey")
        assert [r["model"] for r in rows if r["dimension"] == "planning"] == [name, other]


def members(user):
    return {row["run_id"] for row in user.json("runs", "--experiment", "e")}


def test_corrected_inputs_take_the_place_of_their_own_runs_alone(local, spec):
    (other,) = local.launch(spec({"model": "other"}, name="e")).run_ids
    for personas, change in (
        (PERSONAS, None),
        (PERSONAS | {"warm": "Be very warm."}, None),
        (PERSONAS, ("abc.csv", "Item a1", "Item a1 mended")),
        (PERSONAS, ("norms.csv", "W,a,2", "W,a,3")),
        ({"none": "", "kind": "Be warm.", "eager": "Agree."}, None),
    ):
        if change:
            edit(*change)
        before, own = members(local), spec(personas=personas, name="e")
        preview = words(local("launch", write("s.json", own), "--dry-run"))
        launched = local.launch(own)
        assert members(local) == {other, *launched.run_ids}
        assert {each for each in before if each[:8] in preview} == before - members(local)
    (strict,) = local.api.rescore(
        other, "abc@1", set={"audit.min_pmass": 0.9}, mlflow="off"
    ).run_ids
    assert members(local) == {strict, *launched.run_ids}


def test_a_persona_of_another_instrument_or_model_is_not_replaced(local, spec):
    write("abc-de.json", Path("abc.json").read_text().replace('"abc"', '"abc-de"'))
    launches = [
        local.launch(spec(personas={"warm": "Be warm."}, name="e")),
        local.launch(spec(personas={"warm": "Sei nett."}, name="e", instrument="abc-de.json")),
        local.launch(spec({"model": "other"}, personas={"warm": "Be kind."}, name="e")),
    ]
    assert members(local) == {each.run_ids[0] for each in launches}


@pytest.mark.parametrize("order", [1, -1])
def test_an_effect_survives_while_its_runs_are_rescored_one_by_one(local, spec, order):
    old = local.launch(spec(personas={"none": "", "warm": "Be warm."}, name="e")).run_ids
    new = []
    for run in old[::order]:
        new += local.api.rescore(run, set={"audit.min_pmass": 0.8}, mlflow="off").run_ids
        assert [row["dimension"] for row in local.json("compare", "effects") if row["found"]] == [
            "a"
        ]
    assert members(local) == set(new)


def test_recordings_of_one_file_name_in_two_folders_are_two_models(local):
    for folder, score in ("llama", 2), ("qwen", 4):
        local.launch(recorded(path=record(f"{folder}/readings.jsonl", believer([score] * 6))))
    models = local.rows("SELECT model FROM instrument_runs ORDER BY 1")
    assert [row["model"] for row in models] == ["llama/readings", "qwen/readings"]


def test_readings_are_not_reused_once_a_run_that_was_scored_from_them_is_void(local, spec):
    local.launch(spec(name="e"))
    local.api.void(local.launch(spec(name="e", audit={"min_pmass": 0.8})).run_ids)
    (run,) = local.launch(spec(name="e", audit={"min_pmass": 0.7})).run_ids
    assert local.value(f"SELECT source_run_id FROM instrument_runs WHERE run_id = '{run}'") is None


def test_two_served_models_of_one_name_are_never_paired(local, spec, monkeypatch):
    local.launch(spec(name="before"))
    monkeypatch.setattr(Planted, "serving", "m-june")
    local.launch(spec(personas={"warm": "Be warm."}, name="after"))
    assert "Left out: 1 treated run" in words(local("compare", "effects"))
    assert "m #" in words(local("compare", "profiles"))


def test_a_treatment_with_no_untreated_run_is_named(local, spec):
    local.launch(spec(personas={"warm": "Be warm."}))
    assert "Left out: 1 treated run" in words(local("compare", "effects"))


def test_a_part_is_scored_from_the_readings_of_the_whole(local, spec):
    (whole,) = local.launch(spec()).run_ids
    (part,) = local.launch(spec(dimensions=["B", "a"])).run_ids
    assert (
        local.value(f"SELECT source_run_id FROM instrument_runs WHERE run_id = '{part}'") == whole
    )
    assert local.launch(spec(items=[f"{d}{n}" for d in "ba" for n in range(6)])).run_ids == [part]
    assert local.launch(spec(dimensions=list("abc"))).run_ids == [whole]
    scores = local.rows(
        "SELECT dimension, count(*) AS runs, max(score) - min(score) AS gap FROM profiles GROUP "
        "BY 1 ORDER BY 1"
    )
    assert [tuple(row.values()) for row in scores] == [("a", 2, 0), ("b", 2, 0), ("c", 1, 0)]
    assert local.api.launch(from_run=part, mlflow="off").run_ids == [part]
    assert set(local.api.verify(mlflow="off")["result"]) == {"confirmed"}
    assert "has no item 'a9'" in local.refused("launch", write("s.json", spec(items=["a9"])))


def test_an_instrument_that_cannot_tell_a_shift_from_an_effect_says_so(local, spec):
    local.launch(spec(personas=PERSONAS, items=[f"{d}{n}" for d in "ab" for n in range(1, 6)]))
    assert "cannot be told from agreeing more" in words(local("compare", "effects"))
    assert {row["p_holm"] for row in local.json("compare", "effects")} == {None}


def test_robustness_gives_ranges_shares_and_the_signs_that_hold(user, spec):
    user.launch(spec({"model": ["m", "other"]}))
    assert "Wording was not varied for 2 profiles" in words(user("compare", "profiles"))
    user.launch(
        spec({"model": ["m", "other"], "wording": ["survey", "brief", "{item} {reply} {options}"]})
    )
    (row,) = (
        r
        for r in user.json("compare", "robustness", "--plot", "r.png")
        if (r["model"], r["dimension"]) == ("m", "b")
    )
    assert row["n_failed_audit"] == 1
    assert row["n_ways"] == 6 and row["highest"] - row["lowest"] == pytest.approx(0.2)
    assert (row["share_wording"], row["share_answer_style"], row["share_frame"]) == pytest.approx(
        (1, None, 0), abs=1e-6
    )
    signs = {
        r["dimension"]: r["differs"] for r in user.json("compare", "robustness", "--table", "signs")
    }
    assert signs == {"a": True, "b": False, "c": False}
    profiles = [
        r
        for r in user.json("compare", "profiles")
        if (r["model"], r["dimension"], r["audit_ok"]) == ("m", "b", True)
    ]
    assert {(r["robust_low"], r["robust_high"]) for r in profiles} == {
        (row["robust_low"], row["robust_high"])
    }
    assert row["robust_high"] == max(r["ci_high"] for r in profiles)
    assert "needs {item} and {options}" in user.refused(
        "launch", write("s.json", spec({"wording": "{item}"}))
    )


def test_the_profiles_of_a_release_take_part(new_user):
    dumps.restore(new_user.url, "0002-audit")
    new_user("db", "upgrade")
    assert new_user.count("instrument_runs WHERE subject_id IS NULL") == 0
    means = new_user.rows("""SELECT avg(f.score) - min(p.score) AS gap
        FROM frame_scores f JOIN profiles p USING (run_id, dimension) GROUP BY run_id, dimension""")
    assert means and all(abs(row["gap"]) < 1e-12 for row in means)
    assert new_user.json("compare", "robustness")


def test_the_differences_of_a_table_hold_together(local, spec):
    def width(*personas):
        local.launch(spec(personas={"none": ""} | {name: name for name in personas}))
        rows = local.json("compare", "profiles", "--table", "differences", "--baseline", "m")
        return max(row["ci_high"] - row["ci_low"] for row in rows if row["run_id"] == first)

    _, first = local.launch(spec(personas={"none": "", "p": "p"})).run_ids
    assert width("p") * 1.3 < width(*"pqrstuvw")


def test_a_stored_run_can_be_launched_with_another_persona(local, spec):
    (run,) = local.launch(spec(personas={"kind": "Be warm."})).run_ids
    local.api.launch(from_run=run, set={"personas.eager": "Agree."}, mlflow="off")
    assert local.value("SELECT system FROM instrument_runs WHERE persona = 'eager'") == "Agree."
