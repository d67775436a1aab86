"""Stored readings that a new run can use, so that no model is asked the same questions twice.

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
from tracker.errors import InputError, TrackerError
from tracker.kinds.instrument.compute.columns import stored_hints
from tracker.kinds.instrument.readers.base import reader_of
from tracker.kinds.instrument.schema import instrument_run
from tracker.kinds.instrument.spec.served_models import answers_differently
from tracker.kinds.instrument.store import instruments as storage
from tracker.kinds.instrument.store.readings import first_new_question, stored_readings
from tracker.store import runs
from tracker.store.migrate import open_database
from tracker.store.schema import REUSABLE, run


class Earlier(NamedTuple):
    """A stored run's readings, with its labels and any steering vector as `hints`."""

    run_id: str
    hints: Row
    readings: list[Reading]


def earlier_readings(
    address: Address,
    resolved: Row,
    instrument: Instrument,
    identity: str,
    itself: bool = False,
) -> Earlier | None:
    """The readings of a live run that put all of a resolved spec's questions to the same reader.

    If the spec's identity has a run already, only that run will do, and only with `itself`. So a
    run that was voided, perhaps for its readings, is read afresh.
    """
    if isinstance(file := resolve_address(address), Path) and not file.exists():
        return None
    alike = {
        key: resolved[key] for key in ("reader", "frames", "prompt_version") if key in resolved
    }
    query = sa.select(*run.c["run_key", "run_id", "spec"])
    query = query.join(instrument_run).where(REUSABLE).order_by(run.c.created_at.desc())
    if model := resolved["reader"].get("model"):
        query = query.where(instrument_run.c.model == model)
    with open_database(address, may_be_absent=True) as db, db.reading() as connection:
        if runs.of_identities(connection, [identity]):
            if not itself:
                return None
            query = query.where(run.c.identity == identity)
        found: Sequence[Any] = connection.execute(query).all()
        for key, run_id, other in found:
            if alike.items() <= other.items():
                old = storage.load(connection, other["instrument"]["id"])
                new_question = first_new_question(other, old, instrument, resolved.get("items"))
                if old.kind == instrument.kind and not new_question:
                    record = runs.read_runs(connection, [key])[key]
                    earlier = Earlier(run_id, stored_hints(record), stored_readings(record))
                    break
        else:
            return None
    return None if itself and _model_has_changed(earlier, other, old) else earlier


def _model_has_changed(earlier: Earlier, spec: Row, instrument: Instrument) -> bool:
    """A run's own spec names those very readings, so they are used if the model cannot be asked."""
    type_, (run_id, _, readings) = reader_of(spec["reader"]), earlier
    if (hints := type_.unaided(spec["reader"])) is None:
        return False
    try:
        return answers_differently(
            type_.make(spec["reader"], hints, {}), spec, instrument, readings
        )
    except TrackerError as error:
        warn(
            f"the readings of run {run_id[:8]} are used as they are stored. Its model was not "
            f"asked whether it still answers so: {error}."
        )
        return False


def recorded_lines(address: Address, data: str) -> tuple[str, list[Row]]:
    """The model's name and the lines of the stored recorded readings with the id `data`."""
    query = sa.select(run.c.run_key, run.c.spec, instrument_run.c.model).join(instrument_run)
    query = query.where(instrument_run.c.reader_type == "recorded").order_by(run.c.created_at)
    with open_database(address, may_be_absent=True) as db, db.reading() as connection:
        for key, spec, model in connection.execute(query).all():
            if spec["reader"]["data"] == data:
                readings = stored_readings(runs.read_runs(connection, [key])[key])
                kept = ("frame", "sample", "lp", "context", "thought")
                return model, [
                    {"id": r.item_id} | {k: getattr(r, k) for k in kept} for r in readings
                ]
    raise InputError(
        f"reader.data = {data!r:.80}: this history has no recorded readings with that id. A file "
        "is given as reader.path"
    )
