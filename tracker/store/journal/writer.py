"""Writing the journal of one run, to a local file and to the database."""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tracker.core.messages import warn
from tracker.errors import RESUME, TrackerError
from tracker.store.database import Database
from tracker.store.journal import running, table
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
        self._flushing = threading.Lock()
        self._saved_head: Head | None = None
        self._warned = False

    @property
    def is_behind(self) -> bool:
        """Whether the database lacks anything of this journal."""
        return bool(self.unsaved) or self.head is not self._saved_head

    def set_progress(self, words: str) -> None:
        with self.lock:
            self.head = self.head._replace(progress=words)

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
        with self._flushing:
            try:
                with db.writing() as connection:
                    if (head := self.head).ended:  # the run may be stored, and its journal dropped
                        return
                    # A run is missing at first, and if it was recovered while this process slept.
                    existed = key = running.touch(connection, head)
                    if not key:
                        head, key = running.begin(connection, head)
                    with self.lock:
                        unsaved, self.unsaved = self.unsaved, Content()
                        new = unsaved if existed else self.content.copy()
                    table.append(connection, head.journal_id, key, new)
            except BaseException:
                with self.lock:
                    new.update(self.unsaved)
                    self.unsaved = new
                raise
            with self.lock:
                self.head = self.head._replace(run_id=head.run_id)
                self._saved_head = self.head if self.head == head else None

    def warn_of_outage(self, outage: TrackerError) -> None:
        """Say that the history cannot be written, once."""
        if not self._warned:
            self._warned = True
            warn(
                f"The history cannot be written just now: {cause_of(outage)}. The run goes on, and "
                f"is kept in {self.file.path or 'memory'}."
            )


def cause_of(error: TrackerError) -> str:
    """A storage error's message, without its advice to repeat the command."""
    return str(error).removesuffix(f". {RESUME}")
