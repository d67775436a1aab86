"""Warning that an experiment holds earlier runs whose input has since changed.

They have the same names as a launch's own runs, and would be mistaken for them.
"""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from tracker.core.text import count
from tracker.store.schema import LIVE, MEMBER, experiment, membership, run

_MOST_NAMED = 10


def members(name: str, table: sa.Table) -> sa.Select[Any]:
    """A query for the ids of an experiment's live runs, joined to one of their tables."""
    joined = run.join(membership).join(experiment).join(table, table.c.run_key == run.c.run_key)
    query = (
        sa.select(run.c.run_id).select_from(joined).where(experiment.c.name == name, LIVE, MEMBER)
    )
    return query.order_by(run.c.run_key)


def warnings(run_ids: Iterable[str], what: str) -> list[str]:
    """Word one warning about these runs, or none if there are no runs.

    `what` says what they were computed on, such as "another table".
    """
    if not (ids := [run_id[:8] for run_id in run_ids]):
        return []
    more = f" and {len(ids) - _MOST_NAMED:,} more" if ids[_MOST_NAMED:] else ""
    return [
        f"The input has changed: this experiment also holds {count(len(ids), 'earlier run')} on "
        f"{what} of the same name ({' '.join(ids[:_MOST_NAMED])}{more}). To keep them apart, "
        "take those out with `tracker experiment remove`, or launch under another name."
    ]
