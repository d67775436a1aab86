"""The KL divergence of stored runs from their start, computed again from the database alone."""

from collections.abc import Sequence

import numpy as np

from tracker.engine.groups.params import ScoredTable
from tracker.kinds.landscape.compute.computer import LandscapeComputer
from tracker.kinds.landscape.spec.resolved import ResolvedLandscape
from tracker.kinds.landscape.spec.rules import RULES
from tracker.kinds.landscape.spec.types import LANDSCAPE_TYPES
from tracker.kinds.landscape.store.datasets import load_samples, table_ids
from tracker.store import runs
from tracker.store.database import Database


def divergences(
    db: Database, run_ids: Sequence[str], steps: Sequence[int]
) -> dict[tuple[str, int], float]:
    """By run and step, the KL from the start. A run that needs a missing plug-in has none."""
    tables: dict[str, ScoredTable] = {}
    with db.reading() as connection:
        records = [runs.find_record(connection, run, ["summary"]) for run in run_ids]
        for table_id in {own for record in records for own in table_ids(record)}:
            tables[table_id] = load_samples(connection, table_id)
    computer, found = LandscapeComputer(tables), {}
    for run_id, record in zip(run_ids, records, strict=True):
        spec = ResolvedLandscape.model_validate(record.spec)
        if LANDSCAPE_TYPES.unavailable_reason(record.spec["landscape"]) or not RULES.get(spec.rule):
            continue
        inputs, engine = computer.inputs(spec), computer.engines.for_spec(spec)
        start = engine.log_masses(spec, inputs, 0)
        for t in steps:
            log_p = engine.log_masses(spec, inputs, t)
            held = np.isfinite(log_p)
            found[run_id, t] = max(float(np.exp(log_p[held]) @ (log_p[held] - start[held])), 0.0)
    return found
