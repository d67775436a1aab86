"""Training a tiny language model by DPO, and measuring whether it stays sound."""

import pytest

from tests.kinds.retraining.test_texts import WORDS, content, folders, spec  # noqa: F401
from tests.support.user import User, write

PAIRS = "SELECT * FROM preference_pairs ORDER BY t, pair"
LIKES = {"many": "abcd", "few": "efgh"}
REWARDS = "".join(
    f"def {name}(texts, prompts):\n    return [2.0 * (x in {[*own]}) for x in texts]\n"
    for name, own in LIKES.items()
)


@pytest.fixture
def dpo(spec):  # noqa: F811
    """Makes a spec with replies of one word, so that the model can reach DPO's optimum."""
    write("r.py", REWARDS)

    def make(model=(), **keys):
        own = spec({"method": "dpo", "stop": WORDS[1:], "batch_size": 32} | dict(model))
        own["groups"] = {
            name: {
                "share": q,
                "good": 1,
                "temperature": 1,
                "reward": {"type": "function", "function": f"r.py:{name}"},
            }
            for name, q in zip(LIKES, (4, 1), strict=True)
        }
        return own | keys

    return make


def test_pairs_are_stored_with_their_judges(user, dpo):
    (run,) = user.launch(dpo(samples=192)).run_ids
    (row,) = user.rows("SELECT * FROM retraining_runs")
    assert (row["method"], row["rule"], bool(row["audit_ok"])) == ("dpo", "pooled", True)
    pairs = user.rows(PAIRS)
    assert [pair["t"] for pair in pairs] == [t for t in range(3) for _ in range(192)]
    assert sum(pair["group_name"] == "many" for pair in pairs) / 576 == pytest.approx(0.8, abs=0.06)
    for pair in pairs:
        won, lost = (pair[key] in [*LIKES[pair["group_name"]]] for key in ("chosen", "rejected"))
        assert pair["margin"] == 2 * (won - lost)
    assert list(user.api.verify(mlflow="off", allow_code=True)["result"]) == ["confirmed"]
    user("show", run)
    user.tamper("UPDATE preference_pair SET position = 3 - position WHERE t = 1 AND pair = 0")
    assert list(user.api.verify(mlflow="off")["result"]) == ["differs"]


@pytest.mark.parametrize(
    ("method", "keys", "least", "most"),
    [
        ("dpo", {}, 0, 0.04),
        ("dpo", {"rule": "maxmin"}, 0.4, 0.6),
        ("dpo", {"kl": 2}, 0.1, 0.25),
        ("sft", {"rule": "pooled", "kl": 1}, 0.1, 0.25),
    ],
)
def test_the_model_follows_its_forecast_under_each_remedy(local, dpo, method, keys, least, most):
    model = {"method": method, "batch_size": 250, "learning_rate": 0.005}
    local.launch(dpo(model, samples=1500, picks=6000, rounds=3, **keys))
    last = {row["group_name"]: row for row in local.rows("SELECT * FROM group_traces WHERE t = 3")}
    assert least < last["few"]["mass"] < most
    for row in last.values():
        assert row["mass"] == pytest.approx(row["forecast_mass"], abs=0.07)
    assert list(local.api.verify(mlflow="off")["result"]) == ["confirmed"]


@pytest.mark.parametrize("model", [{}, {"lora_rank": 2, "temperature": 0.8}])
def test_a_resumed_run_equals_an_undisturbed_one(local, dpo, model, monkeypatch):
    keys = {"rule": "maxmin", "kl": 0.5, "samples": 32}
    local.launch(dpo(model, rounds=2, **keys))
    longer, path = User("longer.db"), write("s.json", dpo(model, rounds=4, **keys))
    assert "going on from round 2" in longer("launch", path, "--mlflow", "off").stderr
    monkeypatch.setenv("TRACKER_HOME", "elsewhere")
    (whole := User("whole.db")).launch(path)
    assert content(whole) == content(longer)
    first, second = ([row | {"run_id": 0} for row in u.rows(PAIRS)] for u in (whole, longer))
    assert first == second and len(first) == 4 * 32
