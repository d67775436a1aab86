"""One point of a landscape spec, checked and resolved to what decides its result."""

from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from tracker import settings
from tracker.core.address import Address
from tracker.core.jobs import Job, make_job
from tracker.core.registry import load
from tracker.core.resolver import Resolver
from tracker.core.rows import Row
from tracker.engine.groups.params import TOP
from tracker.engine.landscapes.params import EPS, FiniteK, Params
from tracker.errors import InputError
from tracker.kinds import LANDSCAPE
from tracker.kinds.landscape.spec import atoms
from tracker.kinds.landscape.spec.groups import (
    CurationSpec,
    Groups,
    GroupSpec,
    point_keys,
    read_groups,
    resolved_names,
)
from tracker.kinds.landscape.spec.resolved import ResolvedInit, ResolvedLandscape
from tracker.kinds.landscape.spec.table_type import with_pointer_to_votes
from tracker.kinds.landscape.spec.types import LANDSCAPE_TYPES, Description, LandscapeType, type_of
from tracker.specs.planning import Planning
from tracker.specs.validation import AnyCase, Real, Text, Whole, refuse_misplaced, validate

# It is in the resolved spec of a run on a sample or with a basin by `top`, and is raised when a
# correction changes such runs. The kind's `result_version` would change the paper's runs too.
METHOD_VERSION = 2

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
_BEYOND_THE_PAPER = dict.fromkeys(
    ("audit_form", "k_method", "seed", "n_mc"),
    "it is for the paper's setting of two groups that each pick by themselves, with no KL penalty, "
    "real data, prompts or keys of their own",
)


class LandscapeSpec(CurationSpec):
    """The top-level keys of one point of a landscape spec."""

    landscape: Any
    init: Any = None
    q: Annotated[Real, Field(ge=0, le=1)] | None = None
    group_names: dict[Literal["r1", "r2"], Annotated[Text, Field(min_length=1)]] | None = None
    steps: Annotated[Whole, Field(ge=0)] = Params.steps
    record_every: Annotated[Whole, Field(ge=1)] = Params.record_every
    audit_form: Annotated[Literal["main", "appendix"], AnyCase] = Params.audit_form
    refine: bool = True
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

    def whole_keys(self, grid: Row) -> Collection[str]:
        shapes = shape if isinstance(shape := grid.get("landscape"), list) else [shape]
        flat = any(not isinstance(each, dict) or each.get("dim") not in (2, [2]) for each in shapes)
        own = (key for each in shapes for key in type_of(each).whole_keys(grid, "landscape"))
        return [*own, *(() if flat else point_keys(grid))]

    def warnings(self) -> Iterable[str]:
        return self._usage.warnings()

    def resolve(self, point: Row) -> Job:
        try:
            return self._resolve(point)
        except InputError as error:
            raise with_pointer_to_votes(error, point.get("landscape"), self._planning) from None

    def _resolve(self, point: Row) -> Job:
        if point.keys() != self._checked:
            tables: Row = {"landscape": LANDSCAPE_TYPES.values(), "init": [atoms.InitSpec]}
            refuse_misplaced(point, LandscapeSpec, tables)
            self._checked = set(point)
        if path := type_of(point.get("landscape")).resolver_path:
            return load(path)(point, self._planning)
        spec = validate(LandscapeSpec, point)
        groups, extensions = _groups(spec), spec.extensions()
        settings.STEPS.check(spec.steps, "steps")
        type_, found = atoms.described(spec.landscape, groups, spec.temperature, self._planning)
        if found.sds and (spec.choice != "best" or spec.rule != "own"):
            unscaled = found.is_sample and not groups and "temperature" not in point
            if unscaled and (words := atoms.unequal_scales(found, None)):
                raise InputError(
                    f"{words} That is the default if [groups] takes the place of q. If the scales "
                    "are meant, say so with temperature = 1"
                )
            atoms.warn_of_scales(found, groups, self._usage)

        resolved: Row = {
            "kind": LANDSCAPE.name,
            "landscape": found.keys,
            "init": atoms.resolved_start(spec.init, found, self._usage),
            "temperature": spec.temperature,
            **(self._shares(groups, type_, found, spec.steps) if groups else {"q": spec.q}),
            **extensions,
            "steps": spec.steps,
            "record_every": min(spec.record_every, max(spec.steps, 1)),
        }
        resolved |= groups.names() if groups else _names_of_two(spec, found)
        if found.is_sample or any("top" in each for each in resolved.get("groups", {}).values()):
            resolved["method_version"] = METHOD_VERSION
        in_paper = "q" in resolved and not extensions and not found.n_prompts
        if in_paper:
            resolved["audit_form"] = spec.audit_form
        if type_.refines:
            resolved["refine"] = spec.refine
        if spec.k:
            resolved |= {"k": spec.k} | ({"k_method": spec.k_method} if in_paper else {})
        if resolved.get("k_method") == "monte_carlo":
            settings.DRAWS.check(
                spec.n_mc * min(resolved["k"] - 1, found.n_atoms), "n_mc times the rivals"
            )
            resolved |= {"n_mc": spec.n_mc, "seed": spec.seed}
        needs = _NEEDS if in_paper else _NEEDS | _BEYOND_THE_PAPER
        self._usage.keys(point, {key: why for key, why in needs.items() if key not in resolved})
        hints = {"origin": found.origin} | ({"groups": groups.labels()} if groups else {})
        typed = ResolvedLandscape.model_validate(resolved)
        for_rule = atoms.rule_seconds(spec.rule, found, groups, spec.temperature, self._planning)
        name = _name(found, typed.init, resolved, type(type_), groups)
        cost = _cost(typed, found, for_rule)
        return make_job(resolved, LANDSCAPE.result_version, name, hints=hints, **cost)

    def _shares(
        self, groups: Groups[GroupSpec], type_: LandscapeType, found: Description, steps: int
    ) -> Row:
        """The resolved `groups`, or `q` where that says the same.

        The resolved `landscape` comes with them, since its `eps` is taken from the groups.
        """
        groups.note_usage(self._usage, atoms.idle_group_keys(type_), steps, "step")
        each, shape = groups.resolved(found.group_keys), found.keys
        if found.is_sample and "eps" not in type_.model_fields_set:
            for group in each.values():
                group |= {} if group.keys() & {"eps", "good", "top"} else {"top": TOP}
        if "eps" in shape and not LANDSCAPE_TYPES.stamp(type_.type):
            plain = [group for group in each.values() if not group.keys() & {"good", "top"}]
            idle = (
                {}
                if any("eps" not in g for g in plain)
                else {"eps": "each group has its own basin"}
            )
            self._usage.keys(type_.model_fields_set & {"eps"}, idle, "landscape")
            widths = [group.pop("eps", shape["eps"]) for group in plain]
            shape = shape | {"eps": widths[0] if widths else EPS}
            for group, width in zip(plain, widths, strict=True):
                group |= {"eps": width} if width != widths[0] else {}
        if [list(group) for group in each.values()] == [["share"]] * 2:
            return {"landscape": shape, "q": each["r1"]["share"]}
        return {"landscape": shape, "groups": each}


