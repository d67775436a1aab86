"""SQLite connections that say when they wait for a lock, and that Ctrl-C can stop.

SQLite's own wait is silent, and Python sees no signal until it ends. So SQLite waits a moment only,
and the statement is tried again from here.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tracker.core.messages import SECONDS_BEFORE_NOTICE, say

SECONDS = 120
_SECONDS_PER_TRY = 0.2
_most: ContextVar[float | None] = ContextVar("most", default=None)


@contextmanager
def at_most(seconds: float) -> Iterator[None]:
    """Shorten each wait for a lock or a lost server in this block, for work that can be retried."""
    token = _most.set(limit(seconds))
    try:
        yield
    finally:
        _most.reset(token)


def limit(usual: float) -> float:
    """How long to wait here, in place of the usual number of seconds."""
    return usual if (most := _most.get()) is None else min(most, usual)


def is_limited() -> bool:
    """Whether this is a block of `at_most`."""
    return _most.get() is not None


class _Connection(sqlite3.Connection):
    name = ""

    def cursor(self, factory: Any = None) -> Any:
        return super().cursor(factory or _Cursor)

    def execute(self, *statement: Any) -> Any:
        return self.cursor().execute(*statement)

    def commit(self) -> None:
        self.with_retries(super().commit)

    def with_retries(self, work: Callable[..., Any], *arguments: Any) -> Any:
        start, said = time.monotonic(), False
        while True:
            try:
                return work(*arguments)
            except sqlite3.OperationalError as error:
                waited = time.monotonic() - start
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or waited > limit(SECONDS):
                    raise
            if waited > SECONDS_BEFORE_NOTICE and not said:
                said = True
                say(
                    f"Waiting for {self.name}, which another program's query or transaction has "
                    "locked. Ctrl-C stops."
                )


class _Cursor(sqlite3.Cursor):
    """A cursor whose `execute` waits for locks.

    `executemany` need not wait, since it runs only under the write lock.
    """

    def execute(self, *statement: Any) -> Any:
        connection: Any = self.connection
        return connection.with_retries(super().execute, *statement)


def connect(uri: str, name: str, **options: Any) -> sqlite3.Connection:
    """A connection whose transactions are begun by hand. `name` is the file's, for the message."""
    options |= {"isolation_level": None, "check_same_thread": False, "factory": _Connection}
    connection = sqlite3.connect(uri, _SECONDS_PER_TRY, uri=True, **options)
    connection.name = name
    return connection
