"""External runs behind the interface of every kind.

They keep their results in the shared tables.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tracker.core.kind import Comparison, Overview, Uncomputable
from tracker.core.text import count

if TYPE_CHECKING:
    from tracker.core.rows import Row
    from tracker.kinds.external.recording import Recording
    from tracker.questions.filters import Filters
    from tracker.store.database import Database

_HERE = "tracker.kinds.external"


class ExternalKind(Uncomputable):
    """The kind of run whose results a user's own code records."""

    name = "external"
    dated_at_start = True
    reason = "your own code computed it, and the tracker holds only its results"
    comparisons = (
        Comparison(
            "results",
            "Recorded results",
            "The parameters, results and checks of runs that you recorded yourself",
            f"{_HERE}.compare:answer",
            f"{_HERE}.pictures:draw",
            ("runs", "series", "checks"),
        ),
    )
    commands = (f"{_HERE}.commands:recover",)
    report_tables: Mapping[str, str] = {
        "Attached files": "SELECT run_id, name, size FROM run_files {where} ORDER BY 1, 2"
    }

    def params(self, spec: Row) -> Row:
        from tracker.kinds.external.values import flattened

        return {key: value for key, value in flattened(spec["params"]).items() if value is not None}

    def overview(self, db: Database, filters: Filters, n_runs: int) -> Overview:
        return Overview(
            f"The results of {count(n_runs, 'run')} were recorded from your own code.", ["results"]
        )

    def notices(self, db: Database) -> Iterable[str]:
        from tracker.kinds.external.recovery import notices

        return notices(db)

    def record(self, *arguments: Any) -> Recording:
        """Start recording a run. `Tracker.record` calls this."""
        from tracker.kinds.external.recording import Recording

        return Recording(*arguments)

    def store_waiting(self, db: Database) -> None:
        """Store the runs that wait in local journals. `open_database` calls this."""
        from tracker.kinds.external.recovery import store_waiting

        store_waiting(db)

    def recover(self, db: Database, mlflow: str) -> list[str]:
        """Store the recordings of killed programs. `Tracker.recover` calls this."""
        from tracker.kinds.external.recovery import recover

        return recover(db, mlflow)


KIND = ExternalKind()
