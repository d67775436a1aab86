"""Recovering what killed programs had recorded, and mirroring it."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tracker.core.arguments import check_mlflow
from tracker.core.messages import say
from tracker.errors import InputError
from tracker.mirror import sync
from tracker.store import recovery
from tracker.store.database import Database
from tracker.store.journal.content import Head
from tracker.store.journal.files import read_head


def recover(db: Database, mlflow: str, files: Sequence[Path] = ()) -> list[str]:
    """Store the runs in these files, or else every abandoned one. Returns the new runs' ids."""
    check_mlflow(mlflow)
    if db.is_placeholder and files:
        raise InputError("there is no history to store the run in. `tracker db upgrade` makes one")
    chosen: list[tuple[Head, Path | None]] = [(read_head(path), path) for path in files]
    chosen = chosen or [each for each in recovery.recoverable(db) if each[0].is_abandoned()]
    recovered = list(db.stored_on_opening)
    for head, path in chosen:
        from_database = partial(recovery.store_abandoned, journal_id=head.journal_id)
        try:
            stored = recovery.store_file(db, path) if path else db.write(from_database)
        except FileNotFoundError:  # someone else has recovered it
            continue
        if stored:
            recovered.append(stored.run_id)
            say(f"Recovered {stored}.")
            mode = "off" if head.details["mlflow"] == "off" else mlflow
            sync.after_recording(db, stored.keys, mode)
    return recovered
