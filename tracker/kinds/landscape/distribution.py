"""A run's distribution at any step, computed again from the database alone."""

import numpy as np

from tracker import settings
from tracker.core.choices import check_count
from tracker.core.rows import Rows
from tracker.engine.landscapes.geometry import REGION_NAMES
from tracker.engine.landscapes.study import Study
from tracker.errors import InputError
from tracker.kinds.landscape.datasets import load_samples
from tracker.kinds.landscape.kind import KIND
from tracker.kinds.landscape.records import to_params
from tracker.store import runs
from tracker.store.database import Database

_ROWS_AT_A_TIME = 10_000


def distribution(db: Database, run: str, step: int | None = None) -> Rows:
    """A row for each atom, by default after the run's last step. Later steps are computed too."""
    with db.reading() as connection:
        record = runs.find_record(connection, run, ["summary"])
        tables = {own: load_samples(connection, own) for own in KIND.input_ids(record)}
    run_id = record.run["run_id"]
    if "landscape_run" not in record.rows or record.rows["landscape_run"][0]["a_final"] is None:
        raise InputError(
            f"run {run_id[:8]} has no distribution: only a finished landscape run with finite "
            "rewards has one"
        )
    params = to_params(record.spec, tables)
    step = params.steps if step is None else step
    check_count("step", step, 0)
    settings.STEPS.check(step, "step")
    landscape, geometry, log_mass = Study().distribution(params, step)

    mass = np.exp(log_mass)
    columns = {
        "atom": np.arange(mass.size),
        **dict(zip("xy", landscape.coordinates, strict=False)),
        "r1": landscape.r1,
        "r2": landscape.r2,
        "region": np.array(REGION_NAMES, dtype=object)[geometry.region],
        "mass": mass,
        "log_mass": log_mass,
        "density": np.full(mass.size, None)
        if landscape.volume is None
        else mass / landscape.volume,
    }
    parts = (
        [values[first : first + _ROWS_AT_A_TIME].tolist() for values in columns.values()]
        for first in range(0, mass.size, _ROWS_AT_A_TIME)
    )
    return Rows(list(columns), (row for part in parts for row in zip(*part, strict=True)))
