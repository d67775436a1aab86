"""Selecting the runs that a command changes, by their ids or by filters."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker.analysis.filters import Filters
from tracker.core.rows import Rows
from tracker.errors import InputError
from tracker.store import child_runs, runs
from tracker.store.database import Database
from tracker.store.readonly import fetch
from tracker.store.schema import MEMBER, experiment, membership, run


class SelectedRun(NamedTuple):
    """One selected run, with the names of its experiments."""

    key: int
    run_id: str
    name: str
    void: bool
    experiments: list[str]


def select(db: Database, ids: Sequence[str] | None, filters: Filters) -> list[SelectedRun]:
    """Select the named runs, or else all that pass the filters, in the order of their keys."""
    if ids and filters.conditions():
        raise InputError("name some runs, or choose them with filters; not both")
    if ids is None and not filters.conditions():
        raise InputError(
            "name at least one run, or choose runs with a filter such as --experiment. "
            "`tracker runs` lists them"
        )
    passing = (
        () if ids is not None else fetch(db, f"SELECT run_id FROM runs {filters.clause()}").rows
    )
    with db.reading() as connection:
        wanted = {runs.find_run(connection, prefix)[1] for prefix in ids or ()}
        wanted.update(run_id for (run_id,) in passing)
        return describe_runs(connection, run.c.run_id, wanted)


def with_child_runs(
    db: Database, chosen: list[SelectedRun], staying: Any = None
) -> list[SelectedRun]:
    """Add their child runs to the chosen runs.

    `staying` is a query for other runs, whose children are left out. With it, a child is also left
    out if it is in an experiment that none of the chosen runs is in, since someone launched it
    there separately.
    """
    keys = [each.key for each in chosen]
    with db.reading() as connection:
        more = (
            child_runs.of(connection, keys)
            if staying is None
            else child_runs.unshared(connection, keys, staying)
        )
        found = describe_runs(connection, run.c.run_key, set(more) - set(keys))
    theirs = {name for each in chosen for name in each.experiments}
    return chosen + [each for each in found if staying is None or theirs >= {*each.experiments}]


def describe_runs(
    connection: sa.Connection, column: Any, values: Iterable[Any]
) -> list[SelectedRun]:
    """The runs whose `column` has one of these values."""
    query = sa.select(*run.c["run_key", "run_id", "name", "void"])
    found = sorted(runs.among(connection, query, column, values))
    joined = sa.select(membership.c.run_key, experiment.c.name).join(experiment).where(MEMBER)
    names = runs.grouped(connection, joined, (row.run_key for row in found))
    return [SelectedRun._make((*row, sorted(names.get(row.run_key, ())))) for row in found]


def as_rows(chosen: Sequence[SelectedRun]) -> Rows:
    """The table that a dry run shows."""
    rows = [(each.run_id, each.name, ", ".join(each.experiments) or None) for each in chosen]
    return Rows(["run_id", "name", "experiments"], rows)
