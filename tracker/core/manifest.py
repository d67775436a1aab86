"""What a kind of run declares about itself, so that commands can offer it without importing it.

A manifest holds strings only. Code is named by its import path, as "module:name".
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Option(NamedTuple):
    """An option that a kind adds to a shared command. In Python it is the keyword `name`."""

    name: str
    flag: str
    help: str
    type: Any = str  # bool for a flag, str, int, or list for paths
    metavar: str | None = None
    default: Any = None
    least: int = 1  # the smallest value that an int may have

    def is_set(self, value: Any) -> bool:
        """Whether `value` is a user's choice, and not the option's default."""
        return value is not False and value not in (None, (), [], self.default)


class Comparison(NamedTuple):
    """A comparison that `tracker compare` offers, which is also a section of the report.

    `answer` names a function that takes the database and a `ComparisonRequest`, and returns an
    `Answer`. `draw` names a function that takes that answer, and yields each picture's name
    and figure.
    """

    name: str
    title: str
    help: str
    answer: str
    draw: str
    tables: Sequence[str] = ()  # the names of its tables, if it has several
    options: Sequence[Option] = ()
    for_sweeps_of: Sequence[str] = ()  # a launch that sweeps one of these keys points to it


class Export(NamedTuple):
    """Rows of one run that `tracker show` gives in place of its summary.

    The flag `option` selects it. `write` names a function of the database, the run, the output
    and `settings`.
    """

    option: Option
    write: str
    settings: Sequence[Option] = ()


class Manifest(NamedTuple):
    """A kind's name and version, and all that it adds to the commands."""

    name: str
    result_version: int = 1  # raised when a correction changes results, so old runs are not reused
    implied_by: Sequence[str] = ()  # top-level keys that select it in a spec without `kind`
    table_keys: Sequence[str] = ()  # the dotted keys of its specs that take a DataFrame
    example: str | None = None  # a bundled spec to suggest
    views: str | None = None  # the package whose views.toml documents its views
    comparisons: Sequence[Comparison] = ()
    sources: Mapping[str, str] = {}  # by a comparison of several kinds: what reads this one's runs
    exports: Sequence[Export] = ()
    commands: Sequence[str] = ()  # click commands of its own
    verify_options: Sequence[Option] = ()
    sections: Sequence[str] = ()  # its summaries' sections, which `show` always lists in JSON
    groups_kept: str | None = None  # for `tracker runs`: an expression over `run_details`
    report: str | None = None  # its `ReportPart`
    treatments: Sequence[str] = ()  # keys in its runs' names; a run with none is untreated
    from_journal: str | None = None  # makes a run from its journal alone; see `store.recovery`
    dated_at_start: bool = False  # whether a run's `created_at` is its start, and not its end
    # Where a run is audited in several forms: the column of `run_details` that names the one which
    # decides `audit_ok`.
    deciding_form: str | None = None
    # Where `db mask-secrets` looks, beside the shared tables.
    secret_columns: Mapping[str, Sequence[str]] = {}  # by table
    secret_keys: Sequence[str] = ()  # keys of its specs, at any depth
    # The columns and spec keys, at any depth, that name a file, a model, a server or code. An
    # anonymous bundle rewrites them, and takes every other text for data that it must not change.
    origin_fields: Sequence[str] = ()
    origin_hashes: Mapping[str, Sequence[str]] = {}  # by table, the columns that hash such names
    free_form: bool = False  # whether any value of a spec or a verdict may be a secret
    columns: str | None = None  # the package whose columns.toml explains its comparisons' tables
    step_views: Sequence[str] = ()  # its views with a row for each step, which `live_metrics` shows
