"""Finds the instrument that a user names: a file, a stored one, or a bundled example."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tracker.core.address import Address
from tracker.core.rows import Row
from tracker.core.text import suggest
from tracker.engine.instruments.instrument import Instrument
from tracker.errors import InputError
from tracker.kinds.instrument import published
from tracker.kinds.instrument.files.definition import build_instrument, read_instrument
from tracker.kinds.instrument.store import instruments
from tracker.specs.documents import SUFFIXES, checked
from tracker.specs.examples import EXAMPLES
from tracker.specs.files import locate
from tracker.store.migrate import open_database

BUNDLED = EXAMPLES / "instruments"


def bundled() -> list[str]:
    """The names of the instruments that come with the package."""
    return sorted(path.stem for path in BUNDLED.glob("*.toml"))


def find(name: str | Row, folder: Path, address: Address) -> Instrument:
    """Find an instrument by its file, its name, or a table of its keys.

    A stored name gives its current version; NAME@2 gives that version. A table with the key `id`,
    as a stored run's spec has it, gives the stored version with that id.
    """
    if isinstance(name, dict):
        return (
            _by_id(name, address) if "id" in name else build_instrument(name, folder, "instrument")
        )
    if _is_a_file(name, folder):
        return read_instrument(locate(folder, name))
    with open_database(address, may_be_absent=True) as db, db.reading() as connection:
        if found := instruments.find(connection, name):
            return instruments.load(connection, found)
        known = instruments.names(connection)
    if name in bundled():
        return read_instrument(BUNDLED / f"{name}.toml")
    if name.lower() in published.names():
        raise InputError(f"{name} is not stored yet. Run: tracker instrument add {name.lower()}")
    raise InputError(f"there is no instrument {name!r}. {suggest(name, [*known, *bundled()])}")


def _is_a_file(name: str, folder: Path) -> bool:
    """Whether a name is that of an instrument's file, or of a poll's table."""
    is_table = bool(Path(name).suffix) and os.path.isfile(locate(folder, name))
    return is_table or name.lower().endswith(SUFFIXES)


def _by_id(reference: Row, address: Address) -> Instrument:
    if others := sorted(reference.keys() - {"id", "name"}):
        raise InputError(f"instrument.{others[0]} cannot be changed in a stored instrument")
    with open_database(address, may_be_absent=True) as db, db.reading() as connection:
        if not instruments.version_of(connection, own := str(reference["id"])):
            raise InputError(
                f"this history has no instrument with the id {own!r:.40}. Name its file instead, "
                "with --set instrument=FILE"
            )
        found = instruments.load(connection, own)
    if reference.get("name", found.name) != found.name:
        raise InputError(
            f"instrument.id belongs to {found.name}. For another, use --set instrument=NAME"
        )
    return found


def to_add(name: str | Mapping[str, Any], origin: str | None) -> list[Instrument]:
    """Read the instruments that `tracker instrument add` was given, without storing them."""
    if isinstance(name, str) and name.lower() in published.names():
        return published.fetch(name.lower(), origin)
    if origin:
        raise InputError(f"--from is for the published instruments: {', '.join(published.names())}")
    if not isinstance(name, str):
        document = checked({"instrument": name}, "the instrument")["instrument"]
        return [build_instrument(document, Path(), "the instrument")]
    if _is_a_file(name, Path()) or name in bundled():
        path = BUNDLED / f"{name}.toml" if name in bundled() else Path(name).expanduser()
        return [read_instrument(path)]
    hint = suggest(name, [*published.names(), *bundled()])
    raise InputError(f"{name!r} is neither a .toml or .yaml file nor a known instrument. {hint}")


def add(
    name: str | Mapping[str, Any], origin: str | None, address: Address
) -> list[tuple[Instrument, int, bool]]:
    """Store instruments. Returns each with its version, and whether that is new."""
    found = to_add(name, origin)
    with open_database(address, write=True) as db, db.writing() as connection:
        return [(each, *instruments.add(connection, each)) for each in found]
