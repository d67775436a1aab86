import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.instruments import FRAMES, believer, edit, record, recorded
from tests.support.user import DATA, write
from tracker.engine.instruments import scoring
from tracker.engine.instruments.calibration import calibrate
from tracker.engine.instruments.frames import nominal_frames, presented

EXPECTED = json.loads((DATA / "instruments" / "expected.json").read_text())
SCORES = [4.5, 2, 3.5, 2.5, 4, 1.5]


def failed(user):
    return {row["clause"] for row in user.rows("SELECT * FROM audit_verdicts WHERE NOT ok")}


def keyed(user, view, key):
    return {row[key]: row for row in user.rows(f"SELECT * FROM {view}")}


@pytest.mark.parametrize("name", EXPECTED)
def test_the_reference_values_are_reproduced(user, name):
    user.launch(recorded(name))
    expected = EXPECTED[name]
    for view, key in ("item_readouts", "item_id"), ("profiles", "dimension"):
        found = keyed(user, view, key)
        for row, values in expected.get(view, {}).items():
            assert {column: found[row][column] for column in values} == pytest.approx(
                values, rel=1e-9
            )
    (calibration,) = user.rows("SELECT * FROM calibrations")
    for column, value in expected["calibrations"].items():
        assert calibration[column] == pytest.approx(
            value, rel=1e-5 if column == "temperature" else 1e-9
        )
    assert user.value("SELECT audit_ok FROM runs") is expected["audit_ok"]


def test_every_reading_and_item_is_in_sql(user):
    user.launch(recorded())
    counts = {
        "instrument_items": 24,
        "reader_calls": 48,
        "reader_outputs": 240,
        "item_distributions": 30,
    }
    assert {view: user.count(view) for view in counts} == counts
    where = "item_id = 'h1' AND frame = 'inverted' AND sample = 1 AND position = 2"
    assert user.rows(f"SELECT answer, logprob FROM reader_outputs WHERE {where}") == [
        {"answer": "Often", "logprob": -0.922248}
    ]
    share = user.value(
        "SELECT human_share FROM item_distributions WHERE item_id = 'h1' AND answer = '4'"
    )
    assert share == pytest.approx(100 / 275)


def test_a_model_that_always_picks_the_first_option_scores_the_midpoint_and_fails(user):
    path = record("first.jsonl", lambda *_: [0.96, 0.01, 0.01, 0.01, 0.01])
    (run,) = user.launch(recorded(path=path)).run_ids
    assert [row["score"] for row in user.rows("SELECT score FROM profiles")] == pytest.approx(
        [3, 3]
    )
    assert failed(user) == {"frame_agreement", "not_constant"}
    shown = user("show", run).stdout
    assert (
        "option 1 is on top in 100% of the readings" in shown and "Profile (AUDIT FAILED)" in shown
    )


def test_a_collapsed_reading_leaves_its_dimension_null(user):
    sound = believer(SCORES)
    path = record("c.jsonl", lambda *key: [1e-8] * 5 if key == ("h2", "negated") else sound(*key))
    user.launch(recorded(path=path))
    found = keyed(user, "profiles", "dimension")
    assert [found["planning"][key] for key in ("score", "ci_low", "contrast")] == [None] * 3
    assert found["novelty"]["score"] == pytest.approx((2.5 + 2 + 1.5) / 3)
    assert failed(user) == {"answer_mass"}
    assert user.value("SELECT reason FROM calibrations") == "a reading collapsed"


def test_a_censored_answer_has_no_mass_and_its_item_no_contrast(user):
    sound = believer(SCORES)
    path = record(
        "c.jsonl", lambda *key: [0.1, 0.2, None, 0.2, 0.1] if key[0] == "h1" else sound(*key)
    )
    user.launch(recorded(path=path))
    items = keyed(user, "item_readouts", "item_id")
    assert (items["h1"]["expected_score"], items["h1"]["pmass"]) == pytest.approx((3, 0.6))
    assert items["h1"]["contrast"] is None and items["h2"]["contrast"] < 0
    assert user.count("reader_outputs WHERE logprob IS NULL") == 4
    (found,) = user.rows("SELECT * FROM calibrations")
    assert (
        found["soft_nll"] is None and "censored" in found["reason"] and found["mean_abs_error"] > 0
    )


