"""One point of a landscape spec, checked and resolved to what decides its result."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from tracker import settings
from tracker.engine.errors import InputError
from tracker.engine.landscapes.params import Samples
from tracker.inputs.files import locate
from tracker.inputs.validation import (
    AnyCase,
    Real,
    RunSpec,
    Strict,
    Text,
    Whole,
    refuse_misplaced,
    validate,
    validate_by_type,
)
from tracker.jobs import Job, make_job

# Raised by hand when a correction changes results, so that older runs are no longer reused.
RESULT_VERSION = 2
# Squares of rewards, and their sums over many steps, must stay finite.
LARGEST_REWARD = 1e100

Size = Annotated[Real, Field(ge=0, le=LARGEST_REWARD)]
Scale = Annotated[Real, Field(gt=0), Field(ge=1e-20, le=1e20)]


class PlateauSpec(Strict):
    type: str
    delta1: Size
    delta2: Size
    delta_outside: Size
    eps: Size = 0.1


class QuadraticSpec(Strict):
    type: str
    d: Size
    eps: Size = 0.1
    n: Annotated[Whole, Field(ge=2)] = 4001
    half_width: Scale = 12.0
    dim: Annotated[Whole, Field(ge=1, le=2)] = 1


class TableSpec(Strict):
    type: str
    path: Annotated[str, Field(min_length=1)]
    eps: Size = 0.1
    r1_column: Annotated[Text, Field(min_length=1)] = "r1"
    r2_column: Annotated[Text, Field(min_length=1)] = "r2"
    p0_column: Text | None = None
    x_column: Text | None = None
    volume_column: Text | None = None
    sheet: Text | None = None


SHAPES: dict[str, type[PlateauSpec | QuadraticSpec | TableSpec]] = {
    "plateau": PlateauSpec,
    "quadratic": QuadraticSpec,
    "table": TableSpec,
}


class InitSpec(Strict):
    type: Annotated[Literal["uniform", "gaussian", "own"], AnyCase]
    mean: Annotated[Real, Field(ge=-1e20, le=1e20)] = 0.0
    sd: Scale | None = None


def _infinite_is_none(k: Any) -> Any:
    return None if str(k).strip().lower() in ("inf", "infinity", "infinite") else k


class LandscapeSpec(RunSpec):
    landscape: Any
    init: Any = None
    q: Annotated[Real, Field(ge=0, le=1)]
    steps: Annotated[Whole, Field(ge=0)] = 200
    record_every: Annotated[Whole, Field(ge=1)] = 1
    audit_form: Annotated[Literal["main", "appendix"], AnyCase] = "main"
    temperature: Scale = 1.0
    refine: bool = True
    k: Annotated[
        Annotated[Whole, Field(ge=2, le=10**9)] | None, BeforeValidator(_infinite_is_none)
    ] = None
    k_method: Annotated[Literal["exact", "monte_carlo"], AnyCase] = "exact"
    n_mc: Annotated[Whole, Field(ge=1)] = 20_000
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0


class Resolver:
    """Reads each table once, however many points use it."""

    # The keys that vary slowest, so that consecutive runs share a prepared landscape.
    slowest: tuple[str, ...] = ("landscape", "init", "temperature")
    whole: tuple[str, ...] = ()

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._checked: set[str] = set()  # once for a grid, not for each point
        self._tables: dict[tuple[Any, ...], tuple[Samples, float]] = {}
        self.inputs: dict[str, Any] = {}
        self.sources: dict[str, str] = {}

    def resolve(self, point: dict[str, Any]) -> Job:
        if point.keys() != self._checked:
            refuse_misplaced(
                point, LandscapeSpec, {"landscape": SHAPES.values(), "init": [InitSpec]}
            )
            self._checked = set(point)
        spec = validate(LandscapeSpec, point)
        shape = validate_by_type(SHAPES, spec.landscape, "landscape")
        settings.STEPS.check(spec.steps, "steps")
        landscape = dict(vars(shape))
        label, atoms, has_own_start, has_coordinates = shape.type, 3, True, False
        if isinstance(shape, TableSpec):
            samples, largest = self._samples(shape)
            landscape = {"type": "table", "data": samples.digest, "eps": shape.eps}
            label, atoms = Path(shape.path).name, samples.r1.size
            has_own_start, has_coordinates = samples.p0 is not None, samples.x is not None
        elif isinstance(shape, QuadraticSpec):
            if shape.d / 2 > shape.half_width:
                raise InputError(
                    f"landscape.d = {shape.d:g} puts the optima off the grid, which ends at "
                    f"half_width = {shape.half_width:g}. Raise landscape.half_width"
                )
            atoms, largest = shape.n**shape.dim, 5 * shape.half_width**2
            settings.ATOMS.check(atoms, "landscape.n")
            has_own_start, has_coordinates = False, True
        else:
            largest = max(shape.delta1, shape.delta2, shape.delta_outside)
        if largest / spec.temperature > LARGEST_REWARD:
            raise InputError(f"{label}: a reward over the temperature exceeds {LARGEST_REWARD:g}")

        resolved: dict[str, Any] = {
            "kind": "landscape",
            "landscape": landscape,
            "init": _start(spec.init, label, has_own_start, has_coordinates),
            "temperature": spec.temperature,
            "q": spec.q,
            "steps": spec.steps,
            "record_every": min(spec.record_every, max(spec.steps, 1)),
            "audit_form": spec.audit_form,
        }
        if isinstance(shape, QuadraticSpec):
            resolved["refine"] = spec.refine
        step_seconds = 1e-6 + 2e-10 * atoms
        if spec.k:
            resolved |= {"k": spec.k, "k_method": spec.k_method}
            step_seconds = 4e-4 + 1e-6 * atoms
        if spec.k and spec.k_method == "monte_carlo":
            settings.DRAWS.check(spec.n_mc * min(spec.k - 1, atoms), "n_mc times the rivals")
            resolved |= {"n_mc": spec.n_mc, "seed": spec.seed}
            step_seconds = 2e-9 * spec.n_mc * (atoms + 30 * min(spec.k, atoms))
        seconds = 3e-4 + step_seconds * spec.steps * (3 if resolved.get("refine") else 1)
        name = _name(label, resolved, type(shape), has_own_start)
        return make_job(resolved, RESULT_VERSION, name, seconds=seconds, memory=500 * atoms)

    def _samples(self, shape: TableSpec) -> tuple[Samples, float]:
        """The table, and the size of its largest finite reward."""
        named = {r: getattr(shape, f"{r}_column") for r in ("r1", "r2", "p0", "x", "volume")}
        key = (shape.path, shape.sheet, *named.values())
        if key not in self._tables:
            import numpy as np

            from tracker.landscapes.samples import read_samples

            samples = read_samples(locate(self._folder, shape.path), named, shape.sheet)
            sizes = (np.abs(r[np.isfinite(r)]).max(initial=0) for r in (samples.r1, samples.r2))
            self._tables[key] = samples, float(max(sizes))
            self.inputs[samples.digest] = samples
            self.sources[samples.digest] = Path(shape.path).name
        return self._tables[key]


def _start(data: Any, label: str, has_own: bool, has_coordinates: bool) -> dict[str, Any]:
    if data is None:
        return {"type": "own" if has_own else "uniform"}
    init = validate(InitSpec, data, "init")
    if init.type == "own" and not has_own:
        raise InputError(f"init.type = 'own': {label} has no start of its own")
    if init.type != "gaussian":
        return {"type": init.type}
    if not has_coordinates:
        raise InputError(f"init.type = 'gaussian' needs coordinates, and {label} has no column x")
    if init.sd is None:
        raise InputError("the key 'init.sd' is missing: a gaussian start needs it")
    return {"type": "gaussian", "mean": init.mean, "sd": init.sd}


_DEFAULTS = {
    model: {key: field.default for key, field in model.model_fields.items()}
    for model in (LandscapeSpec, *SHAPES.values())
}


def _name(label: str, resolved: dict[str, Any], shape: type[Any], has_own_start: bool) -> str:
    """The landscape, and each parameter that is not at its default."""
    init = resolved["init"]
    chosen = [
        (key, value)
        for values, model in ((resolved["landscape"], shape), (resolved, LandscapeSpec))
        for key, value in values.items()
        if key not in ("type", "landscape", "init") and value != _DEFAULTS[model].get(key, value)
    ]
    if init["type"] == "gaussian":
        chosen.append(("init", f"N({init['mean']:.12g},{init['sd']:.12g})"))
    elif has_own_start and init["type"] == "uniform":
        chosen.append(("init", "uniform"))
    words = (
        f"{key}={value:.12g}"
        if isinstance(value, float)
        else f"{key}={str(value).lower() if isinstance(value, bool) else value}"
        for key, value in chosen
    )
    return " ".join([label, *words])
