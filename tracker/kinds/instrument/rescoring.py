"""Scoring a run's stored readings under another version of its instrument, or other thresholds.

The new run has the identity that a fresh launch would have, so that such a launch reuses it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tracker.core.messages import say
from tracker.core.plan import JobList, Plan
from tracker.core.rows import Row
from tracker.engine.instruments.instrument import Instrument
from tracker.errors import InputError
from tracker.history import derived_runs
from tracker.kinds import INSTRUMENT
from tracker.kinds.instrument import library
from tracker.kinds.instrument.compute.columns import stored_hints
from tracker.kinds.instrument.spec.resolved import stored_spec
from tracker.kinds.instrument.spec.resolver import AuditSpec, from_stored, job_for
from tracker.kinds.instrument.store import instruments as storage
from tracker.kinds.instrument.store.readings import first_new_question, stored_readings
from tracker.specs.validation import validate
from tracker.store import experiments, runs
from tracker.store.database import Database


def plan(db: Database, prefix: str, name: str | None, overrides: Mapping[str, Any]) -> list[Plan]:
    """Plan the rescoring of one run, once for each experiment that it belongs to."""
    with db.reading() as connection:
        key, run_id = runs.find_run(connection, prefix)
        record = runs.read_runs(connection, [key])[key]
        if "instrument_run" not in record.rows:
            raise InputError(
                f"run {run_id[:8]} has no readings: it is not a finished instrument run"
            )
        if record.run["void"] or record.run["conflict"]:
            state = "void" if record.run["void"] else "a conflict"
            raise InputError(f"run {run_id[:8]} is {state}, so its readings are not used again")
        spec = stored_spec(record)
        old = storage.load(connection, spec["instrument"]["id"])
        # An earlier rescoring may have taken this run's place in its experiments.
        names = experiments.names(
            connection, {key, *derived_runs.derived_from(connection, [key])}
        ) or ["rescored"]

    for setting in overrides:
        if not setting.startswith("audit."):
            raise InputError(f"--set {setting}: without the model, only audit.* can be set")
    limits = spec["audit"] | {k.removeprefix("audit."): value for k, value in overrides.items()}
    spec["audit"] = dict(vars(validate(AuditSpec, limits, "audit")))
    new = library.find(name or old.name, Path(), db.address)
    _check_same_questions(spec, old, new)

    new_id = storage.content_id(new)
    job = job_for(spec, new, new_id, from_stored(run_id, **stored_hints(record)))
    if job.identity == record.run["identity"]:
        say(
            f"Run {run_id[:8]} has this version of {new.name} and these thresholds already. If you "
            "edited its files, name them with --instrument FILE."
        )
    inputs = {new_id: new, run_id: stored_readings(record)}
    return [Plan(each, INSTRUMENT.name, None, inputs, JobList([job])) for each in names]


def _check_same_questions(spec: Row, old: Instrument, new: Instrument) -> None:
    advice = "Readings fit only the words that were read: launch the new version instead"
    if old.kind != new.kind or not set(spec["frames"]) <= set(new.frames):
        raise InputError(f"{new.name} does not have the kind and frames of this run. {advice}")
    for item in sorted({*spec.get("items", ())} - {each.id for each in new.items}):
        raise InputError(f"this run asked for the item {item}, which {new.name} no longer has")
    if question := first_new_question(spec, old, new, spec.get("items")):
        raise InputError(
            f"item {question.item_id} is new, or its wording or options have changed. {advice}"
        )
