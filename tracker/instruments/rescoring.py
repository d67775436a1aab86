"""Scoring a run's stored readings under another version of its instrument, or other thresholds.

The new run has the identity that a fresh launch would have, so that such a launch reuses it.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tracker.backlog import Backlog, Plan
from tracker.engine.errors import InputError
from tracker.engine.instruments.instrument import Instrument
from tracker.inputs.validation import validate
from tracker.instruments import library
from tracker.instruments.reading import questions_of
from tracker.instruments.records import stored_readings
from tracker.instruments.spec import AuditSpec, job_for
from tracker.progress import say
from tracker.rows import Row
from tracker.schema.runs import experiment, membership
from tracker.store import instruments, runs
from tracker.store.database import Database


def plan_rescore(
    db: Database, run: str, name: str | None, overrides: Mapping[str, Any]
) -> list[Plan]:
    """The same one run, planned for each experiment of its source."""
    with db.reading() as connection:
        key, run_id = runs.find_run(connection, run)
        record = runs.read_runs(connection, [key])[key]
        if "instrument_run" not in record.rows:
            raise InputError(
                f"run {run_id[:8]} has no readings: it is not a finished instrument run"
            )
        if record.run["void"] or record.run["conflict"]:
            state = "void" if record.run["void"] else "a conflict"
            raise InputError(f"run {run_id[:8]} is {state}, so its readings are not used again")
        spec = json.loads(record.run["spec"])
        old = instruments.load(connection, spec["instrument"]["id"])
        joined = sa.select(experiment.c.name).join(membership).where(membership.c.run_key == key)
        experiments = connection.scalars(joined.order_by(experiment.c.name)).all()

    for setting in overrides:
        if not setting.startswith("audit."):
            raise InputError(f"--set {setting}: without the model, only audit.* can be set")
    limits = spec["audit"] | {k.removeprefix("audit."): value for k, value in overrides.items()}
    spec["audit"] = dict(vars(validate(AuditSpec, limits, "audit")))
    new = library.find(name or old.name, Path(), db.address)
    _check_same_questions(spec, old, new)

    new_id, model = instruments.content_id(new), record.rows["instrument_run"][0]["model"]
    job = job_for(spec, new, new_id, {"readings": run_id, "model": model, "source_run_id": run_id})
    if job.identity == record.run["identity"]:
        say(
            f"Run {run_id[:8]} has this version of {new.name} and these thresholds already. If you "
            "edited its files, name them with --instrument FILE."
        )
    inputs = {new_id: new, run_id: stored_readings(record)}
    return [Plan(each, "instrument", None, inputs, {}, Backlog([job])) for each in experiments]


def _check_same_questions(spec: Row, old: Instrument, new: Instrument) -> None:
    advice = "Readings fit only the words that were read: launch the new version instead"
    if old.kind != new.kind or not set(spec["frames"]) <= set(new.frames):
        raise InputError(f"{new.name} does not have the kind and frames of this run. {advice}")
    asked = set(questions_of(spec, old))
    for question in questions_of(spec, new):
        if question not in asked:
            raise InputError(
                f"item {question.item_id} is new, or its wording or options have changed. {advice}"
            )
