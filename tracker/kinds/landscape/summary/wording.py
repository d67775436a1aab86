"""Groups' masses and gains in words. A gain is in standard deviations at the start, written SD."""

import math
from collections.abc import Sequence

from tracker.core.rows import Row
from tracker.core.text import listing, printable

MOST_NAMED = 6  # groups in one sentence
UNSOLVED = "the rule's solver did not converge, so the steps may be wrong"
SCORES_NOISE = "the noise of the raters or reward models behind the scores"
_LONGEST_TEXT, _LONGEST_PROMPT = 160, 60  # in a quotation


def mass(x: float) -> str:
    """A mass with three digits, unless those would round it up to 1."""
    return f"{x:.3g}" if x < 0.9995 or x > 1 - 1e-12 else "over 0.999"


def gains(name: str, gain: float | None) -> str:
    """A clause such as "safe gains 1.20 SD"."""
    if gain is None:
        return f"{name} has a constant reward"
    return f"{name} {'loses' if gain <= -0.005 else 'gains'} {abs(gain):.2f} SD"


def direction(name: str, gain: float | None, margin: float | None) -> str:
    """Whether a group is better or worse off, which takes a gain larger than its `margin`."""
    if gain is None:
        return f"{name} has a constant reward"
    if margin is None:
        return f"the change for {name} is untested"
    if abs(gain) <= margin + 1e-9:
        return f"the change for {name} is too close to tell"
    return f"{name} is {'better' if gain > 0 else 'worse'} off"


def interval(low: float, high: float) -> str:
    """The ends of an interval, one of which may be infinite."""
    if math.isinf(low) or math.isinf(high):
        return f"at most {high:z.2f}" if math.isinf(low) else f"at least {low:z.2f}"
    return f"{low:z.2f} to {high:z.2f}"


def by_name(rows: Sequence[Row], column: str, form: str = ".3g") -> str | None:
    """One column of some groups' rows in a single cell, as in "helpful 0.55, safe 0.27"."""
    known = (row for row in rows if row[column] is not None)
    return ", ".join(f"{row['group_name']} {row[column]:{form}}" for row in known) or None


def decimals(gains: Sequence[Row]) -> int:
    """How many decimals resolve the narrowest interval of these gains, whatever their units."""
    widths = [row["ci_high"] - row["ci_low"] for row in gains]
    narrowest = min((width for width in widths if width > 1e-12), default=0.1)
    return max(math.ceil(math.log10(6 / narrowest)), (narrowest < 2) + (narrowest < 20))


def group(name: str) -> str:
    """A group's name for a sentence, in which a bare number would be taken for a result."""
    return name if any(map(str.isalpha, name)) else f"group {name}"


def excerpt(text: str, most: int = _LONGEST_TEXT) -> str:
    """The start of a user's text, on one line."""
    line = " ".join(text.split())
    return printable(line if len(line) <= most else f"{line[: most - 4].rstrip()} ...")


def quoted(row: Row) -> str:
    """A row's `text` in quotation marks, with its `prompt` if it has one. A number is an id."""
    prompt = row["prompt"] and f', in reply to "{excerpt(row["prompt"], _LONGEST_PROMPT)}"'
    text = excerpt(row["text"])
    return (f"item {text}" if text.isdecimal() else f'"{text}"') + (prompt or "")


def some(clauses: Sequence[str]) -> str:
    """A clause for each of the first few groups, joined as in a sentence."""
    return listing(clauses, MOST_NAMED)
