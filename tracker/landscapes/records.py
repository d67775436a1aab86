"""From a resolved spec, through the engine, to the rows of a landscape run."""

import json
from collections.abc import Mapping
from typing import Any

from tracker.engine.landscapes.params import (
    FiniteK,
    Params,
    Plateau,
    Quadratic,
    Samples,
    Shape,
    Start,
    Table,
)
from tracker.engine.landscapes.path import RHO_VIOLATED, Reached
from tracker.engine.landscapes.study import Level, Result, Study
from tracker.engine.verdict import Verdict
from tracker.jobs import Computed, Job, verdict_rows
from tracker.landscapes.findings import GONE, ORIGIN
from tracker.progress import lines
from tracker.rows import Row
from tracker.text import digest

_NO_ORIGIN = dict.fromkeys(ORIGIN)
_SHAPE_KEYS = ("d", "n", "half_width", "dim", "delta1", "delta2", "delta_outside", "eps")


def to_params(spec: Mapping[str, Any], tables: Mapping[str, Samples]) -> Params:
    values = dict(spec["landscape"])
    kind = values.pop("type")
    shape: Shape
    if kind == "table":
        shape = Table(tables[values["data"]], values["eps"])
    else:
        shape = Quadratic(**values) if kind == "quadratic" else Plateau(**values)
    random = {key: spec[key] for key in ("n_mc", "seed") if key in spec}
    return Params(
        shape,
        start=Start(**spec["init"]),
        refine=spec.get("refine", False),
        finite_k=FiniteK(spec["k"], spec["k_method"], **random) if "k" in spec else None,
        **{key: spec[key] for key in ("q", "temperature", "steps", "record_every", "audit_form")},
    )


class Computer:
    def __init__(self, tables: Mapping[str, Samples]) -> None:
        self._tables, self._study = tables, Study()
        self._last: dict[tuple[str, str], tuple[Verdict, Row]] = {}
        self._others: tuple[Row, Row] = {}, {}  # the last spec but for its q, and its columns

    def _verdict_rows(self, verdicts: list[Verdict]) -> list[Row]:
        """In a sweep of q, twelve of the fourteen are the very same objects in every run."""
        for verdict in verdicts:
            if (last := self._last.get(verdict[:2])) is None or last[0] is not verdict:
                self._last[verdict[:2]] = verdict, verdict_rows([verdict])[0]
        return [self._last[verdict[:2]][1] for verdict in verdicts]

    def __call__(self, job: Job) -> Computed:
        spec = json.loads(job.spec)
        steps = spec["steps"] * (3 if spec.get("refine") else 1)
        result = self._study.run(to_params(spec, self._tables), _watcher(job.name, steps))
        path = result.base.path
        trace = path.trace() if path else None
        last = (None, None) if trace is None else trace[-1, 4:6].tolist()
        if (others := spec | {"q": None}) != self._others[0]:
            self._others = others, _parameters(others)
        summary = self._others[1] | {"q": spec["q"]} | _findings(result, spec["q"])
        summary |= job.hints.get("origin", _NO_ORIGIN)
        summary["settled"] = path.has_settled(GONE) if path and "k" in spec else None
        summary["log_m_final"], summary["rho_final"] = last
        rows = {
            "landscape_run": [summary],
            "verdict": self._verdict_rows(result.verdicts),
            "claim": [{"claim": name, **claim._asdict()} for name, claim in result.claims.items()],
            "grid_level": [_level(name, level) for name, level in result.levels.items()],
        }
        return Computed(result.base.audit_ok, rows, trace)


def _watcher(name: str, steps: int) -> Reached:
    """Says how far a long run has come. A step that is computed twice counts once."""
    advance, furthest = lines(name, steps, " steps"), 0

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
        "dataset_id": shape.get("data"),
        **{key: shape.get(key) for key in _SHAPE_KEYS},
        **{f"init_{key}": init.get(key) for key in ("type", "mean", "sd")},
        **{key: spec[key] for key in ("temperature", "q", "steps", "record_every", "audit_form")},
        **{key: spec.get(key) for key in ("refine", "k", "k_method", "n_mc", "seed")},
    }


def _findings(result: Result, q: float) -> Row:
    base = result.base
    main, appendix = base.geometry.leakage["main"], base.geometry.leakage["appendix"]
    rho = base.path.rho() if base.path else (None,) * 5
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
        "method": base.path.method if base.path else None,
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
    assert isinstance(level.shape, Quadratic)
    statuses = {claim: verdict.status for claim, verdict in level.claims.items()}
    return {"level": name, "n": level.shape.n, "audit_ok": level.audit_ok} | _ends(level) | statuses


def _outcome(level: Level) -> str | None:
    """By the limit; with finite K, which has none, by the last step."""
    masses, gone = (level.limit.masses, 0.0) if level.limit else (level.final, GONE)
    if not masses or not level.geometry.disjoint:
        return None
    a, b, m = (mass > gone for mass in masses)
    if a and b:
        return "both"
    if m:
        return "partly_outside" if a or b else "outside"
    return "first_only" if a else "second_only"
