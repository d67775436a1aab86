"""Connections, transactions and locks.

Writers take turns, on both databases: a write transaction begins by taking one lock. So what a
writer has read stays true until it commits, and no two writers can deadlock.

On PostgreSQL no lock, setting or prepared statement outlives its transaction, so that a pooler such
as PgBouncer may hand the session to someone else between two of them.

SQLAlchemy is imported on first use: it takes longer than most questions to a SQLite file, which
need only the driver.
"""

from __future__ import annotations

import os
import re
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tracker.core.address import Address, resolve_address
from tracker.core.messages import say, waiting
from tracker.core.secrets import masked
from tracker.core.text import stored_json
from tracker.errors import RESUME, ConnectionLost, InputError, StorageError, TrackerError
from tracker.store import forks, sqlite_retry

if TYPE_CHECKING:
    import sqlalchemy as sa

T = TypeVar("T")

SECONDS_TO_RECONNECT = 30
_WRITE_LOCK = 0x747261636B6572  # "tracker"
# A server that answers so is up, and will answer so again.
_REFUSAL = re.compile(r"does not exist|pg_hba\.conf|permission denied for|authentication failed")
# The timeout frees the write lock from a client that fell asleep holding it.
_SETTINGS = f"""SET LOCAL TIME ZONE 'UTC'; SET LOCAL standard_conforming_strings = on;
    SET LOCAL extra_float_digits = 3; SET LOCAL jit = off;
    SET LOCAL idle_in_transaction_session_timeout = '{sqlite_retry.SECONDS}s'"""


class Unreachable(InputError):
    """The database cannot be opened. Its address may be wrong, or it may be down for a while."""


