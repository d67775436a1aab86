"""The tables of landscape runs. The views' documentation says what each column means."""

import sqlalchemy as sa

from tracker.core.tables import one_of, optional, part_of_run, primary, required
from tracker.kinds.landscape.store.columns import STATUSES
from tracker.kinds.landscape.store.group_schema import group_result, group_trace, rule_columns
from tracker.kinds.landscape.store.vote_schema import VOTE_PARTS

_ENDS = ("a_final", "b_final", "m_final", "a_limit", "b_limit", "m_limit", "rho_limit")

landscape_run = part_of_run(
    "landscape_run",
    sa.Column("landscape_id", sa.Text, nullable=False, index=True),
    *required(sa.Text, "landscape_type", "init_type", "audit_form"),
    sa.Column("dataset_id", sa.ForeignKey("dataset.dataset_id")),
    *optional(sa.Double, "d", "half_width", "delta1", "delta2", "delta_outside"),
    *optional(sa.Double, "init_mean", "init_sd"),
    *optional(sa.Integer, "n", "dim", "k", "n_mc"),
    *required(sa.Double, "eps", "temperature"),
    *optional(sa.Double, "q"),
    *required(sa.Integer, "steps", "record_every", "n_atoms"),
    *optional(sa.Boolean, "refine", "persistent"),
    *optional(sa.Text, "k_method"),
    *optional(sa.BigInteger, "seed"),
    *optional(sa.Double, "outside_gap", "kappa1_main", "kappa2_main"),
    *optional(sa.Double, "kappa1_appendix", "kappa2_appendix"),
    *optional(sa.Double, *_ENDS, "log_m_final", "rho_final", "rho_max", "nash_gap", "grid_error"),
    *optional(sa.Integer, "rho_max_t", "n_violations", "first_t", "last_t"),
    *optional(sa.Text, "outcome", "method"),
    *optional(sa.Text, "exact_status"),
    *optional(sa.Double, "exact_low", "exact_high"),
    *optional(sa.Boolean, "settled"),
    *optional(sa.Text, "file_name", "sheet", "r1_column", "r2_column"),
    *optional(sa.Text, "p0_column", "x_column", "volume_column"),
    *optional(sa.Text, "choice", "prompt_column", "text_column"),
    *optional(sa.Integer, "n_groups", "n_prompts", "horizon"),
    *optional(sa.BigInteger, "rows_needed"),
    *optional(sa.Double, "real_share", "limit_excess", "effective_rows", "stability"),
    *optional(sa.Boolean, "sample"),  # NULL until a run of an older release has been completed
    *rule_columns(),
    one_of("audit_form", "main", "appendix", "groups"),
    one_of("exact_status", "open", "empty", "undefined"),
    sa.CheckConstraint("q >= 0 AND q <= 1", name="q"),
    sa.CheckConstraint("eps >= 0 AND temperature > 0 AND steps >= 0 AND k >= 2", name="ranges"),
    sa.CheckConstraint("(exact_status = 'open') = (exact_low IS NOT NULL)", name="exact_ends"),
)

trace = part_of_run(
    "trace",
    *primary(sa.Integer, "t"),
    *optional(sa.Double, "a_t", "b_t", "m_t", "log_m_t", "rho_t"),
    *optional(sa.Double, "mean_r1", "var_r1", "mean_r2", "var_r2"),
    part="curves",
    as_array=True,
)

claim = part_of_run(
    "claim",
    *primary(sa.Text, "claim"),
    *required(sa.Text, "status"),
    *optional(sa.Double, "margin"),
    *required(sa.Text, "reason"),
    one_of("status", *STATUSES),
)

grid_level = part_of_run(
    "grid_level",
    *primary(sa.Text, "level"),
    *required(sa.Integer, "n", "n_atoms"),
    *required(sa.Boolean, "audit_ok"),
    *optional(sa.Double, *_ENDS),
    *required(sa.Text, "outside_decay", "non_collapse", "variance_floor"),
    one_of("level", "coarse", "base", "fine"),
)

gain_interval = part_of_run(
    "gain_interval",
    *primary(sa.Integer, "t", "position"),
    *optional(sa.Double, "gain", "ci_low", "ci_high", "bias"),
)

# Replicates of the gains in `gain_interval` or `held_out_gain`. Runs on the same data share their
# resampling, so the difference of two runs' gains can be paired.
gain_replicate = part_of_run(
    "gain_replicate",
    *primary(sa.Integer, "t", "position", "replicate"),
    *optional(sa.Double, "gain"),
    part="detail",
    as_array=True,
)

step_divergence = part_of_run(
    "step_divergence", *primary(sa.Integer, "t"), *optional(sa.Double, "kl_from_start")
)

# The order of texts with equal masses may differ between machines.
top_text = part_of_run(
    "top_text",
    *primary(sa.Integer, "rank"),
    *required(sa.Text, "text"),
    *optional(sa.Text, "prompt"),
    *required(sa.Double, "mass_start", "mass_final"),
    compared=False,
    long_rows=True,
)

PARTS = (
    landscape_run,
    claim,
    grid_level,
    trace,
    group_result,
    group_trace,
    gain_interval,
    gain_replicate,
    step_divergence,
    top_text,
    *VOTE_PARTS,
)
