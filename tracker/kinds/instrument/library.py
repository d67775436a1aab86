"""Finding the instrument that a user names: a file, a stored one, or a bundled example."""

from pathlib import Path

from tracker.core.text import suggest
from tracker.engine.instruments.instrument import Instrument
from tracker.errors import InputError
from tracker.kinds.instrument import published
from tracker.kinds.instrument import storage as stored
from tracker.kinds.instrument.files.definition import read_instrument
from tracker.specs.documents import SUFFIXES
from tracker.specs.examples import EXAMPLES
from tracker.specs.files import locate
from tracker.store import urls
from tracker.store.migrate import open_database

BUNDLED = EXAMPLES / "instruments"


def bundled() -> list[str]:
    """The names of the instruments that come with the package."""
    return sorted(path.stem for path in BUNDLED.glob("*.toml"))


def find(name: str, folder: Path, address: urls.Address) -> Instrument:
    """Find an instrument by its file or its name.

    A stored name gives its current version; NAME@2 gives that version.
    """
    if name.lower().endswith(SUFFIXES):
        return read_instrument(locate(folder, name))
    with open_database(address, may_be_absent=True) as db, db.reading() as connection:
        if found := stored.find(connection, name):
            return stored.load(connection, found)
        known = stored.names(connection)
    if name in bundled():
        return read_instrument(BUNDLED / f"{name}.toml")
    if name.lower() in published.names():
        raise InputError(f"{name} is not stored yet. Run: tracker instrument add {name.lower()}")
    raise InputError(f"there is no instrument {name!r}. {suggest(name, [*known, *bundled()])}")


def to_add(name: str, origin: str | None) -> list[Instrument]:
    """Read the instruments that `tracker instrument add` was given, without storing them."""
    if name.lower() in published.names():
        return published.fetch(name.lower(), origin)
    if origin:
        raise InputError(f"--from is for the published instruments: {', '.join(published.names())}")
    if name.lower().endswith(SUFFIXES) or name in bundled():
        path = BUNDLED / f"{name}.toml" if name in bundled() else Path(name).expanduser()
        return [read_instrument(path)]
    hint = suggest(name, [*published.names(), *bundled()])
    raise InputError(f"{name!r} is neither a .toml or .yaml file nor a known instrument. {hint}")


def add(name: str, origin: str | None, address: urls.Address) -> list[tuple[Instrument, int, bool]]:
    """Store instruments. Returns each with its version, and whether that is new."""
    found = to_add(name, origin)
    with open_database(address, write=True) as db, db.writing() as connection:
        return [(each, *stored.add(connection, each)) for each in found]
