"""Removing what identifies the authors from a copy of a history, for blind review.

A *label* says where something came from, such as a run's name, a model's folder or an error. Its
names, paths and addresses are replaced. All other text is the study's data, on which results rest.
It is never changed, so a name in it stops the work.
"""

import hashlib
import json
import re
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tracker.core import provenance
from tracker.core.catalog import manifests
from tracker.core.messages import warn
from tracker.core.text import count, digest, listing, to_json
from tracker.errors import InputError
from tracker.history import hashes
from tracker.history.identifiers import KEY, Identifiers, is_path
from tracker.store.readonly import literal
from tracker.store.schema import whole_schema

_LABELS = ("name", "error")
_LABEL_TABLES = ("annotation", "run_param")
# These are data even within a model's keys, or if they look like a path.
_PROSE = ("text", "texts", "prompt", "prompts", "system", "context", "thought", "reply", "answer")
_KEYS = ("key", "clause")  # the columns that name a parameter, a metric, a result, a tag or a check
_MODEL_FIELD = re.compile(r"(.*\.)?((base_)?model|pretrained|peft|adapter|\w*name_or_path)")
_ON_A_HUB = re.compile(r"(?:hf/|vllm/)?([\w-]+)/[\w.-]+")
_FIXED = ("kind", "status", "form", "sha256")  # our own words and hashes, as are ids and times

Change = Callable[[str, str], str]  # from a text and the name of its field, to the new text


def anonymise(file: Path, hide: Collection[str], keep: Collection[str]) -> list[str]:
    """Anonymise a SQLite history in place, and say what was done. Its free pages are not wiped.

    `hide` has more names to replace. Those in `keep` may stay in the data, and in keys.
    """
    with closing(sqlite3.connect(file)) as db, db:
        identifiers = Identifiers([*_known_names(db), *provenance.own_names()], hide, keep)
        n_notes = db.execute("DELETE FROM annotation WHERE kind = 'note'").rowcount
        found: dict[str, set[str]] = {}
        accounts: set[str] = set()

        def learn(text: str, field: str) -> str:
            identifiers.learn(text, field)
            return text

        def search_key(text: str, field: str) -> str:
            if field == KEY and (name := identifiers.doubtful(text)):
                found.setdefault(name.lower(), set()).add(f"the key {text!r}")
            return text

        def search(text: str, field: str) -> str:
            if name := identifiers.find(text):
                found.setdefault(name.lower(), set()).add(field)
            return text

        def replace(text: str, field: str) -> str:
            new = identifiers.replaced(text, field)
            if _MODEL_FIELD.fullmatch(field) and (named := _ON_A_HUB.fullmatch(new)):
                accounts.add(named[1])
            return new

        binary = _rewrite_files(db, learn, _unchanged)
        _rewrite(db, learn, _unchanged)
        _rewrite_files(db, _unchanged, search)
        _rewrite(db, search_key, search)
        _refuse(found)
        _rewrite_files(db, identifiers.replaced, _unchanged)
        _rewrite(db, replace, _unchanged)
        _replace_people(db, identifiers)
        hashes.replace_revealing(db)
    if accounts:
        names = listing(sorted(accounts), 30)
        warn(f"The bundle names models of {names}. If that could identify you, use --hide NAME.")
    replaced = [
        f"{n:,} {sort}{'' if n == 1 else 'es' if sort == 'address' else 's'}"
        for sort, n in identifiers.counts.items()
    ]
    left_out = ["the git commits", *[count(n_notes, "note")] * bool(n_notes)]
    left_out += [f"{count(binary, 'attached file')} other than text"] * bool(binary)
    return [f"Placeholders stand for {listing(replaced)}.", f"Left out: {listing(left_out)}."]


def _unchanged(text: str, field: str) -> str:
    return text


def _known_names(db: sqlite3.Connection) -> Iterator[str]:
    yield from (author for (author,) in db.execute("SELECT DISTINCT author FROM annotation"))
    for user, host, commit in db.execute("SELECT user_name, host, git_commit FROM provenance"):
        yield from (user, host, host.partition(".")[0])
        yield from (commit[:n] for n in (7, 8, 12, 40) if commit)


def _refuse(found: dict[str, set[str]]) -> None:
    if found:
        places = [f"{name!r} (in {listing(sorted(where), 3)})" for name, where in found.items()]
        raise InputError(
            f"the study's own data hold {listing(places, 5)}, which may identify you. Results "
            "rest on those texts, so they cannot be changed. If it is an ordinary word there, "
            "allow it with --keep WORD. Otherwise take it out of the input and launch again, "
            "or, if it is only in keys, replace it with --hide WORD"
        )


