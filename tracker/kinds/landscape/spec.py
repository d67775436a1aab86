"""One point of a landscape spec, checked and resolved to what decides its result."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from tracker import settings
from tracker.core.jobs import Job, make_job
from tracker.core.kind import Resolver
from tracker.core.rows import Row
from tracker.engine.landscapes.params import MAX_K, FiniteK, Params, Start
from tracker.errors import InputError
from tracker.kinds.landscape.kind import KIND
from tracker.kinds.landscape.types import (
    LANDSCAPE_TYPES,
    LARGEST_REWARD,
    Description,
    Scale,
)
from tracker.specs.planning import Planning
from tracker.specs.usage import Usage
from tracker.specs.validation import (
    AnyCase,
    Real,
    RunSpec,
    Strict,
    Whole,
    refuse_misplaced,
    validate,
    validate_by_type,
)
from tracker.store.urls import Address

# Rough costs, for a launch's estimate. A step is held for each of three grids, and as a row.
_BYTES_FOR_AN_ATOM, _BYTES_FOR_A_STEP = 260, 700
_STORED_BYTES_OF_A_RUN, _STORED_BYTES_OF_A_ROW = 4000, 120

# Why a key has no effect on a run whose resolved spec lacks it.
_NEEDS = {
    "refine": "only a quadratic landscape has a grid to refine",
    "k_method": "it chooses how a finite k is computed, and k is infinite",
    **dict.fromkeys(
        ("seed", "n_mc"), 'nothing is random without a finite k and k_method = "monte_carlo"'
    ),
}
_GAUSSIAN_NEEDS = dict.fromkeys(("mean", "sd"), 'only init.type = "gaussian" has a mean and an sd')


class InitSpec(Strict):
    """The keys of a spec's `[init]` table, which chooses the starting distribution."""

    type: Annotated[Literal["uniform", "gaussian", "own"], AnyCase]
    mean: Annotated[Real, Field(ge=-1e20, le=1e20)] = Start.mean
    sd: Scale | None = None


def _infinite_is_none(k: Any) -> Any:
    return None if str(k).strip().lower() in ("inf", "infinity", "infinite") else k


class LandscapeSpec(RunSpec):
    """The top-level keys of one point of a landscape spec."""

    landscape: Any
    init: Any = None
    q: Annotated[Real, Field(ge=0, le=1)]
    steps: Annotated[Whole, Field(ge=0)] = Params.steps
    record_every: Annotated[Whole, Field(ge=1)] = Params.record_every
    audit_form: Annotated[Literal["main", "appendix"], AnyCase] = Params.audit_form
    temperature: Scale = Params.temperature
    refine: bool = True
    k: Annotated[
        Annotated[Whole, Field(ge=2, le=MAX_K)] | None, BeforeValidator(_infinite_is_none)
    ] = None
    k_method: Annotated[Literal["exact", "monte_carlo"], AnyCase] = FiniteK.method
    n_mc: Annotated[Whole, Field(ge=1)] = FiniteK.n_mc
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = FiniteK.seed


