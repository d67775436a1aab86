"""The votes as they are stored and studied: only what is used, with numbers for the raters."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tracker.core.rows import Row
from tracker.core.text import count, listing, to_json
from tracker.engine.votes.params import Votes


class LeftOut(NamedTuple):
    """How many raters, items and votes were left out for one reason."""

    reason: str
    raters: int
    items: int
    votes: int

    def __str__(self) -> str:
        parts = (self.raters, "rater"), (self.items, "item"), (self.votes, "vote")
        return f"{listing([count(n, noun) for n, noun in parts if n])} ({self.reason})"


def notes(left_out: Sequence[LeftOut], n_repeated: int, is_pairs: bool) -> list[str]:
    """Say what was left out, and what became of repeated votes."""
    found = [f"Left out: {'; '.join(map(str, left_out))}."] * bool(left_out)
    if n_repeated:
        found.append(
            f"A rater's votes on the same {'pair' if is_pairs else 'item'} are averaged, and count "
            f"as one ({count(n_repeated, 'repeated vote')})."
        )
    return found


@dataclass(frozen=True, eq=False)
class VoteTable:
    """A user's votes. Their order and the raters' numbers follow from the content alone.

    `recorded` has the values as they were cast, and `votes` has them as the engine takes them.
    `item_texts` and `prompts` are empty if there are none. `n_repeated` counts the votes that were
    averaged into another by the same rater. That, `left_out` and `origin` are labels, and are not
    part of the `digest`.
    """

    recorded: Votes
    higher_is_better: bool
    group_names: Sequence[str]
    item_ids: Sequence[str]
    item_texts: Sequence[str]
    prompts: Sequence[str]
    left_out: Sequence[LeftOut]
    n_repeated: int
    origin: Row

    @cached_property
    def votes(self) -> Votes:
        """The votes, turned so that higher is better."""
        return replace(self.recorded, value=self.turned(self.recorded.value))

    def turned(self, value: Any) -> Any:
        """Votes as cast, turned so that higher is better. Turning them again gives them back."""
        return value if self.higher_is_better else (self.recorded.other is not None) - value

    @cached_property
    def digest(self) -> str:
        """A hash of the content."""
        votes = self.recorded
        texts = self.group_names, self.item_ids, self.item_texts, self.prompts
        sizes = votes.value.size, votes.group.size, votes.other is not None
        found = hashlib.sha256(to_json([self.higher_is_better, sizes, texts]).encode())
        for column in votes.rater, votes.item, votes.other, votes.group, votes.prompt:
            if column is not None:
                found.update(column.astype("<i8").tobytes())
        found.update(votes.value.astype("<f8").tobytes())
        return found.hexdigest()[:32]

    def votes_by_group(self) -> list[int]:
        return np.bincount(self.recorded.group[self.recorded.rater]).tolist()

    def prompt_sizes(self) -> list[int]:
        return np.bincount(self.recorded.prompt).tolist()

    def quote(self, item: int) -> str:
        """An item's text, or else its id."""
        return (self.item_texts[item] if self.item_texts else "") or self.item_ids[item]

    def notes(self) -> list[str]:
        """Sentences on the votes that were not used as they were given."""
        return notes(self.left_out, self.n_repeated, self.recorded.other is not None)
