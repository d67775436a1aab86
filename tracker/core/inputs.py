"""The interface that keeps users' input files in the database, so that no run needs them again."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from tracker.core.jobs import Record


class InputStore:
    """Stores parsed inputs, each once under the hash of its content. This base class has none."""

    library: str | None = None  # what a merge calls the inputs that `merge_library` copies

    def ids(self, record: Record) -> Iterable[str]:
        """The inputs that must be stored with a run."""
        return ()

    def has(self, connection: sa.Connection, input_id: str) -> bool:
        """Whether an input is stored already."""
        raise NotImplementedError

    def save(self, connection: sa.Connection, content: Any) -> None:
        """Store an input, given its parsed content."""
        raise NotImplementedError

    def load(self, connection: sa.Connection, input_id: str) -> Any:
        """Read an input back, for verifying or merging."""
        raise NotImplementedError

    def of_people(self, connection: sa.Connection) -> Iterable[str]:
        """Say what the stored inputs hold of people's data, for those who share a bundle."""
        return ()

    def merge_library(
        self, source: sa.Connection, target: sa.Connection, runs: Any, dry_run: bool
    ) -> int:
        """Copy the inputs that users add apart from any run, and count the new ones.

        `runs` is a query for the keys of the runs being merged, or None for the whole history.
        """
        return 0
