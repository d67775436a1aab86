"""The tables that all kinds of run share.

Columns named `*_key` are small integers that mean something in one database only. Those named
`*_id` are random or hashes of content, and are the same in every database that holds the row.
"""

import sqlalchemy as sa

from tracker.core.catalog import KINDS
from tracker.core.status import Status
from tracker.core.tables import (
    Json,
    UtcTime,
    metadata,
    one_of,
    optional,
    part_of_run,
    primary,
    required,
)

provenance = sa.Table(
    "provenance",
    metadata,
    *primary(sa.Text, "provenance_id"),
    *required(sa.Text, "user_name", "host", "platform"),
    *optional(sa.Text, "git_commit"),
    *optional(sa.Boolean, "git_dirty"),
    *required(Json, "versions"),
    *optional(sa.Text, "device"),
)

# The one run of an identity that launches reuse.
REUSABLE = sa.text("status = 'finished' AND NOT void AND NOT conflict AND NOT alias")
# The other runs that may share its identity. An alias is an equal run from another history: it is
# kept whole, and no view shows it.
ASIDE = sa.text("(void OR conflict OR alias)")
# The runs that are not stored yet, and that no merge carries. `journal/running.py` explains them.
IN_PROGRESS = sa.text("status IN ('running', 'died')")


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())


run = sa.Table(
    "run",
    metadata,
    *primary(sa.Integer, "run_key"),
    sa.Column("run_id", sa.Text, nullable=False, unique=True),
    *required(sa.Text, "identity", "kind", "name", "status"),
    *optional(sa.Text, "error"),
    *required(sa.Boolean, "void", "conflict"),
    *optional(sa.Boolean, "audit_ok"),
    sa.Column("created_at", UtcTime, nullable=False, index=True),
    sa.Column("provenance_id", sa.ForeignKey("provenance.provenance_id"), nullable=False),
    *required(sa.Integer, "result_version"),
    *required(Json, "spec"),
    _flag("alias"),
    *optional(sa.Double, "seconds"),  # that computing it took; NULL where that is not known
    *optional(UtcTime, "started_at"),  # when it was first shown as running, if it ever was
    one_of("status", *(status.value for status in Status)),
    sa.CheckConstraint("(status = 'failed') = (error IS NOT NULL)", name="error"),
    sa.CheckConstraint("status = 'finished' OR audit_ok IS NULL", name="audit_ok"),
    sa.Index(
        "uq_run_identity", "identity", unique=True, sqlite_where=REUSABLE, postgresql_where=REUSABLE
    ),
    sa.Index("ix_run_identity", "identity", sqlite_where=ASIDE, postgresql_where=ASIDE),
    sa.Index(
        "ix_run_in_progress", "identity", sqlite_where=IN_PROGRESS, postgresql_where=IN_PROGRESS
    ),
)

FINISHED = run.c.status == Status.FINISHED.value
STORED = run.c.status.in_([Status.FINISHED.value, Status.FAILED.value])

# The run that is shown in each alias's place. An alias from an older release has no row in `run`.
run_alias = sa.Table(
    "run_alias",
    metadata,
    *primary(sa.Text, "alias_id"),
    sa.Column("run_key", sa.ForeignKey("run.run_key"), nullable=False, index=True),
)

