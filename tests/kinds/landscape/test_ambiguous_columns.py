"""Columns whose meaning a table leaves open, and columns that a spec had mixed up."""

import numpy as np
import pytest

from tests.support.user import write_table
from tracker import InputError

TABLE = {"type": "table", "path": "t.csv"}


def spec(groups=None, **keys):
    groups = groups or {"a": {"share": 9}, "b": {"share": 1}}
    return {"name": "e", "steps": 1, "landscape": TABLE | keys, "groups": groups}


def write_replies(name, level):
    """Opposed groups, on four sets of replies whose scores lie `level` apart."""
    sets, z = np.arange(400) // 100, np.random.default_rng(0).normal(size=400)
    write_table("t.csv", {name: sets, "a": z + level * sets, "b": level * sets - z})


@pytest.mark.parametrize("name", ["item_id", "topic", "uid"])
def test_a_column_that_may_hold_prompts_is_not_pooled_unless_the_spec_says_so(local, name):
    write_replies(name, level=3)
    with pytest.raises(InputError, match=f'{name}.*prompt_column = "{name}"'):
        local.launch(spec())
    local.launch(spec(prompt_column=name))
    assert local.value("SELECT gain_final FROM group_results WHERE group_name = 'b'") < -0.5
    assert local.launch(spec(prompt_column="")).computed == 1


@pytest.mark.parametrize(("name", "level"), [("item_id", 0), ("model_id", 3)])
def test_a_column_that_explains_nothing_or_names_models_is_left_alone(local, name, level):
    write_replies(name, level)
    assert local.launch(spec()).computed == 1


def test_a_run_whose_groups_had_each_others_columns_is_replaced(local):
    write_replies("row", level=0)
    local.launch(spec({"help": {"column": "b", "share": 3}, "safe": {"column": "a", "share": 1}}))
    right = {"help": {"column": "a", "share": 3}, "safe": {"column": "b", "share": 1}}
    assert local.launch(spec(right)).run_ids == list(local.api.landscape_runs["run_id"])
    local.launch(spec({"b": {"share": 3}, "a": {"share": 1}}))
    assert local.count("landscape_runs") == 2


def test_a_sweep_over_columns_names_each_run_by_its_column(local):
    write_replies("row", level=0)
    done = local.launch(spec({"a": {"share": 1}, "other": {"share": 1, "column": ["b", "row"]}}))
    assert ["other.column=b" in name for name in done.runs["name"]] == [True, False]
    assert "other.column=row" in done.runs["name"][1]
