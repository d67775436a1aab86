"""Runs beyond the paper's setting, computed by the engine for any number of groups."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from tracker.engine.groups import dynamics, study
from tracker.engine.groups.params import Curation, Group
from tracker.engine.groups.pools import Population
from tracker.engine.landscapes.trajectory import Reached
from tracker.engine.numerics import Floats
from tracker.kinds.landscape.compute.result import (
    AtomTable,
    GridResult,
    GroupResult,
    LandscapeResult,
    nan_as_none,
)
from tracker.kinds.landscape.spec.inputs import LandscapeInputs
from tracker.kinds.landscape.spec.resolved import ResolvedLandscape

_GRIDS = 3  # a refined run has a coarse, a base and a fine one


class GeneralEngine:
    """The `Engine` for any groups, with real data, prompts and schedules."""

    def __init__(self) -> None:
        self._scores = scores = lru_cache(_GRIDS)(LandscapeInputs.scores)

        @lru_cache(_GRIDS)
        def population(
            inputs: LandscapeInputs, groups: tuple[Group, ...], temperature: float
        ) -> Population:
            return Population(scores(inputs), groups, temperature)

        self._population = population
        self._eps = lru_cache(_GRIDS)(lambda shape: shape.atoms().eps)

    def population(self, spec: ResolvedLandscape, inputs: LandscapeInputs) -> Population:
        """The atoms by prompt, with each group's temperature and basin."""
        groups = spec.measured_groups(self._eps(inputs.shape))
        return self._population(inputs, groups, spec.temperature)

    def run(
        self, spec: ResolvedLandscape, inputs: LandscapeInputs, reached: Reached
    ) -> LandscapeResult:
        scores, curation, steps = self._scores(inputs), _curation(spec, inputs), spec.steps
        eps = self._eps(inputs.shape)
        if not (bounded := study.bounded(scores)).ok:
            claims = study.judge(curation, None)
            base = GridResult(None, scores.log_p0.size, False, (), None, claims)
            return LandscapeResult(eps, base, [bounded], claims)

        def on_another_grid(n: int, other: LandscapeInputs) -> GridResult:
            atoms, every = self.population(spec, other), max(steps, 1)
            run = study.run(atoms, curation, steps, every, lambda t: reached(n * steps + t))
            return _grid(other, atoms, run)

        population = self.population(spec, inputs)
        run = study.run(population, curation, steps, spec.record_every, reached)
        base, grids = _grid(inputs, population, run), {}
        if spec.refine and (shapes := inputs.shape.other_grids()):
            coarse, fine = (inputs._replace(shape=shape) for shape in shapes)
            grids = {
                "base": base,
                "coarse": on_another_grid(1, coarse),
                "fine": on_another_grid(2, fine),
            }
        return LandscapeResult(
            eps,
            base,
            run.verdicts,
            run.claims,
            grids,
            _groups(population, run, base),
            {"group_trace": _trace(population, run.evolution)},
            run.evolution.settled if base.limit is None else None,
            columns={"limit_excess": run.excess},
            last=run.evolution.last,
        )

    def log_masses(self, spec: ResolvedLandscape, inputs: LandscapeInputs, t: int) -> Floats:
        population = self.population(spec, inputs)
        states = dynamics.after(population.pools, _curation(spec, inputs), t)
        return population.log_masses([state.log_p for state in states])

    def atoms(
        self, spec: ResolvedLandscape, inputs: LandscapeInputs, names: Sequence[str]
    ) -> AtomTable:
        population = self.population(spec, inputs)
        scores, pools = population.scores, population.pools
        inside = [
            population.by_atom(pool.basins[:, n] for pool in pools) for n in range(len(names))
        ]
        patterns, pattern = np.unique(np.array(inside, bool).T, axis=0, return_inverse=True)
        regions = [", ".join(np.array(names)[each]) or "outside" for each in patterns]
        columns = {f"reward_{name}": r for name, r in zip(names, scores.rewards, strict=True)}
        columns["region"] = np.array(regions, object)[pattern]
        return AtomTable(scores.coordinates, scores.volume, columns)


def _curation(spec: ResolvedLandscape, inputs: LandscapeInputs) -> Curation:
    """How the groups curate. Earlier releases drew a sample's rows with replacement."""
    return replace(spec.curation(), distinct=inputs.is_sample and not spec.predates_method_version)


def _grid(inputs: LandscapeInputs, population: Population, run: study.GroupsResult) -> GridResult:
    final = next(reversed(run.evolution.recorded.values())).masses.tolist()
    return GridResult(
        getattr(inputs.shape, "n", None),
        population.scores.log_p0.size,
        all(verdict.ok for verdict in run.verdicts),
        final,
        nan_as_none(run.limit.masses) if run.limit else None,
        run.claims,
    )


def _groups(population: Population, run: study.GroupsResult, base: GridResult) -> list[GroupResult]:
    first, *_ = measures = list(run.evolution.recorded.values())
    last, unknown = measures[-1], [None] * len(population.groups)
    columns: list[Sequence[Any]] = [
        [group.temperature for group in population.groups],
        first.masses[:-1].tolist(),
        base.final[:-1],
        base.limit[:-1] if base.limit else unknown,
        (population.level + first.gaps).tolist(),
        population.sd.tolist(),
        (population.level + last.gaps).tolist(),
        nan_as_none(population.gain(last.gaps)),
        nan_as_none(run.limit.gains) if run.limit else unknown,
    ]
    return [GroupResult(*row) for row in zip(*columns, strict=True)]


def _trace(population: Population, evolution: dynamics.Evolution) -> Floats:
    recorded = evolution.recorded
    masses, gaps, variances = (np.array(each) for each in zip(*recorded.values(), strict=True))
    t, position = np.meshgrid(list(recorded), np.arange(gaps.shape[1]) + 1, indexing="ij")
    columns = t, position, masses[:, :-1], population.level + gaps, variances
    return np.stack(columns, axis=-1).reshape(-1, len(columns))
