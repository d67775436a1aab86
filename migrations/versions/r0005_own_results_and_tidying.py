"""Runs that users record themselves; voids that can be undone; runs that leave an experiment."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

VIEWS = {
    "experiment_runs": """
        SELECT e.name AS experiment, r.run_id
        FROM membership m
        JOIN experiment e ON e.experiment_key = m.experiment_key
        JOIN run r ON r.run_key = m.run_key AND NOT r.alias
        WHERE NOT m.removed""",
    "run_params": """
        SELECT r.run_id, x.key, x.value, x.text
        FROM run_param x JOIN run r ON r.run_key = x.run_key AND NOT r.alias""",
    "run_files": """
        SELECT r.run_id, f.name, f.size, f.sha256
        FROM run_file f JOIN run r ON r.run_key = f.run_key AND NOT r.alias""",
    "landscape_tables": "SELECT dataset_id AS table_id, file_name, n_rows FROM dataset",
}

_MEDIAN = (
    """CREATE FUNCTION tracker_median(double precision[]) RETURNS double precision
        LANGUAGE sql IMMUTABLE
        AS 'SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY x) FROM unnest($1) AS x'""",
    """CREATE AGGREGATE median(double precision)
        (SFUNC = array_append, STYPE = double precision[], FINALFUNC = tracker_median)""",
)


def upgrade() -> None:
    with op.batch_alter_table("run") as batch:
        batch.drop_constraint(op.f("ck_run_audit_ok"), type_="check")
        batch.create_check_constraint(
            op.f("ck_run_audit_ok"), "status = 'finished' OR audit_ok IS NULL"
        )
    with op.batch_alter_table("annotation") as batch:
        batch.drop_constraint(op.f("ck_annotation_kind"), type_="check")
        batch.create_check_constraint(
            op.f("ck_annotation_kind"), "kind IN ('tag', 'note', 'void', 'unvoid', 'verification')"
        )
    for name in "joined_at", "left_at":
        op.add_column(
            "membership", sa.Column(name, sa.BigInteger, nullable=False, server_default="0")
        )
    for table, name in ("membership", "removed"), ("mirrored_run", "conflict"):
        op.add_column(table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))

    _part_of_run("run_param", "key", sa.Column("value", sa.Double), sa.Column("text", sa.Text))
    _part_of_run(
        "run_file",
        "name",
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    connection = op.get_bind()
    if sqlite := connection.dialect.name == "sqlite":
        op.execute("DROP VIEW experiment_runs")
    for name, query in VIEWS.items():
        op.execute(f"CREATE {'' if sqlite else 'OR REPLACE '}VIEW {name} AS {query}")

    absent = sa.text("SELECT to_regprocedure('median(double precision)') IS NULL")
    if connection.dialect.name == "postgresql" and connection.scalar(absent):
        for statement in _MEDIAN:
            op.execute(statement)


def _part_of_run(name: str, key: str, *columns: sa.Column[Any]) -> None:
    op.create_table(
        name,
        sa.Column("run_key", sa.Integer, autoincrement=False, nullable=False),
        sa.Column(key, sa.Text, nullable=False),
        *columns,
        sa.ForeignKeyConstraint(["run_key"], ["run.run_key"], name=op.f(f"fk_{name}_run_key")),
        sa.PrimaryKeyConstraint("run_key", key, name=op.f(f"pk_{name}")),
        sqlite_with_rowid=name == "run_file",
    )
