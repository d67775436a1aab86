"""The interface that compares two runs of one identity, and verifies a stored run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from tracker.core.jobs import Computer, Inputs, Record
from tracker.core.rows import Row
from tracker.core.tolerance import Tolerance, between, recomputed


class Check(NamedTuple):
    """How a stored run was verified, and the first difference found, if any."""

    how: str
    difference: str | None
    skipped: bool = False  # nothing could be checked, and `how` says why


Verifier = Callable[[Record], Check]


@dataclass(frozen=True)
class Checker:
    """Checks runs by computing them again, and comparing every stored number."""

    tolerance: Tolerance = field(default_factory=Tolerance)

    def disagreement(self, first: Record, second: Record) -> str | None:
        """The first difference that matters between two people's runs of one identity."""
        return between(first, second, self.tolerance)

    def verifier(self, computer: Computer, inputs: Inputs, options: Row) -> Verifier:
        """Make the function that checks stored runs.

        `computer` is the kind's own, and `options` has the values of its `verify_options`.
        """
        return lambda record: Check(
            "computed again", recomputed(computer, record.job(), record, self.tolerance)
        )
