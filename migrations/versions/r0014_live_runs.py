"""Runs that can be seen while they run.

Such a run is a row of `run` from its start, with the status running or died, and its points are in
`run_metric`. A journal's head now belongs to one run, since two launches may compute one job.

Users' tags that have the names of the tracker's own marks get the prefix "user.".
"""

import sqlalchemy as sa
from alembic import op

from tracker.migrations.versions.r0006_groups import columns, replace_views

revision = "0014"
down_revision = "0013"

_IN_PROGRESS = "status IN ('running', 'died')"
_NOW = {  # in seconds since 1970
    "sqlite": "(julianday('now') - 2440587.5) * 86400",
    "postgresql": "CAST(extract(epoch FROM now()) AS double precision)",
}
_HEAD = "journal_id, kind, name, experiment, owner, details, started, seen"
# Only an upgrade marks a run as outdated, and a launch marks one as replaced "in EXPERIMENT".
_OURS = "{0}.author = 'upgrade' OR ({0}.key = 'replaced' AND {0}.value LIKE 'in %')"
_RENAME_USERS_TAGS = f"""UPDATE annotation SET key = 'user.' || key
    WHERE kind = 'tag' AND key IN ('outdated', 'replaced') AND CASE WHEN value IS NULL
        THEN NOT EXISTS (
            SELECT 1 FROM annotation mark WHERE mark.run_key = annotation.run_key
            AND mark.kind = 'tag' AND mark.key = annotation.key AND ({_OURS.format("mark")}))
        ELSE NOT ({_OURS.format("annotation")}) END"""


def upgrade() -> None:
    with op.batch_alter_table("run") as batch:  # on SQLite, this rebuilds the table
        batch.add_column(sa.Column("started_at", sa.DateTime(timezone=True)))
        batch.drop_constraint(op.f("ck_run_status"), type_="check")
        batch.create_check_constraint(
            op.f("ck_run_status"), "status IN ('finished', 'failed', 'running', 'died')"
        )
    where = sa.text(_IN_PROGRESS)
    op.create_index(
        "ix_run_in_progress", "run", ["identity"], sqlite_where=where, postgresql_where=where
    )
    _key_heads_by_run()
    op.execute(_RENAME_USERS_TAGS)
    replace_views(
        {
            "live_runs": f"""
                SELECT r.run_id, r.name, r.kind, r.status, r.created_at, p.user_name, p.host,
                h.progress, r.seconds, {_NOW[op.get_bind().dialect.name]} - h.seen AS silent_seconds
                FROM run r JOIN provenance p ON p.provenance_id = r.provenance_id
                LEFT JOIN journal_head h ON h.run_id = r.run_id WHERE r.{_IN_PROGRESS}""",
            "live_metrics": f"""
                SELECT r.run_id, m.key, m.step, m.value
                FROM run r CROSS JOIN run_metric m
                WHERE m.run_key = r.run_key AND r.{_IN_PROGRESS}""",
        }
    )


def _key_heads_by_run() -> None:
    """Keep the heads of recordings. A job resumes from its parts alone."""
    query = sa.text(f"SELECT {_HEAD} FROM journal_head WHERE kind = 'external'")
    kept = [dict(row, run_id=row["journal_id"]) for row in op.get_bind().execute(query).mappings()]
    op.drop_table("journal_head")
    heads = op.create_table(
        "journal_head",
        *columns(sa.Text, "run_id journal_id kind name experiment owner details", False),
        *columns(sa.Double, "started seen", False),
        *columns(sa.Text, "progress"),
        sa.PrimaryKeyConstraint("run_id", name=op.f("pk_journal_head")),
    )
    op.bulk_insert(heads, kept)
