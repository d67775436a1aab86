"""Tables from memory, and specs from stored runs."""

import json
import os
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support.instruments import copy_instruments, recorded
from tests.support.user import plateau, write_table
from tracker import InputError

SCORES = {"r1": [0.0, -3.0, -1.0], "r2": [-2.0, 0.0, -1.5]}


def table(**keys):
    return {"name": "t", "q": 0.4, "steps": 5, "landscape": {"type": "table"} | keys}


def test_a_frame_arrays_a_file_and_an_id_are_one_table(user):
    (run,) = user.launch(table(data=pd.DataFrame(SCORES))).run_ids
    stored = user.value("SELECT table_id FROM landscape_tables")
    forms = [
        {"data": {key: np.array(column) for key, column in SCORES.items()}},
        {"data": SCORES},
        {"data": stored},
        {"path": write_table("s.csv", SCORES)},
    ]
    assert [user.launch(table(**form)).run_ids for form in forms] == [[run]] * 4


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (SCORES | {"r2": [1.0]}, "same number of values"),
        (pd.DataFrame(SCORES | {"r2": [0, np.nan, 1]}), "r2"),
        (pd.DataFrame({"a": [1.0]}), "r1"),
        ("0" * 32, "no table with that id"),
        (np.zeros((3, 2)), "DataFrame"),
    ],
)
def test_bad_data_is_named_and_nothing_is_stored(local, data, words):
    with pytest.raises(InputError, match=words):
        local.launch(table(data=data))
    assert not Path(local.url).exists()


def test_items_and_readings_may_be_frames(local):
    copy_instruments()
    (run,) = local.launch(recorded(model="m")).run_ids
    instrument = tomllib.loads(Path("habits.toml").read_text()) | {
        "items": pd.read_csv("habits.csv")
    }
    lines = Path("habits.readings.jsonl").read_text().splitlines()
    reader = {"type": "recorded", "model": "m", "data": pd.DataFrame(map(json.loads, lines))}
    instrument.setdefault("name", "habits")
    assert local.launch({"instrument": instrument, "reader": reader}).run_ids == [run]
    assert local.api.add_instrument(instrument) == ["habits@1"]


def test_every_stored_spec_launches_as_its_run_without_its_files(user):
    copy_instruments()
    specs = [
        plateau(k=4, temperature=2),
        {"q": 0.3, "steps": 3, "landscape": {"type": "quadratic", "d": 2, "n": 41}, "refine": True},
        table(path=write_table("s.csv", SCORES)),
        recorded(),
        recorded("scenes", model="named"),
    ]
    runs = [user.launch(spec).run_ids[0] for spec in specs]
    for name in ("s.csv", *Path().glob("habits*"), *Path().glob("scenes*")):
        os.remove(name)
    for run in runs:
        assert user.launch(user.api.show(run)["spec"]).run_ids == [run]
        assert user.launch(None, from_run=run).run_ids == [run]
        for file in ("again.toml", "again.yaml", "again.json"):
            user("show", run, "--spec", "--output", file)
            assert user.launch(file).run_ids == [run]
    (changed,) = user.json("launch", "--from", runs[2], "--set", "q=0.55", "--mlflow", "off")
    differences = user.api.diff(runs[2], changed["run_id"]).query("part == 'spec'")
    assert list(differences["key"]) == ["q"]
    assert user.api.show(changed["run_id"])["experiments"] == ["t"]
    assert "not both" in user("launch", "x.toml", "--from", runs[0], status=2).stderr
