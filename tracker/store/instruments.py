"""Instruments, kept under the hash of their content. A version's number is this database's own."""

import hashlib
import json
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from tracker.engine.instruments.instrument import Instrument, Item, Norm
from tracker.schema import instruments as tables
from tracker.schema.instruments import instrument
from tracker.store import bulk
from tracker.text import stored_json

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


def content_id(content: Instrument) -> str:
    return hashlib.sha256(_definition(content).encode()).hexdigest()[:32]


def add(connection: sa.Connection, content: Instrument) -> tuple[int, bool]:
    """Make this the version that its name stands for. Returns its number, and whether it is new."""
    own = content_id(content)
    new = save(connection, content)
    chosen = instrument.update().filter_by(instrument_id=own)
    connection.execute(chosen.values(added_at=_after_the_others(connection, content.name)))
    version = sa.select(instrument.c.version).filter_by(instrument_id=own)
    return connection.execute(version).scalar_one(), new


def save(connection: sa.Connection, content: Instrument, added_at: datetime | None = None) -> bool:
    own = content_id(content)
    if connection.scalar(sa.select(instrument.c.version).filter_by(instrument_id=own)):
        return False
    last = sa.select(sa.func.max(instrument.c.version)).where(instrument.c.name == content.name)
    row = {key: getattr(content, key) for key in _DESCRIBED} | {
        "instrument_id": own,
        "version": (connection.scalar(last) or 0) + 1,
        "frames": ",".join(content.frames),
        "n_items": len(content.items),
        "n_answers": len(content.labels),
        "added_at": added_at,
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
    return True


def find(connection: sa.Connection, name: str) -> str | None:
    """The id of NAME@VERSION, or of the version of NAME that was last given to `add`.

    If none was, the name stands for the version whose first run is the newest.
    """
    name, pinned, version = name.partition("@")
    which = "CAST(version AS TEXT) = :version" if pinned else "is_current"
    query = sa.text(f"SELECT instrument_id FROM instruments WHERE instrument = :name AND {which}")
    return connection.scalar(query, {"name": name, "version": version})


def names(connection: sa.Connection) -> list[str]:
    found = connection.execute(sa.select(instrument.c.name, instrument.c.version)).all()
    return sorted({text for name, version in found for text in (name, f"{name}@{version}")})


def load(connection: sa.Connection, instrument_id: str) -> Instrument:
    query = sa.select(instrument.c.definition).filter_by(instrument_id=instrument_id)
    content = stored_json(connection.execute(query).scalar_one())
    items = (Item(**i | {"human": i["human"] and tuple(i["human"])}) for i in content["items"])
    content |= {key: tuple(content[key]) for key in ("labels", "frames")}
    norms = tuple(Norm(*norm) for norm in content.get("norms", ()))
    return Instrument(**content | {"items": tuple(items), "norms": norms})


def _definition(content: Instrument) -> str:
    """Without what is not set, so that a later optional key changes no hash."""
    return json.dumps({key: v for key, v in asdict(content).items() if v not in (None, {}, ())})


def _after_the_others(connection: sa.Connection, name: str) -> datetime:
    """Now, unless a teammate's clock is ahead."""
    times = connection.scalars(sa.select(instrument.c.added_at).filter_by(name=name))
    return max([datetime.now(UTC), *(time + timedelta(microseconds=1) for time in times if time)])
