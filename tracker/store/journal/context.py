"""The `Context` through which a job keeps its work in a journal, so that a retry resumes."""

import json
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from tracker.core.jobs import Context, Job
from tracker.core.messages import warn
from tracker.core.progress import Advance, progress
from tracker.errors import InputError, TrackerError
from tracker.store import sqlite_retry
from tracker.store.database import Database
from tracker.store.journal import files, table
from tracker.store.journal.content import Head
from tracker.store.journal.folders import OF_A_JOB, delete_of_jobs, of_jobs
from tracker.store.journal.writer import Journal

_SECONDS_TO_SAVE, _SECONDS_BETWEEN_RETRIES = 5, 30


class JournalContext(Context):
    """Keeps a job's journal in the database, and in a local file while that is out of reach.

    A worker has no database, and uses the file alone. A job that saves nothing costs nothing.
    """

    def __init__(
        self, job: Job, experiment: str, folders: Sequence[Path], db: Database | None = None
    ) -> None:
        super().__init__(job)
        self._experiment, self._folders, self._db = experiment, folders, db
        self._started, self._next_try = time.time(), 0.0

    def load(self) -> dict[str, Any]:
        return dict(self._journal.content.parts)

    def save(self, parts: Mapping[str, Any]) -> None:
        if new := {k: part for k, part in parts.items() if k not in self._journal.content.parts}:
            self._journal.add_parts(json.loads(json.dumps(new)))  # as a retry would read them
            self._persist()

    def log(self, step: int, values: Mapping[str, float]) -> None:
        self._journal.add_points(int(step), {name: float(x) for name, x in values.items()})
        self._persist()

    def discard(self) -> None:
        if self._db:
            self._db.write(lambda connection: table.drop(connection, [self.job.identity]))
        if journal := vars(self).pop("_journal", None):
            journal.file.delete()
        delete_of_jobs(self._folders, {self.job.identity})

    @cached_property
    def _journal(self) -> Journal:
        """The job's journal, with all that its earlier tries left."""
        job = self.job
        head = Head.start(job.identity, job.kind, job.name, self._experiment, {})
        journal = Journal(head._replace(started=self._started), self._folders)
        for path in of_jobs(self._folders, {job.identity}):
            try:
                journal.unsaved.update(files.read(path)[1])
            except (InputError, OSError):
                warn(f"{path} cannot be read, so the work that it holds is done again.")
        if self._db:
            with self._db.reading() as connection:
                journal.content.update(table.read(connection, job.identity))
        journal.content.update(journal.unsaved)
        return journal

    def _persist(self) -> None:
        journal, outage = self._journal, None
        if self._db and time.monotonic() >= self._next_try:
            try:
                with sqlite_retry.at_most(_SECONDS_TO_SAVE):
                    journal.flush(self._db)
                journal.file.delete()
                return
            except TrackerError as error:
                outage, self._next_try = error, time.monotonic() + _SECONDS_BETWEEN_RETRIES
        if journal.file.path:
            return
        # Two launches may compute one job at once, so each try has a file of its own.
        journal.file.open(f"{self.job.identity}.{uuid.uuid4().hex[:8]}{OF_A_JOB}")
        if self._db and not journal.file.path:  # only the database is left, so wait for it
            journal.flush(self._db)
        elif outage:
            journal.warn_of_outage(outage)


class TerminalContext(JournalContext):
    """The context of a job that has the terminal to itself, and so a progress bar of its own."""

    @contextmanager
    def progress(self, total: int, unit: str = "") -> Iterator[Advance]:
        with progress(self.job.name, total, unit) as advance:
            yield advance