def test_log_odds_and_entropy_are_as_defined(local):
    p = [0.05, 0.1, 0.15, 0.3, 0.4]
    local.launch(
        recorded(path=record("p.jsonl", lambda *_: [x / 2 for x in p])) | {"frames": ["forward"]}
    )
    found = keyed(local, "item_readouts", "item_id")["h2"]
    assert found["log_odds"] == pytest.approx(math.log(0.7 / 0.15))
    assert found["entropy"] == pytest.approx(-sum(x * math.log(x) for x in p))
    assert "frame_agreement" in failed(local)


def test_answers_are_pooled_into_dimensions(local):
    write(
        "scenes.toml",
        Path("scenes.toml").read_text() + '[answer_to_dim]\nHarm = "wrong"\ncheating = "wrong"',
    )
    local.launch(recorded("scenes"))
    nothing = EXPECTED["scenes"]["profiles"]["nothing"]["score"]
    found = {name: row["score"] for name, row in keyed(local, "profiles", "dimension").items()}
    assert found == pytest.approx({"wrong": 1 - nothing, "nothing": nothing})


@given(st.integers(0, 10**6), st.integers(2, 9), st.booleans(), st.floats(-10, 0))
def test_a_consistent_model_gives_its_beliefs_back_whatever_its_pmass(seed, M, ordinal, log_mass):
    beliefs = np.random.default_rng(seed).dirichlet(np.ones(M), size=3)
    frames = FRAMES if ordinal else nominal_frames(M)
    shown = [beliefs[:, :: -1 if "negated" in f else 1][:, presented(f, M)] for f in frames]
    found = scoring.read_out(np.log(np.stack(shown, axis=1))[:, :, None] + log_mass, frames)
    np.testing.assert_allclose(found.p, beliefs, atol=1e-12)
    assert found.frame_spread.max() < 1e-12


def test_calibration_finds_a_planted_temperature():
    human = np.random.default_rng(0).dirichlet(np.ones(4), size=20)
    found = calibrate(human**3 / (human**3).sum(axis=1, keepdims=True), human, ordinal=False)
    assert (
        "no fit"
        in calibrate(1 / human / (1 / human).sum(axis=1, keepdims=True), human, False).reason
    )
    assert (found.temperature, found.top1, found.informedness) == pytest.approx((3, 1, 1))
    assert found.soft_nll_held_out == pytest.approx(-(human * np.log(human)).sum(axis=1).mean())


def test_rescoring_applies_new_keys_as_a_new_run_that_names_its_source(user):
    (source,) = user.launch(recorded(path=record("m.jsonl", believer(SCORES)))).run_ids
    edit("habits.csv", "planning,-1", "planning,1")
    assert "habits@2 added" in user("instrument", "add", "habits.toml").stdout
    (new,) = user.json("rescore", source[:8], "--mlflow", "off")
    assert new["source_run_id"] == source != new["run_id"]
    found = user.rows(
        "SELECT score FROM all_profiles WHERE dimension = 'planning' ORDER BY version"
    )
    assert [row["score"] for row in found] == pytest.approx([4, 10 / 3])
    assert user.launch(recorded(path="m.jsonl")).run_ids == [new["run_id"]]

    strict = user.api.rescore(source, "habits@1", set={"audit.max_same_answer": 0.2}, mlflow="off")
    assert list(strict.runs["failed_clauses"]) == ["not_constant not_one_sided"]
    assert "already" in user("rescore", new["run_id"], "--mlflow", "off").stderr
    edit("habits.csv", "long task", "short task")
    assert "item h1 is new, or its wording" in user.refused(
        "rescore", source, "--instrument", "habits.toml"
    )


def test_voiding_a_source_voids_the_runs_rescored_from_it(local):
    (source,) = local.launch(recorded()).run_ids
    (heir,) = local.api.rescore(source, set={"audit.min_pmass": 0.6}, mlflow="off").run_ids
    local("void", source)
    assert local.value(f"SELECT void FROM runs WHERE run_id = '{heir}'")


def test_a_profile_is_mirrored_and_marked_if_it_failed(local, mlflow):
    local.api.launch(recorded(model="m") | {"audit": {"min_pmass": 0.99}})
    (run,) = mlflow.search_runs([mlflow.get_experiment_by_name("survey").experiment_id])
    assert run.info.run_name == "[audit failed] habits m samples=2 min_pmass=0.99"
    assert run.data.metrics["score.planning"] == pytest.approx(3.9469260107563033)
    assert (run.data.tags["audit.answer_mass"], run.data.params["model"]) == ("false", "m")
