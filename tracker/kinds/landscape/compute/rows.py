"""Turning a landscape run's spec and result into the rows that are stored."""

from collections.abc import Iterable, Sequence
from typing import Any

from tracker.core.jobs import verdict_rows
from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.engine.groups.params import GONE
from tracker.engine.verdict import Verdict
from tracker.kinds.landscape.compute.result import GridResult, GroupResult, LandscapeResult
from tracker.kinds.landscape.spec.inputs import LandscapeInputs
from tracker.kinds.landscape.spec.resolved import ResolvedLandscape
from tracker.kinds.landscape.store.columns import SHAPE_COLUMNS
from tracker.kinds.landscape.store.schema import grid_level, landscape_run

_EMPTY_RUN = dict.fromkeys(landscape_run.columns.keys()[1:])
_COPIED = (
    *("temperature", "steps", "record_every", "refine", "k", "k_method", "n_mc", "seed"),
    *("n_groups", "real_share", "choice", "rule", "kl"),
)


def spec_columns(spec: ResolvedLandscape) -> Row:
    """A row of `landscape_run` with the parameters that the spec alone gives."""
    groups = spec.each_group()
    return _EMPTY_RUN | {
        "landscape_type": spec.landscape.type,
        **{f"init_{key}": getattr(spec.init, key) for key in ("type", "mean", "sd")},
        **{key: getattr(spec, key) for key in _COPIED},
        "q": groups[0].share if len(groups) == 2 and not groups[0].schedule else None,
        "audit_form": spec.audit_form or "groups",
    }


def parameter_columns(spec: ResolvedLandscape, inputs: LandscapeInputs) -> Row:
    """A row of `landscape_run` with the parameters of the spec and its atoms, and no results."""
    shape, table = spec.landscape.to_json(), inputs.table
    own = [
        {key: x for key, x in group.to_json().items() if key not in ("share", "schedule")}
        for group in spec.each_group()
    ]
    setting = [shape, spec.init.to_json(), spec.temperature, *([] if own == [{}, {}] else [own])]
    return spec_columns(spec) | {
        "landscape_id": digest(setting),
        "dataset_id": table.digest if table else None,
        **{key: _number(shape.get(key), whole=key in ("n", "dim")) for key in SHAPE_COLUMNS},
        "n_prompts": len(table.texts["prompt"]) if table and "prompt" in table.texts else None,
        "sample": inputs.is_sample,
    }


def _number(value: Any, whole: bool) -> float | None:
    """A plug-in's key fills the column of its name only if it is a number of the same sort."""
    fits = (type(value) is int and abs(value) < 2**31) or (type(value) is float and not whole)
    return value if fits else None


def result_columns(result: LandscapeResult, exact_zeros: bool) -> Row:
    """The results in a row of `landscape_run`. `exact_zeros` is as in `group_columns`."""
    return {
        **_end_columns(result.base),
        **result.columns,
        "eps": result.eps,
        "outcome": _outcome(result.base, exact_zeros) if result.has_outcome else None,
        "settled": result.settled,
        "grid_error": _grid_error(result.grids.values()) if result.grids else None,
    }


def claim_rows(result: LandscapeResult) -> list[Row]:
    return [{"claim": name, **claim._asdict()} for name, claim in result.claims.items()]


def grid_rows(result: LandscapeResult) -> list[Row]:
    """The rows of `grid_level`, which has a column for each of the paper's claims."""
    return [
        {"level": name, "n": grid.n or grid.n_atoms, "audit_ok": grid.audit_ok}
        | _end_columns(grid)
        | {claim: own.status for claim, own in grid.claims.items() if claim in grid_level.c}
        for name, grid in result.grids.items()
    ]


def group_columns(group: GroupResult, has_limit: bool, exact_zeros: bool = True) -> Row:
    """The results in a row of `group_result`.

    With `exact_zeros`, a lost basin has no mass at all in the limit. A KL penalty leaves some.
    """
    mass = group.mass_limit if has_limit else group.mass_final
    return group._asdict() | {"kept": _is_kept(mass, has_limit and exact_zeros)}


class VerdictRows:
    """Turns verdicts into rows, and reuses the last run's row where a verdict is the same object.

    In a sweep of q, that is so for twelve of the fourteen.
    """

    def __init__(self) -> None:
        self._last: dict[tuple[str, str], tuple[Verdict, Row]] = {}

    def __call__(self, verdicts: Sequence[Verdict]) -> list[Row]:
        for verdict in verdicts:
            if (last := self._last.get(verdict[:2])) is None or last[0] is not verdict:
                self._last[verdict[:2]] = verdict, verdict_rows([verdict])[0]
        return [self._last[verdict[:2]][1] for verdict in verdicts]


def _end_columns(grid: GridResult) -> Row:
    """The mass outside the basins (m), and for two groups the mass in each basin (a and b)."""
    columns: Row = {"n_atoms": grid.n_atoms, "rho_limit": grid.rho_limit}
    for when, masses in ("final", grid.final), ("limit", grid.limit or ()):
        columns[f"a_{when}"], columns[f"b_{when}"] = (
            masses[:2] if len(masses) == 3 else (None, None)
        )
        columns[f"m_{when}"] = masses[-1] if masses else None
    return columns


def _is_kept(mass: float | None, exact: bool) -> bool | None:
    return None if mass is None else mass > (0 if exact else GONE)


def _outcome(grid: GridResult, exact_zeros: bool) -> str | None:
    """Name the regions that keep mass in the limit, or at the last step if there is no limit."""
    if not grid.final:
        return None
    exact = bool(grid.limit) and exact_zeros
    *basins, outside = (_is_kept(mass, exact) for mass in grid.limit or grid.final)
    if None in basins:
        return None
    if len(basins) != 2:
        return "all_kept" if all(basins) else "some_kept" if any(basins) else "none_kept"
    if all(basins):
        return "both"
    if outside is None:
        return None
    if outside:
        return "partly_outside" if any(basins) else "outside"
    return "first_only" if basins[0] else "second_only"


def _grid_error(grids: Iterable[GridResult]) -> float | None:
    """The largest difference between two grids, over the final and the limit masses."""
    masses: dict[tuple[str, int], list[float]] = {}
    for grid in grids:
        for when, own in ("final", grid.final), ("limit", grid.limit or ()):
            for region, mass in enumerate(own):
                if mass is not None:
                    masses.setdefault((when, region), []).append(mass)
    return max((max(each) - min(each) for each in masses.values()), default=None)
