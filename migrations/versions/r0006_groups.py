"""Landscapes with any number of groups, real data and prompts; texts; the sample check."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

from tracker.migrations.versions import r0003_aliases_and_origins as r0003

revision = "0006"
down_revision = "0005"

_NEW_COLUMNS: dict[str, Any] = (
    dict.fromkeys(("choice", "prompt_column", "text_column"), sa.Text)
    | dict.fromkeys(("n_groups", "n_prompts", "horizon"), sa.Integer)
    | {"rows_needed": sa.BigInteger}
    | dict.fromkeys(("real_share", "limit_excess", "effective_rows", "stability"), sa.Double)
    | {"sample": sa.Boolean}
)
_OPTIONAL = "q outside_gap kappa1_main kappa2_main kappa1_appendix kappa2_appendix exact_status"
_ADDED = """l.n_groups, l.real_share, l.choice, l.n_prompts, l.prompt_column, l.text_column,
    l.limit_excess, l.sample, l.effective_rows, l.horizon, l.stability, l.rows_needed"""


def _scaled(column: str, factor: str) -> str:
    """A group's column of `trace` in the user's units.

    PostgreSQL refuses a product that underflows.
    """
    own = f"CASE g.position WHEN 1 THEN t.{column}_r1 ELSE t.{column}_r2 END"
    return f"CASE WHEN abs({own}) < 1e-270 THEN 0 ELSE {own} * {factor} END"


_OF_GROUPS = f"FROM group_result g JOIN run r ON r.run_key = g.run_key AND {r0003._LIVE}"
REPLACED = {
    "landscape_runs": r0003.VIEWS["landscape_runs"].replace(
        "FROM landscape_run l", f", {_ADDED} FROM landscape_run l"
    ),
    "run_details": r0003.VIEWS["run_details"].replace("FROM run r", f", {_ADDED} FROM run r"),
    "q_windows": r0003.VIEWS["q_windows"].replace(
        "GROUP BY", "WHERE audit_form <> 'groups' GROUP BY"
    ),
}
VIEWS = {
    "group_results": f"""
        SELECT r.run_id, g.group_name, g.position, g.column_name, g.share, g.share_last,
            g.temperature, g.mass_start, g.mass_final, g.mass_limit, g.mean_start, g.sd_start,
            g.mean_final, g.gain_final, g.gain_limit, g.kept
        {_OF_GROUPS}""",
    "group_traces": f"""
        SELECT r.run_id, g.group_name, t.t, t.mass, t.mean_reward, t.var_reward
        {_OF_GROUPS}
        JOIN group_trace t ON t.run_key = g.run_key AND t.position = g.position
        UNION ALL
        SELECT r.run_id, g.group_name, t.t, CASE g.position WHEN 1 THEN t.a_t ELSE t.b_t END,
            {_scaled("mean", "g.temperature")},
            {_scaled("var", "g.temperature * g.temperature")}
        {_OF_GROUPS}
        JOIN trace t ON t.run_key = g.run_key""",
    "supported_gains": f"""
        SELECT r.run_id, g.group_name, i.t, i.gain, i.ci_low, i.ci_high
        {_OF_GROUPS}
        JOIN gain_interval i ON i.run_key = g.run_key AND i.position = g.position""",
    "landscape_texts": f"""
        SELECT r.run_id, x.rank, x.prompt, x.text, x.mass_start, x.mass_final
        FROM top_text x JOIN run r ON r.run_key = x.run_key AND {r0003._LIVE}""",
}


def upgrade() -> None:
    with op.batch_alter_table("landscape_run") as batch:
        for name in _OPTIONAL.split():
            batch.alter_column(name, nullable=True)
        for name, type_ in _NEW_COLUMNS.items():
            batch.add_column(sa.Column(name, type_))
        check = op.f("ck_landscape_run_audit_form")
        batch.drop_constraint(check, type_="check")
        batch.create_check_constraint(check, "audit_form IN ('main', 'appendix', 'groups')")
    op.execute("UPDATE landscape_run SET n_groups = 2, real_share = 0, choice = 'bradley_terry'")
    op.add_column("dataset", sa.Column("origin", sa.Text))
    op.create_table(
        "dataset_text",
        *columns(sa.Text, "dataset_id role", False),
        *columns(sa.Integer, "first_row", False),
        *columns(sa.Text, "texts", False),
        sa.ForeignKeyConstraint(
            ["dataset_id"], ["dataset.dataset_id"], name=op.f("fk_dataset_text_dataset_id")
        ),
        sa.PrimaryKeyConstraint("dataset_id", "role", "first_row", name=op.f("pk_dataset_text")),
    )
    part_of_run(
        "group_result",
        "position",
        *columns(sa.Text, "group_name", False),
        *columns(sa.Text, "column_name"),
        *columns(sa.JSON().with_variant(JSONB(), "postgresql"), "written"),
        *columns(sa.Double, "share share_last", False),
        *columns(sa.Double, "temperature mass_start mass_final mass_limit mean_start sd_start"),
        *columns(sa.Double, "mean_final gain_final gain_limit"),
        *columns(sa.Boolean, "kept"),
    )
    part_of_run("group_trace", "t position", *columns(sa.Double, "mass mean_reward var_reward"))
    part_of_run("gain_interval", "t position", *columns(sa.Double, "gain ci_low ci_high"))
    part_of_run(
        "top_text",
        "rank",
        *columns(sa.Text, "text", False),
        *columns(sa.Text, "prompt"),
        *columns(sa.Double, "mass_start mass_final", False),
        long_rows=True,
    )
    # The gains and the sample check need the engine, so the landscape kind adds them afterwards.
    for n, basin, share in (1, "a", "q"), (2, "b", "1 - q"):
        op.execute(f"""INSERT INTO group_result (run_key, position, group_name, column_name, share,
                share_last, temperature, mass_final, mass_limit)
            SELECT run_key, {n}, CASE WHEN r1_column <> r2_column THEN r{n}_column ELSE 'r{n}' END,
                r{n}_column, {share}, {share}, CASE WHEN a_final IS NOT NULL THEN temperature END,
                {basin}_final, {basin}_limit
            FROM landscape_run""")
    replace_views(REPLACED | VIEWS)


def replace_views(views: dict[str, str]) -> None:
    """Make these views, or add columns to them. Views that users have built on them stay."""
    for name, query in views.items():
        if op.get_bind().dialect.name == "sqlite":
            op.execute(f"DROP VIEW IF EXISTS {name}")
            op.execute(f"CREATE VIEW {name} AS {query}")
        else:
            op.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")


def columns(type_: Any, names: str, nullable: bool = True) -> list[sa.Column[Any]]:
    return [
        sa.Column(name, type_, autoincrement=False, nullable=nullable) for name in names.split()
    ]


def part_of_run(name: str, keys: str, *others: Any, long_rows: bool = False) -> None:
    """Create a table of a run's results, whose key is the run and these whole numbers."""
    op.create_table(
        name,
        *columns(sa.Integer, f"run_key {keys}", False),
        *others,
        sa.ForeignKeyConstraint(["run_key"], ["run.run_key"], name=op.f(f"fk_{name}_run_key")),
        sa.PrimaryKeyConstraint("run_key", *keys.split(), name=op.f(f"pk_{name}")),
        sqlite_with_rowid=long_rows,
    )
