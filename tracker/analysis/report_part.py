"""What a kind of run contributes to the report, beside its comparisons."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tracker.analysis.filters import Filters
from tracker.core.manifest import Manifest
from tracker.core.registry import load
from tracker.store.database import Database


class Overview(NamedTuple):
    """What some runs studied, and the names of the comparisons that say most about them."""

    studied: str
    comparisons: Sequence[str]


class ReportPart(NamedTuple):
    """A kind's introduction, given the number of its runs, and its tables of provenance."""

    overview: Callable[[Database, Filters, int], Overview]
    tables: Mapping[str, str] = {}  # queries by title, in which {where} stands for the filters


def report_part(manifest: Manifest) -> ReportPart:
    """The part that a manifest names, or else one that counts the runs."""

    def overview(db: Database, filters: Filters, n_runs: int) -> Overview:
        names = [each.name for each in manifest.comparisons]
        return Overview(f"There are {n_runs:,} runs of the kind {manifest.name}.", names)

    return load(manifest.report) if manifest.report else ReportPart(overview)
