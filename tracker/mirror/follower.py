"""The process that keeps a team's MLflow up to date with the runs in progress on this machine.

MLflow's client is slow to import and to call, and is set up through the environment. In a process
of its own it cannot hold up or disturb a training. One such process serves all of a user's runs of
one history on one machine, and ends soon after the last of them.
"""

import os
import platform
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tracker.core import startup
from tracker.core.address import Address, resolve_address
from tracker.core.text import digest
from tracker.mirror import client

if TYPE_CHECKING:
    from filelock import BaseFileLock

_SECONDS_TO_LINGER = 10  # for the next run of a sweep
_SECONDS_AFTER_A_FAILURE = 30
_started: dict[str, tuple["subprocess.Popen[bytes]", float]] = {}  # by name: its process, and when


def wanted(mode: str) -> str | None:
    """The name of the follower for a run with this `mlflow` mode, or None if it needs none.

    A local store needs none, since `tracker ui` both serves it and keeps it up to date.
    """
    if mode in ("off", "summary") or client.local_store():
        return None
    return digest([client.address(), platform.node(), os.path.expanduser("~")])


def ensure(address: Address, name: str | None) -> None:
    """Start the follower of this name, unless it is running. This never fails a run."""
    if not name:
        return
    found = resolve_address(address)
    url = str(found) if isinstance(found, Path) else found.render_as_string(hide_password=False)
    if last := _started.get(key := digest([name, url])):
        status = last[0].poll()
        if status is None or (status and time.monotonic() - last[1] < _SECONDS_AFTER_A_FAILURE):
            return
    with suppress(OSError):  # which includes a lock that is held
        with _lock(name, url):
            pass
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, name],
            env=os.environ | {"TRACKER_DB": url},  # it may hold a password
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # so that it outlasts a killed run, and can say so
        )
        _started[key] = process, time.monotonic()


def _lock(name: str, url: str) -> "BaseFileLock":
    from filelock import FileLock

    return FileLock(Path(tempfile.gettempdir(), f"tracker-{digest([name, url])}.lock"), timeout=0)


def _follow(name: str) -> None:
    with suppress(TimeoutError), _lock(name, os.environ["TRACKER_DB"]):
        from tracker.errors import MirrorError
        from tracker.mirror.live import SECONDS_BETWEEN_UPDATES, LiveMirror
        from tracker.store.database import Database

        mirror, needed = LiveMirror(Database(None), name), time.monotonic()
        while time.monotonic() - needed < _SECONDS_TO_LINGER:
            with suppress(MirrorError):  # the run's own process reports that, at its end
                mirror.update()
            if mirror.has_running:
                needed = time.monotonic()
            time.sleep(SECONDS_BETWEEN_UPDATES)


if __name__ == "__main__":
    startup.tune_garbage_collector()
    _follow(sys.argv[1])
