"""Noticing that a table's file has changed since an experiment's earlier runs."""

import sqlalchemy as sa

from tracker.core.backlog import Plan
from tracker.kinds.landscape.findings import ORIGIN
from tracker.kinds.landscape.schema import landscape_run
from tracker.questions import namesakes

_WHERE = (*ORIGIN[:4], "prompt_column", "text_column")  # the file, its sheet, and its columns


def changed_tables(connection: sa.Connection, plan: Plan) -> list[str]:
    """Warn of the experiment's runs that were read from the same file with other values."""
    columns = landscape_run.c[(*_WHERE, "n_groups")]
    query = namesakes.members(plan.experiment, landscape_run).add_columns(*columns)
    query = query.where(landscape_run.c.dataset_id.not_in(list(plan.inputs)))
    if not plan.inputs or not (others := connection.execute(query).all()):
        return []
    read = {
        (*map(origin.get, _WHERE), len(job.hints.get("groups", "qq")))
        for job in plan.jobs
        if (origin := job.hints["origin"])
    }
    read |= {
        (file, *[None] * (len(_WHERE) - 1), 2) for file, *_ in read
    }  # as older releases had it
    changed = (run_id for run_id, *where in others if tuple(where) in read)
    return namesakes.warnings(changed, "another table")
