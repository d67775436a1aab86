"""A run's distribution at any step, computed again from the database alone."""

import numpy as np

from tracker import settings
from tracker.core.arguments import check_count
from tracker.core.rows import Row, Rows
from tracker.errors import InputError
from tracker.kinds.landscape.compute.computer import LandscapeComputer
from tracker.kinds.landscape.spec.resolved import ResolvedLandscape
from tracker.kinds.landscape.store.datasets import load_samples, table_ids
from tracker.store import runs
from tracker.store.database import Database

_ROWS_AT_A_TIME = 10_000


def distribution(db: Database, run: str, step: int | None = None) -> Rows:
    """Give a row for each atom, by default after the last step. Later steps are computed too."""
    with db.reading() as connection:
        record = runs.find_record(connection, run, ["summary"])
        if "vote_run" in record.rows:
            raise InputError(
                f"run {record.run['run_id'][:8]} is on votes, where each fold of raters has a "
                "model of its own. The view landscape_texts has the items that take over"
            )
        tables = {own: load_samples(connection, own) for own in table_ids(record)}
    if all(row["m_final"] is None for row in record.rows.get("landscape_run", ())):
        raise InputError(
            f"run {record.run['run_id'][:8]} has no distribution: only a finished landscape run "
            "with finite rewards has one"
        )
    spec, computer = ResolvedLandscape.model_validate(record.spec), LandscapeComputer(tables)
    inputs, engine = computer.inputs(spec), computer.engines.for_spec(spec)
    step = spec.steps if step is None else step
    check_count("step", step, 0)
    settings.STEPS.check(step, "step")
    atoms = engine.atoms(spec, inputs, [row["group_name"] for row in record.rows["group_result"]])
    log_mass = engine.log_masses(spec, inputs, step)

    mass, table = np.exp(log_mass), inputs.table
    columns: Row = {"atom": np.arange(mass.size)}
    columns |= zip("xy", atoms.coordinates, strict=False)
    if table and (prompts := table.texts.get("prompt")):
        columns["prompt"] = np.array(prompts, object)[table.numbers["prompt"].astype(int)]
    if table and (texts := table.texts.get("text")):
        columns["text"] = np.array(texts, object)
    columns |= atoms.columns | {"mass": mass, "log_mass": log_mass}
    columns["density"] = np.full(mass.size, None) if atoms.volume is None else mass / atoms.volume
    parts = (
        [values[first : first + _ROWS_AT_A_TIME].tolist() for values in columns.values()]
        for first in range(0, mass.size, _ROWS_AT_A_TIME)
    )
    return Rows(list(columns), (row for part in parts for row in zip(*part, strict=True)))
