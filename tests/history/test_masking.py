"""Masking the secrets that older releases stored."""

import shutil
from pathlib import Path
from unittest.mock import patch

from tests.models.test_openai import server, spec  # noqa: F401
from tests.support.content import content
from tests.support.instruments import copy_instruments
from tests.support.user import User, plateau
from tracker.core import secrets

# ruff: noqa: F811


def unmasked():
    return patch.object(secrets, "_masked", lambda value, name, known: value)


def record_as_an_older_release(user):
    params = {"lr": 0.1, "hf_token": "hf_FAKE_ONE", "db": "postgresql://u:FAKE-TWO@host/x"}
    labels = {"tags": {"api_key": "FAKE-3"}, "note": "tried sk-FAKE_FOUR_KEY first"}
    with unmasked(), user.api.record("own", params, mlflow="off", **labels) as run:
        run.result(score=1, password="FAKE-FIVE")
        run.check("login", True, api_key="FAKE-SIX")


def test_stored_secrets_are_masked_and_the_runs_still_work(user, server):
    copy_instruments()
    record_as_an_older_release(user)
    url = spec(server)["reader"]["base_url"].replace("/v1", "/FAKE123456789abcdef0123/v1")
    asked = spec(server, base_url=url, extra_body={"api-key": "FAKE-SEVEN"})
    with unmasked():
        (run,) = user.launch(asked).run_ids
    user.launch(plateau())
    user.api.push("before.db")
    before = content(user)

    found = user.json("db", "mask-secrets", "--dry-run")
    assert content(user) == before and "FAKE" in str(before) and "FAKE" not in str(found)
    assert len({row["run_id"] for row in found}) == 2
    assert user.json("db", "mask-secrets") == found
    assert "FAKE" not in str(content(user))
    assert "No secrets" in user("db", "mask-secrets").stderr

    assert user.api.pull("before.db")["conflicts"] == 0 and "FAKE" not in str(content(user))
    user.api.push("after.db")
    assert User("after.db").count("runs") == user.count("runs") == 3
    for row in user.rows("SELECT run_id FROM runs"):
        assert "FAKE" not in user("show", row["run_id"]).output
    assert user.json("verify", run)[0]["result"] == "confirmed"
    server.requests.clear()
    user.launch(asked)
    assert 0 < len(server.requests) < 12  # its readings are checked, and not paid for again


def test_no_file_keeps_a_secret(local, mlflow):
    record_as_an_older_release(local)
    with unmasked():
        local.api.sync()
    local.tamper("INSERT INTO unfinished VALUES ('x', 'y', '" + "FAKE " * 20_000 + "')")
    local.tamper("DELETE FROM unfinished")
    shutil.copy(local.url, f"{local.url}.0009.bak")

    def leaking():
        files = (file for file in Path(".tracker").rglob("*") if file.is_file())
        return {file.name for file in files if b"FAKE" in file.read_bytes()}

    assert leaking() >= {"tracker.db", "tracker.db.0009.bak", "mlflow.db"}
    local("db", "mask-secrets")
    local.api.sync()
    assert not leaking()
    (run,) = mlflow.search_runs([mlflow.get_experiment_by_name("own").experiment_id])
    assert run.data.params == {"lr": "0.1", "hf_token": "***", "db": "postgresql://u:***@host/x"}
