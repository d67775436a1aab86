"""Scores a run's stored readings under another version of its instrument, or other thresholds.

The new run has the identity that a fresh launch would have, so that such a launch reuses it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tracker.core.messages import say
from tracker.core.plan import JobList, Plan
from tracker.engine.instruments.instrument import Instrument
from tracker.errors import InputError
from tracker.history import derived_runs
from tracker.kinds import INSTRUMENT
from tracker.kinds.instrument import library
from tracker.kinds.instrument.spec.jobs import job_for, rescoring_hints
from tracker.kinds.instrument.spec.keys import AuditSpec
from tracker.kinds.instrument.spec.resolved import ResolvedInstrument
from tracker.kinds.instrument.store import instruments
from tracker.kinds.instrument.store.readings import stored_hints, stored_readings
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
        spec = ResolvedInstrument.with_stored_names(record)
        old = instruments.load(connection, spec.instrument.id)
        # An earlier rescoring may have taken this run's place in its experiments.
        successors = derived_runs.derived_from(connection, [key])
        names = experiments.names(connection, {key, *successors}) or ["rescored"]

    for setting in overrides:
        if not setting.startswith("audit."):
            raise InputError(f"--set {setting}: without the model, only audit.* can be set")
    limits = spec.audit | {k.removeprefix("audit."): value for k, value in overrides.items()}
    audit = dict(vars(validate(AuditSpec, limits, "audit")))
    new = library.find(name or old.name, Path(), db.address)
    _check_same_questions(spec, old, new)

    new_id = instruments.content_id(new)
    spec = spec.changed(audit=audit, instrument={"name": new.name, "id": new_id})
    job = job_for(spec, new, rescoring_hints(run_id, **stored_hints(record)))
    if job.identity == record.run["identity"]:
        say(
            f"Run {run_id[:8]} has this version of {new.name} and these thresholds already. If you "
            "edited its files, name them with --instrument FILE."
        )
    inputs = {new_id: new, run_id: stored_readings(record)}
    return [Plan(each, INSTRUMENT.name, None, inputs, JobList([job])) for each in names]


def _check_same_questions(spec: ResolvedInstrument, old: Instrument, new: Instrument) -> None:
    advice = "Readings fit only the words that were read: launch the new version instead"
    if old.kind != new.kind or not set(spec.frames) <= set(new.frames):
        raise InputError(f"{new.name} does not have the kind and frames of this run. {advice}")
    for item in sorted(set(spec.items or ()) - {each.id for each in new.items}):
        raise InputError(f"this run asked for the item {item}, which {new.name} no longer has")
    if question := spec.first_new_question(old, new, spec.items):
        raise InputError(
            f"item {question.item_id} is new, or its wording or options have changed. {advice}"
        )
