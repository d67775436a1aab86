"""Connecting to MLflow.

A server that is down is given up on quickly, and a local store is created safely.
"""

import os
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote, urlsplit

from tracker import settings
from tracker.core.messages import quiet, say
from tracker.core.secrets import masked
from tracker.errors import MirrorError, TrackerError

_SECONDS_TO_ANSWER = 2
_DATABASE_PORTS = {"postgresql": 5432, "mysql": 3306, "mssql": 1433}
# By default one call to a dead server blocks for minutes, and a retried call can make a run twice.
_NO_RETRIES = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}


def tracking_uri() -> str:
    """The URI that MLflow is given, which may hold credentials."""
    store = local_store()
    return _sqlite_uri(store) if store else _given_uri()


def address() -> str:
    """Where MLflow is, without credentials. It is shown to users, and keys the mirror's state."""
    if store := local_store():
        return f"sqlite:///{quote(str(store), safe='/: ')}"
    scheme, mark, rest = _given_uri().partition("://")
    return masked(scheme + mark + rest.rpartition("@")[2])


def experiment_name(name: str) -> str:
    """What MLflow calls an experiment of ours. On Databricks a name is a path in the workspace."""
    if _given_uri().partition("://")[0] != "databricks" or name.startswith("/"):
        return name
    return f"{os.environ.get('TRACKER_DATABRICKS_FOLDER', '/Shared').rstrip('/')}/{name}"


def is_server() -> bool:
    return _given_uri().startswith(("http://", "https://"))


def local_store() -> Path | None:
    """MLflow's SQLite file, if that is where it keeps its runs."""
    if (uri := _given_uri()).startswith("sqlite:///"):
        return settings.located(uri.removeprefix("sqlite:///"))
    return None if uri else settings.local_mlflow_store()


def _given_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI", "").strip().rstrip("/")


def artifact_root() -> str | None:
    """The folder for a local store's files, which lies beside the store. None for a server.

    MLflow's own default would be the current folder of whichever process writes.
    """
    store = local_store()
    return (store.parent / "mlflow-artifacts").as_uri() if store else None


@contextmanager
def connect(long_timeout: bool = False) -> Iterator[Any]:
    """Yield an MlflowClient. Whatever goes wrong with MLflow in the block becomes a MirrorError.

    With `long_timeout`, a request may take a minute instead of five seconds.
    """
    timing = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "60" if long_timeout else "5"}
    try:
        with _environment(QUIET, _NO_RETRIES | timing):
            _check_reachable()
            ensure_store()
            from mlflow import MlflowClient

            with quiet("mlflow"):
                yield MlflowClient(tracking_uri())
    except TrackerError:
        raise
    except Exception as error:
        cause = masked(str(error).strip().partition("\n")[0]).rstrip(".") or type(error).__name__
        raise MirrorError(f"{address()}: {cause:.400}") from None


def answers() -> bool:
    """Whether MLflow answers a simple request."""
    try:
        with connect() as mlflow:
            mlflow.search_experiments(max_results=1)
    except MirrorError:
        return False
    return True


def accepts_artifacts() -> bool:
    """Whether files can be logged. With a shared database they would lie on this machine alone."""
    return is_server() or bool(local_store())


def log_files(
    mlflow: Any, run_id: str, files: Mapping[str, bytes], path: str | None = None
) -> None:
    """Log files, given by name and content, as a run's artifacts."""
    if files and accepts_artifacts():
        with TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            mlflow.log_artifacts(run_id, folder, path)


def files_in(mlflow: Any, run_id: str, path: str | None = None) -> set[str]:
    """The names of a run's artifacts in one folder."""
    return {each.path.rpartition("/")[2] for each in mlflow.list_artifacts(run_id, path)}


def delete_files(mlflow: Any, run_id: str, paths: Sequence[str]) -> None:
    """Delete a run's artifacts, if MLflow still has the run. Its client has no such method."""
    from mlflow.exceptions import MlflowException
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    try:
        uri = paths and mlflow.get_run(run_id).info.artifact_uri
    except MlflowException:
        return
    for path in paths:
        get_artifact_repository(uri, tracking_uri=tracking_uri()).delete_artifacts(path)


def ensure_store() -> None:
    """Create MLflow's local store, if one is used and it is not there yet.

    MLflow creates its store without a lock, and a kill leaves it broken. So it is built under a
    lock and another name, in a process that has closed it by the time it is renamed.
    """
    store = local_store()
    if not store or (store.exists() and store.stat().st_size):
        return
    from filelock import FileLock

    store.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{store}.lock"):
        if store.exists() and store.stat().st_size:
            return
        say(f"Setting up MLflow's store in {store} (once)")
        for stale in store.parent.glob("mlflow-partial-*"):
            stale.unlink(missing_ok=True)
        partial = store.with_name(f"mlflow-partial-{os.getpid()}")
        command = [sys.executable, "-P", "-c", _CREATE, _sqlite_uri(partial), str(artifact_root())]
        done = subprocess.run(command, env=QUIET | os.environ, capture_output=True, text=True)
        if done.returncode:
            cause = (done.stderr.strip().splitlines() or ["it was killed"])[-1]
            raise MirrorError(f"{store} could not be set up: {cause}")
        partial.replace(store)


_CREATE = """
import sys
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
SqlAlchemyStore(sys.argv[1], sys.argv[2])
"""


def _sqlite_uri(path: Path) -> str:
    """Write a path as a SQLite URI.

    SQLAlchemy 2.1 reads %XX in a path as an escape and 2.0 does not, so it writes the URI itself.
    """
    from sqlalchemy import URL, make_url

    uri = URL.create("sqlite", database=str(path)).render_as_string()
    if make_url(uri).database != str(path):
        raise MirrorError(f"{path} cannot be written as a URI. Upgrade SQLAlchemy, or rename it")
    return uri


def _check_reachable() -> None:
    """Fail early if the server is down, before importing MLflow, which takes seconds.

    Any answer at all counts as up.
    """
    parts = urlsplit(address())
    try:
        if is_server():
            urllib.request.urlopen(f"{address()}/health", timeout=_SECONDS_TO_ANSWER).close()
        elif (port := _DATABASE_PORTS.get(parts.scheme.partition("+")[0])) and parts.hostname:
            socket.create_connection(
                (parts.hostname, parts.port or port), _SECONDS_TO_ANSWER
            ).close()
    except urllib.error.HTTPError:
        pass
    except OSError as error:
        cause = getattr(error, "reason", error)
        if "SSL" not in str(cause):  # MLflow has certificate settings of its own
            raise MirrorError(f"{address()} does not answer ({cause})") from None


@contextmanager
def _environment(defaults: dict[str, str], forced: dict[str, str]) -> Iterator[None]:
    """Set environment variables for one block.

    They are restored afterwards, so that a notebook's own use of MLflow is left as it was.
    """
    wanted = {key: value for key, value in defaults.items() if key not in os.environ} | forced
    before = {key: os.environ.get(key) for key in wanted}
    os.environ.update(wanted)
    try:
        yield
    finally:
        for key, value in before.items():
            if value is None:
                del os.environ[key]
            else:
                os.environ[key] = value
