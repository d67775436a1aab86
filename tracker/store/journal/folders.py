"""Where this machine keeps the journals of runs that a history has not stored yet.

A journal must outlast the database's disk, so it goes into the user's own state folder. The second
place, beside the history, serves where that folder cannot be written or does not last, as in a
container.
"""

import os
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tracker import settings
from tracker.core.address import Address, resolve_address
from tracker.core.text import digest

# A recording's suffix: its run is being recorded, is being stored, or waits for the next command.
OPEN, ENDED, WAITING = ".open", ".ended", ".waiting"
OF_A_JOB = ".job"  # the next launch of that job resumes from it


def of_history(address: Address) -> list[Path]:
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
    wanted = suffixes or (ENDED, WAITING)
    return [path for path in _files(of_history(address)) if path.suffix in wanted]


def of_jobs(folders: Iterable[Path], identities: Container[str]) -> list[Path]:
    """The journals that the jobs with these identities have left."""
    found = (path for path in _files(folders) if path.suffix == OF_A_JOB)
    return [path for path in found if path.name.partition(".")[0] in identities]


def delete_of_jobs(folders: Iterable[Path], identities: Container[str]) -> None:
    for path in of_jobs(folders, identities):
        with suppress(OSError):
            path.unlink()


def _files(folders: Iterable[Path]) -> Iterator[Path]:
    for folder in folders:
        with suppress(OSError):
            yield from sorted(folder.iterdir())
