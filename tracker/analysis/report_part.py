"""What a kind of run contributes to the report, beside its comparisons."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tracker.analysis.answer import AnswerTable, ComparisonRequest
from tracker.analysis.filters import Filters
from tracker.core.manifest import Manifest
from tracker.core.registry import load
from tracker.core.rows import Row, Rows
from tracker.core.text import count
from tracker.store.database import Database


class Quotation(NamedTuple):
    """A table's cell with a model's or a user's text, and a line of small print below it."""

    text: str
    caption: str = ""


class Exhibit(NamedTuple):
    """A section that shows the material behind the findings, such as prompts or samples.

    `about` says what its tables hold, and so explains their columns.
    """

    title: str
    about: str
    tables: Sequence[AnswerTable]


def table_of(title: str, rows: Sequence[Row]) -> AnswerTable:
    """An exhibit's table, from rows that are ready to be shown."""
    found = Rows.of(rows, list(rows[0] if rows else ()))
    return AnswerTable(title, "", dict, whole=True, computed=lambda: found)


class Overview(NamedTuple):
    """What some runs studied, and the names of the comparisons that say most about them.

    `topic` has a few words for a list of experiments.
    """

    studied: str
    comparisons: Sequence[str]
    exhibits: Sequence[Exhibit] = ()
    topic: str = ""


class ReportPart(NamedTuple):
    """A kind's introduction, given the number of its runs, and its tables of provenance.

    A report takes each experiment by itself. `across` names the comparisons that should also cover
    the chosen runs of all experiments together.
    """

    overview: Callable[[Database, Filters, int], Overview]
    tables: Mapping[str, str] = {}  # queries by title, in which {where} stands for the filters
    across: Callable[[Database, ComparisonRequest], Sequence[str]] = lambda db, request: ()


def report_part(manifest: Manifest) -> ReportPart:
    """The part that a manifest names, or else one that counts the runs."""

    def overview(db: Database, filters: Filters, n_runs: int) -> Overview:
        names = [each.name for each in manifest.comparisons]
        return Overview(f"This covers {count(n_runs, 'run')} of the kind {manifest.name}.", names)

    return load(manifest.report) if manifest.report else ReportPart(overview)
