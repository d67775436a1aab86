"""Stored readings that a new run can use, so that no model is asked the same questions twice.

An instrument's notes, keys or norms may change, and so may the audit or its thresholds. Each gives
a new run, but none changes what the model is asked.
"""

import json
from pathlib import Path

import sqlalchemy as sa

from tracker.engine.instruments.instrument import Instrument
from tracker.engine.readers.base import Reading
from tracker.instruments.asking import first_new_question, stored_readings
from tracker.jobs import Job
from tracker.schema.instruments import instrument_run
from tracker.schema.runs import LIVE, run
from tracker.store import instruments, runs, urls
from tracker.store.migrate import open_database


def earlier_readings(
    address: urls.Address, job: Job, instrument: Instrument
) -> tuple[str, list[Reading]] | None:
    """The id and readings of a live run that put all of this job's questions to the same reader.

    None if the job has a run already. If that run is void, its readings may be the reason.
    """
    if isinstance(file := urls.resolve(address), Path) and not file.exists():
        return None
    spec = json.loads(job.spec)
    alike = {key: spec[key] for key in ("reader", "frames", "prompt_version")}
    query = sa.select(*run.c["run_key", "run_id", "spec"]).join(instrument_run)
    query = query.where(LIVE, instrument_run.c.model == spec["reader"]["model"])
    with open_database(address, may_be_absent=True) as db, db.reading() as connection:
        if runs.of_identities(connection, [job.identity]):
            return None
        for key, run_id, other in connection.execute(query.order_by(run.c.created_at.desc())).all():
            if alike.items() <= other.items():
                old = instruments.load(connection, other["instrument"]["id"])
                if old.kind == instrument.kind and not first_new_question(spec, old, instrument):
                    return run_id, stored_readings(runs.read_runs(connection, [key])[key])
    return None
