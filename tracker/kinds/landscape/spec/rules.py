"""The curation rules that a spec's `rule` can name."""

from typing import TYPE_CHECKING

from tracker.core.registry import Registry
from tracker.engine.groups.params import RULES as BUILT_IN

if TYPE_CHECKING:
    from tracker.engine.groups.rule import Rule

RULES: Registry[type["Rule"]] = Registry(
    "rule", "tracker.rules", "tracker.engine.groups.rule:Rule", BUILT_IN
)
