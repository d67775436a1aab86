"""Stores instruments under the hash of their content. Version numbers are local to a database."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import MISSING, fields
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from tracker.core.inputs import InputStore
from tracker.core.jobs import Record
from tracker.core.messages import say
from tracker.core.rows import Row
from tracker.core.text import count, stored_json
from tracker.engine.instruments.instrument import Instrument, Item, Norm
from tracker.kinds.instrument import schema as tables
from tracker.kinds.instrument.schema import instrument
from tracker.store import bulk

_DESCRIBED = (
    "name",
    "kind",
    "task",
    "human_scale_max",
    "display",
    "construct",
    "source",
    "terms",
    "notes",
)
# These were hashed even at their defaults from the start. Any later field is hashed only when set.
_ALWAYS_IN_AN_ITEM = ("id", "prompts", "dimension", "sign", "human")


class InstrumentStore(InputStore):
    """Stores each run's instrument with it, and merges those that were added without a run."""

    library = "instruments"

    def ids(self, record: Record) -> Iterable[str]:
        return [row["instrument_id"] for row in record.rows.get("instrument_run", ())]

    def has(self, connection: sa.Connection, input_id: str) -> bool:
        return version_of(connection, input_id) is not None

    def save(self, connection: sa.Connection, content: Any) -> None:
        save(connection, content)

    def load(self, connection: sa.Connection, input_id: str) -> Any:
        return load(connection, input_id)

    def of_people(self, connection: sa.Connection) -> Iterable[str]:
        query = sa.select(*instrument.c["instrument_id", "name"]).order_by("name", "version")
        for own, name in connection.execute(query).all():
            content = load(connection, own)
            if content.is_poll:
                populations = {each for item in content.items for each in item.shares}
                sizes = [n for item in content.items for n in item.n.values() if n]
                least = f" (the fewest respondents to one are {min(sizes):,g})" if sizes else ""
                yield (
                    f"The database holds the whole poll {name!r}, with any questions that no run "
                    f"asked: the shares of {count(len(populations), 'population')} on "
                    f"{count(len(content.items), 'question')}{least}, and no respondent's own "
                    "answers. Check that its terms let you pass it on."
                )
            elif content.norms or any(item.human for item in content.items):
                yield (
                    f"The database holds people's answers to {name!r} as shares or averages, and "
                    "no respondent's own answers."
                )

    def merge_library(
        self, source: sa.Connection, target: sa.Connection, runs: Any, dry_run: bool
    ) -> int:
        return _merge(source, target, runs, dry_run)


def content_id(content: Instrument) -> str:
    """The hash under which an instrument is stored, which is the same in every database."""
    return hashlib.sha256(_definition(content).encode()).hexdigest()[:32]


def add(connection: sa.Connection, content: Instrument) -> tuple[int, bool]:
    """Make this the version that its name stands for. Returns its number, and whether it is new."""
    own = content_id(content)
    new = save(connection, content)
    chosen = instrument.update().filter_by(instrument_id=own)
    connection.execute(chosen.values(added_at=_after_the_others(connection, content.name)))
    return version_of(connection, own) or 0, new


def version_of(connection: sa.Connection, instrument_id: str) -> int | None:
    """Its number in this database, or None if it is not stored."""
    return connection.scalar(sa.select(instrument.c.version).filter_by(instrument_id=instrument_id))


def save(connection: sa.Connection, content: Instrument) -> bool:
    """Store a version with its items, shares and norms. Returns False if it is there already."""
    own = content_id(content)
    if version_of(connection, own):
        return False
    last = sa.select(sa.func.max(instrument.c.version)).where(instrument.c.name == content.name)
    row = {key: getattr(content, key) for key in _DESCRIBED} | {
        "instrument_id": own,
        "version": (connection.scalar(last) or 0) + 1,
        "frames": ",".join(content.frames),
        "n_items": len(content.items),
        "n_answers": max(len(content.labels_of(item)) for item in content.items),
        "definition": _definition(content),
    }
    connection.execute(instrument.insert(), row)
    dimensions = [None] * len(content.labels) if content.ordinal else content.answer_dimensions
    answers = enumerate(zip(content.answers, content.labels, dimensions, strict=True), 1)
    bulk.insert(connection, tables.instrument_answer, [(own, n, *names) for n, names in answers])
    prompts = [
        (own, item.id, frame, n, item.sign, item.dimension, prompt)
        for n, item in enumerate(content.items, 1)
        for frame, prompt in item.prompts.items()
    ]
    bulk.insert(connection, tables.instrument_item, prompts)
    shares = [(own, i.id, *share) for i in content.items for share in enumerate(i.human or (), 1)]
    bulk.insert(connection, tables.instrument_share, shares)
    bulk.insert(connection, tables.instrument_norm, [(own, *norm) for norm in content.norms])
    if content.is_poll:
        _save_poll(connection, own, content.items)
    return True


