"""Backfilling the groups' gains and the sample check of an earlier release's landscape runs."""

from typing import Any

import sqlalchemy as sa

from tracker.core.messages import say
from tracker.core.progress import progress
from tracker.core.rows import Row
from tracker.core.text import count, stored_json
from tracker.errors import InputError
from tracker.kinds.landscape.compute.computer import LandscapeComputer
from tracker.kinds.landscape.compute.paper_engine import group_results, to_params
from tracker.kinds.landscape.compute.rows import group_columns
from tracker.kinds.landscape.compute.table_analysis import sample_check
from tracker.kinds.landscape.spec.resolved import ResolvedLandscape
from tracker.kinds.landscape.store.datasets import load_samples
from tracker.kinds.landscape.store.group_schema import group_result
from tracker.kinds.landscape.store.schema import gain_interval, landscape_run, trace
from tracker.store import bulk, runs
from tracker.store.database import Database
from tracker.store.schema import run, run_result

Changes = dict[sa.Table, list[Row]]


def complete(db: Database) -> None:
    """Complete each run whose `sample` is NULL.

    No stored value changes, and no verdict is added.
    """
    unfilled = sa.select(landscape_run.c.run_key).where(landscape_run.c.sample.is_(None))
    with db.reading() as connection:
        keys = connection.scalars(unfilled.order_by("landscape_id", "run_key")).all()
    if not keys:
        return
    say(f"Adding each group's gain and the sample check to {count(len(keys), 'stored run')}.")
    tables: dict[str, Any] = {}
    computer = LandscapeComputer(tables)
    with progress("Completing", len(keys)) as advance:
        for batch in bulk.batches(keys, 200):
            changes: Changes = {
                landscape_run: [],
                group_result: [],
                gain_interval: [],
                run_result: [],
            }
            for row, ends in _read(db, batch):
                if row["dataset_id"] and row["dataset_id"] not in tables:
                    tables.clear()
                    with db.reading() as connection:
                        tables[row["dataset_id"]] = load_samples(connection, row["dataset_id"])
                _compute(computer, row, ends, changes)
                advance(1)
            with db.writing() as connection:  # someone else may have completed some meanwhile
                still = {
                    key
                    for (key,) in runs.among(connection, unfilled, landscape_run.c.run_key, batch)
                }
                _write(
                    connection,
                    {t: [r for r in rows if r["of_run"] in still] for t, rows in changes.items()},
                )


def _read(db: Database, keys: list[int]) -> list[tuple[Row, list[Row]]]:
    """Each run's row with its spec, and the first and last rows of its trace."""
    heads = sa.select(landscape_run, sa.cast(run.c.spec, sa.Text).label("spec")).join(run)
    last = sa.select(trace).join(
        landscape_run,
        (landscape_run.c.run_key == trace.c.run_key) & (trace.c.t == landscape_run.c.steps),
    )
    ends: dict[int, list[Row]] = {}
    with db.reading() as connection:
        for query in sa.select(trace).filter_by(t=0), last:
            for row in runs.among(connection, query, trace.c.run_key, keys):
                ends.setdefault(row.run_key, []).append(row._asdict())
        rows = runs.among(connection, heads.order_by("landscape_id"), landscape_run.c.run_key, keys)
    return [(row._asdict(), ends.get(row.run_key, [])) for row in rows]


def _compute(computer: LandscapeComputer, row: Row, ends: list[Row], changes: Changes) -> None:
    spec, own = (
        ResolvedLandscape.model_validate(stored_json(row["spec"])),
        {"of_run": row["run_key"]},
    )
    try:
        inputs = computer.inputs(spec)
    except InputError:  # its plug-in is not installed, so it waits for a later upgrade
        return
    columns = dict.fromkeys(("effective_rows", "horizon", "stability", "rows_needed"))
    if ends:
        means = computer.engines.paper.study.limit_means(to_params(spec, inputs))
        limit = row["a_limit"], row["b_limit"]
        for n, group in enumerate(
            group_results(spec.temperature, ends[0], ends[-1], limit, means), 1
        ):
            changes[group_result].append(own | {"place": n} | group_columns(group, not spec.k))
    if ends and inputs.is_sample:
        check = sample_check(computer.engines, spec, inputs).rows
        (columns,) = check[landscape_run.name]
        for table in gain_interval, run_result:
            changes[table] += [own | each for each in check[table.name]]
    changes[landscape_run].append(own | columns | {"sample": inputs.is_sample})


def _write(connection: sa.Connection, changes: Changes) -> None:
    key = sa.bindparam("of_run", type_=sa.Integer)
    statements: dict[sa.Table, Any] = {
        landscape_run: landscape_run.update().filter_by(run_key=key),
        group_result: group_result.update().filter_by(run_key=key, position=sa.bindparam("place")),
        gain_interval: gain_interval.insert().values(run_key=key),
        run_result: run_result.insert().values(run_key=key),
    }
    for table, rows in changes.items():
        if rows:
            connection.execute(statements[table], rows)
