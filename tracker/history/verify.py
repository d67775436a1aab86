"""Computing stored runs again from the database alone, and recording who confirmed what."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker.analysis.filters import Filters
from tracker.core.arguments import check_mlflow, option_values
from tracker.core.catalog import KINDS, kind_of, verify_options
from tracker.core.checker import Check
from tracker.core.jobs import Record
from tracker.core.progress import progress
from tracker.core.rows import Row
from tracker.errors import InputError
from tracker.mirror import sync
from tracker.store import annotations, bulk, runs
from tracker.store.database import Database
from tracker.store.readonly import fetch
from tracker.store.schema import run
from tracker.version import __version__


class Verified(NamedTuple):
    """The outcome of verifying one run. `result` is "confirmed", "differs" or "skipped"."""

    run_id: str
    name: str
    result: str
    how: str
    difference: str | None = None


def choose(
    db: Database, ids: Sequence[str] | None, every: bool, sample: int | None, filters: Filters
) -> list[int]:
    """Return the keys of the runs to verify.

    They are the named runs, or else the live runs that pass the filters, or a random sample of
    those.
    """
    if (ids is not None) == bool(every or sample or filters.conditions()):
        raise InputError(
            "name some runs, or choose them with --all, --sample N or filters; not both"
        )
    live = filters.clause("status = 'finished' AND NOT void AND NOT conflict")
    passing = fetch(db, f"SELECT run_id FROM runs {live}").rows if ids is None else ()
    chosen = [own for (own,) in passing]
    chosen = random.sample(chosen, min(sample, len(chosen))) if sample else chosen
    with db.reading() as connection:
        named = {runs.find_run(connection, prefix)[0] for prefix in ids or ()}
        found = runs.among(connection, sa.select(run.c.run_key), run.c.run_id, chosen)
    return sorted(named | {key for (key,) in found})


def verify(db: Database, keys: Sequence[int], given: Row, mlflow: str) -> Iterator[Verified]:
    """Check each run and record the outcome. `given` has values for some of the kinds' options."""
    check_mlflow(mlflow)
    verifiers = _Verifiers(db, option_values(verify_options(), given))
    with progress("Verifying", len(keys)) as advance:
        for batch in bulk.batches(keys, 50):
            found = {}
            for key in batch:
                with db.reading() as connection:
                    record = runs.read_runs(connection, [key])[key]
                found[key] = verifiers.check(record)
                advance(1)
            with db.writing() as connection:
                for key, (_, _, result, how, difference) in found.items():
                    if result != "skipped":
                        detail = f": {difference}" if difference else ""
                        text = f"{how}, with tracker {__version__}{detail}"
                        annotations.add(connection, [key], "verification", result, text)
            yield from found.values()
    if mlflow != "off":
        sync.refresh(db, keys)


class _Verifiers:
    """Verifies runs one at a time.

    It caches each kind's verifier, and the inputs of the last run, which the next often shares.
    """

    def __init__(self, db: Database, chosen: Row) -> None:
        self._db, self._chosen = db, chosen
        self._inputs: dict[str, Any] = {}
        self._verifiers: dict[str, Callable[[Record], Check]] = {}

    def check(self, record: Record) -> Verified:
        head, kind = record.run, kind_of(record.run["kind"])
        found = Verified(head["run_id"], head["name"], "skipped", "it did not finish")
        if not record.finished:
            return found
        # Damaged JSON is named here, and not taken for a result that differs.
        if reason := kind.unavailable_reason(record.spec):
            return found._replace(how=reason)
        if head["result_version"] > kind.result_version:
            return found._replace(how="a newer version computed it: upgrade the package")
        if head["result_version"] < kind.result_version and KINDS.stamp(kind.name):
            return found._replace(how="an older version of the plug-in computed it")
        if (needed := set(kind.inputs.ids(record))) - self._inputs.keys():
            self._inputs.clear()
            with self._db.reading() as connection:
                self._inputs |= {own: kind.inputs.load(connection, own) for own in needed}
        if kind.name not in self._verifiers:
            computer = kind.computer(self._inputs)
            self._verifiers[kind.name] = kind.checker.verifier(computer, self._inputs, self._chosen)
        how, difference, skipped = self._verifiers[kind.name](record)
        result = "skipped" if skipped else "differs" if difference else "confirmed"
        return found._replace(result=result, how=how, difference=difference)
