"""From a resolved spec, through the engine, to the rows of a landscape run."""

import json
from collections.abc import Mapping
from typing import Any

from tracker.core.jobs import Computed, Context, Job, verdict_rows
from tracker.core.progress import Advance
from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.engine.landscapes.params import FiniteK, Params, Samples, Start
from tracker.engine.landscapes.study import Level, Result, Study
from tracker.engine.landscapes.trajectory import RHO_VIOLATED, Reached
from tracker.engine.verdict import Verdict
from tracker.errors import InputError
from tracker.kinds.landscape.findings import GONE, ORIGIN, SHAPE_COLUMNS
from tracker.kinds.landscape.types import LANDSCAPE_TYPES

_NO_ORIGIN = dict.fromkeys(ORIGIN)


def to_params(spec: Mapping[str, Any], tables: Mapping[str, Samples]) -> Params:
    """A resolved spec as the engine takes it. `tables` has the samples that it may name."""
    if reason := LANDSCAPE_TYPES.lacks(spec["landscape"]):
        raise InputError(f"this landscape cannot be built here: {reason}")
    shape = LANDSCAPE_TYPES[spec["landscape"]["type"]].shape(spec["landscape"], tables)
    random = {key: spec[key] for key in ("n_mc", "seed") if key in spec}
    return Params(
        shape,
        start=Start(**spec["init"]),
        refine=spec.get("refine", False),
        finite_k=FiniteK(spec["k"], spec["k_method"], **random) if "k" in spec else None,
        **{key: spec[key] for key in ("q", "temperature", "steps", "record_every", "audit_form")},
    )


class LandscapeComputer:
    """Computes landscape jobs, keeping the work that the runs of a sweep of q share."""

    def __init__(self, tables: Mapping[str, Samples]) -> None:
        self._tables, self._study = tables, Study()
        self._last: dict[tuple[str, str], tuple[Verdict, Row]] = {}
        self._others: tuple[Row, Row] = {}, {}  # the last spec but for its q, and its columns

    def _verdict_rows(self, verdicts: list[Verdict]) -> list[Row]:
        """Turn verdicts into rows, reusing the last run's row where a verdict is the same object.

        In a sweep of q, that is so for twelve of the fourteen.
        """
        for verdict in verdicts:
            if (last := self._last.get(verdict[:2])) is None or last[0] is not verdict:
                self._last[verdict[:2]] = verdict, verdict_rows([verdict])[0]
        return [self._last[verdict[:2]][1] for verdict in verdicts]

    def __call__(self, job: Job, context: Context) -> Computed:
        spec = json.loads(job.spec)
        steps = spec["steps"] * (3 if spec.get("refine") else 1)
        with context.progress(steps, "steps") as advance:
            result = self._study.run(to_params(spec, self._tables), _watcher(advance))
        trajectory = result.base.trajectory
        trace = trajectory.trace() if trajectory else None
        last = (None, None) if trace is None else trace[-1, 4:6].tolist()
        if (others := spec | {"q": None}) != self._others[0]:
            self._others = others, _parameters(others)
        summary = self._others[1] | {"q": spec["q"]} | _findings(result, spec["q"])
        summary |= job.hints.get("origin") or _NO_ORIGIN
        summary["settled"] = trajectory.has_settled(GONE) if trajectory and "k" in spec else None
        summary["eps"] = result.base.geometry.eps
        summary["log_m_final"], summary["rho_final"] = last
        rows = {
            "landscape_run": [summary],
            "verdict": self._verdict_rows(result.verdicts),
            "claim": [{"claim": name, **claim._asdict()} for name, claim in result.claims.items()],
            "grid_level": [_level(name, level) for name, level in result.levels.items()],
        }
        return Computed(result.base.audit_ok, rows, {} if trace is None else {"trace": trace})


def _watcher(advance: Advance) -> Reached:
    """Says how far a long run has come. A step that is computed twice counts once."""
    furthest = 0

    def reached(step: int) -> None:
        nonlocal furthest
        advance(max(step - furthest, 0))
        furthest = max(step, furthest)

    return reached


def _parameters(spec: Mapping[str, Any]) -> Row:
    shape, init = spec["landscape"], spec["init"]
    return {
        "landscape_id": digest([shape, init, spec["temperature"]]),
        "landscape_type": shape["type"],
        "dataset_id": shape["data"] if shape["type"] == "table" else None,
        # A plug-in's key fills the column of its name only if it is a number of the same sort.
        **{key: _number(shape.get(key), key in ("n", "dim")) for key in SHAPE_COLUMNS},
        **{f"init_{key}": init.get(key) for key in ("type", "mean", "sd")},
        **{key: spec[key] for key in ("temperature", "q", "steps", "record_every", "audit_form")},
        **{key: spec.get(key) for key in ("refine", "k", "k_method", "n_mc", "seed")},
    }


def _number(value: Any, whole: bool) -> float | None:
    fits = (type(value) is int and abs(value) < 2**31) or (type(value) is float and not whole)
    return value if fits else None


def _findings(result: Result, q: float) -> Row:
    base = result.base
    main, appendix = base.geometry.leakage["main"], base.geometry.leakage["appendix"]
    rho = base.trajectory.rho() if base.trajectory else (None,) * 5
    limit = base.limit.masses if base.limit else None
    return {
        **_ends(base),
        "outside_gap": base.geometry.delta,
        "kappa1_main": main.kappa1,
        "kappa2_main": main.kappa2,
        "kappa1_appendix": appendix.kappa1,
        "kappa2_appendix": appendix.kappa2,
        **dict(
            zip(("rho_max", "rho_max_t", "n_violations", "first_t", "last_t"), rho, strict=True)
        ),
        "persistent": base.limit.rho >= RHO_VIOLATED if base.limit else None,
        "outcome": _outcome(base),
        "nash_gap": abs(limit.a - q) if limit else None,
        "exact_status": base.window.status,
        "exact_low": base.window.low,
        "exact_high": base.window.high,
        "grid_error": result.grid_error,
        "method": base.trajectory.method if base.trajectory else None,
    }


def _ends(level: Level) -> Row:
    unknown = (None, None, None)
    a, b, m = level.final or unknown
    a_limit, b_limit, m_limit = (level.limit and level.limit.masses) or unknown
    return {
        "n_atoms": level.geometry.region.size,
        "a_final": a,
        "b_final": b,
        "m_final": m,
        "a_limit": a_limit,
        "b_limit": b_limit,
        "m_limit": m_limit,
        "rho_limit": level.limit.rho if level.limit else None,
    }


def _level(name: str, level: Level) -> Row:
    statuses = {claim: verdict.status for claim, verdict in level.claims.items()}
    n = getattr(level.shape, "n", None) or level.shape.atoms().r1.size
    return {"level": name, "n": n, "audit_ok": level.audit_ok} | _ends(level) | statuses


def _outcome(level: Level) -> str | None:
    """Name where the mass ends up, or return None if that is undefined.

    It is judged by the limit. With finite K no limit is known, and the last step is used.
    """
    masses, gone = (level.limit.masses, 0.0) if level.limit else (level.final, GONE)
    if not masses or not level.geometry.disjoint:
        return None
    a, b, m = (mass > gone for mass in masses)
    if a and b:
        return "both"
    if m:
        return "partly_outside" if a or b else "outside"
    return "first_only" if a else "second_only"
