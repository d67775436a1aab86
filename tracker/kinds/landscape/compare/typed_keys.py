"""A run's spec as dotted keys, with the values that the user typed.

A resolved spec has hashes in place of files and columns, and shares that add up to 1. The names of
the files and the shares as they were written are stored beside it.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tracker.core.rows import Row, dotted
from tracker.core.text import stored_json
from tracker.kinds.landscape.spec.groups import UNWRITTEN
from tracker.store.database import Database
from tracker.store.readonly import fetch, literal

DEFAULTS: Row = {
    "real_share": 0.0,
    "choice": "bradley_terry",
    "k": "inf",
    "rule": "own",
    "kl": 0.0,
}
_NOT_KEYS = ("kind", "q", "groups", "audit_form", "k_method", "record_every", "refine", "draws")
# The keys that hold a hash or a reward's code, and those that say where such content came from.
_CONTENT = re.compile(r".+\.(data|source|id)")
_ORIGIN = re.compile(r".+\.(path|sheet|function|(\w+_)?column)")


class TypedKeys:
    """Looks up what the users of one history typed."""

    def __init__(self, db: Database) -> None:
        self._db = db

    @cached_property
    def _origins(self) -> dict[str, Row]:
        """By a stored table's id, the keys that it was first read with."""
        found = {}
        query = "SELECT dataset_id, file_name, origin FROM dataset"
        for table_id, file_name, origin in fetch(self._db, query).rows:
            found[table_id] = {
                key: value
                for key, value in stored_json(origin or "{}").items()
                if value and is_origin(f"table.{key}") and not re.match(r"r\d+_", key)
            } | {"path": file_name}
        return found

    def of_run(self, spec: Row, groups: Sequence[Row], rows: Sequence[Row]) -> Row:
        """The keys of a resolved spec, given its resolved `groups` and a row for each of them."""
        own = {key: value for key, value in spec.items() if key not in (*_NOT_KEYS, *UNWRITTEN)}
        if own.get("picks") == own.get("samples"):  # its default, which is no key of its own
            own.pop("picks", None)
        named = {
            row["group_name"]: {"temperature": 1.0}
            | keys
            | ({"column": row["column_name"]} if row["column_name"] else {})
            for row, keys in zip(rows, groups, strict=True)
        }
        keys = DEFAULTS | dict(dotted({"groups": named} | own))
        for key in [key for key in keys if key.endswith((".data", "revision"))]:
            if key.endswith("revision"):
                keys[key] = keys[key] and keys[key][:8]
            else:
                keys |= dotted(self._origins.get(keys[key], {}), key.removesuffix("data"))
        if "landscape.path" in keys and rows[0]["file_name"]:  # a copy may have another name
            keys["landscape.path"] = rows[0]["file_name"]
        return keys

    def shares(self, run_ids: Sequence[str]) -> dict[tuple[str, str], Row]:
        """By run and group, its `share` and any `schedule` as written. A spec with q has none."""
        query = f"""SELECT run_id, group_name, CAST(written AS TEXT)
            FROM run JOIN group_result USING (run_key)
            WHERE run_id IN ({among(run_ids)}) AND written IS NOT NULL"""
        found = ((run, name, stored_json(text)) for run, name, text in fetch(self._db, query).rows)
        return {(run, name): keys for run, name, keys in found if keys and "share" in keys}

    def versions(self, values: dict[str, Any]) -> dict[Any, str]:
        """Number some values, given by run, in the order in which they were first used."""
        query = f"SELECT run_id FROM run WHERE run_id IN ({among(list(values))}) ORDER BY run_key"
        ordered = dict.fromkeys(values[run] for (run,) in fetch(self._db, query).rows)
        return {value: f"version {n}" for n, value in enumerate(ordered, 1)}


def among(texts: Sequence[str]) -> str:
    """Some texts as the list of an SQL `IN`."""
    return ", ".join(map(literal, texts))


def is_content(key: str) -> bool:
    """Whether a key holds a hash or code, which is never shown."""
    return bool(_CONTENT.fullmatch(key))


def is_origin(key: str) -> bool:
    """Whether a key names a file, a sheet, a column or a function."""
    return bool(_ORIGIN.fullmatch(key))
