"""What retraining runs contribute to the report."""

from tracker.analysis.report_part import ReportPart
from tracker.kinds.retraining.compare.seeds import overview

REPORT = ReportPart(overview)
