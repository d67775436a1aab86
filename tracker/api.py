"""The history as a Python object, for notebooks and scripts."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from tracker.analysis import in_progress, launch_table, one_run, pictures
from tracker.analysis.answer import ComparisonRequest, answer_to, unsupported_options
from tracker.analysis.audience import Note
from tracker.analysis.difference import difference
from tracker.analysis.filters import Filters
from tracker.core.address import Address, resolve_address
from tracker.core.arguments import LaunchOptions, check_count, check_keywords, option_values
from tracker.core.catalog import KINDS, comparison_options, verify_options
from tracker.core.messages import say, warn
from tracker.core.plan import Plan
from tracker.core.registry import warn_once
from tracker.core.rows import Row, Rows
from tracker.core.text import suggest
from tracker.errors import InputError
from tracker.execution import launch as launching
from tracker.history import annotate, edit_experiments, merge, rerun, verify, voiding
from tracker.mirror import sync as mirroring
from tracker.specs.plan import Spec, make_plan
from tracker.store import readonly
from tracker.store import runs as stored
from tracker.store.database import Database
from tracker.store.migrate import open_database
from tracker.store.views import views

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from tracker.kinds.external.recording import Recording

Runs = str | Iterable[str]  # one name or id, or several


@dataclass(frozen=True)
class Launch:
    """What a launch did. `runs` has a row for each point of the grid, in its order."""

    experiment: str
    computed: int
    reused: int
    failed: int
    findings: list[str]
    runs: "pd.DataFrame" = field(repr=False)

    @property
    def run_ids(self) -> list[str]:
        return list(self.runs["run_id"])


class Tracker:
    """The history of runs in one database, with a method for most commands.

    Each view is an attribute that gives a DataFrame: `tracker.open().landscape_runs`.

    An empty list of runs or of experiments selects nothing. No connection is held between calls,
    and nothing is created until something is written.
    """

    def __init__(self, url: Address = None) -> None:
        self._url = resolve_address(url)

    def __repr__(self) -> str:
        return f"<Tracker {Database(self._url).name}>"

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, *exception: object) -> None:
        """There is nothing to close."""

    def launch(
        self,
        spec: Spec = None,
        *,
        from_run: str | None = None,
        set: Mapping[str, Any] | None = None,
        tags: Mapping[str, str] | None = None,
        note: str | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        mlflow: str = "auto",
        allow_code: bool = False,
    ) -> Launch:
        """Run a spec, and compute only the runs that are not stored.

        `spec` is a file's path, a bundled example's name or a dict. In its place, `from_run` takes
        the spec of a stored run. A spec that holds Python source needs `allow_code`. `set`
        overrides dotted keys, as in `{"landscape.d": 3}`.
        """
        options = LaunchOptions(tags or {}, note, workers, scheduler, mlflow)
        if from_run is None:
            return self._run([make_plan(spec, set, self._url, allow_code=allow_code)], options)
        if spec is not None:
            raise InputError("give a spec or from_run, not both")
        return self._run([rerun.plan_from(self._url, from_run, set, allow_code)], options)

    def record(
        self,
        experiment: str,
        params: Any = None,
        *,
        name: str | None = None,
        tags: Mapping[str, str] | None = None,
        note: str | None = None,
        mlflow: str = "auto",
        resume: str | None = None,
        resume_step: int | None = None,
        all_ranks: bool = False,
    ) -> "Recording":
        """Start recording a run that your own code computes. Use it in a `with` block.

        `params` is a dict or a configuration object, such as a dataclass or argparse's namespace.
        Secrets in it are masked. The run's `name` defaults to its parameters. Its git commit is
        that of the repository around the calling script.

        `resume` takes the id of an earlier recording, whose points this one continues. Those after
        `resume_step` are dropped. Of a distributed job's processes only the first records, unless
        `all_ranks` is set.
        """
        options = LaunchOptions(tags or {}, note, mlflow=mlflow)
        script = Path(inspect.stack(0)[1].frame.f_globals.get("__file__") or "").absolute()
        script_or_none = script if script.is_file() else None
        from tracker.kinds.external.recording import Recording
        from tracker.kinds.external.resuming import Resume

        earlier = Resume.checked(resume, resume_step)
        return Recording(
            self._url,
            experiment,
            params,
            name,
            options,
            script_or_none,
            earlier=earlier,
            all_ranks=all_ranks,
        )

    def import_logs(
        self,
        *paths: str | PathLike[str],
        experiment: str | None = None,
        params: Any = None,
        only: str | None = None,
        tags: Mapping[str, str] | None = None,
        note: str | None = None,
        mlflow: str = "auto",
    ) -> "pd.DataFrame":
        """Import the logs of trainings and evaluations from files or folders, as `tracker import`.

        `params` gives every run parameters that its log lacks, such as its seed. It returns a row
        for each log, with its run and its `outcome`, which is "refused" for a damaged file.
        """
        from tracker.kinds.external.logs.importing import import_logs

        options = LaunchOptions(tags or {}, note, mlflow=mlflow)
        return import_logs(self._url, paths, experiment, params, only, options).table().frame()

    def recover(self, *, mlflow: str = "auto") -> list[str]:
        """Store what killed programs had recorded, as failed runs. Returns their ids."""
        from tracker.execution.recover import recover

        with self._open() as db:
            return recover(db, mlflow)

    def files(self, run: str) -> dict[str, bytes]:
        """Return the content of each file that is attached to a run, by its name."""
        with self._open() as db, db.reading() as connection:
            return stored.files_of(connection, stored.find_run(connection, run)[0])

    def add_instrument(
        self, name: str | PathLike[str] | Mapping[str, Any], origin: str | None = None
    ) -> list[str]:
        """Store an instrument, and return each NAME@VERSION.

        `name` is a file's path, a published instrument to download, or a dict with a file's keys,
        whose `items` may be a DataFrame.
        """
        from tracker.kinds.instrument import library

        added = library.add(name if isinstance(name, Mapping) else str(name), origin, self._url)
        return [f"{each.name}@{version}" for each, version, _ in added]

    def rescore(
        self,
        run: str,
        instrument: str | None = None,
        *,
        set: Mapping[str, Any] | None = None,
        mlflow: str = "auto",
    ) -> Launch:
        """Score a run's readings under a newer version of its instrument, or other thresholds."""
        from tracker.kinds.instrument import rescoring

        options = LaunchOptions({}, mlflow=mlflow)
        with self._open() as db:
            plans = rescoring.plan(db, run, instrument, set or {})
        return self._run(plans, options)

    def _run(self, plans: Sequence[Plan], options: LaunchOptions) -> Launch:
        with self._open(write=True) as db:
            outcomes = [launching.execute(db, plan, options) for plan in plans]
            for plan, outcome in zip(plans, outcomes, strict=True):
                launching.mirror(db, plan, outcome, options.mlflow)
            plan, outcome = launching.together(plans, outcomes)
            headlines = KINDS[plan.kind].headlines()
            rows = list(launch_table.launched_rows(db, headlines, outcome.keys))
        counts = outcome.computed, outcome.reused, outcome.failed
        return Launch(plan.experiment, *counts, list(headlines.sentences()), Rows.of(rows).frame())

    def sql(self, query: str, params: Mapping[str, Any] | None = None) -> "pd.DataFrame":
        """Run one read-only SQL statement, and return its rows.

        `:name` in the query takes its value from the dict `params`. A list fills `IN :name`.
        """
        with self._open() as db:
            found = readonly.fetch(db, query, {} if params is None else params).frame()
            if found.empty and (hint := in_progress.missing_from(db, query)):
                warn_once(hint)  # a notebook may ask in a loop
            return found

    def view(self, name: str) -> "pd.DataFrame":
        """Return every row of one of the views that `tracker schema` lists."""
        if name not in views():
            raise InputError(f"there is no view {name!r}. {suggest(name, views())}")
        return self.sql(f"SELECT * FROM {name}")

    def __getattr__(self, name: str) -> "pd.DataFrame":
        if name not in views():
            raise AttributeError(f"no method or view {name!r}. {suggest(name, views())}")
        return self.view(name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *views()]

    def show(self, run: str) -> dict[str, Any]:
        """One run with its audit, claims and provenance, as `tracker show --format json` has it."""
        with self._open() as db:
            return one_run.one_run(db, run).as_row()

    def distribution(self, run: str, step: int | None = None) -> "pd.DataFrame":
        """Each atom's mass and density after `step` updates; by default, after the run's last."""
        from tracker.kinds.landscape.compute.distribution import distribution

        with self._open() as db:
            return distribution(db, run, step).frame()

    def diff(self, first: str, second: str) -> "pd.DataFrame":
        """Return a row for each value that differs between two runs."""
        with self._open() as db:
            return difference(db, first, second)[1].frame()

    def compare(self, question: str, table: str | None = None, **choice: Any) -> "pd.DataFrame":
        """Return one table of `tracker compare`, by default its first.

        The keywords are `experiment`, `tags`, `user`, `since`, `until` and `where`, and for
        some comparisons `against`, `step`, `baseline`, `pool` and `measure`.
        """
        with self._open() as db:
            answer = answer_to(db, question, request := _request(db, question, **choice))
            found = answer.table(table).fetch(db).frame()
            in_progress.say_left_out(db, request.filters, "compared")
            for each in answer.findings() if found.empty else ():
                if isinstance(each, Note):  # on what was left out, and where to find it
                    say(each)
            return found

    @overload
    def plot(self, question: str, path: None = None, **choice: Any) -> "list[Figure]": ...

    @overload
    def plot(self, question: str, path: str | PathLike[str], **choice: Any) -> list[Path]: ...

    def plot(
        self,
        question: str,
        path: str | PathLike[str] | None = None,
        *,
        size: pictures.Size = None,
        title: str | None = None,
        **choice: Any,
    ) -> list[Any]:
        """Draw a comparison, and return a list of matplotlib figures.

        With a `path` that ends in .png, .svg or .pdf, it saves them and returns the files. `size`
        is the width and height in inches, and `title` replaces the title. The other keywords are
        those of `compare`.
        """
        with self._open() as db:
            answer = answer_to(db, question, _request(db, question, **choice))
            if path is not None:
                return pictures.save(answer, Path(path), size, title)
            return pictures.Figures(f for _, f in pictures.figures(answer, size, title=title))

    def report(self, path: str | PathLike[str] = "report.html", **choice: Any) -> Path | None:
        """Write the HTML report and return its path, or None if there are no runs to report on."""
        from tracker.analysis.report import write_report

        with self._open() as db:
            return (
                Path(path) if write_report(db, _request(db, None, **choice), Path(path)) else None
            )

    def bundle(
        self,
        experiment: str,
        folder: str | PathLike[str] = "bundle",
        *,
        anonymous: bool = False,
        hide: Runs = (),
        keep: Runs = (),
    ) -> list[str]:
        """Pack an experiment for a reviewer, and return sentences on what the folder holds.

        With `anonymous`, users, hosts, paths and repositories are left out, and so are the words
        in `hide`. `keep` has names that may stay where they are part of the study's data.
        """
        from tracker.history.bundle import write_bundle

        words = _as_list(hide), _as_list(keep)
        return write_bundle(self._url, experiment, Path(folder), anonymous, *words)

    def tag(self, runs: Runs, tags: Mapping[str, str | None], *, mlflow: str = "auto") -> int:
        """Set tags on runs, and return how many changed. A value of None removes the tag."""
        with self._open() as db:
            return annotate.tag(db, _as_list(runs), tags, mlflow)

    def note(self, runs: Runs, text: str, *, mlflow: str = "auto") -> int:
        """Add a note to runs, and return how many did not have it yet."""
        with self._open() as db:
            return annotate.note(db, _as_list(runs), text, mlflow)

    def void(
        self,
        runs: Runs | None = None,
        reason: str | None = None,
        *,
        dry_run: bool = False,
        mlflow: str = "auto",
        **filters: Any,
    ) -> int:
        """Withdraw runs from all comparisons, and return how many were not void yet.

        Name the runs, or choose them with the filters of `compare`. A dry run changes nothing.
        """
        return self._set_void(True, runs, reason, dry_run, mlflow, filters)

    def unvoid(
        self,
        runs: Runs | None = None,
        reason: str | None = None,
        *,
        dry_run: bool = False,
        mlflow: str = "auto",
        **filters: Any,
    ) -> int:
        """Undo `void`, and return how many runs came back."""
        return self._set_void(False, runs, reason, dry_run, mlflow, filters)

    def _set_void(
        self,
        void: bool,
        runs: Runs | None,
        reason: str | None,
        dry_run: bool,
        mlflow: str,
        choice: Row,
    ) -> int:
        with self._open() as db:
            ids, filters = _as_optional_list(runs), _filters(db, **choice)
            return len(voiding.set_void(db, void, ids, filters, reason, dry_run, mlflow))

    def experiments(self) -> "pd.DataFrame":
        """List the experiments, each with the number of its runs and of those that it shares."""
        with self._open() as db:
            return edit_experiments.listing(db).frame()

    def rename_experiment(
        self, old: str, new: str, *, combine: bool = False, mlflow: str = "auto"
    ) -> int:
        """Rename an experiment, and return how many runs it has.

        With `combine`, `new` may exist.
        """
        with self._open() as db:
            return edit_experiments.rename(db, old, new, combine, mlflow)

    def remove_experiment(
        self,
        name: str,
        runs: Runs | None = None,
        *,
        dry_run: bool = False,
        mlflow: str = "auto",
        **filters: Any,
    ) -> int:
        """Take runs out of an experiment, by default all of them, and return how many.

        Nothing is voided or deleted.
        """
        with self._open() as db:
            ids, chosen = _as_optional_list(runs), _filters(db, **filters)
            return len(edit_experiments.remove(db, name, ids, chosen, dry_run, mlflow))

    def add_to_experiment(
        self, name: str, runs: Runs | None = None, *, mlflow: str = "auto", **filters: Any
    ) -> int:
        """Put stored runs into an experiment, and return how many it did not hold yet."""
        with self._open() as db:
            return edit_experiments.add(
                db, name, _as_optional_list(runs), _filters(db, **filters), mlflow
            )

    def verify(
        self,
        runs: Runs | None = None,
        *,
        sample: int | None = None,
        mlflow: str = "auto",
        **models: Any,
    ) -> "pd.DataFrame":
        """Compute stored runs again, and compare.

        Without `runs`, it verifies every live run, or a `sample` of them. Keywords: `items`,
        `folders`, `download`, `api_key_env`, `base_url` and `allow_code`, as on the command line.
        """
        ids = _as_optional_list(runs)
        check_count("sample", sample)
        option_values(verify_options(), models)
        with self._open() as db:
            keys = verify.choose(db, ids, ids is None, sample, Filters())
            found = list(verify.verify(db, keys, models, mlflow))
        return Rows(verify.Verified._fields, found).frame()

    def push(
        self, url: Address, experiment: Runs | None = None, dry_run: bool = False
    ) -> dict[str, int]:
        """Copy this history into another database. Returns the counts of what was new there."""
        return self._merge(url, True, experiment, dry_run)

    def pull(
        self, url: Address, experiment: Runs | None = None, dry_run: bool = False
    ) -> dict[str, int]:
        """Copy another database's history into this one. Returns the counts of what was new."""
        return self._merge(url, False, experiment, dry_run)

    def _merge(
        self, url: Address, push: bool, experiment: Runs | None, dry_run: bool
    ) -> dict[str, int]:
        done = merge.transfer(self._url, url, push, _as_optional_list(experiment), dry_run)
        return {key: done.counts[key] for key in merge.counted()}

    def sync(self, curves: bool = False) -> int:
        """Bring MLflow up to date. Returns how many runs were written."""
        with self._open() as db:
            return mirroring.sync(db, curves=curves)

    @contextmanager
    def _open(self, write: bool = False) -> Iterator[Database]:
        with open_database(self._url, write, may_be_absent=True) as db:
            yield db


def _as_list(given: Runs) -> list[str]:
    found = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(each, str) for each in found):
        raise InputError(f"expected a name or id as text, or a list of them, not {given!r:.80}")
    return found


def _as_optional_list(given: Runs | None) -> list[str] | None:
    """None makes no choice, whereas an empty list chooses nothing."""
    return None if given is None else _as_list(given)


def _request(db: Database, question: str | None, **choice: Any) -> ComparisonRequest:
    """Split a comparison's keywords into filters and options. `question` is None for a report."""
    check_keywords(choice, ["experiment", *Filters.KEYWORDS, *comparison_options()])
    given = {name: choice.pop(name) for name in comparison_options() if name in choice}
    for option in unsupported_options(question, given) if question else ():
        warn(f"{option.name} has no effect on the comparison {question}.")
    return ComparisonRequest(_filters(db, **choice), given)


def _filters(db: Database, experiment: Runs | None = None, **choice: Any) -> Filters:
    check_keywords(choice, ["experiment", *Filters.KEYWORDS])
    if not isinstance(choice.get("tags", {}), Mapping):
        raise InputError('tags must be a dict, such as {"paper": "draft"}')
    filters = Filters(_as_optional_list(experiment), **choice)
    filters.check(db)
    return filters
