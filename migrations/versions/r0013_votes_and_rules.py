"""People's votes and the held-out results on them; the rule and the KL penalty of every run."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from tracker.migrations.versions.r0006_groups import columns, part_of_run, replace_views
from tracker.migrations.versions.r0011_runs_that_count import LISTS, RESULTS, replace_results

revision = "0013"
down_revision = "0012"

_RUN = "JOIN run r ON r.run_key = x.run_key AND {shown}"
_SET = "JOIN vote_set s ON s.set_key = x.set_key"


def _group(alias: str, position: str) -> str:
    on = f"{alias}.run_key = x.run_key AND {alias}.position = x.{position}"
    return f"JOIN group_result {alias} ON {on}"


def _with(query: str, added: str, table: str) -> str:
    """The view's query with more columns, before its FROM of this table."""
    head, _, tail = query.rpartition(f"FROM {table}")
    return f"{head.rstrip()}, {added} FROM {table}{tail}"


NEW_RESULTS = {
    "landscape_runs": _with(RESULTS["landscape_runs"], "l.rule, l.kl", "landscape_run l"),
    "retraining_runs": _with(RESULTS["retraining_runs"], "x.rule, x.kl", "retraining_run x"),
    "group_results": _with(RESULTS["group_results"], "g.n_raters, g.n_votes", "group_result g"),
    "supported_gains": _with(RESULTS["supported_gains"], "i.bias", "group_result g"),
    "gain_replicates": f"""
        SELECT r.run_id, g.group_name, x.t, x.replicate, x.gain
        FROM gain_replicate x {_RUN} {_group("g", "position")}""",
    "step_divergences": f"SELECT r.run_id, x.t, x.kl_from_start FROM step_divergence x {_RUN}",
    "vote_runs": f"""
        SELECT r.run_id, l.dataset_id AS votes_id, x.group_column, x.is_pairs, x.higher_is_better,
            x.n_raters, x.n_items, x.n_votes, x.n_repeated, x.n_dividing, x.clustered
        FROM vote_run x {_RUN} JOIN landscape_run l ON l.run_key = x.run_key""",
    "held_out_gains": f"""
        SELECT r.run_id, g.group_name, x.t, x.gain, x.ci_low, x.ci_high
        FROM held_out_gain x {_RUN} {_group("g", "position")}""",
    "group_gaps": f"""
        SELECT r.run_id, a.group_name AS group_a, b.group_name AS group_b, x.gap, x.p_value,
            x.significant, x.ci_low, x.ci_high
        FROM group_gap x {_RUN} {_group("a", "position_a")} {_group("b", "position_b")}""",
    "dividing_items": f"""
        SELECT r.run_id, x.rank, x.item_id, x.prompt, x.text, a.group_name AS group_for,
            b.group_name AS group_against, x.mean_for, x.mean_against, x.p_value
        FROM dividing_item x {_RUN} {_group("a", "position_for")}
        {_group("b", "position_against")}""",
    "votes_left_out": f"""
        SELECT r.run_id, x.reason, x.n_raters, x.n_items, x.n_votes FROM vote_left_out x {_RUN}""",
}

NEW_LISTS = {
    "run_details": _with(
        LISTS["run_details"],
        "coalesce(l.rule, z.rule) AS rule, coalesce(l.kl, z.kl) AS kl, "
        "(SELECT v.group_column FROM vote_run v WHERE v.run_key = r.run_key) AS group_column",
        "run r JOIN",
    ),
    "landscape_tables": """
        SELECT d.dataset_id AS table_id, d.file_name, d.n_rows FROM dataset d
        WHERE NOT EXISTS (SELECT 1 FROM vote_set s WHERE s.dataset_id = d.dataset_id)""",
    "vote_sets": """
        SELECT s.dataset_id AS votes_id, d.file_name, s.is_pairs, s.higher_is_better,
            d.n_rows AS n_votes
        FROM vote_set s JOIN dataset d ON d.dataset_id = s.dataset_id""",
    "vote_items": f"""
        SELECT s.dataset_id AS votes_id, x.item, x.item_id, x.prompt, x.text
        FROM vote_item x {_SET}""",
    "votes": f"""
        SELECT s.dataset_id AS votes_id, x.rater, g.group_name, x.item, i.item_id,
            o.item AS other_item, o.item_id AS other_item_id, x.value AS vote
        FROM vote x {_SET}
        JOIN vote_rater p ON p.set_key = x.set_key AND p.rater = x.rater
        JOIN vote_group g ON g.set_key = x.set_key AND g.position = p.position
        JOIN vote_item i ON i.set_key = x.set_key AND i.item = x.item
        LEFT JOIN vote_item o ON o.set_key = x.set_key AND o.item = x.other AND s.is_pairs""",
}


