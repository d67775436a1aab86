"""Any kind of run and any role of a table's column; links between runs; tables that kinds share."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

VIEWS = {
    # Either end of a link may have become an alias, and then stands for the run that is shown.
    "run_links": """
        SELECT DISTINCT coalesce(f.run_id, r.run_id) AS run_id, k.role, k.position,
            coalesce(t.run_id, k.linked_id) AS linked_run_id
        FROM run_link k
        JOIN run r ON r.run_key = k.run_key
        LEFT JOIN run_aliases f ON f.alias_id = r.run_id
        LEFT JOIN run_aliases t ON t.alias_id = k.linked_id""",
    "run_results": """
        SELECT r.run_id, x.key, x.value, x.text
        FROM run_result x JOIN run r ON r.run_key = x.run_key AND NOT r.alias""",
    "run_metrics": """
        SELECT r.run_id, m.key, m.step, m.value
        FROM run_metric m JOIN run r ON r.run_key = m.run_key AND NOT r.alias""",
}


def upgrade() -> None:
    for table, check in ("run", "ck_run_kind"), ("dataset_chunk", "ck_dataset_chunk_role"):
        with op.batch_alter_table(table) as batch:  # on SQLite, this rebuilds the table
            batch.drop_constraint(op.f(check), type_="check")

    _part_of_run("run_link", {"role": sa.Text, "position": sa.Integer}, linked_id=sa.Text)
    _part_of_run("run_result", {"key": sa.Text}, value=sa.Double, text=sa.Text)
    _part_of_run("run_metric", {"key": sa.Text, "step": sa.BigInteger}, value=sa.Double)
    op.execute("""INSERT INTO run_link (run_key, role, position, linked_id)
        SELECT run_key, 'rescored from', 0, source_run_id FROM instrument_run
        WHERE source_run_id IS NOT NULL""")

    op.create_table(
        "unfinished",
        *(sa.Column(name, sa.Text, nullable=False) for name in ("identity", "key", "content")),
        sa.PrimaryKeyConstraint("identity", "key", name=op.f("pk_unfinished")),
    )
    op.execute("""INSERT INTO unfinished (identity, key, content)
        SELECT identity, frame || ' ' || CAST(sample AS TEXT) || ' ' || item_id, reading
        FROM staged_reading""")
    op.drop_table("staged_reading")
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")


def _part_of_run(name: str, keys: dict[str, type], **values: type) -> None:
    keys = {"run_key": sa.Integer} | keys
    op.create_table(
        name,
        *(
            sa.Column(key, type_, autoincrement=False, nullable=False)
            for key, type_ in keys.items()
        ),
        *(sa.Column(column, type_) for column, type_ in values.items()),
        sa.ForeignKeyConstraint(["run_key"], ["run.run_key"], name=op.f(f"fk_{name}_run_key")),
        sa.PrimaryKeyConstraint(*keys, name=op.f(f"pk_{name}")),
        sqlite_with_rowid=False,
    )
