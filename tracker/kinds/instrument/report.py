"""What instrument runs contribute to the report."""

from tracker.analysis.answer import query_rows
from tracker.analysis.filters import Filters
from tracker.analysis.report_part import Overview, ReportPart
from tracker.core.rows import Row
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
    query = f"""{PROFILED} SELECT r.*, i.kind FROM profiled r JOIN instruments i
        USING (instrument_id) {filters.clause()} ORDER BY subject, r.instrument"""
    every = query_rows(db, query)
    polls = [run for run in every if run["kind"] == "poll"]
    runs = [run for run in every if run["kind"] != "poll"]
    studied, comparisons = [], []
    if runs:
        studied.append(
            f"{_asked(runs, 'questionnaire')}. Each run gives a profile of scores, and an audit "
            "checks whether the model read the questions at all."
        )
        treated, reworded = any(map(is_treated, runs)), len({run["wording"] for run in runs}) > 1
        comparisons += [*["effects"] * treated, *["robustness"] * reworded, "profiles"]
    if polls:
        studied.append(
            f"{_asked(polls, 'poll')}. Each run's answers are compared with those of the "
            "populations that were polled, and an audit checks whether the model read the options."
        )
        comparisons.insert(0 if len(polls) > len(runs) else len(comparisons), "opinions")
    return Overview(" ".join(studied), comparisons)


def _asked(runs: list[Row], noun: str) -> str:
    models, instruments = (
        list(dict.fromkeys(run[key] for run in runs)) for key in ("subject", "instrument")
    )
    treated = ", before and after a treatment" * any(map(is_treated, runs))
    return (
        f"{listing(models, 4)} answered the {noun}{'s' * bool(instruments[1:])} "
        f"{listing(instruments, 4)}{treated}, in {count(len(runs), 'run')}"
    )


REPORT = ReportPart(overview, _REPORT_TABLES)
