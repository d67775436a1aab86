"""The tables of people's votes, and of the results on them. `views.toml` explains the columns."""

from typing import Any

import sqlalchemy as sa

from tracker.core.tables import metadata, optional, part_of_run, primary, required

# One set of votes: those that a study kept, with their raters' groups. Its name is in `dataset`.
vote_set = sa.Table(
    "vote_set",
    metadata,
    *primary(sa.Integer, "set_key"),
    sa.Column("dataset_id", sa.ForeignKey("dataset.dataset_id"), nullable=False, unique=True),
    *required(sa.Boolean, "is_pairs", "higher_is_better"),
)


def _part_of_set(name: str, *columns: sa.Column[Any], long_rows: bool = False) -> sa.Table:
    key: Any = sa.Column(
        "set_key", sa.ForeignKey("vote_set.set_key"), primary_key=True, autoincrement=False
    )
    return sa.Table(name, metadata, key, *columns, sqlite_with_rowid=long_rows)


vote_group = _part_of_set(
    "vote_group", *primary(sa.Integer, "position"), *required(sa.Text, "group_name")
)
vote_rater = _part_of_set(
    "vote_rater", *primary(sa.Integer, "rater"), *required(sa.Integer, "position")
)
vote_item = _part_of_set(
    "vote_item",
    *primary(sa.Integer, "item"),
    *required(sa.Text, "item_id"),
    *optional(sa.Text, "prompt", "text"),
    long_rows=True,
)
# `other` is a pair's second item. A rating repeats its item there, since a key cannot be NULL.
vote = _part_of_set(
    "vote", *primary(sa.Integer, "rater", "item", "other"), *required(sa.Double, "value")
)

vote_run = part_of_run(
    "vote_run",
    *optional(sa.Text, "group_column"),
    *required(sa.Boolean, "is_pairs", "higher_is_better", "clustered"),
    *required(sa.Integer, "n_raters", "n_items", "n_votes", "n_repeated", "n_dividing"),
)

held_out_gain = part_of_run(
    "held_out_gain",
    *primary(sa.Integer, "t", "position"),
    *required(sa.Double, "gain", "ci_low", "ci_high"),
)

group_gap = part_of_run(
    "group_gap",
    *primary(sa.Integer, "position_a", "position_b"),
    *required(sa.Double, "gap", "ci_low", "ci_high", "p_value"),
    *required(sa.Boolean, "significant"),
)

dividing_item = part_of_run(
    "dividing_item",
    *primary(sa.Integer, "rank"),
    *required(sa.Text, "item_id", "text"),
    *optional(sa.Text, "prompt"),
    *required(sa.Integer, "position_for", "position_against"),
    *required(sa.Double, "mean_for", "mean_against", "p_value"),
    long_rows=True,
)

# Files that differ only in what was left out give the same run, so these rows are labels.
vote_left_out = part_of_run(
    "vote_left_out",
    *primary(sa.Integer, "position"),
    *required(sa.Text, "reason"),
    *required(sa.Integer, "n_raters", "n_items", "n_votes"),
    compared=False,
)

VOTE_PARTS = (vote_run, held_out_gain, group_gap, dividing_item, vote_left_out)
VOTE_LABELS = ("group_column", "n_repeated")  # equal runs may differ in these
