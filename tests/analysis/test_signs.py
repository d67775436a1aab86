"""No page, table or sentence shows a number as -0.00."""

import re

from tests.support.user import ROOT
from tracker.core.text import number


def test_no_number_is_shown_as_minus_zero():
    """Python's option `z` drops the sign of a number that rounds to zero."""
    assert number(-0.0) == "0"
    signed = re.compile(r"\{[^{}\n]+:(\+|\{sign\})\.([1-9]f|\d%|\{\w+\}[f%])\}")
    folders = (ROOT / "tracker" / name for name in ("kinds", "analysis", "mirror"))
    source = "\n".join(path.read_text() for each in folders for path in each.rglob("*.py"))
    assert [found[0] for found in signed.finditer(source)] == []
