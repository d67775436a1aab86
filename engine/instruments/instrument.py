"""A questionnaire, as checked and parsed."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple


@dataclass(frozen=True)
class Item:
    """One statement or question of an instrument.

    `prompts` has the wording of every frame. `human` has a share for each answer, sum 1.
    `labels` are its own unordered options, if it does not offer those of its instrument.

    A poll's question has `labels`, and by population the `shares` of them and the `n` people asked.
    If it is a scale, `ordinal` has each option's place on it, or None for one that has no place. If
    it offers a refusal, `refusal` marks it.
    """

    id: str
    prompts: Mapping[str, str]
    dimension: str | None = None
    sign: int = 1
    human: tuple[float, ...] | None = None
    labels: tuple[str, ...] = ()
    ordinal: tuple[float | None, ...] = ()
    refusal: tuple[bool, ...] = ()
    shares: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    n: Mapping[str, int] = field(default_factory=dict)


class Norm(NamedTuple):
    """The mean score of one country's people on one dimension."""

    country: str
    dimension: str
    mean: float
    sd: float | None = None
    n: int | None = None


@dataclass(frozen=True)
class Instrument:
    """A questionnaire: its items, its scale and any human norms.

    `labels` are the scale points from lowest to highest, or the categories. A poll has none, since
    each of its questions has its own.

    `tasks` are whole legends, by frame, that stand in for the task and the numbered options.
    """

    name: str
    kind: str
    task: str
    labels: tuple[str, ...]
    frames: tuple[str, ...]
    items: tuple[Item, ...]
    tasks: Mapping[str, str] = field(default_factory=dict)
    prefill: str | None = None
    descriptions: Mapping[str, str] = field(default_factory=dict)
    answer_to_dim: Mapping[str, str] = field(default_factory=dict)
    human_scale_max: int | None = None
    norms: tuple[Norm, ...] = ()
    display: str | None = None
    construct: str | None = None
    source: str | None = None
    terms: str | None = None
    notes: str | None = None

    def part(self, ids: Collection[str] | None) -> "Instrument":
        """The instrument with these items alone, or all of it for None."""
        wanted = set(ids or ())
        return replace(self, items=tuple(i for i in self.items if i.id in wanted)) if ids else self

    def labels_of(self, item: Item) -> tuple[str, ...]:
        """The options that an item offers, in the forward order."""
        return item.labels or self.labels

    @property
    def ordinal(self) -> bool:
        return self.kind == "ordinal"

    @property
    def is_poll(self) -> bool:
        return self.kind == "poll"

    @property
    def answers(self) -> tuple[str, ...]:
        """The answers' names in the forward orientation: 1 to M, or the categories."""
        return tuple(map(str, range(1, len(self.labels) + 1))) if self.ordinal else self.labels

    @property
    def answer_dimensions(self) -> list[str]:
        """The dimension of each answer of a nominal instrument."""
        return [self.answer_to_dim.get(label, label) for label in self.labels]

    @property
    def dimensions(self) -> list[str]:
        """What it gives a score for. In a poll, these are the populations."""
        if self.is_poll:
            return sorted({population for item in self.items for population in item.shares})
        each = [str(i.dimension) for i in self.items] if self.ordinal else self.answer_dimensions
        return list(dict.fromkeys(each))
