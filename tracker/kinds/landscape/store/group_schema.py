"""The tables of users' scores and of groups' results. The views' documentation explains them."""

from typing import Any

import sqlalchemy as sa

from tracker.core.tables import Json, metadata, optional, part_of_run, primary, required

dataset = sa.Table(
    "dataset",
    metadata,
    *primary(sa.Text, "dataset_id"),
    *required(sa.Text, "file_name"),
    *required(sa.Integer, "n_rows"),
    *optional(sa.Text, "origin"),  # as JSON: the sheet and the columns that it was first read from
)

# A user's table, so that its runs can be computed again without the file: little-endian doubles.
dataset_chunk = sa.Table(
    "dataset_chunk",
    metadata,
    sa.Column("dataset_id", sa.ForeignKey("dataset.dataset_id"), primary_key=True),
    *primary(sa.Text, "role"),
    *primary(sa.Integer, "first_row"),
    *required(sa.LargeBinary, "doubles"),
)

# Its texts and its distinct prompts, as JSON lists.
dataset_text = sa.Table(
    "dataset_text",
    metadata,
    sa.Column("dataset_id", sa.ForeignKey("dataset.dataset_id"), primary_key=True),
    *primary(sa.Text, "role"),
    *primary(sa.Integer, "first_row"),
    *required(sa.Text, "texts"),
)

group_result = part_of_run(
    "group_result",
    *primary(sa.Integer, "position"),
    *required(sa.Text, "group_name"),
    *optional(sa.Text, "column_name"),
    *optional(Json, "written"),  # its share and schedule before they were normalised
    *required(sa.Double, "share", "share_last"),
    *optional(sa.Double, "temperature", "mass_start", "mass_final", "mass_limit"),
    *optional(sa.Double, "mean_start", "sd_start", "mean_final", "gain_final", "gain_limit"),
    *optional(sa.Boolean, "kept"),
    *optional(sa.Integer, "lost_at"),
    *optional(sa.Boolean, "forecast_kept"),
    *optional(sa.Double, "forecast_limit"),
    *optional(sa.Integer, "n_raters", "n_votes"),
)

# A run in the paper's setting has no rows here, since the view reads its `trace`.
group_trace = part_of_run(
    "group_trace",
    *primary(sa.Integer, "t", "position"),
    *optional(sa.Double, "mass", "mean_reward", "var_reward"),
    part="curves",
    as_array=True,
)


def rule_columns() -> list[sa.Column[Any]]:
    """Declare the rule of curation and its KL penalty, for a kind's table of runs."""
    return [
        sa.Column("rule", sa.Text, nullable=False, server_default="own"),
        sa.Column("kl", sa.Double, nullable=False, server_default="0"),
    ]


LABELS = ("group_name", "column_name", "written")  # equal runs may differ in these
