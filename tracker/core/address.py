"""Choosing the database, from an argument or the environment."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Union

from tracker import settings
from tracker.core import extras
from tracker.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy import URL

Address = Union[str, os.PathLike[str], "URL", None]


def is_named(address: Address) -> bool:
    """Whether the user chose a database, by an argument or by TRACKER_DB."""
    return bool(address or os.environ.get("TRACKER_DB"))


def resolve_address(address: Address) -> "Path | URL":
    """Return the SQLite path or server URL: `address`, else TRACKER_DB, else the default."""
    if isinstance(address, Path) and address.is_absolute():
        return address
    if address is not None and not isinstance(address, str | os.PathLike):
        return _sqlite(str(address.database)) if address.drivername == "sqlite" else address
    text = os.fspath(address or os.environ.get("TRACKER_DB") or settings.home() / "tracker.db")
    if "://" not in text:
        if "password=" in text or text.startswith(("postgres:", "postgresql:", "sqlite:")):
            raise InputError(f"the database is neither a URL nor a file's path. {_FORMS}")
        return _sqlite(text)
    from sqlalchemy import make_url
    from sqlalchemy.exc import ArgumentError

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


def _sqlite(path: str) -> Path:
    return settings.located(path)


_FORMS = "Give a file's path, sqlite:///PATH or postgresql://USER@HOST:PORT/NAME"
