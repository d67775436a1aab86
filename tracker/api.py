"""The history as a Python object, for notebooks and scripts."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tracker import launch as launching
from tracker.engine.errors import InputError
from tracker.plan import Spec, make_plan
from tracker.queries import launched, one_run
from tracker.rows import Rows
from tracker.schema.views import views
from tracker.store import readonly, urls
from tracker.store.database import Database
from tracker.store.migrate import open_database
from tracker.text import suggest

if TYPE_CHECKING:
    import pandas as pd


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
    """Each view is an attribute that gives a DataFrame: `tracker.open().landscape_runs`.

    No connection is held between calls, and nothing is created until something is written.
    """

    def __init__(self, url: urls.Address = None) -> None:
        self._url = urls.resolve(url)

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
        set: Mapping[str, Any] | None = None,
        tags: Mapping[str, str] | None = None,
        note: str | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        mlflow: str = "auto",
    ) -> Launch:
        """Run a spec: a file's path, a bundled example's name or a dict. `set` has dotted keys."""
        options = launching.Options(tags or {}, note, workers, scheduler, mlflow)
        plan = make_plan(spec, set)
        with self._open(write=True) as db:
            outcome = launching.execute(db, plan, options)
            launching.mirror(db, plan, outcome, mlflow)
            tally = launched.Tally()
            rows = [tally.add(row) for row in launched.launched_rows(db, outcome.keys)]
        counts = outcome.computed, outcome.reused, outcome.failed
        return Launch(plan.experiment, *counts, list(tally.sentences()), Rows.of(rows).frame())

    def sql(self, query: str) -> "pd.DataFrame":
        """One read-only statement."""
        with self._open() as db, readonly.stream(db, query) as rows:
            return rows.frame()

    def view(self, name: str) -> "pd.DataFrame":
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
            found = one_run.one_run(db, run)
        return found.run | found.sections

    def distribution(self, run: str, step: int | None = None) -> "pd.DataFrame":
        """Each atom's mass and density after `step` updates; by default, after the run's last."""
        from tracker.landscapes.distribution import distribution

        with self._open() as db:
            return distribution(db, run, step).frame()

    def sync(self, curves: bool = False) -> int:
        """Bring MLflow up to date. Returns how many runs were written."""
        from tracker.mirror.sync import sync

        with self._open() as db:
            return sync(db, curves=curves)

    @contextmanager
    def _open(self, write: bool = False) -> Iterator[Database]:
        with open_database(self._url, write, may_be_absent=True) as db:
            yield db