def free_form_rows() -> str:
    """A condition for the rows that users' own code has recorded, which are all labels."""
    kinds = ", ".join(literal(each.name) for each in manifests() if each.free_form)
    return f"run_key IN (SELECT run_key FROM run WHERE kind IN ({kinds}))"


def _rewrite(db: sqlite3.Connection, label: Change, data: Change) -> None:
    """Pass every text to `label` or to `data`, and store what they return."""
    fields = {*_LABELS, *(field for each in manifests() for field in each.origin_fields)}

    def walk(value: Any, is_free: bool, name: str, column: str, within: bool = False) -> Any:
        """All of a free value is labels, even its keys. `within` is true inside a label's field."""
        within = (within or name in fields) and name not in _PROSE
        if isinstance(value, dict):
            return {
                label(key, KEY) if is_free else key: walk(item, is_free, key, column, within)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [walk(item, is_free, name, column, within) for item in value]
        if not isinstance(value, str):
            return value
        if value.startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                new = walk(old := json.loads(value), is_free, name, column, within)
                return value if new == old else to_json(new)
        is_label = is_free or within or (name not in _PROSE and is_path(value))
        return label(value, name) if is_label else data(value, column)

    for table in whole_schema().sorted_tables:
        is_free = int(table.name in _LABEL_TABLES) or ("run_key" in table.c and free_form_rows())
        for name in _text_columns(table):
            own = partial(walk, name=KEY if name in _KEYS else name, column=f"{table.name}.{name}")
            db.create_function("new", 2, lru_cache(1024)(own))
            new = f'new("{name}", {is_free or 0})'
            db.execute(f'UPDATE "{table.name}" SET "{name}" = {new} WHERE "{name}" IS NOT {new}')


def _text_columns(table: sa.Table) -> list[str]:
    """The columns that can hold a user's text, apart from those that `_replace_people` rewrites."""
    return [
        each.name
        for each in table.c
        if isinstance(each.type, sa.String | sa.JSON)
        and table.name != "provenance"
        and each.name not in (*_FIXED, "author", "identity")
        and (each.name == "item_id" or not each.name.endswith("_id"))
    ]


def _rewrite_files(db: sqlite3.Connection, label: Change, data: Change) -> int:
    """Rewrite the text files that users have attached, and delete and count their other files.

    Those may be compressed, so that no search would find a name in them.
    """
    query, n_deleted = f"SELECT run_key, name, {free_form_rows()} FROM run_file", 0
    for *key, is_attached in db.execute(query).fetchall():
        own = "WHERE run_key = ? AND name = ?"
        (content,) = db.execute(f"SELECT content FROM run_file {own}", key).fetchone()
        text = content.decode(errors="replace")
        if not is_attached:
            data(text[:10_000], "run_file.content")  # such as a steering vector's header
        elif "\0" in text or "\ufffd" in text:
            n_deleted += db.execute(f"DELETE FROM run_file {own}", key).rowcount
        elif (new := label(text, "").encode()) != content:
            values = [new, len(new), hashlib.sha256(new).hexdigest(), *key]
            db.execute(f"UPDATE run_file SET content = ?, size = ?, sha256 = ? {own}", values)
    return n_deleted


def _replace_people(db: sqlite3.Connection, identifiers: Identifiers) -> None:
    """Replace users and hosts, and the ids that are hashes of them."""
    db.create_function("someone", 1, partial(identifiers.placeholder, "name"))
    db.create_function(
        "cleaned", 1, lambda x: x and identifiers.find(x) and identifiers.replaced(x, KEY)
    )
    ids = [own for (own,) in db.execute("SELECT provenance_id FROM provenance")]
    db.create_function("renumbered", 1, {own: digest(n) for n, own in enumerate(ids)}.get)
    db.execute("UPDATE annotation SET author = someone(author) WHERE author <> 'upgrade'")
    db.execute("UPDATE run SET provenance_id = renumbered(provenance_id)")
    db.execute(
        """UPDATE provenance SET provenance_id = renumbered(provenance_id), host = someone(host),
        user_name = someone(user_name), git_commit = NULL, git_dirty = NULL,
        versions = coalesce(cleaned(versions), versions),
        platform = coalesce(cleaned(platform), platform)"""
    )
