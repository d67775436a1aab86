"""One point of a landscape spec, checked and resolved to what decides its result."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from tracker import settings
from tracker.engine.errors import InputError
from tracker.engine.landscapes.params import Samples
from tracker.inputs.files import locate
from tracker.inputs.usage import Usage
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
from tracker.rows import Row

# Raised by hand when a correction changes results, so that older runs are no longer reused.
RESULT_VERSION = 2
# Squares of rewards, and their sums over many steps, must stay finite.
LARGEST_REWARD = 1e100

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
    path: Annotated[Text, Field(min_length=1)]
    eps: Size = 0.1
    r1_column: Annotated[Text, Field(min_length=1)] = "r1"
    r2_column: Annotated[Text, Field(min_length=1)] = "r2"
    p0_column: Text | None = None
    x_column: Text | None = None
    volume_column: Text | None = None
    sheet: Text | None = None
    quotes: bool | None = None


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
        self._tables: dict[tuple[Any, ...], tuple[Samples, float, Row]] = {}
        self._paths: dict[str, str] = {}  # the first path with each file name
        self.usage = Usage()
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
        hints: Row = {}
        label, atoms, has_own_start, has_coordinates = shape.type, 3, True, False
        if isinstance(shape, TableSpec):
            samples, largest, hints["origin"] = self._samples(shape)
            landscape = {"type": "table", "data": samples.digest, "eps": shape.eps}
            label, atoms = _table_label(hints["origin"]), samples.r1.size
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
            "init": _start(spec.init, label, has_own_start, has_coordinates, self.usage),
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
        self.usage.keys(point, {key: why for key, why in _NEEDS.items() if key not in resolved})
        grids = 3.5 if resolved.get("refine") else 1  # with half and twice the atoms
        rows = spec.steps // spec.record_every + 1
        return make_job(
            resolved,
            RESULT_VERSION,
            _name(label, resolved, type(shape), has_own_start),
            seconds=3e-4 + step_seconds * spec.steps * grids,
            memory=int(_BYTES_FOR_AN_ATOM * atoms * grids) + _BYTES_FOR_A_STEP * spec.steps,
            disk=_STORED_BYTES_OF_A_RUN + _STORED_BYTES_OF_A_ROW * rows,
            hints=hints,
        )

    def _samples(self, shape: TableSpec) -> tuple[Samples, float, Row]:
        """The table, the size of its largest finite reward, and where in its file it was found."""
        named = {r: getattr(shape, f"{r}_column") for r in ("r1", "r2", "p0", "x", "volume")}
        key = (shape.path, shape.sheet, shape.quotes, *named.values())
        if key not in self._tables:
            import numpy as np

            from tracker.inputs.tables import Format
            from tracker.landscapes.samples import read_samples

            path, format = locate(self._folder, shape.path), Format(shape.sheet, shape.quotes)
            samples, columns = read_samples(path, named, format, self.usage)
            sizes = (np.abs(r[np.isfinite(r)]).max(initial=0) for r in (samples.r1, samples.r2))
            # Files of one name in several folders are told apart by their paths.
            name = (
                path.name
                if self._paths.setdefault(path.name, shape.path) == shape.path
                else shape.path
            )
            origin = {"file_name": name, "sheet": shape.sheet}
            origin |= {f"{role}_column": columns.get(role) for role in named}
            self._tables[key] = samples, float(max(sizes)), origin
            self.inputs[samples.digest] = samples
            self.sources[samples.digest] = name
        return self._tables[key]


def _table_label(origin: Row) -> str:
    """The file, with its sheet and each column that is not named after its role."""
    named = ((key.removesuffix("_column"), name) for key, name in origin.items() if name)
    words = (f"{role}={name}" for role, name in named if role not in ("file_name", name.lower()))
    return " ".join([origin["file_name"], *words])


def _start(data: Any, label: str, has_own: bool, has_coordinates: bool, usage: Usage) -> Row:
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
