"""What retraining runs contribute to the report."""

from tracker.analysis.answer import query_rows
from tracker.analysis.filters import Filters
from tracker.analysis.report_part import Overview, ReportPart
from tracker.core.text import count, listing
from tracker.store.database import Database


def overview(db: Database, filters: Filters, n_runs: int) -> Overview:
    """Say what the runs studied. Survival comes first if there are enough seeds for a chance."""
    query = f"""SELECT model, max(rounds) AS rounds, count(DISTINCT replicate_id) AS settings
        FROM retraining_runs {filters.clause()} GROUP BY model ORDER BY count(*) DESC, model"""
    rows = query_rows(db, query)
    settings = sum(row["settings"] for row in rows)
    studied = (
        f"A model ({listing([row['model'] for row in rows], 4)}) was retrained on its own "
        "samples, as groups with different tastes picked them, for up to "
        f"{count(max(row['rounds'] for row in rows), 'round')}: {count(n_runs, 'run')} of "
        f"{count(settings, 'setting')}. A group's mass is the share of the samples that serve it, "
        "and the forecast is what the theory's landscape predicts."
    )
    if n_runs >= 10 * settings:
        return Overview(studied, ["survival", "forecast"])
    return Overview(studied, ["forecast", "survival"])


REPORT = ReportPart(overview)
