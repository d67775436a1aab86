"""Masking the secrets that older releases stored, in a history and in the copies made by upgrades.

Only texts change. A run keeps its id and its identity, so it merges as before. The tables are read
as the database has them, since a copy has an older schema.
"""

import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from glob import escape
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker.core.catalog import manifests
from tracker.core.secrets import MASK, looks_random, masked, secrets_in, without
from tracker.core.text import stored_json, to_json
from tracker.store.database import Database

# Shared columns with users' text. Where a table has the column `key`, that names the text.
_TEXTS = {
    "annotation": ("value",),
    "run_param": ("text",),
    "run_result": ("text",),
    "verdict": ("evidence",),
    "run": ("name", "error"),
    "unfinished": ("content",),
    "journal_head": ("name", "experiment", "details"),
}


class SecretLocation(NamedTuple):
    """A place that held a secret. It never has the secret itself."""

    store: str
    run_id: str
    field: str


def copies(db: Database) -> list[Path]:
    """The copies that upgrades have made of a SQLite file."""
    return sorted(db.path.parent.glob(f"{escape(db.path.name)}.*.bak")) if db.path else []


def mask_history(db: Database, dry_run: bool) -> tuple[list[SecretLocation], dict[str, set[str]]]:
    """Mask one database in one transaction. Returns the findings, and each run's secrets by id."""
    with db.reading() if dry_run else db.writing() as connection:
        masking = _Masker(connection, db.name, dry_run)
        masking.specs()
        own = {name: cs for each in manifests() for name, cs in each.secret_columns.items()}
        # `run` comes last, so that every secret found so far is masked in names and errors too.
        for name, columns in sorted((_TEXTS | own).items(), key=lambda item: item[0] == "run"):
            if sa.inspect(connection).has_table(name):
                masking.texts(name, columns)
    if not dry_run:
        _purge_old_pages(db, masking.changed)
    return sorted(set(masking.findings)), masking.secrets


def masked_text(name: str, text: str, secrets: Collection[str]) -> str:
    """Mask a text under its name, and a run's `secrets` in it, even if escaped or cut short."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= 6:  # a shorter one would be found within ordinary words
            text = re.sub(r"\\?".join(map(re.escape, secret)), MASK, text)
            cut = next((n for n in range(len(secret), 5, -1) if text.endswith(secret[:n])), 0)
            text = text[:-cut] + MASK if cut else text
    return masked({name: text}).popitem()[1]


def vacuum(file: Path) -> None:
    """Rewrite a SQLite file, whose free pages still hold what was changed or deleted."""
    with closing(sqlite3.connect(file, timeout=120, isolation_level=None)) as connection:
        connection.execute("VACUUM")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _purge_old_pages(db: Database, tables: Collection[str]) -> None:
    with db.translating_errors():
        if db.path:
            vacuum(db.path)
        elif tables:
            with db.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                connection.exec_driver_sql(f"VACUUM FULL {', '.join(sorted(tables))}")


class _Masker:
    """Masks one database, and collects where it found secrets."""

    def __init__(self, connection: sa.Connection, store: str, dry_run: bool) -> None:
        self._connection, self._store, self._dry_run = connection, store, dry_run
        self._ids: dict[int, str] = {}
        self._free_form_kinds = {each.name for each in manifests() if each.free_form}
        self._secret_keys = [key for each in manifests() for key in each.secret_keys]
        self._free_form: set[str] = set()  # the ids of the runs of those kinds
        self.secrets: dict[str, set[str]] = defaultdict(set)
        self.findings: list[SecretLocation] = []
        self.changed: set[str] = set()  # tables

    def specs(self) -> None:
        def change(row: Mapping[str, Any], column: str) -> Any:
            spec = row["spec"]
            self._ids[row["run_key"]] = run_id = row["run_id"]
            if row["kind"] in self._free_form_kinds:
                self._free_form.add(run_id)
                self.secrets[run_id] = secrets_in(spec)
                return masked(spec)
            # Other specs hold users' names and code, so a name alone shows no secret there.
            keys = {each for each in secrets_in(spec) if masked(each) == MASK or looks_random(each)}
            self.secrets[run_id] = keys
            return self._masked_spec(spec, keys, self.secrets[run_id])

        self._rewrite("run", ["spec"], change)

    def _masked_spec(self, value: Any, keys: set[str], found: set[str]) -> Any:
        if isinstance(value, dict):
            sent = {key: value[key] for key in self._secret_keys if key in value}
            rest = {key: self._masked_spec(item, keys, found) for key, item in value.items()}
            found |= secrets_in(sent) if sent else set()
            return rest | masked(sent) if sent else rest
        if isinstance(value, list):
            return [self._masked_spec(item, keys, found) for item in value]
        return without(keys, value) if isinstance(value, str) else value

    def texts(self, table: str, columns: Collection[str]) -> None:
        def change(row: Mapping[str, Any], column: str) -> Any:
            value, run_id = row[column], self._run_of(row)
            if table == "unfinished" or column == "details":  # the journal of a run in progress
                return self._masked_part(value) if isinstance(stored_json(value), dict) else value
            if table == "verdict":
                return masked(value) if run_id in self._free_form else value
            name = row.get("key") or column
            self.secrets[run_id] |= secrets_in({name: value})
            return value and masked_text(name, value, self.secrets[run_id])

        self._rewrite(table, columns, change)

    def _masked_part(self, text: str) -> str:
        part = stored_json(text)
        if not secrets_in(part):
            return text
        return json.dumps(masked(part))

    def _run_of(self, row: Mapping[str, Any]) -> str:
        if "run_key" in row:
            return self._ids[row["run_key"]]
        return row.get("run_id") or row["identity"]

    def _rewrite(
        self, name: str, columns: Collection[str], change: Callable[[Mapping[str, Any], str], Any]
    ) -> None:
        table = sa.Table(name, sa.MetaData(), autoload_with=self._connection, resolve_fks=False)
        for row, column, value in list(self._changes(table, columns, change)):
            label = f" {masked(row['key'])}" if row.get("key") else ""
            self.findings.append(
                SecretLocation(self._store, self._run_of(row), f"{name}.{column}{label}")
            )
            self.changed.add(name)
            if not self._dry_run:
                chosen = table.update().where(*(c == row[c.name] for c in table.primary_key))
                is_json = isinstance(table.c[column].type, sa.JSON)
                self._connection.execute(
                    chosen.values({column: to_json(value) if is_json else value})
                )

    def _changes(
        self,
        table: sa.Table,
        columns: Collection[str],
        change: Callable[[Mapping[str, Any], str], Any],
    ) -> Iterator[tuple[dict[str, Any], str, Any]]:
        wanted = {*columns, "run_id", "kind", "key"}
        query = sa.select(*(c for c in table.c if c.primary_key or c.name in wanted))
        for row in map(dict, self._connection.execute(query).mappings()):
            for column in row.keys() & set(columns):
                if (value := change(row, column)) != row[column]:
                    yield row, column, value
