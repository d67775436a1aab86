"""Opening a database at the right schema revision, and getting it there."""

from __future__ import annotations

import sqlite3
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from shutil import rmtree
from typing import TYPE_CHECKING

from tracker.core.address import Address, is_named
from tracker.core.messages import say
from tracker.core.registry import load
from tracker.errors import InputError, StorageError
from tracker.store.database import Database
from tracker.store.journal import folders
from tracker.store.revisions import HEAD, REVISIONS, VERSION_TABLE
from tracker.store.views import views

if TYPE_CHECKING:
    import sqlalchemy as sa

_CURRENT_FILES: dict[Path, tuple[int, ...]] = {}  # each as it was when found current and at rest
_ALEMBIC = threading.Lock()  # it keeps its connection in a global, and a recording has a thread
_REVISION = f"SELECT version_num FROM {VERSION_TABLE}"
# The first condition is that of an index.
_RUNNING = "SELECT 1 FROM run WHERE status IN ('running', 'died') AND status <> 'died' LIMIT 1"

# This empty table exists from an upgrade's commit until the backfills have finished.
_BACKFILL_PENDING = "tracker_upgrade_unfinished"


def open_database(
    address: Address, write: bool = False, ours: bool = True, may_be_absent: bool = False
) -> Database:
    """Open a database at the current schema revision. With `write`, create it if need be.

    Reading never creates a database: where there is none yet, an empty one stands in. Unless it
    `may_be_absent`, a file that the user named must exist, or a misspelt path would pass for an
    empty history.

    An older SQLite file is copied and upgraded, unless it is the far end of a merge (not `ours`).
    Runs that ended while the database was out of reach are stored first, and those whose process
    has died are marked.
    """
    db = _open(address, write, ours, may_be_absent)
    if ours and folders.find(address):
        if db.is_placeholder and not db.intended_path:  # a server's database that is not set up yet
            db = _open(address, True, ours, may_be_absent)
        if not db.is_placeholder:
            from tracker.store.recovery import store_waiting  # it imports SQLAlchemy

            store_waiting(db)
    if ours and db.may_have_running and not db.is_placeholder:
        from tracker.store.journal.running import mark_dead  # likewise

        mark_dead(db)
    return db


def _open(address: Address, write: bool, ours: bool, may_be_absent: bool) -> Database:
    db = Database(address, create=write)
    try:
        if db.path and not db.path.exists():
            if not (write or may_be_absent) and is_named(address):
                raise InputError(f"{db.name}: no such database file")
            if not write:
                return _placeholder(db)
            _make_folder(db.path.parent)
        elif db.path and _file_is_current(db):
            return db
        with db.reading() as connection:
            found = revision(db, connection)
            unfinished = found == HEAD and _backfill_pending(connection)
            if unfinished and not (db.path and ours):
                raise InputError(
                    f"the upgrade of {db.name} is under way, or was interrupted. To finish it, "
                    "run: tracker db upgrade --db <its URL>"
                )
            db.may_have_running = found != HEAD or bool(connection.exec_driver_sql(_RUNNING).all())
            must_ask = found not in (None, HEAD) and not (db.path and ours)
            if must_ask and not (write and _is_empty(connection)):
                raise InputError(
                    f"{db.name} has schema revision {found}, and this tracker needs {HEAD}. Back "
                    "it up, tell everyone who uses it, then run: tracker db upgrade --db <its URL>"
                )
        if found is None and not write:
            return _placeholder(db)
        if found != HEAD or unfinished:
            upgrade(db)
    except BaseException:
        db.close()
        raise
    return db


def _file_is_current(db: Database) -> bool:
    """Whether a SQLite file is at the newest revision. This usual case needs no SQLAlchemy.

    Each connection takes milliseconds to parse the schema, so an unchanged file is checked once.
    """
    assert db.path
    stat = db.path.stat()
    state = stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    if _CURRENT_FILES.get(db.path) == state and not Path(f"{db.path}-wal").exists():
        db.may_have_running = False
        return True
    with db.translating_errors(), closing(db.sqlite_connection()) as connection:
        if not connection.execute(f"PRAGMA table_info({VERSION_TABLE})").fetchall():
            return False
        unfinished = connection.execute(f"PRAGMA table_info({_BACKFILL_PENDING})").fetchall()
        if unfinished or connection.execute(_REVISION).fetchall() != [(HEAD,)]:
            return False
        db.may_have_running = bool(connection.execute(_RUNNING).fetchall())
    if not db.may_have_running:
        _CURRENT_FILES[db.path] = state
    return True


def _backfill_pending(connection: sa.Connection) -> bool:
    from sqlalchemy import inspect

    return inspect(connection).has_table(_BACKFILL_PENDING)


