"""The names and values of stored columns that several modules share. It needs no SQLAlchemy."""

STATUSES = ("holds", "violated", "unresolved", "not_applicable", "refused")  # of a claim
# The keys of the built-in landscapes, each of which is a column too.
SHAPE_COLUMNS = ("d", "delta1", "delta2", "delta_outside", "eps", "n", "half_width", "dim")
# Where a table's values were read. These columns of a run are labels, and no part of its identity.
SOURCE_COLUMNS = (
    *("file_name", "sheet", "r1_column", "r2_column", "p0_column", "x_column", "volume_column"),
    *("prompt_column", "text_column"),
)
CURVES = ("a_t", "b_t", "m_t", "log_m_t", "rho_t")  # the columns of a trace that people look at

# The key in `run_result` of the number of prompts behind gains that are corrected for few replies.
CORRECTED_PROMPTS = "corrected_prompts"


def margin_key(position: int) -> str:
    """The key in `run_result` of the size that a group's gain must exceed to have a known sign."""
    return f"gain_margin_r{position}"
