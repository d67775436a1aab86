"""The curation rules that a spec's `rule` can name, and what they add to a run's cost."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from tracker import settings
from tracker.core.registry import VERSION_KEY, Registry
from tracker.core.rows import Row
from tracker.engine.groups import params

if TYPE_CHECKING:
    from tracker.engine.groups.rule import Rule

RULES: Registry[type["Rule"]] = Registry(
    "rule", "tracker.rules", "tracker.engine.groups.rule:Rule", params.RULES
)

# One pass over a prompt compares its items pair by pair, or else 8 nodes for each logit of their
# range. Over a range wider than _NARROW, each pair needs an exponential.
_SECONDS_FOR_AN_ITEM, _SECONDS_FOR_A_PAIR, _SECONDS_FOR_A_FAR_PAIR = 8e-8, 4e-10, 1e-8
_NARROW = 600


def unavailable_rule(spec: Row) -> str | None:
    """Why a resolved spec's rule cannot be computed here, as when its plug-in is missing."""
    if (name := spec.get("rule", "own")) in params.RULES:
        return None
    return RULES.unavailable_reason({"type": name, VERSION_KEY: spec.get("rule_version")})


def step_seconds(
    name: str, prompt_sizes: Callable[[], ArrayLike], n_groups: int, spread: float = 10.0
) -> float:
    """The seconds that a rule adds to one step. One that would compare too many pairs is refused.

    `prompt_sizes` gives each prompt's number of items, and `spread` is about the range of a
    prompt's rewards after the temperature.
    """
    if name == "own" or not (rule := RULES[name]).passes(n_groups):
        return 0.0
    sizes = np.asarray(prompt_sizes(), float)
    seconds = _SECONDS_FOR_AN_ITEM * sizes.sum()
    if rule.compares_pairs:
        what = f'rule = "{name}" compares all pairs of items in each prompt'
        settings.PAIRS.check(int(sizes @ sizes), f"{what}, and the largest has {sizes.max():,.0f}")
        each = _SECONDS_FOR_A_PAIR if spread < _NARROW else _SECONDS_FOR_A_FAR_PAIR
        seconds += each * np.square(np.minimum(sizes, 8 * spread)).sum()
    return 1e-4 + float(seconds) * rule.passes(n_groups)
