"""A run's distribution at any step, computed again from the database alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracker import settings
from tracker.core.arguments import check_count
from tracker.core.rows import Row, Rows
from tracker.engine.groups.pools import Population
from tracker.engine.landscapes.geometry import REGION_NAMES
from tracker.errors import InputError
from tracker.kinds.landscape.compute.computer import LandscapeComputer
from tracker.kinds.landscape.compute.records import to_params
from tracker.kinds.landscape.store.datasets import load_samples
from tracker.store import runs
from tracker.store.database import Database

_ROWS_AT_A_TIME = 10_000


def distribution(db: Database, run: str, step: int | None = None) -> Rows:
    """A row for each atom, by default after the run's last step. Later steps are computed too."""
    with db.reading() as connection:
        record = runs.find_record(connection, run, ["summary"])
        tables = {
            own: load_samples(connection, own)
            for own in [record.rows["landscape_run"][0]["dataset_id"]]
            if own
        }
    run_id = record.run["run_id"]
    if "landscape_run" not in record.rows or record.rows["landscape_run"][0]["m_final"] is None:
        raise InputError(
            f"run {run_id[:8]} has no distribution: only a finished landscape run with finite "
            "rewards has one"
        )
    spec, computer = record.spec, LandscapeComputer(tables)
    site = computer.site(spec)
    step = spec["steps"] if step is None else step
    check_count("step", step, 0)
    settings.STEPS.check(step, "step")
    atoms: Any
    if "audit_form" in spec:
        atoms, geometry, log_mass = computer.pair.study.distribution(to_params(spec, site), step)
        rewards = {"r1": atoms.r1, "r2": atoms.r2}
        rewards["region"] = np.array(REGION_NAMES, dtype=object)[geometry.region]
    else:
        population = computer.general.population(spec, site)
        atoms, log_mass = population.scores, computer.log_masses(spec, site, step)
        rewards = _by_group(population, [row["group_name"] for row in record.rows["group_result"]])

    mass = np.exp(log_mass)
    columns = {"atom": np.arange(mass.size), **dict(zip("xy", atoms.coordinates, strict=False))}
    if site.table and (prompts := site.table.texts.get("prompt")):
        columns["prompt"] = np.array(prompts, dtype=object)[
            site.table.numbers["prompt"].astype(int)
        ]
    if site.table and (texts := site.table.texts.get("text")):
        columns["text"] = np.array(texts, dtype=object)
    columns |= rewards | {"mass": mass, "log_mass": log_mass}
    columns["density"] = np.full(mass.size, None) if atoms.volume is None else mass / atoms.volume
    parts = (
        [values[first : first + _ROWS_AT_A_TIME].tolist() for values in columns.values()]
        for first in range(0, mass.size, _ROWS_AT_A_TIME)
    )
    return Rows(list(columns), (row for part in parts for row in zip(*part, strict=True)))


def _by_group(population: Population, names: Sequence[str]) -> Row:
    """Each group's reward in the user's units, and the names of the basins that hold each atom."""
    inside = [
        population.by_atom(pool.basins[:, n] for pool in population.pools)
        for n in range(len(names))
    ]
    kinds, kind = np.unique(np.array(inside, bool).T, axis=0, return_inverse=True)
    regions = [", ".join(np.array(names)[each]) or "outside" for each in kinds]
    rewards = zip(names, population.scores.rewards, strict=True)
    return {f"reward_{name}": values for name, values in rewards} | {
        "region": np.array(regions, dtype=object)[kind]
    }
