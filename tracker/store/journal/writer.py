"""Writing the journal of one run, to a local file and to the database."""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tracker.core.messages import warn
from tracker.errors import RESUME, TrackerError
from tracker.store.database import Database
from tracker.store.journal import table
from tracker.store.journal.content import Content, Head
from tracker.store.journal.files import JournalFile


class Journal:
    """The journal of a run that this process owns. Among threads, hold `lock` to add to it.

    What is added goes at once to the local file, if one is open, and to the database with `flush`.
    """

    def __init__(self, head: Head, folders: Sequence[Path]) -> None:
        self.head, self.content = head, Content()
        self.unsaved = Content()  # what the database lacks
        self.file = JournalFile(folders, head, self.content)
        self.lock = threading.RLock()

    def add_points(self, step: int, values: Mapping[str, float]) -> None:
        self.file.add_points(step, values)
        self.content.add_points(step, values)
        self.unsaved.add_points(step, values)

    def add_parts(self, parts: Mapping[str, Any]) -> None:
        self.file.add_parts(parts)
        self.content.parts |= parts
        self.unsaved.parts |= parts

    def end(self, error: str | None, now: float) -> None:
        """Write down in the local file how and when the run ended."""
        self.head = self.head._replace(ended=True, error=error, seen=now)
        self.file.end(self.head)

    def flush(self, db: Database) -> None:
        """Write a sign of life and all that is new to the database. A failure loses nothing."""
        new = Content()
        try:
            with db.writing() as connection:
                if self.head.ended:  # the run may be stored, and its journal dropped
                    return
                # A journal is missing after an outage, or if it was recovered while this slept.
                existed = table.touch(connection, self.head)
                with self.lock:
                    new.update(self.unsaved if existed else self.content)
                    self.unsaved = Content()
                table.append(connection, self.head.journal_id, new)
        except BaseException:
            with self.lock:
                new.update(self.unsaved)
                self.unsaved = new
            raise

    def warn_of_outage(self, outage: TrackerError) -> None:
        warn(
            f"The history cannot be written just now: {cause_of(outage)}. The run goes on, and is "
            f"kept in {self.file.path or 'memory'}."
        )


def cause_of(error: TrackerError) -> str:
    """A storage error's message, without its advice to repeat the command."""
    return str(error).removesuffix(f". {RESUME}")
