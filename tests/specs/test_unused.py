"""What a user gives is used as it was typed, or they are told that it was not."""

import pytest

import tracker
from tests.support.user import DATA, PLATEAU, plateau, write


def warnings(user, spec):
    return user("launch", write("s.yaml", spec), "--dry-run").stderr


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"seed": [0, 1, 2]}, "seed has no effect here: nothing is random"),
        ({"seed": [0, 1, 2]}, "the sweep has 3 points but 1 distinct run"),
        ({"k": 3, "n_mc": 5, "seed": 1}, "n_mc and seed have no effect"),
        ({"k_method": "monte_carlo"}, "k_method has no effect here"),
        ({"refine": False}, "refine has no effect here"),
        ({"init": {"type": "uniform", "sd": 2}}, "init.sd has no effect here"),
        ({"q": [[0.3, 0.3, 0.4]]}, "q takes one value, so its list within a list is swept"),
        ({"landscape": {"type": "table", "path": "t.csv", "sheet": "A"}}, "sheet has no effect"),
        ({"landscape": {"type": "table", "path": "t.csv"}}, "the column 'weight' is not used"),
        ({"landscape": {"type": "table", "path": "t.csv"}}, "row 1 is above the header"),
    ],
)
def test_what_has_no_effect_is_named(local, keys, words):
    write("t.csv", "1,2,3\nr1,r2,weight\n0,-3,1\n-3,0,2\n")
    assert words in warnings(local, plateau(**keys))


def test_a_key_that_some_point_uses_is_not_questioned(local):
    assert not warnings(local, plateau(k=["inf", 3], k_method="monte_carlo", seed=4))
    assert not local("launch", "reproduce-paper", "--dry-run").stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.yaml", "name: 2.50\ntags: {draft: 1.10, id: 007, day: 2026-01-02}\nq: 0.50\n"),
        ("s.toml", 'name = 2.50\ntags = {draft = 1.10, id = "007", day = 2026-01-02}\nq = 0.50\n'),
    ],
)
def test_a_number_that_stands_for_a_text_is_kept_as_typed(local, name, text):
    shape = [f"--set=landscape.{key}={value}" for key, value in PLATEAU.items()]
    local("launch", write(name, text), *shape, "--set=tags.v=3.0e1", "--mlflow=off")
    (run,) = local.launch({"q": 0.5, "landscape": PLATEAU}).run_ids
    shown = local.api.show(run)
    assert shown["tags"] == {"draft": "1.10", "id": "007", "day": "2026-01-02", "v": "3.0e1"}
    assert shown["experiments"] == ["2.50", "unnamed"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"real_fraction": 0.1}, "unknown key 'real_fraction'. The keys here are: groups,"),
        ({"n_samples": 10}, "unknown key 'n_samples'. The keys here are: groups,"),
        ({"q": {"values": [0.1, 0.2]}}, "q = [0.1, 0.5]"),
        ({"q": {"from": 0, "to": 1, "step": 0.1}}, "q = { from = 0.1, to = 0.9, count = 9 }"),
        ({"tags": {"draft": None}}, "must be one text"),
    ],
)
def test_a_wrong_key_gets_the_valid_ones_and_no_far_guess(local, keys, words):
    assert words in local.refused("launch", write("s.yaml", plateau(**keys)))


def test_yaml_merges_are_counted_before_they_are_made(local):
    lines = [f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}" for n in range(8, 30)]
    text = (DATA / "faults" / "merge-keys.yaml").read_text()
    for content in text, text + "\n".join(lines):  # the second would never end
        assert "written out" in local.refused("launch", write("s.yaml", content))
    assert "nested past" in local.refused("launch", write("s.yaml", "q: &q [*q]"))


def test_the_python_interface_checks_its_arguments(local):
    (run,) = local.launch(plateau()).run_ids
    api = local.api
    for call in (
        lambda: api.tag(run, {"a": "1"}, mlflow="of"),
        lambda: api.note(run, "n", mlflow=False),
        lambda: api.note(run, 3),
        lambda: api.void(run, mlflow="of"),
        lambda: api.void(None),
        lambda: api.verify(mlflow="of"),
        lambda: api.verify(sample=0),
        lambda: api.verify(item=2),
        lambda: api.launch(plateau(), workers="2"),
        lambda: api.distribution(run, 1.5),
    ):
        with pytest.raises(tracker.InputError):
            call()
    assert local.count("annotations") == 0
    assert list(api.verify()["run_id"]) == [run]
