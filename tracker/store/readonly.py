"""Running one SQL statement from a user. The database itself stops it from writing."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from contextvars import ContextVar
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from tracker.core.rows import Rows
from tracker.core.text import storable, stored_json
from tracker.errors import InputError
from tracker.store import aggregates
from tracker.store.database import Database
from tracker.store.parameters import bind
from tracker.store.read_ahead import read_ahead

_READ_ONLY = "only one read-only statement is allowed, and {}. Nothing was changed"
# This only chooses the message. The guards are the authorizer and the read-only transaction.
_WRITES = re.compile(
    r"(?i)\s*(insert|update|delete|drop|create|alter|truncate|replace|merge|grant|revoke|vacuum"
    r"|attach|copy|reindex|analyze|begin|commit|set|do|call)\b"
)
_READS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION}
_READS.add(sqlite3.SQLITE_RECURSIVE)
_PRAGMAS = {"table_info", "table_xinfo", "table_list", "index_list", "foreign_key_list"}
_PRAGMAS |= {"integrity_check", "quick_check", "foreign_key_check"}
_shared = ContextVar[dict[Database, sqlite3.Connection]]("shared")

# Give SQLite's columns the types that PostgreSQL's have. Only connections that ask are affected.
sqlite3.register_converter("BOOLEAN", lambda raw: raw != b"0")
sqlite3.register_converter("JSON", stored_json)
sqlite3.register_converter(
    "DATETIME", lambda raw: datetime.fromisoformat(raw.decode()).replace(tzinfo=UTC)
)


@contextmanager
def stream(db: Database, query: str, params: Any = None) -> Iterator[Rows]:
    """Run a query for a reader that may be slow, such as a pager. It keeps no writer waiting."""
    with _answer(db, query, params, ahead=True) as rows:
        yield rows


def fetch(db: Database, query: str, params: Any = None) -> Rows:
    """Run a query, and return all of its rows in memory."""
    with _answer(db, query, params, ahead=False) as rows:
        return Rows(rows.columns, list(rows.rows))


@contextmanager
def one_connection(db: Database) -> Iterator[None]:
    """Let this thread's queries share a connection to SQLite, which parses the schema for each."""
    with db.translating_errors(), closing(_reader(db)) if db.path else nullcontext() as connection:
        token = _shared.set({db: connection} if connection else {})
        try:
            yield
        finally:
            _shared.reset(token)


@contextmanager
def _answer(db: Database, query: str, params: Any, ahead: bool) -> Iterator[Rows]:
    if not isinstance(query, str):
        raise InputError(f"the query must be a text, not {query!r:.60}")
    if not storable(query, "the query").strip(" \t\r\n;"):
        raise InputError("the query is empty")
    if found := _WRITES.match(query):
        raise InputError(_READ_ONLY.format(f"{found[1].upper()} is not one"))
    query, values = (query, []) if params is None else bind(query, params, bool(db.path))
    answer = _sqlite(db, query, values, ahead) if db.path else _postgres(db, query, values)
    with db.translating_errors(), answer as rows:
        yield rows


def literal(value: str | float | datetime) -> str:
    """A value as SQL text that both databases read alike."""
    if isinstance(value, datetime):
        value = value.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
    if isinstance(value, str):
        return "'" + storable(value, "the filter").replace("'", "''") + "'"
    return repr(value)


def _reader(db: Database) -> sqlite3.Connection:
    """Connect to SQLite, under an authorizer that allows only reading."""

    def authorize(action: int, subject: str | None, *rest: str | None) -> int:
        allowed = (
            action in _READS
            or (action == sqlite3.SQLITE_PRAGMA and str(subject).lower() in _PRAGMAS)
            # Asked, but not done, when a function such as json_each is first used.
            or (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master")
        )
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

    connection = db.sqlite_connection(detect_types=sqlite3.PARSE_DECLTYPES)
    connection.execute("PRAGMA query_only = ON")
    # Enough for the index of ids. A single pass loses more by filling a larger cache.
    connection.execute("PRAGMA cache_size = -16384")
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    aggregates.add_to(connection)
    connection.set_authorizer(authorize)
    connection.set_progress_handler(lambda: 0, 1_000_000)  # lets Python see Ctrl-C
    return connection


@contextmanager
def _sqlite(db: Database, query: str, params: list[Any], ahead: bool) -> Iterator[Rows]:
    """Run a query on SQLite.

    An open cursor locks the file against writers. With `ahead`, it is emptied at full speed.
    """
    shared = _shared.get({}).get(db)
    with nullcontext(shared) if shared else closing(_reader(db)) as connection:
        try:
            cursor = connection.execute(query, params)
            with closing(cursor), read_ahead(cursor) if ahead else nullcontext(cursor) as rows:
                yield Rows([column[0] for column in cursor.description or ()], rows)
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorname", "")
            if code == "SQLITE_INTERRUPT":
                raise KeyboardInterrupt from None
            if "one statement at a time" in str(error):
                raise InputError(_READ_ONLY.format("there are several")) from None
            if code == "SQLITE_AUTH" or re.search("not authorized|cannot modify", str(error)):
                raise InputError(_READ_ONLY.format("this one would write")) from None
            if code in ("", "SQLITE_ERROR", "SQLITE_TOOBIG", "SQLITE_MISMATCH"):
                raise _bad_query(str(error)) from None
            raise


@contextmanager
def _postgres(db: Database, query: str, params: list[Any]) -> Iterator[Rows]:
    """Run a query on PostgreSQL, in a read-only transaction.

    Both kinds of cursor send exactly one statement, so `commit; delete` cannot slip through.
    """
    import psycopg

    def values(row: Any) -> tuple[Any, ...]:
        return tuple(
            (int(x) if x.as_tuple().exponent == 0 else float(x)) if isinstance(x, Decimal) else x
            for x in row
        )

    with db.reading() as pooled:
        connection: Any = pooled.connection.driver_connection
        try:
            connection.execute("SET TRANSACTION READ ONLY")
            connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            connection.execute("SET LOCAL cursor_tuple_fraction = 1; SET LOCAL work_mem = '64MB'")
            plain = re.match(r"(?i)\s*(explain|show)\b", query)
            cursor: Any = (
                psycopg.RawCursor(connection)
                if plain
                else psycopg.RawServerCursor(connection, "answer")
            )
            with cursor:
                if plain:
                    cursor.execute(query, params or None, binary=True)
                else:
                    cursor.itersize = 5000
                    cursor.execute(query, params or None)
                yield Rows([column.name for column in cursor.description], map(values, cursor))
        except psycopg.Error as error:
            code, cause = error.sqlstate or "", error.diag.message_primary or str(error)
            if "multiple commands" in cause:
                raise InputError(_READ_ONLY.format("there are several")) from None
            if code == "25006" or "data-modifying" in cause or "INTO is not allowed" in cause:
                raise InputError(_READ_ONLY.format("this one would write")) from None
            if code[:2] in ("0A", "21", "22", "25", "42", "54") or code == "57014":
                raise _bad_query(cause) from None
            raise
        finally:
            pooled.invalidate()  # whatever the statement set or locked ends with its session


def _bad_query(cause: str) -> InputError:
    return InputError(f"the query failed: {cause}. `tracker schema` lists the views and columns")
