"""A run's distribution at any step, computed again from the database alone."""

import numpy as np

from tracker import settings
from tracker.choices import check_count
from tracker.engine.errors import InputError
from tracker.engine.landscapes.geometry import REGION_NAMES
from tracker.engine.landscapes.study import Study
from tracker.landscapes.records import to_params
from tracker.rows import Rows
from tracker.schema.landscapes import landscape_run
from tracker.store import inputs, runs
from tracker.store.database import Database
from tracker.text import stored_json

_ROWS_AT_A_TIME = 10_000


def distribution(db: Database, run: str, step: int | None = None) -> Rows:
    """A row for each atom, by default after the run's last step. Later steps are computed too."""
    with db.reading() as connection:
        key, run_id = runs.find_run(connection, run)
        record = runs.read_runs(connection, [key], [landscape_run])[key]
        tables = inputs.load(connection, inputs.needed_by([record]))
    if not record.rows or record.rows["landscape_run"][0]["a_final"] is None:
        raise InputError(
            f"run {run_id[:8]} has no distribution: only a finished landscape run with finite "
            "rewards has one"
        )
    params = to_params(stored_json(record.run["spec"]), tables)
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
