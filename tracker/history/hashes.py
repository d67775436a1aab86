"""Replacing the hashes that would give away what an anonymous bundle hides.

A run's identity is a hash of its spec. A reader who guessed a hidden name could put it in the place
of its placeholder, and see whether the hash comes out. A commit's hash can simply be searched for.
So each such hash becomes a random one, the same wherever it stands.
"""

import json
import re
import secrets
import sqlite3
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from tracker.core.catalog import manifests
from tracker.history.identifiers import is_anonymised
from tracker.store.schema import whole_schema

# A commit's hash, one of ours, or the start of one in the name of a retraining's weights.
_HASH = re.compile(
    r"(?:(?<![0-9a-f])(?:[0-9a-f]{40}|[0-9a-f]{32}|[0-9a-f]{16})|(?<=retrained-)[0-9a-f]{6})"
    r"(?![0-9a-f])"
)


def replace_revealing(db: sqlite3.Connection) -> None:
    """Replace those hashes in a history whose names have become placeholders."""
    new = {own: secrets.token_hex(len(own) // 2) for own in _revealing(db)}
    new |= {own[:n]: other[:n] for own, other in new.items() for n in (6, 16)}
    db.create_function("new", 1, lambda text: _HASH.sub(lambda x: new.get(x[0], x[0]), text))
    for table in whole_schema().sorted_tables if new else ():
        for name in (f'"{c.name}"' for c in table.c if isinstance(c.type, sa.String | sa.JSON)):
            changes = f"CASE WHEN typeof({name}) = 'text' THEN {name} <> new({name}) END"
            db.execute(f'UPDATE "{table.name}" SET {name} = new({name}) WHERE {changes}')


def _revealing(db: sqlite3.Connection) -> set[str]:
    free_form = {each.name for each in manifests() if each.free_form}
    # An instrument's id is a hash of its definition, and that of a void is one of its reason.
    query = """SELECT instrument_id, definition FROM instrument
        UNION ALL SELECT annotation_id, value FROM annotation WHERE kind = 'void'"""
    found = {own for own, text in db.execute(query) if is_anonymised(text or "")}
    runs = db.execute("SELECT run_key, identity, kind, spec FROM run").fetchall()
    for _, _, kind, spec in runs:
        if kind in free_form:
            found.update(_HASH.findall(spec))
        elif is_anonymised(spec):
            found.update(_beside_placeholders(json.loads(spec)))
    query = "SELECT run_id FROM run UNION SELECT dataset_id FROM dataset"
    found -= {own for (own,) in db.execute(query)}

    derived, size = _derived(db), -1
    while size != (size := len(found)):  # a questionnaire's spec has a hash of its retraining's
        known = {*found, *(own[:16] for own in found)}
        for key, identity, _, spec in runs:
            labels, hashes = derived.get(key, ("", []))
            if is_changed := is_anonymised(spec) or not known.isdisjoint(_HASH.findall(spec)):
                found.add(identity)
            if is_changed or is_anonymised(labels):
                found.update(hashes)
    return found


def _beside_placeholders(value: Any) -> Iterator[str]:
    """The hashes that stand beside a hidden text, such as the revision of a hidden model."""
    if isinstance(value, dict):
        texts = {key: x for key, x in value.items() if isinstance(x, str)}
        if not is_anonymised(texts.get("base_model", "")):  # a public model under one's own adapter
            texts.pop("base_revision", None)
        if any(map(is_anonymised, texts.values())):
            yield from filter(_HASH.fullmatch, texts.values())
        value = [*value.values()]
    for each in value if isinstance(value, list) else ():
        yield from _beside_placeholders(each)


def _derived(db: sqlite3.Connection) -> dict[int, tuple[str, list[str]]]:
    """For each run's key, its kind's row as text, and the hashes in it that depend on names."""
    found = {}
    for table, names in (pair for each in manifests() for pair in each.origin_hashes.items()):
        for key, *row in db.execute(f"SELECT run_key, {', '.join(names)}, * FROM {table}"):
            found[key] = str(row), _HASH.findall(str(row[: len(names)]))
    return found
