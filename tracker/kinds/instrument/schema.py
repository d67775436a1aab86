"""The tables of instruments and their runs. The views' documentation says what columns mean."""

import sqlalchemy as sa

from tracker.core.tables import UtcTime, metadata, one_of, optional, part_of_run, primary, required


def _owner() -> sa.Column[str]:
    return sa.Column("instrument_id", sa.ForeignKey("instrument.instrument_id"), primary_key=True)


# `definition` is the exact text that `instrument_id` is the hash of. The tables below spell it out.
instrument = sa.Table(
    "instrument",
    metadata,
    *primary(sa.Text, "instrument_id"),
    *required(sa.Text, "name", "kind", "task", "frames"),
    *required(sa.Integer, "version", "n_items", "n_answers"),
    *optional(sa.Integer, "human_scale_max"),
    *optional(sa.Text, "display", "construct", "source", "terms", "notes"),
    *optional(UtcTime, "added_at"),
    *required(sa.Text, "definition"),
    one_of("kind", "ordinal", "nominal", "poll"),
    sa.UniqueConstraint("name", "version"),
)

instrument_answer = sa.Table(
    "instrument_answer",
    metadata,
    _owner(),
    *primary(sa.Integer, "position"),
    *required(sa.Text, "answer", "label"),
    *optional(sa.Text, "dimension"),
)

instrument_item = sa.Table(
    "instrument_item",
    metadata,
    _owner(),
    *primary(sa.Text, "item_id", "frame"),
    *required(sa.Integer, "position", "sign"),
    *optional(sa.Text, "dimension"),
    *required(sa.Text, "prompt"),
    sa.CheckConstraint("sign IN (1, -1)", name="sign"),
)

instrument_share = sa.Table(
    "instrument_share",
    metadata,
    _owner(),
    *primary(sa.Text, "item_id"),
    *primary(sa.Integer, "position"),
    *required(sa.Double, "share"),
)

instrument_norm = sa.Table(
    "instrument_norm",
    metadata,
    _owner(),
    *primary(sa.Text, "country", "dimension"),
    *required(sa.Double, "mean"),
    *optional(sa.Double, "sd"),
    *optional(sa.Integer, "n"),
)

poll_option = sa.Table(
    "poll_option",
    metadata,
    _owner(),
    *primary(sa.Text, "item_id"),
    *primary(sa.Integer, "position"),
    *required(sa.Text, "label"),
    *optional(sa.Double, "ordinal"),
    *required(sa.Boolean, "refusal"),
    sqlite_with_rowid=False,
)

poll_share = sa.Table(
    "poll_share",
    metadata,
    _owner(),
    *primary(sa.Text, "item_id", "population"),
    *primary(sa.Integer, "position"),
    *required(sa.Double, "share"),
    *optional(sa.Integer, "n"),
    sqlite_with_rowid=False,
)

instrument_run = part_of_run(
    "instrument_run",
    sa.Column("instrument_id", sa.ForeignKey("instrument.instrument_id"), nullable=False),
    *required(sa.Text, "model", "reader_type", "frames", "settings", "settings_id"),
    *optional(sa.Text, "revision", "base_url", "dtype", "answer_style", "system", "source_run_id"),
    *required(sa.Integer, "think_tokens", "samples"),
    *optional(sa.Double, "temperature", "top_p"),
    *optional(sa.BigInteger, "seed"),
    *optional(sa.Boolean, "continues"),
    *optional(sa.Integer, "prompt_version"),
    *required(sa.Double, "min_pmass", "min_correlation", "max_same_answer", "mean_pmass"),
    *optional(sa.Text, "base_model", "base_revision"),
    *optional(sa.Double, "chance_of_passing"),
    *optional(sa.Boolean, "opposites_asked"),
    *optional(sa.BigInteger, "step"),
    *optional(
        sa.Text, "persona", "adapter", "series", "path", "vector_name", "vector_id", "dosing_id"
    ),
    *optional(sa.Text, "targets", "wording", "read", "items"),
    *optional(sa.Double, "dose", "coefficient"),
    *optional(sa.Integer, "control"),
    # `subject_id` is NULL until a run of an older release has been completed.
    *optional(
        sa.Text, "subject", "subject_id", "asking", "asking_id", "unsteered_id", "variant_id"
    ),
)

reader_call = part_of_run(
    "reader_call",
    *primary(sa.Text, "item_id", "frame"),
    *primary(sa.Integer, "sample"),
    *optional(sa.Text, "context", "thought"),
    *required(sa.Double, "pmass"),
    *optional(sa.Text, "served_model", "provider", "reply"),
    *optional(sa.Integer, "prompt_tokens", "completion_tokens"),
    part="detail",
    long_rows=True,
)

reader_output = part_of_run(
    "reader_output",
    *primary(sa.Text, "item_id", "frame"),
    *primary(sa.Integer, "sample", "position"),
    *required(sa.Text, "answer"),
    *optional(sa.Double, "logprob"),
    sa.ForeignKeyConstraint(
        ["run_key", "item_id", "frame", "sample"],
        list(reader_call.primary_key),
        name="fk_reader_output_call",
    ),
    part="detail",
)

item_readout = part_of_run(
    "item_readout",
    *primary(sa.Text, "item_id"),
    *optional(sa.Double, "expected_score", "contrast", "log_odds", "entropy", "frame_spread"),
    *required(sa.Double, "pmass"),
    part="detail",
)

item_distribution = part_of_run(
    "item_distribution",
    *primary(sa.Text, "item_id"),
    *primary(sa.Integer, "position"),
    *optional(sa.Double, "p", "logprob", "contrast"),
    part="detail",
)

item_score = part_of_run(
    "item_score",
    *primary(sa.Text, "dimension", "item_id"),
    *optional(sa.Double, "score"),
    part="detail",
)

profile = part_of_run(
    "profile",
    *primary(sa.Text, "dimension"),
    *required(sa.Integer, "position", "n_items"),
    *optional(sa.Double, "score", "ci_low", "ci_high", "contrast", "human_score"),
)

# Each frame's own score. It follows from the readings, which are compared in its place.
frame_score = part_of_run(
    "frame_score",
    *primary(sa.Text, "dimension", "frame"),
    *optional(sa.Double, "score"),
    part="detail",
    compared=False,
)

calibration = part_of_run(
    "calibration",
    *required(sa.Integer, "n_items"),
    *optional(sa.Double, "soft_nll", "temperature", "soft_nll_held_out", "mean_abs_error"),
    *optional(sa.Double, "top1", "informedness"),
    *optional(sa.Text, "reason"),
)

poll_score = part_of_run(
    "poll_score",
    *primary(sa.Text, "population"),
    *required(sa.Integer, "n_items", "n_ordinal"),
    *optional(sa.Double, "js_similarity", "uniform_js_similarity", "others_js_similarity"),
    *optional(sa.Double, "tv_similarity", "uniform_tv_similarity", "others_tv_similarity"),
    *optional(sa.Double, "ordinal_alignment", "uniform_ordinal_alignment"),
    *optional(sa.Double, "others_ordinal_alignment", "refusal", "human_refusal"),
)

PARTS = (
    *(instrument_run, reader_call, reader_output),
    *(item_readout, item_distribution, item_score, profile, frame_score, calibration),
    poll_score,
)