experiment = sa.Table(
    "experiment",
    metadata,
    sa.Column("experiment_key", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
)

# Which runs each experiment holds. A membership or annotation is `inherited` if it belongs to an
# alias, and was copied to the run that is shown in that alias's place. `store/experiments.py`
# explains `joined_at`, `left_at` and `removed`.
membership = sa.Table(
    "membership",
    metadata,
    sa.Column("experiment_key", sa.ForeignKey("experiment.experiment_key"), primary_key=True),
    sa.Column("run_key", sa.ForeignKey("run.run_key"), primary_key=True, index=True),
    *required(sa.Boolean, "wants_curves"),
    _flag("inherited"),
    sa.Column("joined_at", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("left_at", sa.BigInteger, nullable=False, server_default="0"),
    _flag("removed"),
    sqlite_with_rowid=False,
)
MEMBER = ~membership.c.removed

verdict = part_of_run(
    "verdict",
    *primary(sa.Text, "form", "clause"),
    *required(sa.Boolean, "ok"),
    *required(Json, "evidence"),
)

# A run's links to others, by id, since keys differ between databases.
run_link = part_of_run(
    "run_link",
    *primary(sa.Text, "role"),
    *primary(sa.Integer, "position"),
    *optional(sa.Text, "linked_id"),
    part="detail",
    compared=False,
)

# For a kind of run with no tables of its own: parameters, single results, series and files.
run_param = part_of_run(
    "run_param",
    *primary(sa.Text, "key"),
    *optional(sa.Double, "value"),
    *optional(sa.Text, "text"),
)
run_result = part_of_run(
    "run_result",
    *primary(sa.Text, "key"),
    *optional(sa.Double, "value"),
    *optional(sa.Text, "text"),
)
run_metric = part_of_run(
    "run_metric",
    *primary(sa.Text, "key"),
    *primary(sa.BigInteger, "step"),
    *optional(sa.Double, "value"),
    part="curves",
)
run_file = part_of_run(
    "run_file",
    *primary(sa.Text, "name"),
    *required(sa.BigInteger, "size"),
    *required(sa.Text, "sha256"),
    *required(sa.LargeBinary, "content"),
    part="detail",
    long_rows=True,
)

SHARED_PARTS = (verdict, run_link, run_param, run_result, run_metric, run_file)

# The journals of runs in progress: their heads, and their parts as JSON under `journal_id`.
# `store/journal` explains them. No merge carries them.
journal_head = sa.Table(
    "journal_head",
    metadata,
    *primary(sa.Text, "run_id"),
    *required(sa.Text, "journal_id", "kind", "name", "experiment", "owner", "details"),
    *required(sa.Double, "started", "seen"),
    *optional(sa.Text, "progress"),
)
unfinished = sa.Table(
    "unfinished", metadata, *primary(sa.Text, "identity", "key"), *required(sa.Text, "content")
)

# Tags, notes, voids and verifications. Rows are only ever added, so that merging two histories is
# a union. A tag's newest row is its value, and a run's newest void or unvoid says which it is.
annotation = sa.Table(
    "annotation",
    metadata,
    *primary(sa.Text, "annotation_id"),
    sa.Column("run_key", sa.ForeignKey("run.run_key"), primary_key=True),
    *required(sa.Text, "kind"),
    *optional(sa.Text, "key", "value"),
    *required(sa.Text, "author"),
    *required(UtcTime, "created_at"),
    _flag("inherited"),
    one_of("kind", "tag", "note", "void", "unvoid", "verification"),
    sa.Index("ix_annotation_run_key", "run_key", "kind", "key"),
)

mirrored_experiment = sa.Table(
    "mirrored_experiment",
    metadata,
    sa.Column("mirror_key", sa.Integer, primary_key=True),
    *required(sa.Text, "address"),
    sa.Column("experiment_key", sa.ForeignKey("experiment.experiment_key"), nullable=False),
    *required(sa.Text, "mlflow_experiment_id"),
    *required(sa.BigInteger, "mlflow_created"),
    sa.UniqueConstraint("address", "experiment_key"),
)

mirrored_run = sa.Table(
    "mirrored_run",
    metadata,
    sa.Column("mirror_key", sa.ForeignKey("mirrored_experiment.mirror_key"), primary_key=True),
    sa.Column("run_key", sa.ForeignKey("run.run_key"), primary_key=True),
    *required(sa.Text, "mlflow_run_id"),
    *required(sa.Boolean, "has_curves"),
    *required(sa.Integer, "annotations"),
    _flag("conflict"),
    sqlite_with_rowid=False,
)


def whole_schema() -> sa.MetaData:
    """Import every kind, which declares its tables, and return the metadata of them all."""
    KINDS.values()
    return metadata
