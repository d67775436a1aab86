"""What an audit says of one clause, for any kind of run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

CANNOT_TELL = "cannot_tell"  # the key of the evidence that says why a check could not be made


class Verdict(NamedTuple):
    """Whether one clause of an audit holds, with the numbers that show it."""

    form: str
    clause: str
    ok: bool
    evidence: Mapping[str, Any]

    @classmethod
    def cannot_tell(
        cls, form: str, clause: str, reason: str, evidence: Mapping[str, Any] | None = None
    ) -> "Verdict":
        """The verdict on a clause that could not be checked, and why. It is not a pass."""
        return cls(form, clause, False, {**(evidence or {}), CANNOT_TELL: reason})