def _save_poll(connection: sa.Connection, own: str, items: Sequence[Item]) -> None:
    options = [
        (own, i.id, k + 1, label, i.ordinal[k] if i.ordinal else None, any(i.refusal[k : k + 1]))
        for i in items
        for k, label in enumerate(i.labels)
    ]
    bulk.insert(connection, tables.poll_option, options)
    shares = [
        (own, item.id, population, position, share, item.n.get(population))
        for item in items
        for population, each in item.shares.items()
        for position, share in enumerate(each, 1)
    ]
    bulk.insert(connection, tables.poll_share, shares)


def find(connection: sa.Connection, name: str) -> str | None:
    """The id of NAME@VERSION, or of the version of NAME that was last given to `add`.

    If none was, the name stands for the version whose first run is the newest.
    """
    name, pinned, version = name.partition("@")
    which = "CAST(version AS TEXT) = :version" if pinned else "is_current"
    query = sa.text(f"SELECT instrument_id FROM instruments WHERE instrument = :name AND {which}")
    return connection.scalar(query, {"name": name, "version": version})


def names(connection: sa.Connection) -> list[str]:
    """The names of the stored instruments."""
    found = connection.execute(sa.select(instrument.c.name, instrument.c.version)).all()
    return sorted({text for name, version in found for text in (name, f"{name}@{version}")})


def load(connection: sa.Connection, instrument_id: str) -> Instrument:
    """Read a stored instrument, with its items, shares and norms."""
    query = sa.select(instrument.c.definition).filter_by(instrument_id=instrument_id)
    content = stored_json(connection.execute(query).scalar_one())
    for item in content["items"]:
        item["shares"] = _with_tuples(item.get("shares", {}))
    content["items"] = [Item(**_with_tuples(item)) for item in content["items"]]
    content["norms"] = [Norm(*norm) for norm in content.get("norms", ())]
    return Instrument(**_with_tuples(content))


def _with_tuples(keys: Row) -> Row:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in keys.items()}


def _merge(source: sa.Connection, target: sa.Connection, runs: Any, dry_run: bool) -> int:
    """Copy the versions that `runs` use, or all. Returns how many were new, or added anew.

    As with a tag, the version that anyone added last is the one that a name stands for.
    """
    query = sa.select(*instrument.c["instrument_id", "name", "added_at"])
    if runs is not None:
        used = sa.select(tables.instrument_run.c.instrument_id)
        used = used.where(tables.instrument_run.c.run_key.in_(runs))
        query = query.where(instrument.c.instrument_id.in_(used))
    stored = target.execute(sa.select(*instrument.c["instrument_id", "added_at"]))
    present: dict[str, Any] = dict(stored.all())
    news = [
        (own, name, added_at)
        for own, name, added_at in source.execute(query.order_by("name", "version")).all()
        if own not in present or (added_at and (not present[own] or added_at > present[own]))
    ]
    if not dry_run:
        before = {name: find(target, name) for _, name, _ in news}
        for own, _, added_at in news:
            save(target, load(source, own))
            target.execute(instrument.update().filter_by(instrument_id=own), {"added_at": added_at})
        for name, was in before.items():
            if was and was != find(target, name):
                say(f"In the receiving history, the name {name} now stands for a later version.")
    return len(news)


def _definition(content: Instrument) -> str:
    """The JSON that is hashed. It omits defaults, so that a new optional field changes no id."""
    items = [_without_defaults(item, _ALWAYS_IN_AN_ITEM) for item in content.items]
    return json.dumps(_without_defaults(content) | {"items": items})


def _without_defaults(content: Instrument | Item, always: tuple[str, ...] = ()) -> Row:
    defaults = {
        each.name: each.default if each.default_factory is MISSING else each.default_factory()
        for each in fields(content)
    }
    return {key: x for key, x in vars(content).items() if key in always or x != defaults[key]}


def _after_the_others(connection: sa.Connection, name: str) -> datetime:
    """The current time, or a later one if a teammate's clock is ahead."""
    times = connection.scalars(sa.select(instrument.c.added_at).filter_by(name=name))
    return max([datetime.now(UTC), *(time + timedelta(microseconds=1) for time in times if time)])
