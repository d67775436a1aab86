"""Checking a spec's landscape and start while a launch is planned."""

from itertools import repeat, zip_longest
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from tracker import settings
from tracker.core.rows import Row
from tracker.engine.landscapes.params import Start
from tracker.errors import InputError
from tracker.kinds.landscape.spec.groups import LARGEST_REWARD, Groups, Scale
from tracker.kinds.landscape.spec.rules import step_seconds
from tracker.kinds.landscape.spec.types import LANDSCAPE_TYPES, Description, LandscapeType
from tracker.specs.planning import Planning
from tracker.specs.usage import Usage
from tracker.specs.validation import AnyCase, Real, Strict, validate, validate_by_type

UNEQUAL_SCALES = 3  # the ratio of two standard deviations from which one reward dominates
_GAUSSIAN_NEEDS = dict.fromkeys(("mean", "sd"), 'only init.type = "gaussian" has a mean and an sd')
_GROUP_NEEDS = {
    "column": "only a table has columns",
    "optimum": "only a quadratic landscape has optima",
}


class InitSpec(Strict):
    """The keys of a spec's `[init]` table, which chooses the starting distribution."""

    type: Annotated[Literal["uniform", "gaussian", "own"], AnyCase]
    mean: Annotated[Real, Field(ge=-1e20, le=1e20)] = Start.mean
    sd: Scale | None = None


def described(
    keys: Any, groups: Groups[Any] | None, temperature: float, planning: Planning
) -> tuple[LandscapeType, Description]:
    """Check the table of a spec that gives a landscape, and describe that landscape."""
    if isinstance(keys, dict) and "data" in keys:
        keys = {"type": "table"} | keys
    type_ = validate_by_type(LANDSCAPE_TYPES, keys, planning.table, planning.usage)
    found = type_.describe_for(groups, planning) if groups else type_.describe(planning)
    settings.ATOMS.check(found.n_atoms, "the landscape")
    if groups and found.is_sample:  # scores have arbitrary scales, and a constant one needs none
        pairs = zip(groups.specs.values(), found.sds, strict=True)
        found = found._replace(group_keys=[s.default_scale() if sd > 0 else {} for s, sd in pairs])
    own = [spec.temperature or 1.0 for spec in groups.specs.values()] if groups else [1.0]
    if found.largest_reward / (temperature * min(own)) > LARGEST_REWARD:
        raise InputError(f"{found.label}: a reward over the temperature exceeds {LARGEST_REWARD:g}")
    return type_, found._replace(keys=found.keys | LANDSCAPE_TYPES.stamp(type_.type))


def rule_seconds(
    rule: str,
    found: Description,
    groups: Groups[Any] | None,
    temperature: float,
    planning: Planning,
) -> float:
    """The seconds that a rule adds to one step on a landscape, which must be within its limit."""
    if rule == "own":
        return 0.0

    def prompt_sizes() -> ArrayLike:
        type_ = LANDSCAPE_TYPES[found.keys["type"]]
        if found.n_prompts and (table := type_.scored_table(found.keys, planning.inputs)):
            return np.bincount(table.numbers["prompt"].astype(int))
        prompts = max(found.n_prompts, 1)
        return np.full(prompts, found.n_atoms / prompts)

    own = [spec.temperature for spec in groups.specs.values()] if groups else [1.0, 1.0]
    each = zip(own, found.sds or repeat(0), found.group_keys or repeat({}), strict=False)
    widest = found.largest_reward / (4 if found.has_coordinates else 1)  # a grid's bound is loose
    spreads = (
        8 if t is None or "temperature" in keys else (8 * sd or widest) / t for t, sd, keys in each
    )
    return step_seconds(rule, prompt_sizes, len(own), max(spreads) / temperature)


def idle_group_keys(type_: LandscapeType) -> dict[str, str]:
    """The keys of a group that mean nothing on this landscape, each with the reason."""
    return {key: why for key, why in _GROUP_NEEDS.items() if key != type_.group_key}


def unequal_scales(found: Description, groups: Groups[Any] | None) -> str | None:
    """A warning if one reward of a table varies three times as much as another, or else None."""
    origin = found.origin or {}
    own: dict[str, float | None]
    own = {origin.get(f"{role}_column") or role: 1.0 for role in ("r1", "r2")}
    if groups:
        defaults = zip_longest(groups.specs.items(), found.group_keys)
        own = {name: None if by_sd else spec.temperature for (name, spec), by_sd in defaults}
    pairs = zip(own.items(), found.sds, strict=False)
    sds = sorted((sd / (t or sd), name) for (name, t), sd in pairs if sd > 0)
    if not sds or sds[-1][0] < UNEQUAL_SCALES * sds[0][0]:
        return None
    (low, weak), (high, strong) = sds[0], sds[-1]
    return (
        f"{origin['file_name']}: the reward of {strong!r} varies {high / low:.3g} times as much "
        f"as that of {weak!r} (standard deviations {high:.3g} and {low:.3g}), so it selects much "
        'harder. To put them on one scale, give each of the [groups] temperature = "sd".'
    )


def warn_of_scales(found: Description, groups: Groups[Any] | None, usage: Usage) -> None:
    if words := unequal_scales(found, groups):
        usage.remark(words, topic=("scales", found.keys["data"]))


def resolved_start(data: Any, found: Description, usage: Usage) -> Row:
    """Check a spec's `[init]`, and give it as a resolved spec has it."""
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
