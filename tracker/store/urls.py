"""Which database a user means."""

import os
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from tracker import extras, settings
from tracker.engine.errors import InputError

Address = str | os.PathLike[str] | URL | None


def is_named(address: Address) -> bool:
    return bool(address or os.environ.get("TRACKER_DB"))


def resolve(address: Address) -> URL:
    """A URL or a SQLite file's path; else TRACKER_DB; else tracker.db in TRACKER_HOME."""
    if isinstance(address, URL):
        return address
    text = os.fspath(address or os.environ.get("TRACKER_DB") or settings.home() / "tracker.db")
    if "://" not in text:
        if "password=" in text or text.startswith(("postgres:", "postgresql:", "sqlite:")):
            raise InputError(f"the database is neither a URL nor a file's path. {_FORMS}")
        return _sqlite(text)
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise InputError(f"the database URL cannot be read. {_FORMS}") from None
    backend = url.get_backend_name()
    if backend == "sqlite":
        if url.database in (None, "", ":memory:"):
            raise InputError(f"a SQLite database in memory would keep nothing. {_FORMS}")
        return _sqlite(str(url.database))
    if backend not in ("postgres", "postgresql"):
        raise InputError(f"{backend!r} databases are not supported. {_FORMS}")
    if "@" in (url.host or "") + (url.database or ""):
        raise InputError("the database URL has a second '@'. In a password, write it as %40")
    extras.require("postgres", "PostgreSQL")
    return url.set(drivername="postgresql+psycopg")


def _sqlite(path: str) -> URL:
    return URL.create("sqlite", database=str(Path(path).expanduser().absolute()))


_FORMS = "Give a file's path, sqlite:///PATH or postgresql://USER@HOST:PORT/NAME"
