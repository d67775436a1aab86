"""The rows of a run beyond the paper's setting, from the engine for any number of groups."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from tracker.core.jobs import Computed, verdict_rows
from tracker.core.rows import Row
from tracker.engine.groups import study
from tracker.engine.groups.params import GONE, Curation, Group
from tracker.engine.groups.pools import Population, State
from tracker.engine.groups.scores import scores_of
from tracker.engine.landscapes.claims import CLAIMS, Claim
from tracker.engine.landscapes.trajectory import Reached
from tracker.engine.numerics import Floats
from tracker.kinds.landscape.spec.atoms import Site
from tracker.kinds.landscape.spec.groups import curation_of, readers_of
from tracker.kinds.landscape.spec.table_type import is_sample
from tracker.kinds.landscape.summary.findings import pair_outcome


class GroupsComputer:
    """Computes runs with any groups. It keeps the last landscape and its two other grids."""

    def __init__(self) -> None:
        self._scores = scores = lru_cache(maxsize=3)(scores_of)

        @lru_cache(maxsize=3)
        def population(site: Site, groups: tuple[Group, ...], temperature: float) -> Population:
            return Population(scores(*site), groups, temperature)

        self._population = population
        self._eps = lru_cache(maxsize=3)(lambda shape: shape.atoms().eps)

    def population(self, spec: Row, site: Site) -> Population:
        return self._population(site, readers_of(spec, self._eps(site.shape)), spec["temperature"])

    def __call__(self, spec: Row, site: Site, reached: Reached) -> tuple[Computed, Sequence[State]]:
        """Compute a run. Returns its results, and the masses at its last step."""
        scores, curation, steps = self._scores(*site), curation_on(spec, site), spec["steps"]
        summary: Row = {"eps": self._eps(site.shape), "n_atoms": scores.log_p0.size}
        if not (bounded := study.bounded(scores)).ok:
            rows: Row = {"landscape_run": [summary], "group_result": [{} for _ in scores.rewards]}
            rows |= {
                "verdict": verdict_rows([bounded]),
                "claim": _claims(study.judge(curation, None)),
            }
            return Computed(False, rows), ()

        population = self.population(spec, site)
        result = study.run(population, curation, steps, spec["record_every"], reached)
        kept = _kept(result, curation.k)
        summary |= _ends(result) | {"outcome": _outcome(kept), "limit_excess": result.excess}
        summary["settled"] = result.course.settled if curation.k else None
        levels: list[Row] = []
        if spec.get("refine") and (grids := site.shape.other_grids()):
            results = {"base": (site, result)}
            for n, (name, shape) in enumerate(zip(("coarse", "fine"), grids, strict=True), 1):
                other = self.population(spec, own := site._replace(shape=shape))
                later = _counting_from(n * steps, reached)
                results[name] = own, study.run(other, curation, steps, max(steps, 1), later)
            levels = [_level(name, *found) for name, found in results.items()]
            summary["grid_error"] = _grid_error([each for _, each in results.values()])
        rows = {
            "landscape_run": [summary],
            "verdict": verdict_rows(result.verdicts),
            "claim": _claims(result.claims),
            "grid_level": levels,
            "group_result": _groups(population, result, kept),
        }
        ok = all(verdict.ok for verdict in result.verdicts)
        return Computed(ok, rows, {"group_trace": _trace(population, result)}), result.course.last


def curation_on(spec: Row, site: Site) -> Curation:
    """How a spec's groups curate. Earlier releases drew a sample's rows with replacement."""
    on_sample = bool(site.table and is_sample(site.table, spec["landscape"]))
    return replace(curation_of(spec), distinct=on_sample and "method_version" in spec)


def _counting_from(first: int, reached: Reached) -> Reached:
    return lambda t: reached(first + t)


def _claims(claims: dict[str, Claim]) -> list[Row]:
    return [{"claim": name, **claim._asdict()} for name, claim in claims.items()]


def known(values: Floats) -> list[float | None]:
    """The values as a list, with None for NaN."""
    return [None if math.isnan(value) else value for value in values.tolist()]


def _final(result: study.GroupsResult) -> Floats:
    return next(reversed(result.course.recorded.values())).masses


def _limit(result: study.GroupsResult) -> Floats:
    return result.limit.masses if result.limit else np.full(_final(result).size, np.nan)


def _kept(result: study.GroupsResult, k: int | None) -> list[bool | None]:
    """Whether each basin, and then the outside, keeps mass in the limit or at the last step."""
    masses = known(_final(result) if k else _limit(result))
    return [None if mass is None else mass > (GONE if k else 0) for mass in masses]


def _outcome(kept: Sequence[bool | None]) -> str | None:
    if None in kept[:-1]:
        return None
    if len(kept) == 3:
        return pair_outcome(*map(bool, kept)) if all(kept[:2]) or kept[2] is not None else None
    return "all_kept" if all(kept[:-1]) else "some_kept" if any(kept[:-1]) else "none_kept"


def _ends(result: study.GroupsResult) -> Row:
    """The masses outside the basins, and for two groups those in each basin."""
    found: Row = dict.fromkeys(("a_final", "b_final", "a_limit", "b_limit", "rho_limit"))
    for when, masses in ("final", known(_final(result))), ("limit", known(_limit(result))):
        found[f"m_{when}"] = masses[-1]
        if len(masses) == 3:
            found[f"a_{when}"], found[f"b_{when}"] = masses[:2]
    return found


def _level(name: str, site: Site, result: study.GroupsResult) -> Row:
    atoms = sum(state.p.size for state in result.course.last)
    row = {"level": name, "n": getattr(site.shape, "n", atoms), "n_atoms": atoms}
    row["audit_ok"] = all(verdict.ok for verdict in result.verdicts)
    return row | _ends(result) | dict.fromkeys(CLAIMS, "not_applicable")


def _grid_error(results: Sequence[study.GroupsResult]) -> float:
    """The largest difference between two grids, over the final and the limit masses."""
    masses = np.array([[*_final(result), *_limit(result)] for result in results])
    return float(np.nanmax(np.fmax.reduce(masses) - np.fmin.reduce(masses)))


def _groups(
    population: Population, result: study.GroupsResult, kept: Sequence[bool | None]
) -> list[Row]:
    first, *_ = measures = list(result.course.recorded.values())
    last, unknown = measures[-1], np.full(len(population.groups), np.nan)
    columns: Row = {
        "temperature": [group.temperature for group in population.groups],
        "mass_start": known(first.masses[:-1]),
        "mass_final": known(last.masses[:-1]),
        "mass_limit": known(_limit(result)[:-1]),
        "mean_start": known(population.level + first.gaps),
        "sd_start": known(population.sd),
        "mean_final": known(population.level + last.gaps),
        "gain_final": known(population.gain(last.gaps)),
        "gain_limit": known(result.limit.gains if result.limit else unknown),
        "kept": kept[:-1],
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _trace(population: Population, result: study.GroupsResult) -> Floats:
    recorded = result.course.recorded
    masses, gaps, variances = (np.array(each) for each in zip(*recorded.values(), strict=True))
    t, position = np.meshgrid(list(recorded), np.arange(gaps.shape[1]) + 1, indexing="ij")
    columns = t, position, masses[:, :-1], population.level + gaps, variances
    return np.stack(columns, axis=-1).reshape(-1, len(columns))
