"""An experiment's earlier runs that would pass for a launch's own, but had other input."""

from collections.abc import Iterator

import sqlalchemy as sa

from tracker.backlog import Plan
from tracker.schema.instruments import instrument_run
from tracker.schema.landscapes import landscape_run
from tracker.schema.runs import LIVE, experiment, membership, run
from tracker.store.database import Database
from tracker.text import count

_MOST_NAMED = 10
_WHERE = ("file_name", "sheet", "r1_column", "r2_column")


def warning(db: Database, plan: Plan) -> str | None:
    with db.reading() as connection:
        ids = [run_id[:8] for run_id in _namesakes(connection, plan)]
    if not ids:
        return None
    what = "other readings" if plan.kind == "instrument" else "another table"
    more = f" and {len(ids) - _MOST_NAMED:,} more" if ids[_MOST_NAMED:] else ""
    return (
        f"The input has changed: this experiment also holds {count(len(ids), 'earlier run')} on "
        f"{what} of the same name ({' '.join(ids[:_MOST_NAMED])}{more}). To keep them apart, "
        "`tracker void` those, or launch under another name."
    )


def _namesakes(connection: sa.Connection, plan: Plan) -> Iterator[str]:
    query = sa.select(run.c.run_id, run.c.name).select_from(run.join(membership).join(experiment))
    query = query.where(experiment.c.name == plan.experiment, LIVE).order_by(run.c.run_key)
    if plan.kind == "instrument":
        from tracker.instruments.spec import RESULT_VERSION

        ours = {job.identity: job.name for job in plan.jobs}
        names = set(ours.values())
        query = query.join(instrument_run, instrument_run.c.run_key == run.c.run_key)
        for row in connection.execute(
            query.add_columns(run.c.identity, instrument_run.c.instrument_id).where(
                run.c.result_version == RESULT_VERSION
            )
        ):
            # Another version of an instrument is kept apart in any case.
            if row.name in names and row.identity not in ours and row.instrument_id in plan.inputs:
                yield row.run_id
    elif plan.sources:
        query = query.join(landscape_run, landscape_run.c.run_key == run.c.run_key)
        query = query.where(landscape_run.c.dataset_id.not_in(list(plan.sources)))
        if others := connection.execute(query.add_columns(*landscape_run.c[_WHERE])).all():
            origins = (job.hints["origin"] for job in plan.jobs if "origin" in job.hints)
            read = {tuple(origin[key] for key in _WHERE) for origin in origins}
            read |= {(file, None, None, None) for file, *_ in read}  # as older releases stored it
            yield from (run_id for run_id, _, *where in others if tuple(where) in read)
