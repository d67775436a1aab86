"""The one interface behind which each kind of run lives.

Planning, execution, storage, the mirror, merging, verifying, the report and the commands see only
this. A new kind must give a name, a `resolver` and a `computer`; all else has a default that works
with the shared tables, such as `verdict`, `run_result` and `run_metric`.

`tracker --help` imports every kind's class, so a kind imports its heavy modules within its methods.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tracker.errors import InputError

if TYPE_CHECKING:
    from pathlib import Path

    import sqlalchemy as sa

    from tracker.core.agreement import Tolerance
    from tracker.core.backlog import Plan
    from tracker.core.jobs import Computer, Found, Job, Record
    from tracker.core.rows import Row
    from tracker.core.summary import Summary, Tally
    from tracker.questions.filters import Filters
    from tracker.store.database import Database
    from tracker.store.urls import Address

    Inputs = Mapping[str, Any]  # parsed files, by the hash under which resolved specs name them
    Verifier = Callable[[Record], "Check"]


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
        """Whether `value` is a user's choice, and not what stands there when they make none."""
        return value is not False and value not in (None, (), [], self.default)


DOWNLOAD = Option("download", "--download", "Fetch hub models that are not on this machine.", bool)
AGAINST = Option("against", "--against", "The spec key to compare groups along.", str, "KEY")


class Comparison(NamedTuple):
    """A standing question of `tracker compare`, which is also a section of the report.

    `answer` and `draw` are the import paths of functions that take the database and an `Ask`.
    """

    name: str
    title: str
    help: str
    answer: str
    draw: str
    tables: Sequence[str] = ()  # the names of its tables, if it has several
    options: Sequence[Option] = ()


class Overview(NamedTuple):
    """What some runs studied, in a sentence or two, and the comparisons that tell most,
    best first.
    """

    studied: str
    comparisons: Sequence[str]


class Export(NamedTuple):
    """Rows of one run that `tracker show` gives in place of its summary, if `option` is set.

    `write` is the import path of a function of the database, the run, the output and `settings`.
    """

    option: Option
    write: str
    settings: Sequence[Option] = ()


class Check(NamedTuple):
    """How a stored run was verified, and the first difference found, if any."""

    how: str
    difference: str | None
    skipped: bool = False  # nothing could be checked, and `how` says why


class Resolver(ABC):
    """Turns the points of one spec's grid into jobs. It reads each file once, into `inputs`."""

    slowest: Sequence[str] = ()  # keys that vary slowest, so that neighbours can share their work
    whole: Sequence[str] = ()  # dotted keys whose one value is a list or a table
    allow_code = False  # whether the user lets Python source that the spec itself holds be run
    takes_every_core = False  # set it if a job does, so that workers start only when asked for

    def __init__(self, folder: Path, address: Address) -> None:
        """Paths are relative to `folder`. The history at `address` may be read, and not written."""
        self.folder, self.address = folder, address
        self.inputs: dict[str, Any] = {}

    @abstractmethod
    def resolve(self, point: Row) -> Job:
        """Check one point, and make its job. Bad input raises an InputError."""

    def grids(self, grid: Row) -> list[Row]:
        """The grids that one part of a spec stands for, if the kind has shorthands such
        as globs.
        """
        return [grid]

    def order(self, keys: Iterable[str]) -> list[str]:
        """A spec's top-level keys, from the one that is to vary slowest to the fastest."""
        return sorted(keys, key=lambda key: key not in self.slowest)

    def whole_keys(self, grid: Row) -> Collection[str]:
        """`whole`, for a resolver in which those keys depend on the rest of the spec."""
        return self.whole

    def warnings(self) -> Iterable[str]:
        """Warn of whatever was given and had no effect. It is called after the last point."""
        return ()


