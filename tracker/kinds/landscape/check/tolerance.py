"""How far two computations of one landscape run may lie apart."""

from typing import Any

from tracker.core.rows import Row
from tracker.core.tolerance import Tolerance
from tracker.kinds.landscape.store.columns import SOURCE_COLUMNS
from tracker.kinds.landscape.store.group_schema import LABELS
from tracker.kinds.landscape.store.vote_schema import VOTE_LABELS

# The columns that a run of an older release lacks until `tracker db upgrade` has completed it.
BACKFILLED_COLUMNS = (
    *("sample", "effective_rows", "horizon", "stability", "rows_needed", "mass_start"),
    *("mean_start", "sd_start", "mean_final", "gain_final", "gain_limit", "kept"),
)


def _differs_by_rounding(row: Row, column: str, other: Any) -> bool:
    """Whether a step that rho determines differs only through rounding.

    Where rho levels off, rounding decides at which step it peaks, and at which it reaches 1.
    """
    if None in (row[column], other):
        return False
    if column in ("n_violations", "first_t", "last_t"):
        return bool(row["rho_limit"] == 1 and abs(row[column] - other) <= 1 + other / 1000)
    return column == "rho_max_t"


TOLERANCE = Tolerance(
    # These are logarithms, or differences of numbers that are themselves right only to 1e-9.
    looser=dict.fromkeys(("log_m_t", "log_m_final", "margin"), 1e-8)
    | dict.fromkeys(("grid_error", "nash_gap", "limit_excess", "mass_limit", "m_limit"), 1e-9)
    | dict.fromkeys(("gain_final", "gain_limit", "mean_final", "mean_reward"), 1e-9)
    | {"effective_rows": 1e-6, "gain": 1e-9, "kl_from_start": 1e-9}
    # The bootstrap's draws and the random halves may differ between versions of NumPy.
    | dict.fromkeys(("ci_low", "ci_high", "bias", "value"), 0.05)
    | {"stability": 0.5},
    # For the runs of an older release, `settled` was judged from the recorded steps alone.
    ignored={"method", "reason", "settled", *SOURCE_COLUMNS, *LABELS},
    excuses=_differs_by_rounding,
)


def tolerance_of_votes(is_pairs: bool) -> Tolerance:
    """Intervals on votes are seeded, so they are held as closely as the gains.

    The fit to pairs is iterative, and rounding may end it one iteration sooner.
    """
    return Tolerance(1e-4 if is_pairs else 1e-6, ignored={*SOURCE_COLUMNS, *LABELS, *VOTE_LABELS})
