"""The `Context` through which a job keeps its work in a journal, to be seen and to be resumed."""

import json
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tracker.core.address import Address
from tracker.core.jobs import STORED_FIELDS, Context, Job
from tracker.core.messages import warn
from tracker.core.progress import Advance, progress
from tracker.errors import InputError, TrackerError
from tracker.store import sqlite_retry
from tracker.store.database import Database
from tracker.store.journal import files, table
from tracker.store.journal.content import Head
from tracker.store.journal.folders import OF_A_JOB, delete_of_jobs, of_jobs
from tracker.store.journal.saver import Saver
from tracker.store.journal.writer import Journal

_SECONDS_TO_SAVE, _SECONDS_BETWEEN_RETRIES = 5, 30
_STEPS_IN_FULL = 10_000  # after them, a job's log keeps one step for each save
_SECONDS_WORTH_SHOWING = 1  # a job that is expected to take less is shown once it saves or logs


class Launcher(NamedTuple):
    """What the jobs of one launch share. It can be sent to worker processes."""

    head: Head  # with the experiment, the launching process as the owner, and the shared details
    address: Address
    folders: Sequence[Path]
    while_shown: Callable[[], None] = lambda: None  # as for a `Saver`


class JournalContext(Context):
    """Keeps a job's journal, and shows its run as running if it lasts a second.

    With `db`, parts are saved there at once, and in a local file while it is out of reach. Without
    it, they go to the file, and to the database in the background. A short job that saves nothing
    costs nothing.
    """

    def __init__(self, job: Job, launcher: Launcher, db: Database | None = None) -> None:
        super().__init__(job)
        self._launcher, self._folders, self._db = launcher, launcher.folders, db
        self._started, self._next_try = time.time(), 0.0
        self._saver: Saver | None = None
        self._logged = 0

    def begin(self) -> None:
        if self.job.seconds >= _SECONDS_WORTH_SHOWING:
            self._show()

    def end(self, failed: bool) -> str | None:
        if not self._saver:
            return None
        self._saver.stop(wait=True)
        if failed and self._journal.unsaved.series:  # a failed run keeps its points
            with suppress(TrackerError), sqlite_retry.at_most(_SECONDS_TO_SAVE):
                self._journal.flush(self._own_db)
        self._own_db.close()
        return self._journal.head.run_id

    @contextmanager
    def progress(self, total: int, unit: str = "") -> Iterator[Advance]:
        done = 0

        def advance(amount: int, note: str = "") -> None:
            nonlocal done
            done += amount
            display(amount, note)
            if self._saver:
                self._journal.set_progress(f"{done:,} of {total:,} {unit}".strip())

        with self._display(total, unit) as display:
            yield advance

    def _display(self, total: int, unit: str) -> AbstractContextManager[Advance]:
        return super().progress(total, unit)

    def load(self) -> dict[str, Any]:
        return dict(self._journal.content.parts)

    def save(self, parts: Mapping[str, Any]) -> None:
        if new := {k: part for k, part in parts.items() if k not in self._journal.content.parts}:
            with self._show().lock:
                self._journal.add_parts(json.loads(json.dumps(new)))  # as a retry would read them
            self._persist()

    def log(self, step: int, values: Mapping[str, float]) -> None:
        self._logged += 1
        if self._logged > _STEPS_IN_FULL and self._journal.unsaved.series:
            return
        with self._show().lock:
            self._journal.add_points(int(step), {name: float(x) for name, x in values.items()})

    def discard(self) -> None:
        journal = self._journal
        with journal.lock:
            journal.content.parts.clear()
            journal.unsaved.parts.clear()
        if self._db:
            self._db.write(lambda connection: table.drop_parts(connection, [self.job.identity]))
        journal.file.delete()
        delete_of_jobs(self._folders, {self.job.identity})

    def _show(self) -> Journal:
        if not self._saver:
            self._own_db = Database(self._launcher.address)  # which connects only when it is used
            self._saver = Saver(self._journal, lambda: self._own_db, self._launcher.while_shown)
        return self._journal

    @cached_property
    def _journal(self) -> Journal:
        """The job's journal, with all the parts that its earlier tries left."""
        job, shared = self.job, self._launcher.head
        own = {"job": {key: getattr(job, key) for key in STORED_FIELDS}}
        head = shared._replace(
            journal_id=job.identity,
            run_id=uuid.uuid4().hex,
            name=job.name,
            started=self._started,
            details=shared.details | own | {"tags": {**job.tags, **shared.details["tags"]}},
        )
        journal = Journal(head, self._folders)
        for path in of_jobs(self._folders, {job.identity}):
            try:
                journal.unsaved.parts |= files.read(path)[1].parts
            except (InputError, OSError):
                warn(f"{path} cannot be read, so the work that it holds is done again.")
        if self._db:
            with self._db.reading() as connection:
                journal.content.parts |= table.parts(connection, job.identity)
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

    def _display(self, total: int, unit: str) -> AbstractContextManager[Advance]:
        return progress(self.job.name, total, unit)