class Kind(ABC):
    """One kind of run: how it is planned, computed, stored, shown and checked."""

    name: str
    result_version = 1  # raised when a correction changes results, so that old runs are not reused
    # True: its jobs are shared out among worker processes. False: they are computed one by one in
    # the launching process, with a `Context` that keeps unfinished work.
    in_workers = True

    dated_at_start = False  # whether a run's `created_at` is when it began, and not when it ended
    implied_by: Sequence[str] = ()  # keys that say, as its name does, that a spec is of this kind
    table_keys: Sequence[str] = ()  # dotted keys of its specs that take a DataFrame
    # For `launch --from`: by each key that a user may set, the stored keys that depend on it.
    # A star stands for any one name, which is the same on both sides.
    dependent_keys: Mapping[str, Sequence[str]] = {}

    example: str | None = None  # a bundled spec to suggest
    views: Path | None = None  # the file that documents its views
    comparisons: Sequence[Comparison] = ()
    exports: Sequence[Export] = ()
    commands: Sequence[str] = ()  # the import paths of click commands of its own
    verify_options: Sequence[Option] = ()
    sections: Sequence[str] = ()  # its summaries' sections, which `show` in JSON always lists
    listed: Sequence[str] = ()  # columns of `run_details` for the table of `tracker runs`
    launch_columns: Sequence[str] = ()  # the columns of its `outcomes`
    launch_shows: Sequence[str] = ()  # those of them that fit on a terminal
    library: str | None = None  # the name under which a merge reports `merge_library`'s count
    report_tables: Mapping[str, str] = {}  # queries by title; {where} stands for the filters

    # Planning and computing

    @abstractmethod
    def resolver(self, folder: Path, address: Address) -> Resolver:
        """Make the resolver that turns the points of one spec into jobs."""

    @abstractmethod
    def computer(self, inputs: Inputs) -> Computer:
        """Make the function that computes jobs.

        It may keep work from one job for the next. It gets no database.
        """

    def lacks(self, spec: Row) -> str | None:
        """Why this resolved spec cannot be computed here, as when a plug-in is not installed."""
        return None

    def code_in(self, spec: Row) -> str | None:
        """The name of any user's code that computing this resolved spec would run."""
        return None

    def preview(self, plan: Plan) -> Iterable[str]:
        """What a dry run should say of the missing runs, beside their time and size."""
        return ()

    def launch_warnings(self, connection: sa.Connection, plan: Plan) -> Iterable[str]:
        """What the user should know about this plan, given the history."""
        return ()

    def outdated_runs(self, connection: sa.Connection, plan: Plan) -> Iterable[int]:
        """The keys of the runs in the plan's experiment whose input has changed since.

        They were computed from an input with the same name as one of this plan's, and with other
        content. It is called once the plan's runs are stored, and those take their place.
        """
        return ()

    def not_applied(self, connection: sa.Connection, reused: Found) -> Iterable[str]:
        """What these jobs ask for that is no part of their identity, and that their stored runs
        lack.

        Labels are the usual case, since a run keeps those that it was first given.
        """
        return ()

    # Storing

    def tables(self) -> Sequence[sa.Table]:
        """Its own tables of results, declared with `part_of_run` and made by a migration."""
        return ()

    def input_ids(self, record: Record) -> Iterable[str]:
        """The inputs that must be stored with a run, so that it needs no file again."""
        return ()

    def has_input(self, connection: sa.Connection, input_id: str) -> bool:
        """Whether this input is stored already. Only a kind with `input_ids` needs this."""
        raise NotImplementedError

    def save_input(self, connection: sa.Connection, content: Any, record: Record) -> None:
        """Store an input, given its parsed content and the first run that needs it."""
        raise NotImplementedError

    def load_input(self, connection: sa.Connection, input_id: str) -> Any:
        """Read back an input that `save_input` stored, for verifying or merging."""
        raise NotImplementedError

    def complete(self, db: Database) -> None:
        """Compute the columns that a migration has added to stored runs.

        It follows each upgrade.
        """
        return

    # Showing

    def written_spec(self, record: Record) -> Row:
        """A spec that launches as this run, with the labels that its resolved spec lacks."""
        return record.spec

    def params(self, spec: Row) -> Row:
        """A resolved spec as flat parameters, for MLflow."""
        return flat_params(spec)

    def summarize(self, connection: sa.Connection, record: Record) -> Summary:
        """Describe a finished run for `launch`, `show`, `diff` and MLflow.

        The record has its curves only when they are wanted.
        """
        from tracker.store.plain_results import plain_summary

        return plain_summary(connection, record)

    def overview(self, db: Database, filters: Filters, n_runs: int) -> Overview:
        """For the opening of a report on so many of its runs: what they studied."""
        names = [each.name for each in self.comparisons] or ["results"]
        return Overview(f"There are {n_runs:,} runs of the kind {self.name}.", names)

    def notices(self, db: Database) -> Iterable[str]:
        """What `tracker runs` should tell the user beside its list."""
        return ()

    def outcomes(self, connection: sa.Connection, keys: Sequence[int]) -> dict[int, Row] | None:
        """The `finding` and `launch_columns` of finished runs, by key.

        This is a shortcut for large sweeps. With None, each run is summarized instead.
        """
        return None

    def columns_to_show(self, rows: Sequence[Row]) -> Sequence[str]:
        """The `launch_columns` for a terminal, given a launch's first rows."""
        return self.launch_shows

    def tally(self) -> Tally:
        """Make the counter that sums up the findings of one launch."""
        from tracker.core.summary import Tally

        return Tally()

    # Merging and verifying

    def rows_in(self, spec: Row) -> int:
        """About how many rows a run has, which sizes the transactions of a merge."""
        return 20_000

    def merge_library(
        self, source: sa.Connection, target: sa.Connection, runs: Any, dry_run: bool
    ) -> int:
        """Copy what users add apart from runs, and count what was new.

        `runs` is a query for the keys of the runs being merged, or None for the whole history.
        """
        return 0

    def tolerance(self) -> Tolerance:
        """How far two computations from the same inputs may lie apart."""
        from tracker.core.agreement import Tolerance

        return Tolerance()

    def disagreement(self, first: Record, second: Record) -> str | None:
        """The first difference that matters between two people's runs of one identity."""
        from tracker.core.agreement import between

        return between(first, second, self.tolerance())

    def verifier(self, inputs: Inputs, options: Row) -> Verifier:
        """A function that checks a stored run. `options` has the values of `verify_options`."""
        from tracker.core.agreement import recomputed

        computer, tolerance = self.computer(inputs), self.tolerance()
        return lambda record: Check(
            "computed again", recomputed(computer, record.job(), record, tolerance)
        )


