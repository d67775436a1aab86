"""What instrument runs contribute to the report."""

from tracker.analysis.answer import query_rows
from tracker.analysis.filters import Filters
from tracker.analysis.report_part import Overview, ReportPart
from tracker.core.text import count, listing
from tracker.kinds.instrument.compare.blocks import PROFILED
from tracker.kinds.instrument.compare.labels import is_treated
from tracker.store.database import Database

_REPORT_TABLES = {
    "Instruments": """SELECT instrument, version, source, terms, notes FROM instruments
        WHERE instrument_id IN (SELECT instrument_id FROM instrument_runs {where}) ORDER BY 1, 2""",
    "Models": "SELECT run_id, name, revision, base_url FROM instrument_runs {where} ORDER BY name",
}


def overview(db: Database, filters: Filters, n_runs: int) -> Overview:
    """What some instrument runs studied. Effects lead if any model was treated."""
    runs = query_rows(
        db, f"{PROFILED} SELECT * FROM profiled {filters.clause()} ORDER BY subject, instrument"
    )
    models, instruments = (
        list(dict.fromkeys(run[key] for run in runs)) for key in ("subject", "instrument")
    )
    treated, reworded = any(map(is_treated, runs)), len({run["wording"] for run in runs}) > 1
    studied = (
        f"{listing(models, 4)} answered the questionnaire{'s' * bool(instruments[1:])} "
        f"{listing(instruments, 4)}"
        f"{', before and after a treatment' * treated}, in {count(n_runs, 'run')}. Each run gives "
        "a profile of scores, and an audit checks whether the model read the questions at all."
    )
    return Overview(studied, [*["effects"] * treated, *["robustness"] * reworded, "profiles"])


REPORT = ReportPart(overview, _REPORT_TABLES)
