"""Finds stored readings for a new run, so that no model is asked the same questions twice.

An instrument's notes, keys or norms may change, and so may the audit or its thresholds. Each gives
a new run, but none changes what the model is asked.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker.core.address import Address, resolve_address
from tracker.core.messages import warn
from tracker.core.rows import Row
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.readings import Reading
from tracker.errors import TrackerError
from tracker.history.derived_runs import derived_from
from tracker.kinds.instrument.schema import instrument_run
from tracker.kinds.instrument.spec.resolved import ResolvedInstrument
from tracker.kinds.instrument.spec.served_models import answers_differently
from tracker.kinds.instrument.store import instruments
from tracker.kinds.instrument.store.readings import stored_hints, stored_readings
from tracker.store import runs
from tracker.store.migrate import open_database
from tracker.store.schema import REUSABLE, run


class CachedReadings(NamedTuple):
    """A stored run's readings, with its names and any steering vector as `hints`."""

    run_id: str
    hints: Row
    readings: list[Reading]


def cached_readings(
    address: Address,
    spec: ResolvedInstrument,
    instrument: Instrument,
    identity: str,
    itself: bool = False,
) -> CachedReadings | None:
    """The readings of a reusable run that put all of a spec's questions to the same reader.

    If the spec's identity has a run already, only that run will do, and only with `itself`. So a
    run that was voided, perhaps for its readings, is read afresh. So is one whose readings are
    found only in a run that was rescored, if that rescoring has been voided.
    """
    if isinstance(file := resolve_address(address), Path) and not file.exists():
        return None
    wanted = spec.reader.to_json()
    query = sa.select(*run.c["run_key", "run_id", "spec"])
    query = query.join(instrument_run).where(REUSABLE).order_by(run.c.created_at.desc())
    if model := spec.reader.model:
        query = query.where(instrument_run.c.model == model)
    with open_database(address, may_be_absent=True) as db, db.reading() as connection:
        if runs.of_identities(connection, [identity]):
            if not itself:
                return None
            query = query.where(run.c.identity == identity)
        found: Sequence[Any] = connection.execute(query).all()
        for key, run_id, stored in found:
            if stored["reader"] != wanted:
                continue
            other = ResolvedInstrument.model_validate(stored)
            if (other.frames, other.prompt_version) != (spec.frames, spec.prompt_version):
                continue
            if not itself and _has_void_copy(connection, key):
                continue
            old = instruments.load(connection, other.instrument.id)
            if old.kind == instrument.kind and not other.first_new_question(
                old, instrument, spec.items
            ):
                record = runs.read_runs(connection, [key])[key]
                cached = CachedReadings(run_id, stored_hints(record), stored_readings(record))
                break
        else:
            return None
    return None if itself and _model_has_changed(cached, other, old) else cached


def _has_void_copy(connection: sa.Connection, key: int) -> bool:
    query = sa.select(run.c.run_key).where(run.c.void)
    return any(runs.among(connection, query, run.c.run_key, derived_from(connection, [key])))


def _model_has_changed(
    cached: CachedReadings, spec: ResolvedInstrument, instrument: Instrument
) -> bool:
    """A run's own spec names those very readings, so they are used if the model cannot be asked."""
    type_ = spec.reader.reader_type
    if not type_.may_change:
        return False
    try:
        hints = type_.recheck_hints(spec.reader.to_json())
        return answers_differently(spec, hints, instrument, cached.readings)
    except TrackerError as error:
        warn(
            f"the readings of run {cached.run_id[:8]} are used as they are stored. Its model could "
            f"not be checked for a change: {error}."
        )
        return False
