"""Which column of a table of items is which, by its usual name or by `[columns]`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tracker.core.messages import warn
from tracker.engine.instruments.instrument import Instrument
from tracker.errors import InputError
from tracker.kinds.instrument.files import keying
from tracker.specs.tables.grids import header_key
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.tables.reader import Format, MissingColumn, UserTable, read_table
from tracker.specs.usage import unused_columns


def roles(outline: Instrument) -> list[str]:
    """What a column can stand for. These are the keys of `[columns]`."""
    ordinal = ["dimension", "sign", "reversed", "negated"] * outline.ordinal
    return ["id", "prompt", *ordinal, "frame", *(f"human_{answer}" for answer in outline.answers)]


def read_item_table(
    path: Path | MemoryTable,
    format: Format,
    named: Mapping[str, str],
    outline: Instrument,
    mark: str | None,
) -> UserTable:
    """The table with its columns under their roles. A role that is named "" has no column.

    `mark` is the instrument's `reversed_mark`.
    """
    required = {"id": "id", "prompt": "prompt"} | {r: name for r, name in named.items() if name}
    try:
        table = read_table(path, required.values(), lambda key: True, format)
    except MissingColumn as error:
        role = next(role for role, name in required.items() if name == error.column)
        advice = f'in the instrument\'s file, {role} = "NAME" under [columns] names another'
        raise InputError(f"{error} ({advice})") from None

    keys = {header_key(role): header_key(name) for role, name in required.items()}
    # A column `reversed` is read only when named, since 1 in it may mean either direction.
    usual = set(map(header_key, roles(outline))) - {"reversed", *map(header_key, named)}
    for key in table.columns:
        if key not in keys.values() and (key in usual or key.startswith("human_")):
            keys.setdefault(key, key)
    left_out = {header_key(role) for role, name in named.items() if not name}
    keys = {role: key for role, key in keys.items() if role not in left_out - {"id", "prompt"}}
    unused = table.others({*keys.values(), *left_out})
    found = replace(table, columns={role: table.columns[key] for role, key in keys.items()})
    if outline.ordinal:
        found = keying.with_marks_read(found, mark) if mark else found
        settled = bool(mark or {"sign", "reversed"} & {*keys, *named})
        keying.check_unused_columns(table, [] if settled else unused)
        keying.check_marks(found, settled, mark == "")
    if unused:
        warn(f"{unused_columns(path, unused)} The table [columns] can give one a role.")
    return found