def revision(db: Database, connection: sa.Connection) -> str | None:
    """The database's schema revision, or None if it is not set up yet.

    It refuses another program's database, and one that a newer tracker has upgraded.
    """
    from sqlalchemy import inspect

    tables = inspect(connection).get_table_names()
    if VERSION_TABLE not in tables:
        if tables and (db.path or {"run", "runs", "experiment"} & set(tables)):
            raise InputError(
                f"{db.name} holds another program's tables ({', '.join(tables[:3])}). "
                "The tracker needs a database of its own, apart from MLflow's too"
            )
        return None
    found = connection.exec_driver_sql(_REVISION).scalar()
    if found is not None and found not in REVISIONS:
        raise InputError(
            f"{db.name} has schema revision {found}, newer than this tracker's {HEAD}. "
            "Upgrade the package plural-tracker; the database needs nothing"
        )
    return found


def status(address: Address) -> dict[str, object]:
    """Report a database's revision and number of runs, without creating or upgrading it."""
    found, runs, unfinished = None, 0, False
    with Database(address) as db:
        if not db.path or db.path.exists():
            with db.reading() as connection:
                if found := revision(db, connection):
                    runs = connection.exec_driver_sql("SELECT count(*) FROM runs").scalar_one()
                    unfinished = _backfill_pending(connection)
    state = "current" if found == HEAD and not unfinished else "needs `tracker db upgrade`"
    state = state if found else "not set up"
    return {"database": db.name, "revision": found, "head": HEAD, "state": state, "runs": runs}


def upgrade(db: Database, target: str = HEAD) -> str | None:
    """Bring the schema to `target`, and return the revision that it had before.

    All steps run in one transaction, under the write lock. A SQLite file is copied first. Then
    the backfills compute what stored runs lack. If they are interrupted, the database cannot be
    used until another upgrade has finished them.
    """
    from alembic import command
    from alembic.config import Config

    with migrating(db) as connection:
        found = revision(db, connection)
        if found != target:
            if db.path and found:
                say(f"Upgrading {db.name}; its copy at revision {found} is {_back_up(db, found)}")
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", "tracker.migrations:.")
            with _ALEMBIC:
                command.upgrade(config, target)
            if found and target == HEAD:
                connection.exec_driver_sql(
                    f"CREATE TABLE IF NOT EXISTS {_BACKFILL_PENDING} (x integer)"
                )
    if found and target == HEAD:
        load("tracker.migrations.backfills:backfill")(db)
        with db.writing() as connection:
            connection.exec_driver_sql(f"DROP TABLE IF EXISTS {_BACKFILL_PENDING}")
    return found


@contextmanager
def migrating(db: Database) -> Iterator[sa.Connection]:
    """A transaction in which a revision may rebuild a table, with Alembic's `batch_alter_table`.

    SQLite changes a constraint only by copying the table, dropping the old one and renaming the
    copy. Foreign keys would forbid the drop, and views the renaming. So neither is checked along
    the way, and both are checked before the commit.
    """
    if db.path:
        _make_folder(db.path.parent)
    with db.writing(["foreign_keys = OFF", "legacy_alter_table = ON"]) as connection:
        before = revision(db, connection)
        yield connection
        if db.path and revision(db, connection) != before:
            _check_integrity(db, connection)


def _check_integrity(db: Database, connection: sa.Connection) -> None:
    if broken := connection.exec_driver_sql("PRAGMA foreign_key_check").first():
        raise StorageError(
            f"{db.name} was not upgraded: a row of {broken[0]} would refer to a missing row of "
            f"{broken[2]}. Nothing was changed"
        )
    names = connection.exec_driver_sql("SELECT name FROM sqlite_master WHERE type = 'view'")
    for name in views().keys() & set(names.scalars()):
        connection.exec_driver_sql(f"SELECT * FROM {name} LIMIT 0")


def _back_up(db: Database, found: str) -> Path:
    copy, partial = Path(f"{db.path}.{found}.bak"), Path(f"{db.path}.partial")
    partial.unlink(missing_ok=True)
    with closing(db.sqlite_connection()) as source, closing(sqlite3.connect(partial)) as target:
        source.backup(target)
    return partial.replace(copy)


def _is_empty(connection: sa.Connection) -> bool:
    return connection.exec_driver_sql("SELECT 1 FROM run LIMIT 1").first() is None


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot make this folder: {error.strerror}") from None


def _placeholder(absent: Database) -> Database:
    absent.close()
    folder = tempfile.mkdtemp(prefix="tracker-empty-")
    db = Database(Path(folder) / "empty.db", create=True)
    weakref.finalize(db, rmtree, folder, ignore_errors=True)
    upgrade(db)
    db.name, db.intended_path, db.is_placeholder = absent.name, absent.path, True
    return db
