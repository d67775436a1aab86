"""The commands, health checks and SQL of docker-compose.yml, run as local processes."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
import requests
from ruamel.yaml import YAML

from tests.history.test_masking import record_as_an_older_release
from tests.support.content import content
from tests.support.servers import Postgres, free_port, wait_for
from tests.support.user import ROOT, User, plateau

SERVICES = YAML(typ="safe").load(ROOT / "docker-compose.yml")["services"]
SECRETS = {
    f"{role}_PASSWORD": f"{role} it's @/:%"
    for role in ("TRACKER", "MLFLOW", "ANALYST", "POSTGRES", "MLFLOW_LOGIN")
}


def test_passwords_have_no_defaults_and_ports_are_on_loopback():
    values = [
        v for s in SERVICES.values() for key, v in s["environment"].items() if "PASSWORD" in key
    ]
    assert len(values) == 7 and all(re.fullmatch(r"\$\{\w+:\?.*\}", value) for value in values)
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert len(ports) == 2 and all(re.match(r"\$\{\w+:-127\.0\.0\.1\}:", port) for port in ports)


def test_two_people_see_each_others_runs_and_an_analyst_only_reads(monkeypatch):
    from mlflow import MlflowClient

    with Postgres() as server:
        port = free_port()
        local = {
            "postgres:5432": f"127.0.0.1:{server.port}",
            "0.0.0.0": "127.0.0.1",
            "5000": str(port),
            "/artifacts": str(Path("files").absolute()),
            "/etc/mlflow-auth.ini": str(ROOT / "deploy/mlflow-auth.ini"),
            "$$": "$",
        }
        path = os.pathsep.join(
            [str(Path(sys.executable).parent), str(server.binaries), os.environ["PATH"]]
        )

        def here(text):
            text = re.sub(
                r"\$\{(\w+):[-?](.*?)\}", lambda found: SECRETS.get(found[1], found[2]), text
            )
            return re.sub("|".join(map(re.escape, local)), lambda found: local[found[0]], text)

        def start(service, command, **options):
            own = {key: here(value) for key, value in SERVICES[service]["environment"].items()}
            environment = os.environ | own | {"PATH": path, "PGPORT": str(server.port)}
            return subprocess.Popen(list(map(here, command)), env=environment, **options)

        def healthy(service):
            kind, *command = SERVICES[service]["healthcheck"]["test"]
            command = ["sh", "-c", *command] if kind == "CMD-SHELL" else command
            return start(service, command, stderr=subprocess.DEVNULL).wait() == 0

        assert not healthy("postgres")
        assert (
            start(
                "postgres", ["psql", "-f", str(ROOT / "deploy/init.sql"), server.url("postgres")]
            ).wait()
            == 0
        )
        assert healthy("postgres") and start("migrate", SERVICES["migrate"]["command"]).wait() == 0
        mlflow = start("mlflow", SERVICES["mlflow"]["command"], process_group=0)
        try:
            wait_for(lambda: healthy("mlflow"), 180)
            monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
            for page in (
                "",
                "api/2.0/mlflow/experiments/search",
                "api/2.0/mlflow-artifacts/artifacts",
            ):
                for login in None, ("team", "a wrong password"), ("admin", "password1234"):
                    assert (
                        requests.get(f"http://127.0.0.1:{port}/{page}", auth=login).status_code
                        == 401
                    )
            monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "team")
            monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", SECRETS["MLFLOW_LOGIN_PASSWORD"])
            monkeypatch.setenv("PGPASSWORD", SECRETS["TRACKER_PASSWORD"])
            team = User(f"postgresql://tracker@127.0.0.1:{server.port}/tracker")
            for name, q in ("first", [0.3, 0.4]), ("second", [0.4, 0.5]):
                monkeypatch.setenv("TRACKER_USER", name)
                team.api.launch(plateau(q=q))
            client = MlflowClient(f"http://127.0.0.1:{port}")
            runs = client.search_runs([client.get_experiment_by_name("plateau").experiment_id])
            assert sorted(run.data.tags["mlflow.user"] for run in runs) == [
                "first",
                "first",
                "second",
            ]
            team.api.sync()
            (picture,) = Path("files").glob("**/q-windows.png")
            picture.with_stem("stale").touch()
            picture.unlink(), picture.with_stem("rho").unlink()
            client.delete_tag(runs[0].info.run_id, "outcome")
            assert team.api.sync() == 1
            assert picture.exists() and not picture.with_stem("stale").exists()
            assert client.get_run(runs[0].info.run_id).data.tags == runs[0].data.tags

            record_as_an_older_release(team)
            team.api.sync()
            said = team("db", "mask-secrets").stderr
            (shown,) = client.search_runs([client.get_experiment_by_name("own").experiment_id])
            assert shown.data.params["hf_token"] == "***" and "FAKE" not in str(shown)
            purge = re.search(r"mlflow gc .*--run-ids \w+", " ".join(said.split()))[0]
            store = "postgresql+psycopg://mlflow@postgres:5432/mlflow"
            assert start("mlflow", purge.replace("URI", store).split()).wait() == 0
            assert "No secrets" in team("db", "mask-secrets", "--dry-run").stderr

            dump = subprocess.check_output(
                [server.binaries / "pg_dump", "-Fc", server.url("tracker")]
            )
            restored = User(server.new_database())
            subprocess.run(
                [server.binaries / "pg_restore", "-d", restored.url], input=dump, check=True
            )
            assert content(restored, ids=True) == content(team, ids=True)

            monkeypatch.setenv("PGPASSWORD", SECRETS["ANALYST_PASSWORD"])
            analyst = User(team.url.replace("tracker@", "analyst@"))
            assert analyst.count("landscape_runs") == 3
            assert "permission denied" in analyst.refused(
                "void", runs[0].data.tags["tracker.run_id"]
            )
            for statement in "DELETE FROM trace", "CREATE TABLE mine (x int)":
                with (
                    psycopg.connect(analyst.url) as connection,
                    pytest.raises(psycopg.errors.InsufficientPrivilege),
                ):
                    connection.execute(statement)
        finally:
            os.killpg(mlflow.pid, signal.SIGKILL)
            mlflow.wait()
