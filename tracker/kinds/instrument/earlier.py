"""Stored readings that a new run can use, so that no model is asked the same questions twice.

An instrument's notes, keys or norms may change, and so may the audit or its thresholds. Each gives
a new run, but none changes what the model is asked.
"""

import json
from pathlib import Path

import sqlalchemy as sa

from tracker.core.backlog import Plan
from tracker.core.jobs import Job
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.readings import Reading
from tracker.kinds.instrument import storage
from tracker.kinds.instrument.asking import first_new_question, stored_readings
from tracker.kinds.instrument.schema import instrument_run
from tracker.questions import namesakes
from tracker.store import runs, urls
from tracker.store.migrate import open_database
from tracker.store.schema import LIVE, run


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
                old = storage.load(connection, other["instrument"]["id"])
                if old.kind == instrument.kind and not first_new_question(spec, old, instrument):
                    return run_id, stored_readings(runs.read_runs(connection, [key])[key])
    return None


def changed_readings(connection: sa.Connection, plan: Plan) -> list[str]:
    """Warn of the experiment's runs that have the name of a planned one, and other readings.

    Another version of the instrument or of the audit is kept apart in any case.
    """
    ours = {job.identity: job.name for job in plan.jobs}
    query = namesakes.members(plan.experiment, instrument_run).add_columns(
        *run.c["identity", "name"]
    )
    query = query.where(run.c.result_version == plan.kind.result_version)
    others = runs.among(connection, query, instrument_run.c.instrument_id, plan.inputs)
    names = set(ours.values())
    changed = (row.run_id for row in others if row.name in names and row.identity not in ours)
    return namesakes.warnings(changed, "other readings")
