"""Keeping one recording safe from its first call until the history has its run.

Each call goes at once to the journal's local file. A thread copies what is new to the database
every second, so that other machines can see the recording and recover it.
"""

import threading
import time
from functools import partial

from tracker.core.address import Address
from tracker.core.messages import warn
from tracker.core.text import scrub
from tracker.errors import StorageError, TrackerError
from tracker.kinds.external import exits, resuming
from tracker.mirror import follower, sync
from tracker.store import recovery, sqlite_retry
from tracker.store.database import Database, Unreachable
from tracker.store.journal import folders
from tracker.store.journal.content import Content, Head
from tracker.store.journal.saver import Saver
from tracker.store.journal.writer import Journal, cause_of
from tracker.store.migrate import open_database

# How long to wait for a database that is locked or lost.
_SECONDS_TO_START, SECONDS_TO_STORE, _SECONDS_AT_EXIT = 5, 20, 5
_thread = threading.local()  # `storing` is set while this thread stores a run


class Session:
    """Owns one recording's journal, saves it in the background, and stores its run."""

    def __init__(self, address: Address, head: Head, resume: resuming.Resume | None = None) -> None:
        self.ended = threading.Event()
        self.stopped_by: str | None = None
        self._address, self._done = address, False
        self._db: Database | None = None
        self.journal, outage = Journal(head, folders.of_history(address)), None
        try:
            with sqlite_retry.at_most(_SECONDS_TO_START):
                if resume:
                    head = self._resume(head, resume)
                    resume = None
                self.journal.flush(self._database())
        except (StorageError, Unreachable) as error:
            outage = error
        self.run_id = head.journal_id
        self.journal.file.open(head.journal_id + folders.OPEN)
        if outage and not self.journal.file.path:
            raise outage
        if outage:
            self.journal.warn_of_outage(outage)
        if resume:
            warn(f"Run {resume.run_id[:8]} cannot be read just now, so this is a new run.")
        following = partial(follower.ensure, address, head.details["follower"])
        if not outage:
            following()  # now, since its imports are most of the wait for the first point
        self._saver = Saver(self.journal, self._database, following)
        exits.watch(self)

    def _resume(self, head: Head, resume: resuming.Resume) -> Head:
        """Begin the journal with what an earlier recording had logged."""
        db, own = self._database(), None
        for session in exits.watched():
            if isinstance(session, Session) and session.journal.head.run_id == resume.run_id:
                own = own or session._hand_over()
        head, content = resuming.continued(db, head, resume, own)
        self.journal = Journal(head, folders.of_history(self._address))
        self.journal.content.update(content)
        return head

    def _hand_over(self) -> tuple[Head, Content] | None:
        """Leave an open recording's journal to the one that resumes it in this process."""
        with self.journal.lock:
            if self.ended.is_set():
                return None
            self.ended.set()
            self._done = True
        self._saver.stop(wait=True)
        exits.forget(self)
        return self.journal.head, self.journal.content

    def close(self, error: str | None) -> None:
        """Write down how the run ended, unless it has ended already."""
        with self.journal.lock:
            if not self.ended.is_set():
                self.journal.end(error and scrub(error[:100_000])[:5000], time.time())
            self.ended.set()
        self._saver.stop()

    def store(self, mirrored: bool = True) -> None:
        """Store the closed run. If the database does not take it, it waits in its local file."""
        if self._done:
            return
        head, content, file = self.journal.head, self.journal.content, self.journal.file
        _thread.storing = True
        try:
            with sqlite_retry.at_most(SECONDS_TO_STORE), self._database() as db:
                db.close()  # an open connection may hang on a server that is gone
                _, self.run_id, keys = db.write(lambda c: recovery.store(c, head, content))
            file.delete()
        except TrackerError as error:
            if not file.path:
                raise
            file.release()
            file.back_up()
            keys = []
            warn(
                f"Run {self.run_id[:8]} is not stored yet: {cause_of(error)}. It waits in "
                f"{file.path}, and the next command that reaches this history stores it."
            )
        except BaseException:  # after Ctrl-C, the exit or the next command stores it
            file.release()
            raise
        finally:
            _thread.storing = False
        self._done, self.journal = True, Journal(head, ())  # which frees what was logged
        exits.forget(self)
        if keys and mirrored:
            with db:
                sync.after_recording(db, keys, head.details["mlflow"])

    def store_before_exit(self) -> None:
        """Store the run without waiting long, and leave MLflow to the next sync."""
        if getattr(_thread, "storing", False):  # a signal has interrupted the holder of the lock
            self.journal.file.release()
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


class Unrecorded:
    """Stands in for the session in a process that leaves the recording to another."""

    def __init__(self, head: Head) -> None:
        self.run_id, self.journal, self.ended = head.run_id, Journal(head, ()), threading.Event()
        self.stopped_by: str | None = None

    def close(self, error: str | None) -> None:
        self.ended.set()

    def store(self) -> None:
        """There is nothing to store."""


def warn_not_stored(error: TrackerError) -> None:
    """Report a run that neither the database nor a local file could take."""
    warn(f"The run was not stored: {cause_of(error)}. `tracker recover` stores what was saved.")
