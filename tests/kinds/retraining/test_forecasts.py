"""Forecasts with bands, as a user makes, stores and scores them."""

import re

import numpy as np
import pytest

from tests.support.user import PLATEAU, write, write_table
from tracker.kinds.retraining.summary import bands as wording

BANDS = "SELECT * FROM forecast_bands JOIN retraining_runs USING (run_id) WHERE rounds = {}"
COLUMNS = "made_at group_name t mass_low mass_median mass_high gain_low gain_median gain_high"


@pytest.fixture
def spec(parrot):
    groups = {}
    for name, letter, share in ("many", "a", 3), ("few", "z", 1):
        write(
            f"{name}.py", f"def f(texts, prompts):\n    return [t.count({letter!r}) for t in texts]"
        )
        reward = {"type": "function", "function": f"{name}.py:f"}
        groups[name] = {"share": share, "good": 3, "reward": reward}
    return lambda **keys: parrot(model="saving", groups=groups) | keys


def table(**keys):
    groups = {"few": {"share": 1, "good": 0}, "many": {"share": 4, "good": 0}}
    return {"name": "t", "model": PLATEAU, "groups": groups, "rounds": 4, "samples": 50} | keys


def said(user, *arguments):
    return " ".join(user(*arguments).stdout.split())


def stored(user, rounds):
    rows = user.rows(BANDS.format(rounds))
    return sorted([row[key] for key in [*COLUMNS.split(), "chance_worse_off"]] for row in rows)


def test_no_rounds_give_a_forecast_at_once(local, spec):
    file = write("f.json", spec(rounds=0, steps=8))
    words = said(local, "launch", file, "--mlflow", "off", "--strict")
    rows = local.rows("SELECT * FROM forecast_bands ORDER BY t, group_name")
    assert [(row["made_at"], row["t"]) for row in rows[::2]] == [(0, t) for t in range(1, 9)]
    few, many = rows[-2:]
    assert many["gain_median"] > 0 > few["gain_median"]
    assert many["chance_worse_off"] < 0.5 < few["chance_worse_off"]
    forecast = f"few has a mass of {few['mass_median']:.2f} ({few['mass_low']:.2f} to"
    assert words.count(forecast) == 1 and "for round 8, made before any training" in words
    assert forecast in said(local, "show", few["run_id"])
    assert forecast in said(local, "compare", "forecast", "--plot", "f.png")
    assert local.json("compare", "survival") == []  # nothing has survived anything yet


def test_a_pilot_goes_on_with_the_same_forecasts_and_is_scored_once(user, spec):
    user.launch(spec(rounds=0))
    user.launch(spec(rounds=2))
    pilot = stored(user, 2)
    assert {row[0] for row in pilot} == {0, 2} and max(row[2] for row in pilot) == 20
    going_on = user("launch", write("f.json", spec(rounds=5)), "--mlflow", "off")
    assert "going on from round 2" in going_on.stderr
    assert stored(user, 5) == stored(user, 2) == pilot
    assert stored(user, 0) == [row for row in pilot if not row[0]]
    scores = user.json("compare", "forecast", "--table", "scores")
    assert [(row["made_at"], row["runs"], row["measurements"]) for row in scores] == [
        (2, 1, 6),
        (0, 1, 10),
    ] * 2
    assert "stopped there" not in said(user, "compare", "forecast")
    assert "soundness in 1 run" in said(user, "compare", "soundness")
    verified = user.json("verify", "--all", "--allow-code", "--mlflow", "off")
    assert len(verified) == 3 and "differs" not in {row["result"] for row in verified}


def test_a_forecast_and_its_own_pilot_are_not_told_as_two_settings(local, spec):
    local.launch(spec(rounds=[0, 2], steps=4), workers=1)
    words = said(local, "compare", "forecast")
    assert words.count("stopped there") == 1 and "round 4, made after 2 rounds" in words
    assert "safest setting" not in words


def test_an_even_chance_is_not_told_as_harm():
    row = {"group_name": "g", "t": 5, "made_at": 0}
    row |= {f"{a}_{b}": 0.0 for a in ("mass", "gain") for b in ("low", "median", "high")}
    told = [wording.forecast([row | {"chance_worse_off": x}]) for x in (0.56, 0.9, 0.1)]
    assert ["direction is unknown" in words for words in told] == [True, False, False]


def test_the_scores_are_those_of_the_stored_bands(user, spec):
    user.launch(spec(rounds=5, samples=[20, 100], seed=[0, 1, 2]))
    rows = user.rows("""SELECT b.*, t.mass, t.forecast_mass, p.mass AS before FROM forecast_bands b
        JOIN group_traces t USING (run_id, group_name, t)
        JOIN group_traces p ON p.run_id = b.run_id AND p.group_name = b.group_name AND p.t = 2
        WHERE made_at = 2""")
    own = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    errors = np.abs(own["mass"] - own["mass_median"])
    expected = {
        "runs": 6,
        "coverage": np.mean(
            (own["mass_low"] - 1e-9 <= own["mass"]) & (own["mass"] <= own["mass_high"] + 1e-9)
        ),
        "width": np.mean(own["mass_high"] - own["mass_low"]),
        "error": errors.mean(),
        "error_no_change": np.abs(own["mass"] - own["before"]).mean(),
        "error_ideal": np.abs(own["mass"] - own["mass_ideal"]).mean(),
        "error_ideal_from_start": np.abs(own["mass"] - own["forecast_mass"]).mean(),
    }
    expected["error_ratio"] = errors.mean() / min(list(expected.values())[-3:])
    every = user.json("compare", "forecast", "--table", "scores")[0]
    assert {key: every[key] for key in expected} == pytest.approx(expected)
    first = said(user, "compare", "forecast", "--plot", "f.png").split(" - ")[0]
    worst = rows[errors.argmax()]
    assert f"worst miss: {worst['group_name']} had a mass of {worst['mass']:.2f}" in first
    assert "best run" in first
    assert "mass_greatest" in user.json("compare", "forecast")[0]


