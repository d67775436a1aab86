"""Where this machine keeps the journals of runs that a history has not stored yet.

A journal must outlast the database's disk, so it goes into the user's own state folder. The second
place, beside the history, serves where that folder cannot be written or does not last, as in a
container.
"""

import os
from contextlib import suppress
from pathlib import Path

from tracker import settings
from tracker.core.address import Address, resolve_address
from tracker.core.text import digest

# A journal's suffix: its run is being recorded, is being stored, or waits for the next command.
OPEN, ENDED, WAITING = ".open", ".ended", ".waiting"


def folders(address: Address) -> list[Path]:
    """The folders for one history's journals, the preferred one first."""
    if isinstance(found := resolve_address(address), Path):
        key = digest(str(file := found.resolve()))
        beside = file.with_name(f"{file.name}.journals")
    else:
        host = found.host or found.query.get("host") or os.environ.get("PGHOST")
        port = found.port or found.query.get("port") or os.environ.get("PGPORT") or 5432
        key = digest([host, str(port), found.database or os.environ.get("PGDATABASE")])
        beside = settings.home() / "journals" / key
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return [Path(state, "plural-tracker", "journals", key).absolute(), beside]


def find(address: Address, *suffixes: str) -> list[Path]:
    """A history's journals with these suffixes. By default, those of runs that have ended."""
    found: list[Path] = []
    for folder in folders(address):
        with suppress(OSError):
            found += sorted(folder.iterdir())
    return [path for path in found if path.suffix in (suffixes or (ENDED, WAITING))]
