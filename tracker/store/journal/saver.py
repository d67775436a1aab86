"""The thread that copies a journal to the database, so that its run can be seen and recovered."""

import threading
import time
from collections.abc import Callable

from tracker.errors import TrackerError
from tracker.store import sqlite_retry
from tracker.store.database import Database
from tracker.store.journal.writer import Journal

SECONDS_BETWEEN_SAVES = 1.0
_SECONDS_BETWEEN_SIGNS_OF_LIFE = 10
_SECONDS_TO_SAVE = 1  # for a database that is locked or lost. It is short, as forks wait for it.
_SECONDS_BEFORE_WARNING = 50


class Saver:
    """Saves what is new every second, and a sign of life every ten, until it is stopped.

    `database` gives the history, or raises while that cannot be opened. `while_shown` is called
    every second in which the database is up to date.
    """

    def __init__(
        self, journal: Journal, database: Callable[[], Database], while_shown: Callable[[], None]
    ) -> None:
        self._journal, self._database, self._while_shown = journal, database, while_shown
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._keep_saving, daemon=True)
        self._thread.start()

    def stop(self, wait: bool = False) -> None:
        self._stopped.set()
        if wait:
            self._thread.join()

    def _keep_saving(self) -> None:
        journal, saved, db = self._journal, time.monotonic(), None
        while not self._stopped.wait(SECONDS_BETWEEN_SAVES):
            silence = time.monotonic() - saved
            try:
                if journal.is_behind or silence > _SECONDS_BETWEEN_SIGNS_OF_LIFE:
                    with sqlite_retry.at_most(_SECONDS_TO_SAVE):
                        journal.flush(db := self._database())
                    saved = time.monotonic()
                self._while_shown()
            except TrackerError as error:
                if db:
                    db.close()
                if silence > _SECONDS_BEFORE_WARNING:
                    journal.warn_of_outage(error)