class Database:
    """One SQLite file or PostgreSQL database, with its transactions and locks.

    Open it with `tracker.store.migrate.open_database`, which also checks the schema.
    """

    def __init__(self, address: Address, create: bool = False) -> None:
        self.address = found = resolve_address(address)
        self.path = found if isinstance(found, Path) else None
        self.name = str(found) if isinstance(found, Path) else masked(str(found.set("postgresql")))
        self.is_placeholder = False  # an empty database, for reading where there is none yet
        self.intended_path = self.path  # for a placeholder, that of the file that is not there
        self.stored_on_opening: list[str] = []  # the ids of runs that had waited in local files
        self.may_have_running = True  # False once it is known that no run was running on opening
        self._create = create
        self._connected = False

    @cached_property
    def engine(self) -> sa.Engine:
        import sqlalchemy as sa

        if isinstance(url := self.address, Path):
            return sa.create_engine(
                "sqlite://", creator=self.sqlite_connection, poolclass=sa.QueuePool, **_OPTIONS
            )
        # A prepared statement would outlive its transaction.
        arguments: dict[str, Any] = {"prepare_threshold": None}
        arguments |= {} if "connect_timeout" in url.query else {"connect_timeout": 10}
        return sa.create_engine(url, connect_args=arguments, pool_pre_ping=True, **_OPTIONS)

    def sqlite_connection(self, **options: Any) -> sqlite3.Connection:
        """Open a connection to the SQLite file with the driver alone.

        It never uses `mode=ro`, which could not roll back the journal of a writer that was killed.
        """
        assert self.path
        uri = f"{self.path.as_uri()}?mode={'rwc' if self._create else 'rw'}"
        connection = sqlite_retry.connect(uri, self.name, **options)
        # This affects only a new file. Traces are stored a seventh faster than on pages of 4 kB.
        connection.execute("PRAGMA page_size = 16384")
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA cache_size = -65536")
        return connection

    def close(self) -> None:
        if "engine" in vars(self):
            self.engine.dispose()

    def __enter__(self) -> Database:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """Yield a connection that takes no write lock and commits nothing."""
        with self.translating_errors(), self.engine.connect() as connection:
            self._connected = True
            if not self.path:
                connection.exec_driver_sql(_SETTINGS)
            yield connection

    @contextmanager
    def writing(self, pragmas: Sequence[str] = ()) -> Iterator[sa.Connection]:
        """One transaction under the write lock. On SQLite, `pragmas` hold for it alone."""
        with self.reading() as connection:
            if self.path:
                if pragmas:
                    connection.detach()  # so that it is closed afterwards, and not used again
                for pragma in pragmas:
                    connection.exec_driver_sql(f"PRAGMA {pragma}")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                if sqlite_retry.is_limited():
                    most = int(1000 * sqlite_retry.limit(sqlite_retry.SECONDS))
                    connection.exec_driver_sql(f"SET LOCAL lock_timeout = {most}")
                with waiting(f"another writer of {self.name}"):
                    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
            yield connection
            connection.commit()

    def write(self, work: Callable[[sa.Connection], T]) -> T:
        """Call `work` in one write transaction, and return its result.

        It is tried again while the server restarts, so `work` must be safe to repeat.
        """
        deadline = None
        while True:
            try:
                with self.writing() as connection:
                    return work(connection)
            except ConnectionLost:
                if deadline is None:
                    seconds = sqlite_retry.limit(SECONDS_TO_RECONNECT)
                    deadline = time.monotonic() + seconds
                    say(f"Lost {self.name}; trying again for {seconds:g} s")
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)

    @contextmanager
    def exclusive(self, purpose: str, seconds: float, busy: Exception) -> Iterator[None]:
        """Hold the lock named `purpose` for a block, or raise `busy` after `seconds` of waiting.

        A process that dies releases the lock.
        """
        other = f"another process that holds the lock {purpose!r} of {self.name}"
        if self.path:
            from filelock import FileLock, Timeout

            try:
                with waiting(other):
                    held = FileLock(f"{self.path.resolve()}.{purpose}.lock").acquire(seconds)
            except Timeout:
                raise busy from None
            with held:
                yield
            return
        attempt = f"SELECT pg_try_advisory_xact_lock({zlib.crc32(purpose.encode())})"
        deadline = time.monotonic() + seconds
        with self.reading() as connection:
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            with waiting(other):
                while not connection.exec_driver_sql(attempt).scalar():
                    if time.monotonic() > deadline:
                        raise busy
                    time.sleep(0.05)
            yield

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turn the drivers' errors into messages that say what to do.

        Every use of a connection lies in such a block, so it also delays other threads' forks.
        """
        driver: Any = sqlite3 if self.path else self.engine.dialect.loaded_dbapi
        try:
            with forks.delayed() if self.path else nullcontext():
                yield
        except Exception as error:
            cause = getattr(error, "orig", error)  # SQLAlchemy wraps the driver's
            if isinstance(cause, driver.Error):
                raise self._explain(cause) from None
            raise

    def _explain(self, error: BaseException) -> TrackerError:
        cause = masked(str(error).strip().partition("\n")[0])
        code = getattr(error, "sqlite_errorname", None) or getattr(error, "sqlstate", None) or ""
        lost = not self.path and type(error).__name__ == "OperationalError" and not code
        if code in ("SQLITE_FULL", "53100"):
            return StorageError(f"{self.name}: the disk is full. Free some space. {RESUME}")
        if code.startswith("SQLITE_IOERR"):
            return StorageError(f"{self.name}: {cause}. Is the disk or a quota full? {RESUME}")
        if code.startswith("SQLITE_BUSY"):
            return StorageError(
                f"{self.name}: another program has kept the file locked for "
                f"{sqlite_retry.limit(sqlite_retry.SECONDS):g} s. End its query or "
                f"transaction. {RESUME}"
            )
        if code in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
            return InputError(f"{self.name}: not a readable SQLite database ({cause})")
        if code.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY")) or code in ("42501", "25006"):
            kind = Unreachable if self.path and os.path.isfile(self.path) else InputError
            return kind(f"{self.name}: {cause}. Check that you may read and write there")
        if "password authentication failed" in str(error) or "no password supplied" in str(error):
            return InputError(
                f"{self.name}: the server refused the user name or password. Correct the URL, "
                "PGPASSWORD or ~/.pgpass"
            )
        if lost and not self._connected:
            kind = InputError if _REFUSAL.search(str(error)) else Unreachable
            return kind(f"{self.name}: cannot connect ({cause}). Check the URL and server")
        if lost or code.startswith(("08", "57P", "25P03")):
            return ConnectionLost(f"{self.name}: the connection was lost ({cause}). {RESUME}")
        return StorageError(f"{self.name}: {cause}")


def _unchanged(text: str) -> str:
    return text


# Rows hold JSON as text already.
_OPTIONS: dict[str, Any] = {
    "json_serializer": _unchanged,
    "json_deserializer": stored_json,
    "hide_parameters": True,
}
