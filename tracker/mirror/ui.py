"""MLflow's own server on loopback, kept up to date while it runs."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from tracker import settings
from tracker.core.messages import say
from tracker.core.secrets import masked
from tracker.core.text import count, printable, suggest
from tracker.errors import InputError, TrackerError
from tracker.mirror import client, live, pictures, sync
from tracker.mirror.writer import Mirror
from tracker.store.database import Database
from tracker.store.schema import MEMBER, STORED, experiment, membership, run

_FIRST_PORT = 5000
_SECONDS_TO_START = 180
_SECONDS_BETWEEN_SYNCS = 3
_STORED_MEMBERS = sa.select(sa.func.count()).select_from(membership.join(run)).where(STORED)


def serve(
    db: Database, port: int | None, name: str | None, announce: Callable[[str], None]
) -> None:
    """Run MLflow's UI until it is stopped, and announce a link to each experiment's runs.

    If the user has named a server of their own, sync to that and return.
    """
    names = _experiments(db, name)
    if client.is_server():
        announce(_links(db, client.address(), names))
        say(f"MLFLOW_TRACKING_URI names a running server. {count(sync.sync(db), 'run')} written.")
        return
    port = _free_port(port)
    client.ensure_store()
    with _server(port) as server:
        links = _links(db, base := f"http://127.0.0.1:{port}", names)
        _wait_until_up(server, port)
        announce(links)
        say("Ctrl-C stops the server.")

        def announce_new() -> None:
            if new := [each for each in _experiments(db, None) if each not in names]:
                announce("\n".join(["New experiments:", *_links(db, base, new).splitlines()[2:]]))
                names.extend(new)

        with _following(db):
            _keep_syncing(db, server, announce_new)


def _experiments(db: Database, name: str | None) -> list[str]:
    """The experiments, with the one that was named first, and otherwise the newest."""
    query = sa.select(experiment.c.name).join(membership).where(MEMBER).group_by(experiment.c.name)
    with db.reading() as connection:
        known = connection.scalars(query.order_by(sa.func.max(membership.c.run_key).desc())).all()
    if name and name not in known:
        raise InputError(f"there is no experiment {name!r}. {suggest(name, known)}")
    return list(dict.fromkeys([name, *known] if name else known))


def _links(db: Database, base: str, names: list[str]) -> str:
    """The link to the first experiment's runs, and then a line with the link for each."""
    if not names:
        return f"{base}\nThere are no runs yet."
    with client.connect(long_timeout=True) as mlflow:
        links = [
            f"{base}/{pictures.runs_page(Mirror(db, mlflow, name).experiment_id)}" for name in names
        ]
    each = (f"  {link}  {printable(name)}" for link, name in zip(links, names, strict=True))
    return "\n".join([links[0], "The runs of each experiment:", *each])


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else range(_FIRST_PORT, _FIRST_PORT + 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise InputError(f"port {port} is taken or not allowed. Choose another with --port")


@contextmanager
def _server(port: int) -> Iterator["subprocess.Popen[bytes]"]:
    # One worker and no job runner: 2 processes and 0.4 GB, in place of 16 and 2.6 GB. The store's
    # URI may hold a password, so it stays off the command line.
    environment = (client.QUIET | os.environ) | {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_BACKEND_STORE_URI": client.tracking_uri(),
    }
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", "127.0.0.1"]
    command += ["--port", str(port), "--workers", "1"]
    apart: dict[str, Any] = {"process_group": 0} if hasattr(os, "killpg") else {}
    settings.home().mkdir(parents=True, exist_ok=True)
    with (settings.home() / "ui.log").open("wb") as log:
        server = subprocess.Popen(
            command, cwd=settings.home(), env=environment, stdout=log, stderr=log, **apart
        )
    try:
        yield server
    finally:
        _stop(server)


def _stop(server: "subprocess.Popen[bytes]") -> None:
    """End the server with the processes that it started."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(server.pid)
        family = [parent, *parent.children(recursive=True)]
        for end in psutil.Process.terminate, psutil.Process.kill:
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    end(process)
            with suppress(subprocess.TimeoutExpired):
                server.wait(10)
    if hasattr(os, "killpg"):  # a server that crashed has left orphans, but they keep its group
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)


def _wait_until_up(server: "subprocess.Popen[bytes]", port: int) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + _SECONDS_TO_START
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), direct.open(f"http://127.0.0.1:{port}/health", timeout=2):
            return
        time.sleep(0.2)
    raise _stopped("did not start")


@contextmanager
def _following(db: Database) -> Iterator[None]:
    """Send the points of running runs from a thread, so that they wait for no long sync."""
    stopped = threading.Event()

    def follow() -> None:
        mirror, last_error = live.LiveMirror(db), ""
        while not stopped.wait(live.SECONDS_BETWEEN_UPDATES):
            try:
                mirror.update()
            except TrackerError as error:
                if str(error) != last_error:
                    say(f"MLflow is not up to date with the running runs: {error}")
                last_error = str(error)

    thread = threading.Thread(target=follow, daemon=True)
    with client.connect():  # so that neither thread removes its settings from under the other
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join(_SECONDS_BETWEEN_SYNCS)


def _keep_syncing(
    db: Database, server: "subprocess.Popen[bytes]", each_time: Callable[[], None]
) -> None:
    first, last_error, seen = True, "", None
    while server.poll() is None:
        try:
            each_time()
            with db.reading() as connection:  # a launch mirrors its own runs, but draws no pictures
                members = connection.scalar(_STORED_MEMBERS)
            behind = members != seen or sync.count_pending(db)
            if behind and (written := sync.sync(db, recheck=first, in_progress=False)):
                say(f"{count(written, 'run')} written to MLflow; refresh the page to see them.")
            first, last_error, seen = False, "", members
        except TrackerError as error:
            if str(error) != last_error:
                say(f"MLflow is not up to date: {error}")
            last_error = str(error)
        time.sleep(_SECONDS_BETWEEN_SYNCS)
    raise _stopped("stopped")


def _stopped(what: str) -> TrackerError:
    log = settings.home() / "ui.log"
    last = (log.read_text(errors="replace").strip().splitlines() or ["no output"])[-1]
    return TrackerError(f"the MLflow server {what} ({masked(last)}). Its log is {log}")
