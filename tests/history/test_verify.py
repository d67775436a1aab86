import pytest

from tests.support.instruments import copy_instruments, recorded
from tests.support.user import plateau


def test_a_teammate_confirms_runs_and_that_is_recorded(user, monkeypatch):
    user.launch(plateau(k=["inf", 3], k_method=["exact", "monte_carlo"], n_mc=100))
    user.launch({"q": 0.5, "landscape": {"type": "quadratic", "d": 1.4, "n": 201}})
    monkeypatch.setenv("TRACKER_USER", "second")
    assert [row["result"] for row in user.json("verify", "--all")] == ["confirmed"] * 4
    assert len(user.json("verify", "--sample", "2")) == 2
    assert user.count("annotations WHERE key = 'confirmed' AND author = 'second'") == 6
    assert "--all" in user.refused("verify")


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("UPDATE trace SET var_r2 = var_r2 * (1 + 1e-8) WHERE t = 3", "trace t=3 var_r2"),
        ("DELETE FROM trace WHERE t = 3", "not the same steps"),
        ("UPDATE landscape_run SET a_limit = NULL", "a_limit: None against 0.43"),
        ("UPDATE landscape_run SET n_violations = 1", "n_violations: 1 against 0"),
        ("UPDATE claim SET status = 'violated'", "status: 'violated' against 'holds'"),
        ("UPDATE verdict SET ok = false WHERE form = 'appendix'", "ok: False against True"),
        (
            "UPDATE verdict SET evidence = '{\"delta\": 2.1}' WHERE clause = 'A1_iii_outside_gap'",
            "2.1",
        ),
    ],
)
def test_a_changed_number_is_found(user, statement, words):
    (run,) = user.launch(plateau()).run_ids
    user.tamper(statement)
    (found,) = user.json("verify", run, status=1)
    assert found["result"] == "differs" and words in found["difference"]
    assert user.count("annotations WHERE key = 'differs'") == 1


def test_without_its_model_an_instrument_run_is_only_rescored_and_says_so(user):
    copy_instruments()
    (run,) = user.launch(recorded()).run_ids
    (found,) = user.json("verify", run)
    assert found["result"] == "confirmed" and found["how"].startswith("rescored only")
    user.tamper("UPDATE profile SET score = score + 1e-6")
    assert "profile" in user.json("verify", run, status=1)[0]["difference"]
