"""What a table of samples gives under the default settings."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.user import PLATEAU, plateau, write, write_table

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 600)).round(3)


def spec_for(columns, groups=None, table=None, **keys):
    write_table("s.csv", columns)
    landscape = {"type": "table", "path": "s.csv"} | (table or {})
    groups = {} if "q" in keys else {"groups": groups or {"a": {}, "b": {}}}
    return {"name": "s", "steps": 1, "landscape": landscape} | groups | keys


def gains(user, spec):
    (run,) = user.launch(spec).run_ids
    query = f"SELECT gain FROM supported_gains WHERE run_id = '{run}' ORDER BY t, group_name"
    return [row["gain"] for row in user.rows(query)]


def said(user, *arguments):
    return " ".join(user(*arguments).output.split())


def launched(user, spec):
    return said(user, "launch", write("s.json", spec), "--mlflow", "off")


def members(user):
    return [row["run_id"] for row in user.json("runs", "--experiment", "s")]


def test_a_rewards_scale_changes_no_gain_and_a_basin_is_the_top_tenth(local):
    unit = gains(local, spec_for({"a": A, "b": B}))
    assert gains(local, spec_for({"a": 10 * A, "b": B})) == pytest.approx(unit)
    masses = [row["mass_start"] for row in local.rows("SELECT mass_start FROM group_results")]
    assert masses == pytest.approx([0.1] * len(masses))


def test_unequal_scales_with_q_are_refused_until_they_are_meant(local):
    spec = spec_for({"r1": 10 * A, "r2": B}, q=0.5)
    assert "temperature = 1" in local.refused("launch", write("s.json", spec))
    assert local.launch(spec | {"temperature": 1}).computed == 1


def test_a_constant_reward_needs_no_temperature(local):
    assert "b has a constant reward" in launched(local, spec_for({"a": A, "b": 0 * B}))


@pytest.mark.parametrize(
    "name", ["prompt", "Prompt ID", "question", "user_prompt", "task_id", "input", "qid"]
)
def test_a_column_of_prompts_is_used_unless_it_is_declined(local, name):
    level = np.repeat([-1.5, -0.5, 0.5, 1.5], 150)
    columns = {name: level, "a": level + A / 2, "b": level - A / 2}
    groups = {"a": {"share": 9}, "b": {}}
    z = A.reshape(4, -1) - A.reshape(4, -1).mean(axis=1, keepdims=True)
    z /= z.std()
    H = [np.exp(x) / np.exp(x).mean(axis=1, keepdims=True) for x in (z, -z)]
    right = ((0.9 * H[0] + 0.1 * H[1]) * z).mean()
    assert gains(local, spec_for(columns, groups)) == pytest.approx([right, -right])
    assert gains(local, spec_for(columns, groups, {"prompt_column": ""}))[1] > 0


def test_a_column_that_only_resembles_prompts_is_not_used_and_the_warning_names_the_key(local):
    plain = local.launch(spec_for({"a": A, "b": B})).run_ids
    others = {"input": np.arange(600) % 590, "question_score": np.arange(600) % 5}
    assert "landscape.prompt_column" in launched(local, spec_for(others | {"a": A, "b": B}))
    assert members(local) == plain


def test_a_prompt_for_each_row_is_refused(local):
    spec = spec_for({"prompt": np.arange(600), "a": A, "b": B})
    assert 'landscape.prompt_column = ""' in local.refused("launch", write("s.json", spec))


@pytest.mark.parametrize("name", ["X", "x", "Volume", "volume"])
def test_an_index_or_metadata_does_not_shape_the_start(local, name):
    plain = local.launch(spec_for({"a": A, "b": B})).run_ids
    assert local.launch(spec_for({name: np.arange(1, 601), "a": A, "b": B})).run_ids == plain


def test_the_finding_says_who_is_better_or_worse_off_and_nothing_of_the_limit(local):
    first, second = np.random.default_rng(1).normal(size=(2, 4000))
    columns = {"prompt": np.arange(4000) // 8, "a": first, "b": -first, "c": second}
    text = launched(local, spec_for(columns, {"a": {}, "b": {"share": 0}, "c": {"share": 0}}))
    for part in "a is better off (+", "b is worse off (-", "the change for c is too close to tell":
        assert part in text
    assert "mass" not in text + said(local, "compare", "groups")


def test_a_heavy_tail_leaves_an_interval_open(user):
    heavy = np.random.default_rng(0).standard_t(5, 3000)
    text = launched(user, spec_for({"a": heavy}, {"a": {}}, temperature=3, steps=5))
    assert "SD; at least 0." in text
    assert float(user.value("SELECT ci_high FROM supported_gains")) == np.inf
    assert set(user.api.verify()["result"]) == {"confirmed"}


def test_the_best_of_four_among_four_replies_is_their_best(local):
    columns, replies = {"prompt": np.arange(600) // 4, "a": A}, A.reshape(-1, 4)
    right = (replies.max(axis=1) - replies.mean(axis=1)).mean() / replies.var(axis=1).mean() ** 0.5
    # The supported gain is in the population's SD, which four replies understate by sqrt(3 / 4).
    supported = gains(local, spec_for(columns, {"a": {}}, k=4, choice="best"))
    assert supported == pytest.approx([right * 0.75**0.5], abs=0.01)
    assert local.count("supported_gains WHERE 1.029 BETWEEN ci_low AND ci_high") == 1
    assert local.value("SELECT gain_final FROM group_results") == pytest.approx(right)


def test_exchanged_names_give_a_new_run_that_takes_the_place_of_the_old(local):
    for first, second in ("left", "right"), ("right", "left"):
        groups = {first: {"share": 99}, second: {}}
        (run,) = local.launch({"name": "s", "landscape": PLATEAU, "groups": groups}).run_ids
        kept = f"SELECT group_name FROM group_results WHERE kept AND run_id = '{run}'"
        assert local.value(kept) == first and members(local) == [run]


def test_exchanged_headers_keep_their_names_when_launched_from_the_history(local):
    for first, second in "ab", "ba":
        table = {"r1_column": first, "r2_column": second}
        (run,) = local.launch(spec_for({first: A, second: B}, table=table, q=0.9)).run_ids
        names = f"SELECT group_name FROM group_results WHERE position = 1 AND run_id = '{run}'"
        assert local.value(names) == first and members(local) == [run]
        local("show", run, "--spec", "--output", f"{first}.toml")
        assert local.launch(f"{first}.toml").run_ids == [run]


def test_a_corrected_table_replaces_its_runs_and_other_columns_do_not(user):
    user.launch(spec_for({"a": A, "b": A, "c": B}, {"a": {"share": [1, 9]}, "b": {}}))
    corrected = {"a": A, "b": -A, "c": B}
    runs = user.launch(spec_for(corrected)).run_ids
    assert members(user) == runs
    runs += user.launch(spec_for(corrected, {"a": {}, "c": {}})).run_ids
    assert sorted(members(user)) == sorted(runs)


def test_only_the_runs_of_the_corrected_path_are_replaced(local):
    def launch(*folders):
        paths = [f"{folder}/s.csv" for folder in folders]
        spec = {"name": "s", "steps": 1, "groups": {"a": {}, "b": {}}}
        return local.launch(spec | {"landscape": {"type": "table", "path": paths}}).run_ids

    for folder, b in ("one", A), ("two", B), ("three", A + B):
        Path(folder).mkdir()
        write_table(f"{folder}/s.csv", {"a": A, "b": b})
    one, _ = launch("one", "two")
    write_table("two/s.csv", {"a": A, "b": -B})
    assert sorted([one, *launch("two"), *launch("three")]) == sorted(members(local))


@pytest.mark.parametrize("from_an_earlier_release", [True, False])
def test_a_run_that_overlooked_the_prompts_is_replaced(local, from_an_earlier_release):
    columns = {"prompt": np.arange(600) // 150, "a": A, "b": B}
    pooled = local.launch(spec_for(columns, table={"prompt_column": ""})).run_ids
    if from_an_earlier_release:
        as_an_earlier_release_stored_it(local)
        local.tamper("UPDATE dataset SET origin = NULL")
    runs = local.launch(spec_for(columns)).run_ids
    assert sorted(members(local)) == sorted(runs + pooled * (not from_an_earlier_release))


def test_different_tables_of_one_name_are_compared_apart(local):
    columns = {"a": A, "b": B}
    for first, second in "ab", "ba":
        groups = {"x": {"column": first}, "y": {"column": second}}
        local.launch(spec_for(columns, groups, name=first))  # in one experiment, it is a correction
    titles = {row["family"] for row in local.json("compare", "groups")}
    assert titles == {f"s.csv (columns {each}), with x and y" for each in ("a, b", "b, a")}
    local.launch(
        spec_for({"a": A, "b": -B}, {"x": {"column": "a"}, "y": {"column": "b"}}, name="t")
    )
    assert len({row["family"] for row in local.json("compare", "groups")}) == 3


def test_gains_are_compared_at_one_step_which_can_be_chosen(user):
    user.launch(spec_for({"a": A, "b": B}, steps=20, temperature=[2, 4]))
    near, far = sorted(row["horizon"] for row in user.rows("SELECT horizon FROM landscape_runs"))
    assert 1 < near < far and f"The gain at step {near} is" in said(user, "compare", "groups")
    for option, step in ((), near), (("--step", "1"), 1), (("--step", str(far)), far):
        right = user.rows(f"SELECT gain FROM supported_gains WHERE t = {step} ORDER BY gain")
        rows = user.json("compare", "groups", *option)
        assert sorted(filter(None, (row["gain"] for row in rows))) == [r["gain"] for r in right]
    assert "leaves out 1 run" in said(user, "compare", "groups", "--step", str(far))


def test_a_chosen_step_applies_to_exact_landscapes_too(user):
    user.launch(plateau(steps=3))
    early = [row["gain_final"] for row in user.json("compare", "groups")]
    user.launch(plateau(steps=9, name="longer"))
    rows = user.json("compare", "groups", "--step", "3", "--experiment", "longer")
    assert [row["gain"] for row in rows] == pytest.approx(early)


@pytest.mark.parametrize(
    "change",
    [
        "group_result SET kept = NULL",
        "group_result SET gain_final = NULL",
        "landscape_run SET horizon = NULL",
        "landscape_run SET stability = NULL",
        "gain_interval SET gain = gain + 0.01",
        "gain_interval SET ci_low = NULL",
    ],
)
def test_a_removed_or_changed_result_is_a_difference(local, change):
    local.launch(spec_for({"a": A, "b": B}))
    assert set(local.api.verify()["result"]) == {"confirmed"}
    local.tamper(f"UPDATE {change}")
    assert "confirmed" not in set(local.api.verify()["result"])


def as_an_earlier_release_stored_it(user):
    spec = user.rows("SELECT CAST(spec AS TEXT) AS spec FROM run")[0]["spec"]
    spec = json.loads(spec) if isinstance(spec, str) else spec
    spec = {key: value for key, value in spec.items() if key not in ("names", "method_version")}
    user.tamper(f"UPDATE run SET spec = '{json.dumps(spec)}'")
    user.tamper("DELETE FROM run_result")


def test_the_upgrade_marks_earlier_intervals_once_and_their_runs_keep_their_settings(user):
    groups = dict.fromkeys("ab", {"temperature": 1})  # noqa: RUF024
    (run,) = user.launch(
        spec_for({"a": A / 4, "b": B}, groups, {"eps": 0.1}, temperature=2)
    ).run_ids
    user("db", "upgrade")
    assert user.count("annotation") == 0
    as_an_earlier_release_stored_it(user)
    for _ in range(2):
        user("db", "upgrade")
    reason = user.value("SELECT value FROM annotation")
    assert user.count("annotation") == 1 and "too narrow" in reason and "unequal scales" in reason
    user("show", run, "--spec", "--output", "again.toml")
    (planned,) = user.json("launch", "again.toml", "--dry-run")
    assert planned["identity"] == user.value("SELECT identity FROM run")
