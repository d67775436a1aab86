"""Reading a SQLite cursor to its end at full speed, however slowly its rows are used.

An open cursor locks the file against writers, so a slow reader must not hold one.
"""

import pickle
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from tempfile import SpooledTemporaryFile
from threading import Event, Lock, Thread
from typing import Any

from tracker.errors import TrackerError

_ROWS_AT_A_TIME, _BYTES_IN_MEMORY = 500, 4_000_000


@contextmanager
def read_ahead(cursor: sqlite3.Cursor) -> Iterator[Iterator[Any]]:
    """The cursor's rows. A thread fetches them into a temporary file, from which they are read."""
    batches: SimpleQueue[int | BaseException | None] = SimpleQueue()  # offsets, then how it ended
    lock, unwanted = Lock(), Event()

    def fill() -> None:
        try:
            while not unwanted.is_set() and (rows := cursor.fetchmany(_ROWS_AT_A_TIME)):
                with lock:
                    offset = spool.seek(0, 2)
                    pickle.dump(rows, spool)
                batches.put(offset)
            batches.put(None)
        except OSError as error:
            advice = "Set TMPDIR to a folder with room"
            batches.put(TrackerError(f"the rows cannot be kept for output ({error}). {advice}"))
        except Exception as error:
            batches.put(error)

    def drain() -> Iterator[Any]:
        while (offset := batches.get()) is not None:
            if isinstance(offset, BaseException):
                raise offset
            with lock:
                spool.seek(offset)
                rows = pickle.load(spool)
            yield from rows

    with SpooledTemporaryFile(_BYTES_IN_MEMORY) as spool:
        thread = Thread(target=fill, daemon=True)
        thread.start()
        try:
            yield drain()
        finally:
            unwanted.set()
            cursor.connection.interrupt()
            thread.join()