class Uncomputable(Kind):
    """A kind whose runs are stored, shown and merged, and cannot be computed here."""

    reason: str

    def resolver(self, folder: Path, address: Address) -> Resolver:
        raise InputError(f"a run of the kind {self.name} cannot be launched: {self.reason}")

    def computer(self, inputs: Inputs) -> Computer:
        raise InputError(f"a run of the kind {self.name} cannot be computed: {self.reason}")

    def lacks(self, spec: Row) -> str | None:
        return self.reason


class Absent(Uncomputable):
    """Stands in for the kind of a stored run whose plug-in is not installed."""

    def __init__(self, name: str) -> None:
        self.name, self.reason = name, f"the plug-in for kind = {name!r} is not installed"


def flat_params(spec: Row, short: str = "", table: str = "") -> Row:
    """Flatten a nested spec into one level of parameters.

    A key inside a table becomes TABLE_KEY. In the table named by `short`, every key but `type`
    keeps its own name. Values of None are left out.
    """
    flat: Row = {}
    for key, value in spec.items():
        if isinstance(value, dict):
            flat |= flat_params(value, short, key if table in ("", short) else f"{table}_{key}")
        elif value is not None:
            flat[key if not table or (table == short and key != "type") else f"{table}_{key}"] = (
                value
            )
    return flat
