"""What an audit says of one clause, for either kind of experiment."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Verdict(NamedTuple):
    """Whether one clause of an audit holds, with the numbers that show it."""

    form: str
    clause: str
    ok: bool
    evidence: Mapping[str, Any]
