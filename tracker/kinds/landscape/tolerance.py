"""How far two computations of one landscape run may lie apart."""

from typing import Any

from tracker.core.agreement import Tolerance
from tracker.core.rows import Row
from tracker.kinds.landscape.findings import ORIGIN


def _grazes(row: Row, column: str, other: Any) -> bool:
    """Whether a difference in rho's violations is only rounding.

    Where rho creeps up to 1, rounding decides at which step it crosses the threshold.
    """
    if column not in ("n_violations", "first_t", "last_t") or None in (row[column], other):
        return False
    return row["rho_limit"] == 1 and abs(row[column] - other) <= 1 + other / 1000


TOLERANCE = Tolerance(
    # These are logarithms, or differences of numbers that are themselves right only to 1e-9.
    looser=dict.fromkeys(("log_m_t", "log_m_final", "margin"), 1e-8)
    | dict.fromkeys(("grid_error", "nash_gap"), 1e-9),
    # The step of a peak is luck where rho levels off. For the runs of an older release, `settled`
    # was judged from the recorded steps alone.
    ignored={"method", "reason", "rho_max_t", "settled", *ORIGIN},
    excuses=_grazes,
)
