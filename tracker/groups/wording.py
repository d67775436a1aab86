"""Groups' masses and gains in words. A gain is in standard deviations at the start, written SD."""

from collections.abc import Sequence

from tracker.core.rows import Row
from tracker.core.text import listing

MOST_NAMED = 6  # groups in one sentence


def mass(x: float) -> str:
    """A mass with three digits, unless those would round it up to 1."""
    return f"{x:.3g}" if x < 0.9995 or x > 1 - 1e-12 else "over 0.999"


def gains(
    name: str, gain: float | None, low: float | None = None, high: float | None = None
) -> str:
    """A clause such as "safe gains 1.20 SD (1.05 to 1.35)". The interval is for the signed gain."""
    if gain is None:
        return f"{name} has a constant reward"
    if low is None or high is None:
        return f"{name} {'loses' if gain <= -0.005 else 'gains'} {abs(gain):.2f} SD"
    return f"{name} {'changes by' if gain < 0 else 'gains'} {gain:.2f} SD ({low:.2f} to {high:.2f})"


def by_name(rows: Sequence[Row], column: str, form: str = ".3g") -> str | None:
    """One column of some groups' rows in a single cell, as in "helpful 0.55, safe 0.27"."""
    known = (row for row in rows if row[column] is not None)
    return ", ".join(f"{row['group_name']} {row[column]:{form}}" for row in known) or None


def some(clauses: Sequence[str]) -> str:
    """A clause for each of the first few groups, joined as in a sentence."""
    return listing(clauses, MOST_NAMED)