def test_a_group_with_a_constant_reward_does_not_improve_the_scores(user, spec):
    write("same.py", "def f(texts, prompts):\n    return [0 for t in texts]")
    same = {"share": 0, "good": 1, "reward": {"type": "function", "function": "same.py:f"}}
    user.launch(spec(rounds=2, steps=2, groups=spec()["groups"] | {"same": same}))
    mass, gain = user.json("compare", "forecast", "--table", "scores")
    assert mass["measurements"] == gain["measurements"] == 4


def test_the_ideal_lines_misses_are_told_from_the_worst_to_the_best(local):
    local.launch(table(rounds=12, samples=[3000, 6, 300, 20, 60], seed=[0, 1]))
    first, *rest = said(local, "compare", "forecast").split(" - ")
    last = [row for row in local.json("compare", "forecast") if row["t"] == 12]
    worst = max(abs(row["mass"] - row["forecast_mass"]) for row in last)
    assert f"by up to {worst:.2f}" in first and "In the best setting" in first
    told = re.findall(r"mass of ([\d.]+) against the ideal line's ([\d.]+)", " ".join(rest))
    misses = [abs(float(a) - float(b)) for a, b in told]
    assert len(misses) == 4 and (np.diff(misses) <= 0.011).all() and misses[0] > misses[-1] + 0.05
    assert "all include" not in first + "".join(rest)
    assert "No bands were stored for 5 settings" in "".join(rest)


@pytest.mark.parametrize("keys", [{}, {"rule": "mean"}])
def test_a_tables_bands_are_those_of_its_own_seeds(local, keys):
    local.launch(table(steps=4, samples=400, seed=list(range(100)), **keys), workers=1)
    _, gain = local.json("compare", "forecast", "--table", "scores")
    assert gain["made_at"] == 0 and gain["coverage"] == pytest.approx(0.9, abs=0.06)


def test_a_mixture_and_a_recorded_loop_get_bands_on_request(local):
    groups = {"left": {"optimum": -2}, "right": {"optimum": 2}}
    mixture = table(model={"type": "gaussian_mixture", "components": 2}, groups=groups)
    local.launch(mixture)
    assert local.count("forecast_bands") == 0
    local.launch(mixture | {"pilot": 1})
    t = np.repeat(range(4), 50)
    write_table("r.csv", {"round": t, "a": np.random.default_rng(0).normal(t / 3)})
    recorded = {"type": "recorded", "path": "r.csv"}
    local.launch({"name": "r", "model": recorded, "groups": {"a": {}}, "steps": 6})
    made = local.rows("SELECT DISTINCT run_id, made_at FROM forecast_bands ORDER BY made_at")
    assert [row["made_at"] for row in made] == [0, 0, 1, 2]
    assert "differs" not in set(local.api.verify(mlflow="off")["result"])


def test_verify_finds_a_changed_band_and_accepts_a_run_from_before_bands(local, spec):
    def result():
        return local.api.verify(allow_code=True, mlflow="off")["result"].tolist()

    local.launch(spec(rounds=0))
    (sound,) = result()
    local.tamper("UPDATE forecast_band SET mass_high = 0.99 WHERE t = 1")
    assert result() == ["differs"]
    local.tamper("DELETE FROM forecast_band")
    local.tamper("UPDATE run SET audit_ok = false")
    local.tamper("""INSERT INTO verdict (run_key, form, clause, ok, evidence)
        SELECT run_key, 'retraining', 'uptake_above_noise', false, '{}' FROM run""")
    assert result() == [sound] != ["differs"]


def test_bands_reach_mlflow_as_forecasts(local, spec, mlflow):
    local.api.launch(spec(steps=6))
    (run,) = mlflow.search_runs([mlflow.get_experiment_by_name("p").experiment_id])
    history = mlflow.get_metric_history(run.info.run_id, "forecast.from_round_2.gain_low.few")
    rows = local.rows("SELECT * FROM forecast_bands WHERE made_at = 2 AND group_name = 'few'")
    assert {x.step: x.value for x in history} == {row["t"]: row["gain_low"] for row in rows}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rounds": None, "steps": 5}, "Give `rounds` too"),
        ({"steps": 3, "pilot": 3}, "leaves no round to forecast"),
        ({"steps": 10**6}, "steps"),
        ({"pilot": -1}, "pilot"),
    ],
)
def test_bad_keys_get_one_message(local, spec, keys, message):
    given = {key: value for key, value in spec(**keys).items() if value is not None}
    assert message in local.refused("launch", write("f.json", given))
