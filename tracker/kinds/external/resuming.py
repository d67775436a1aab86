"""Starting a recording from what an earlier one had logged, as when a training resumes.

A recording whose process has died goes on under its own id. A stored run never changes, so a new
run starts with what it had logged, and voids it on being stored.
"""

from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker.core.messages import warn
from tracker.core.rows import Row
from tracker.core.text import listing, stored_json, to_json
from tracker.errors import InputError
from tracker.kinds.external.logs.log import RESUMING, conflicts
from tracker.kinds.external.store import CONTINUED, parts_of
from tracker.kinds.external.values import as_step, flattened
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
            query = sa.select(*run.c["kind", "void", "spec"]).filter_by(run_key=key)
            kind, void, spec = connection.execute(query).one()
    except InputError:
        run_id, kind, void = resume.run_id, None, False  # an outage may have kept it out
    if kind not in (None, head.kind):
        raise InputError(f"run {run_id[:8]} is a {kind} run. Only a recording can be resumed")
    journal = own or _of_a_dead_process(db, run_id)
    if journal and not void:
        earlier, content = journal
        head = _with_params(head, earlier.details["params"], run_id)
        details = {"first_started": earlier.started} | earlier.details | head.details
        head = head._replace(journal_id=earlier.journal_id, run_id=earlier.run_id, details=details)
        head = head._replace(started=head.started - earlier.seconds)
    elif kind:
        head = _with_params(head, spec["params"], run_id)
        with db.reading() as connection:
            content = Content(_parts(connection, key), table.points(connection, run_id))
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


def _with_params(head: Head, earlier: Row, run_id: str) -> Head:
    """Keep the earlier parameters if none were given, and warn of those that have changed."""
    if not (given := head.details["params"]):
        return head._replace(details=head.details | {"params": earlier})
    differing = conflicts(*(stored_json(to_json(flattened(each))) for each in (earlier, given)))
    if changed := sorted(name for name in differing if name.rpartition(".")[2] not in RESUMING):
        warn(
            f"Run {run_id[:8]} is resumed with other values of {listing(changed)}. Only the new "
            "ones are kept. If this is another training, record it without `resume`."
        )
    return head


def _parts(connection: sa.Connection, key: int) -> Row:
    """The results, checks and files of a run that was cut off. A finished run's are outdated."""
    record = runs.read_runs(connection, [key], ["summary"])[key]
    if record.in_progress:  # as on another machine, where it may have died a moment ago
        heads = table.heads(connection, record.run["run_id"])
        return table.parts(connection, heads[0].journal_id) if heads else {}
    return {} if record.finished else parts_of(record, runs.files_of(connection, key))


def _of_a_dead_process(db: Database, run_id: str) -> tuple[Head, Content] | None:
    """A run's journal, from its local file if that is here, since the file has the last second."""
    for head, path in recovery.recoverable(db):
        if head.run_id == run_id and head.is_abandoned():
            if path:
                return head, files.read(path)[1]
            with db.reading() as connection:
                return head, table.read(connection, head)
    return None
