"""What instrument runs contribute to the report."""

from tracker.analysis.report_part import ReportPart
from tracker.kinds.instrument.compare.blocks import overview

_REPORT_TABLES = {
    "Instruments": """SELECT instrument, version, source, terms, notes FROM instruments
        WHERE instrument_id IN (SELECT instrument_id FROM instrument_runs {where}) ORDER BY 1, 2""",
    "Models": "SELECT run_id, name, revision, base_url FROM instrument_runs {where} ORDER BY name",
}

REPORT = ReportPart(overview, _REPORT_TABLES)