def upgrade() -> None:
    for table in "landscape_run", "retraining_run":
        op.add_column(table, sa.Column("rule", sa.Text, nullable=False, server_default="own"))
        op.add_column(table, sa.Column("kl", sa.Double, nullable=False, server_default="0"))
    op.add_column("gain_interval", sa.Column("bias", sa.Double))
    for name in "n_raters", "n_votes":
        op.add_column("group_result", sa.Column(name, sa.Integer))
    part_of_run("gain_replicate", "t position replicate", *columns(sa.Double, "gain"))
    part_of_run("step_divergence", "t", *columns(sa.Double, "kl_from_start"))
    _create_votes()
    _create_results()
    replace_views(NEW_LISTS)
    replace_results(NEW_RESULTS)


def _create_votes() -> None:
    op.create_table(
        "vote_set",
        *columns(sa.Integer, "set_key", False),
        *columns(sa.Text, "dataset_id", False),
        *columns(sa.Boolean, "is_pairs higher_is_better", False),
        sa.ForeignKeyConstraint(
            ["dataset_id"], ["dataset.dataset_id"], name=op.f("fk_vote_set_dataset_id")
        ),
        sa.PrimaryKeyConstraint("set_key", name=op.f("pk_vote_set")),
        sa.UniqueConstraint("dataset_id", name=op.f("uq_vote_set_dataset_id")),
    )
    _part_of_set("vote_group", "position", *columns(sa.Text, "group_name", False))
    _part_of_set("vote_rater", "rater", *columns(sa.Integer, "position", False))
    texts = *columns(sa.Text, "item_id", False), *columns(sa.Text, "prompt text")
    _part_of_set("vote_item", "item", *texts, long_rows=True)
    _part_of_set("vote", "rater item other", *columns(sa.Double, "value", False))


def _part_of_set(name: str, keys: str, *others: Any, long_rows: bool = False) -> None:
    op.create_table(
        name,
        *columns(sa.Integer, f"set_key {keys}", False),
        *others,
        sa.ForeignKeyConstraint(["set_key"], ["vote_set.set_key"], name=op.f(f"fk_{name}_set_key")),
        sa.PrimaryKeyConstraint("set_key", *keys.split(), name=op.f(f"pk_{name}")),
        sqlite_with_rowid=long_rows,
    )


def _create_results() -> None:
    part_of_run(
        "vote_run",
        "",
        *columns(sa.Text, "group_column"),
        *columns(sa.Boolean, "is_pairs higher_is_better clustered", False),
        *columns(sa.Integer, "n_raters n_items n_votes n_repeated n_dividing", False),
        long_rows=True,
    )
    part_of_run("held_out_gain", "t position", *columns(sa.Double, "gain ci_low ci_high", False))
    part_of_run(
        "group_gap",
        "position_a position_b",
        *columns(sa.Double, "gap ci_low ci_high p_value", False),
        *columns(sa.Boolean, "significant", False),
    )
    part_of_run(
        "dividing_item",
        "rank",
        *columns(sa.Text, "item_id text", False),
        *columns(sa.Text, "prompt"),
        *columns(sa.Integer, "position_for position_against", False),
        *columns(sa.Double, "mean_for mean_against p_value", False),
        long_rows=True,
    )
    part_of_run(
        "vote_left_out",
        "position",
        *columns(sa.Text, "reason", False),
        *columns(sa.Integer, "n_raters n_items n_votes", False),
    )