def _groups(spec: LandscapeSpec) -> Groups[GroupSpec] | None:
    if spec.groups is None and spec.q is None:
        raise InputError(
            "the key 'q' is missing. It is the first of two groups' share of the curation; for any "
            "number of groups, give [groups] in its place"
        )
    if spec.groups is not None and spec.q is not None:
        raise InputError("give q or [groups], not both: each group's `share` takes the place of q")
    if spec.groups is not None and spec.group_names is not None:
        raise InputError("group_names goes with q. Each of the [groups] has the name of its table")
    return None if spec.groups is None else read_groups(spec.groups, GroupSpec)


def _names_of_two(spec: LandscapeSpec, found: Description) -> Row:
    """The resolved `names` of a spec with q: those that it gives, or else its columns'."""
    given = {str(own): name for own, name in (spec.group_names or {}).items()}
    origin, roles = found.origin or {}, ("r1", "r2")
    names = [given.get(own) or origin.get(f"{own}_column") or own for own in roles]
    if given and names[0] == names[1]:
        raise InputError(f"group_names: both groups are called {names[0]!r}")
    return resolved_names(roles if names[0] == names[1] else names)


def _cost(spec: ResolvedLandscape, found: Description, for_rule: float) -> Row:
    """A job's rough seconds, memory and disk. `for_rule` is what its rule adds to a step."""
    atoms, pairs, k = found.n_atoms, spec.n_groups / 2, spec.k
    if k and spec.n_mc:
        step_seconds = 2e-9 * spec.n_mc * (atoms + 30 * min(k, atoms))
    elif k and spec.choice != "best":
        step_seconds = (4e-4 * max(found.n_prompts, 1) + 1e-6 * atoms) * pairs
    elif spec.in_paper_setting:
        step_seconds = 1e-6 + 2e-10 * atoms
    else:
        step_seconds = 6e-5 + (3e-7 if k else 3e-8) * atoms * pairs
    grids = 3.5 if spec.refine else 1  # with half and twice the atoms
    steps, rows = spec.steps, spec.steps // spec.record_every + 1
    seconds = 3e-4 + (step_seconds + for_rule) * steps * grids
    if found.is_sample:
        halves = 15 * seconds if (k or spec.kl or for_rule) and not found.n_prompts else 0.0
        seconds += 0.012 + 7e-6 * atoms * pairs + halves
    return {
        "seconds": seconds,
        "memory": int(_BYTES_FOR_AN_ATOM * atoms * grids * pairs) + _BYTES_FOR_A_STEP * steps,
        "disk": _STORED_BYTES_OF_A_RUN + int(_STORED_BYTES_OF_A_ROW * rows * pairs),
    }


@cache
def _defaults(model: type[BaseModel]) -> Row:
    return {key: field.default for key, field in model.model_fields.items()}


def _name(
    found: Description,
    init: ResolvedInit,
    resolved: Row,
    shape: type[BaseModel],
    groups: Groups[Any] | None,
) -> str:
    """Name a run by its landscape, and by each parameter that is not at its default."""
    unnamed = ["type", "data", "landscape", "init", "groups", "names"]
    unnamed += ["q"] if groups else []
    chosen = [
        (key, value)
        for values, model in ((resolved["landscape"], shape), (resolved, LandscapeSpec))
        for key, value in values.items()
        if key not in unnamed and value != _defaults(model).get(key, value)
    ]
    if init.type == "gaussian":
        chosen.append(("init", f"N({init.mean:.12g},{init.sd:.12g})"))
    elif found.has_own_start and init.type == "uniform":
        chosen.append(("init", "uniform"))
    words = (
        f"{key}={value:.12g}"
        if isinstance(value, float)
        else f"{key}={str(value).lower() if isinstance(value, bool) else value}"
        for key, value in chosen
    )
    return " ".join([found.label, *(groups.words() if groups else ()), *words])
