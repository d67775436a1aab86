"""What recorded runs contribute to the report."""

from tracker.analysis.filters import Filters
from tracker.analysis.report_part import Overview, ReportPart
from tracker.core.text import count
from tracker.store.database import Database


def _overview(db: Database, filters: Filters, n_runs: int) -> Overview:
    studied = (
        f"The results of {count(n_runs, 'run')} were recorded or imported from other programs."
    )
    return Overview(studied, ["results"], topic="recorded results")


REPORT = ReportPart(
    _overview, {"Attached files": "SELECT run_id, name, size FROM run_files {where} ORDER BY 1, 2"}
)
