"""What decides the result of a study of votes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracker.engine.numerics import Floats, Ints

FOLDS = 5  # so a group needs at least this many raters
ENOUGH_RATERS = 10  # for a group to pass the audit
LEVEL = 0.05  # of every test; intervals cover the rest


@dataclass(frozen=True, eq=False)
class Votes:
    """Ratings or pairwise comparisons. Raters, items, groups and prompts are numbered from 0.

    `rater`, `item` and `value` have an entry for each vote, and a higher value is better. For
    pairs, `other` is the second item, of the same prompt, and `value` is 1 if `item` won, 0 if it
    lost and 0.5 for a tie. `group` has an entry for each rater, and `prompt` for each item; it is
    all zeros where there are no prompts. Every rater has a vote.
    """

    rater: Ints
    item: Ints
    value: Floats
    group: Ints
    prompt: Ints
    other: Ints | None = None

    @property
    def n_groups(self) -> int:
        return int(self.group.max()) + 1


@dataclass(frozen=True)
class Method:
    """The settings of a study, apart from its curation.

    A `temperature` of None stands for the standard deviation of the ratings, or 1 for pairs.
    Studies of the same votes with the same `seed` and `blocks` have the same folds and replicates.
    """

    steps: int
    temperature: float | None = None
    seed: int = 0
    blocks: int = 40
    shuffles: int = 199