class LandscapeResolver(Resolver):
    """Turns each point of a landscape spec into a job."""

    slowest = ("landscape", "init", "temperature")  # consecutive runs share a prepared landscape

    def __init__(self, folder: Path, address: Address) -> None:
        super().__init__(folder, address)
        self._planning = Planning(folder, address, self.inputs)
        self._usage = self._planning.usage
        self._checked: set[str] = set()  # the keys of a grid are checked once, not for each point

    def warnings(self) -> Iterable[str]:
        return self._usage.warnings()

    def resolve(self, point: Row) -> Job:
        if point.keys() != self._checked:
            tables: Row = {"landscape": LANDSCAPE_TYPES.values(), "init": [InitSpec]}
            refuse_misplaced(point, LandscapeSpec, tables)
            self._checked = set(point)
        spec = validate(LandscapeSpec, point)
        shape = spec.landscape
        if isinstance(shape, dict) and "data" in shape:
            shape = {"type": "table"} | shape
        type_ = validate_by_type(LANDSCAPE_TYPES, shape, "landscape", self._usage)
        settings.STEPS.check(spec.steps, "steps")
        found = type_.describe(self._planning)
        settings.ATOMS.check(found.n_atoms, "the landscape")
        if found.largest_reward / spec.temperature > LARGEST_REWARD:
            raise InputError(
                f"{found.label}: a reward over the temperature exceeds {LARGEST_REWARD:g}"
            )

        resolved: Row = {
            "kind": KIND.name,
            "landscape": found.keys | LANDSCAPE_TYPES.stamp(type_.type),
            "init": _start(spec.init, found, self._usage),
            "temperature": spec.temperature,
            "q": spec.q,
            "steps": spec.steps,
            "record_every": min(spec.record_every, max(spec.steps, 1)),
            "audit_form": spec.audit_form,
        }
        if type_.refines:
            resolved["refine"] = spec.refine
        if spec.k:
            resolved |= {"k": spec.k, "k_method": spec.k_method}
        if spec.k and spec.k_method == "monte_carlo":
            settings.DRAWS.check(
                spec.n_mc * min(spec.k - 1, found.n_atoms), "n_mc times the rivals"
            )
            resolved |= {"n_mc": spec.n_mc, "seed": spec.seed}
        self._usage.keys(point, {key: why for key, why in _NEEDS.items() if key not in resolved})
        name, hints = _name(found, resolved, type(type_)), {"origin": found.origin}
        cost = _cost(resolved, found.n_atoms)
        return make_job(resolved, KIND.result_version, name, hints=hints, **cost)


def _cost(resolved: Row, atoms: int) -> Row:
    """A job's rough seconds, memory and disk."""
    if "n_mc" in resolved:
        step_seconds = 2e-9 * resolved["n_mc"] * (atoms + 30 * min(resolved["k"], atoms))
    else:
        step_seconds = 4e-4 + 1e-6 * atoms if "k" in resolved else 1e-6 + 2e-10 * atoms
    grids = 3.5 if resolved.get("refine") else 1  # with half and twice the atoms
    steps, rows = resolved["steps"], resolved["steps"] // resolved["record_every"] + 1
    return {
        "seconds": 3e-4 + step_seconds * steps * grids,
        "memory": int(_BYTES_FOR_AN_ATOM * atoms * grids) + _BYTES_FOR_A_STEP * steps,
        "disk": _STORED_BYTES_OF_A_RUN + _STORED_BYTES_OF_A_ROW * rows,
    }


def _start(data: Any, found: Description, usage: Usage) -> Row:
    label, has_own, has_coordinates = found.label, found.has_own_start, found.has_coordinates
    if data is None:
        return {"type": "own" if has_own else "uniform"}
    init = validate(InitSpec, data, "init")
    usage.keys(data, {} if init.type == "gaussian" else _GAUSSIAN_NEEDS, "init")
    if init.type == "own" and not has_own:
        raise InputError(f"init.type = 'own': {label} has no start of its own")
    if init.type != "gaussian":
        return {"type": init.type}
    if not has_coordinates:
        raise InputError(f"init.type = 'gaussian' needs coordinates, and {label} has no column x")
    if init.sd is None:
        raise InputError("the key 'init.sd' is missing: a gaussian start needs it")
    return {"type": "gaussian", "mean": init.mean, "sd": init.sd}


@cache
def _defaults(model: type[BaseModel]) -> Row:
    return {key: field.default for key, field in model.model_fields.items()}


def _name(found: Description, resolved: Row, shape: type[BaseModel]) -> str:
    """Name a run by its landscape, and by each parameter that is not at its default."""
    init = resolved["init"]
    chosen = [
        (key, value)
        for values, model in ((resolved["landscape"], shape), (resolved, LandscapeSpec))
        for key, value in values.items()
        if key not in ("type", "data", "landscape", "init")
        and value != _defaults(model).get(key, value)
    ]
    if init["type"] == "gaussian":
        chosen.append(("init", f"N({init['mean']:.12g},{init['sd']:.12g})"))
    elif found.has_own_start and init["type"] == "uniform":
        chosen.append(("init", "uniform"))
    words = (
        f"{key}={value:.12g}"
        if isinstance(value, float)
        else f"{key}={str(value).lower() if isinstance(value, bool) else value}"
        for key, value in chosen
    )
    return " ".join([found.label, *words])
