"""Starting a recording from what an earlier one had logged, as when a training resumes.

A recording whose process has died goes on under its own id. A stored run never changes, so a new
run starts with its points, and voids it on being stored.
"""

from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker.core.messages import warn
from tracker.errors import InputError
from tracker.kinds.external.store import CONTINUED
from tracker.kinds.external.values import as_step
from tracker.store import recovery, runs
from tracker.store.database import Database
from tracker.store.journal import files, table
from tracker.store.journal.content import Content, Head
from tracker.store.schema import run, run_link


class Resume(NamedTuple):
    """The run to continue, and the last step of it to keep."""

    run_id: str
    step: int | None

    @classmethod
    def checked(cls, run_id: Any, step: Any) -> "Resume | None":
        if run_id is None:  # as at a program's first start, when it has no checkpoint
            return None
        if not isinstance(run_id, str):
            raise InputError(f"resume takes a run's id, as in resume=run.id, not {run_id!r:.60}")
        return cls(run_id, None if step is None else as_step(step))


def continued(
    db: Database, head: Head, resume: Resume, own: tuple[Head, Content] | None
) -> tuple[Head, Content]:
    """The head and the content with which a new recording continues an earlier one.

    `own` is that one's journal, if it was still open in this process.
    """
    try:
        with db.reading() as connection:
            key, run_id = runs.find_run(connection, resume.run_id)
            query = sa.select(*run.c["kind", "void"]).filter_by(run_key=key)
            kind, void = connection.execute(query).one()
    except InputError:
        run_id, kind, void = resume.run_id, None, False  # an outage may have kept it out
    if kind not in (None, head.kind):
        raise InputError(f"run {run_id[:8]} is a {kind} run. Only a recording can be resumed")
    journal = own or _of_a_dead_process(db, run_id)
    if journal and not void:
        earlier, content = journal
        details = {"first_started": earlier.started} | earlier.details | head.details
        head = head._replace(journal_id=earlier.journal_id, run_id=earlier.run_id, details=details)
        head = head._replace(started=head.started - earlier.seconds)
    elif kind:
        with db.reading() as connection:
            content = Content(series=table.points(connection, run_id))
            links = sa.select(run_link.c.linked_id).filter_by(run_key=key, role=CONTINUED)
            before = connection.scalars(links.order_by(run_link.c.position)).all()
        head = head._replace(details=head.details | {"continues": [run_id, *before]})
    else:
        warn(f"This history has no run {run_id[:8]!r} to resume, so this is a new run.")
        return head, Content()
    kept = {
        name: {t: value for t, value in points.items() if resume.step is None or t <= resume.step}
        for name, points in content.series.items()
    }
    return head, Content(content.parts, {name: points for name, points in kept.items() if points})


def _of_a_dead_process(db: Database, run_id: str) -> tuple[Head, Content] | None:
    """A run's journal, from its local file if that is here, since the file has the last second."""
    for head, path in recovery.recoverable(db):
        if head.run_id == run_id and head.is_abandoned():
            if path:
                return head, files.read(path)[1]
            with db.reading() as connection:
                return head, table.read(connection, head)
    return None
