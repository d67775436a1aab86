"""What the engines need to build the landscape of a resolved spec."""

from collections.abc import Mapping
from typing import NamedTuple

from tracker.core.rows import Row
from tracker.engine.groups.params import ScoredTable, Scores
from tracker.engine.groups.scores import scores_of
from tracker.engine.landscapes.params import Shape, Start
from tracker.errors import InputError
from tracker.kinds.landscape.spec.resolved import ResolvedCuration, ResolvedInit
from tracker.kinds.landscape.spec.types import LANDSCAPE_TYPES


class LandscapeInputs(NamedTuple):
    """A landscape with its start. Equal inputs give equal atoms, so they serve as a cache key.

    `is_sample` says whether the atoms are draws from a larger population.
    """

    shape: Shape
    start: Start
    table: ScoredTable | None
    optima: tuple[tuple[float, ...], ...]
    is_sample: bool

    def scores(self) -> Scores:
        """Build the atoms, with every group's reward."""
        return scores_of(self.shape, self.start, self.table, self.optima)


def landscape_inputs(
    keys: Row, init: ResolvedInit, spec: ResolvedCuration, tables: Mapping[str, ScoredTable]
) -> LandscapeInputs:
    """Look up the landscape that has these resolved `keys`. `tables` has users' tables by id."""
    if reason := LANDSCAPE_TYPES.unavailable_reason(keys):
        raise InputError(f"this landscape cannot be built here: {reason}")
    type_ = LANDSCAPE_TYPES[keys["type"]]
    table, is_sample = type_.scored_table(keys, tables), type_.is_a_sample(keys, tables)
    return LandscapeInputs(type_.shape(keys, tables), init.start(), table, spec.optima(), is_sample)
