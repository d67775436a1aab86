"""Marking the runs of an earlier release whose findings are known to be wrong."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from tracker.core.messages import say
from tracker.core.rows import Row
from tracker.core.text import count, stored_json
from tracker.kinds.landscape.check.checker import basins_changed
from tracker.kinds.landscape.compute.computer import LandscapeComputer
from tracker.kinds.landscape.spec.atoms import UNEQUAL_SCALES
from tracker.kinds.landscape.spec.groups import resolved_names
from tracker.kinds.landscape.spec.resolved import ResolvedLandscape
from tracker.kinds.landscape.spec.table_type import FEWEST_IN_A_SAMPLE
from tracker.kinds.landscape.store.datasets import load_samples
from tracker.kinds.landscape.store.group_schema import group_result
from tracker.kinds.landscape.store.schema import landscape_run
from tracker.store import annotations
from tracker.store.database import Database
from tracker.store.schema import run, run_result

_ADVICE = "Launch its spec again for a corrected run."


def mark_outdated(db: Database) -> None:
    """Tag each such run with all that is wrong with it. Its rows stay as they are."""
    own, spec = landscape_run.c, sa.cast(run.c.spec, sa.Text)
    checked = sa.exists().where(run_result.c.run_key == own.run_key)  # by today's method
    query = sa.select(landscape_run, spec.label("spec"), checked.label("checked")).join(run)
    query = query.where(
        own.dataset_id.is_not(None) | spec.like('%"top"%'),
        ~spec.like('%"method_version"%'),
        ~annotations.IS_OUTDATED,
    )
    tables: dict[str, Any] = {}
    computer, reasons = LandscapeComputer(tables), dict[str, list[int]]()
    with db.reading() as connection:
        for row in connection.execute(query.order_by(own.dataset_id)).mappings().all():
            resolved = ResolvedLandscape.model_validate(stored_json(row["spec"]))
            table_id = row["dataset_id"]
            if table_id and table_id not in tables and resolved.has_top_basin:
                tables.clear()
                tables[table_id] = load_samples(connection, table_id)
            results = group_result.select().filter_by(run_key=row["run_key"]).order_by("position")
            groups = [dict(each) for each in connection.execute(results).mappings()]
            if faults := list(_faults(computer, dict(row), resolved, groups)):
                reasons.setdefault(" ".join([*faults, _ADVICE]), []).append(row["run_key"])
    if reasons:
        with db.writing() as connection:
            n = sum(annotations.mark_outdated(connection, own, why) for why, own in reasons.items())
        say(f"Marked {count(n, 'landscape run')} as outdated. `tracker show` gives the reason.")


def _faults(
    computer: LandscapeComputer, row: Row, spec: ResolvedLandscape, groups: list[Row]
) -> Iterator[str]:
    if row["horizon"] and not row["checked"]:
        yield "Its intervals are too narrow, and its horizon may be too far."
    if row["horizon"] == 0 and row["k"] and not row["checked"]:
        yield "Its curators drew a few replies with replacement, which understates the gains."
    if basins_changed(computer, spec, groups):
        yield "Rows that tie made a basin far larger than its `top` share."
    if row["sample"] and groups and groups[0]["written"]:
        unset = all(group.temperature == 1 for group in spec.each_group())
        sds = [group["sd_start"] for group in groups if group["sd_start"]]
        if unset and sds and row["choice"] != "best" and max(sds) >= UNEQUAL_SCALES * min(sds):
            yield "Its rewards are on unequal scales, so one group selects much harder."
    # Today, a run on columns other than r1 and r2 has `names`, and must name these two as well.
    if not spec.names and resolved_names([group["group_name"] for group in groups]):
        idle_x = row["init_type"] != "gaussian" and row["n_atoms"] >= FEWEST_IN_A_SAMPLE
        for own in ["x"] * idle_x + ["volume"]:
            if (name := row[f"{own}_column"] or "").lower() == own:
                yield f"The column {name!r} was taken as the {own}, perhaps for its name alone."
