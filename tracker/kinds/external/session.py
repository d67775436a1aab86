"""Keeping one recording safe from its first call until the history has its run.

Each call goes at once to a journal on this machine. A thread copies what is new to the journal in
the database every second, so that other machines can see the recording and recover it.
"""

import threading
import time

from tracker.core.address import Address
from tracker.core.messages import warn
from tracker.core.rows import Row
from tracker.core.text import scrub
from tracker.errors import RESUME, StorageError, TrackerError
from tracker.kinds.external import exits, journal
from tracker.kinds.external.journal import Logged
from tracker.kinds.external.journal_file import JournalFile
from tracker.mirror import sync
from tracker.store import local_journals, sqlite_retry
from tracker.store.database import Database, Unreachable
from tracker.store.migrate import open_database

_SECONDS_BETWEEN_SAVES, _SECONDS_BETWEEN_SIGNS_OF_LIFE = 1, 30
# How long to wait for a database that is locked or lost. A save is short, as forks wait for it.
_SECONDS_TO_SAVE, _SECONDS_TO_START, SECONDS_TO_STORE, _SECONDS_AT_EXIT = 1, 5, 20, 5
_thread = threading.local()  # `storing` is set while this thread stores a run


class Session:
    """One recording's journals, and the storing of its run. Hold `lock` to add to it."""

    def __init__(self, address: Address, head: Row) -> None:
        self._start, self.head, self.run_id = head, dict(head), head["run_id"]
        self.logged, self._unsaved = Logged(), Logged()
        self.lock, self.ended = threading.RLock(), threading.Event()
        self.stopped_by: str | None = None
        self._address, self._done = address, False
        self._db: Database | None = None
        outage = None
        try:
            with sqlite_retry.at_most(_SECONDS_TO_START):
                self._database().write(lambda connection: journal.touch(connection, head))
        except (StorageError, Unreachable) as error:
            outage = error
        self._file = JournalFile(local_journals.folders(address), head, self.logged)
        if outage and not self._file.path:
            raise outage
        if outage:
            self._tell_of(outage)
        threading.Thread(target=self._keep_saving, args=[bool(outage)], daemon=True).start()
        exits.watch(self)

    def add_points(self, step: int, values: dict[str, float]) -> None:
        self._file.add_points(step, values)
        for name, value in values.items():
            self.logged.series.setdefault(name, {})[step] = value
            self._unsaved.series.setdefault(name, {})[step] = value

    def add(self, part: Logged) -> None:
        self._file.add(part)
        self.logged.update(part)
        self._unsaved.update(part)

    def close(self, error: str | None) -> None:
        """Write down how the run ended, unless it has ended already."""
        with self.lock:
            if "error" not in self.head:
                cause = error and scrub(error[:100_000])[:5000]
                self.head |= {"error": cause, "seen": time.time()}
                self._file.end({key: self.head[key] for key in ("error", "seen")})
            self.ended.set()

    def store(self, mirrored: bool = True) -> None:
        """Store the closed run. If the database does not take it, it waits in its local file."""
        if self._done:
            return
        _thread.storing = True
        try:
            with sqlite_retry.at_most(SECONDS_TO_STORE), self._database() as db:
                db.close()  # an open connection may hang on a server that is gone
                keys, self.run_id = db.write(lambda c: journal.store(c, self.head, self.logged))
            self._file.delete()
        except TrackerError as error:
            if not self._file.path:
                raise
            self._file.release()
            self._file.back_up()
            keys = []
            warn(
                f"Run {self.run_id[:8]} is not stored yet: {_cause(error)}. It waits in "
                f"{self._file.path}, and the next command that reaches this history stores it."
            )
        except BaseException:  # after Ctrl-C, the exit or the next command stores it
            self._file.release()
            raise
        finally:
            _thread.storing = False
        self._done, self.logged, self._unsaved = True, Logged(), Logged()
        exits.forget(self)
        if keys and mirrored:
            with db:
                sync.after_launch(db, self.head["experiment"], keys, self.head["mlflow"])

    def store_before_exit(self) -> None:
        """Store the run without waiting long, and leave MLflow to the next sync."""
        if getattr(_thread, "storing", False):  # a signal has interrupted the holder of the lock
            self._file.release()
            return
        try:
            with sqlite_retry.at_most(_SECONDS_AT_EXIT):
                self.store(mirrored=False)
        except TrackerError as error:
            warn_not_stored(error)

    def _database(self) -> Database:
        if not self._db:
            open_database(self._address, write=True).close()
            self._db = Database(self._address)  # which never creates a file that is away
        return self._db

    def _keep_saving(self, told: bool) -> None:
        saved = time.monotonic()
        while not self.ended.wait(_SECONDS_BETWEEN_SAVES):
            silence = time.monotonic() - saved
            if self._unsaved or silence > _SECONDS_BETWEEN_SIGNS_OF_LIFE:
                try:
                    self._save()
                    saved = time.monotonic()
                except TrackerError as error:
                    if not told and silence > _SECONDS_BETWEEN_SIGNS_OF_LIFE + SECONDS_TO_STORE:
                        told = True
                        self._tell_of(error)

    def _save(self) -> None:
        """Copy what is new to the journal in the database."""
        part = Logged()
        try:
            with sqlite_retry.at_most(_SECONDS_TO_SAVE), self._database().writing() as connection:
                if self.ended.is_set():  # the run may be stored, and its journal dropped
                    return
                # A journal is missing after an outage, or if it was recovered while this slept.
                existed = journal.touch(connection, self._start)
                with self.lock:
                    part.update(self._unsaved if existed else self.logged)
                    self._unsaved = Logged()
                if part:
                    journal.append(connection, self._start, part.to_text())
        except TrackerError:
            with self.lock:
                part.update(self._unsaved)
                self._unsaved = part
            if self._db:
                self._db.close()
            raise

    def _tell_of(self, outage: TrackerError) -> None:
        warn(
            f"The history cannot be written just now: {_cause(outage)}. The recording goes on, and "
            f"is kept in {self._file.path or 'memory'}."
        )


def warn_not_stored(error: TrackerError) -> None:
    """Report a run that neither the database nor a local file could take."""
    warn(f"The run was not stored: {_cause(error)}. `tracker recover` stores what was saved.")


def _cause(error: TrackerError) -> str:
    return str(error).removesuffix(f". {RESUME}")
