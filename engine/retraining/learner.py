"""What a retraining run needs of a model, and the samples that pass between them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from tracker.engine.groups.params import Scores
from tracker.engine.numerics import Floats, Ints, Mask


@dataclass(frozen=True)
class Batch:
    """Some samples. Every field has an entry for each, and only `items` is required.

    `items` are the samples as their learner knows them: rows of a table, points or tokens. `counts`
    says how often each occurs, if not once. `prompt` numbers their prompts from 0. `rewards` has a
    column for each group; a learner that gives `texts` leaves it to the spec's rewards.

    A language model also gives each sample's log-probability when it was drawn, `log_p`, and that
    under the starting model, `log_p0`, both at the temperature of sampling. `log_perplexity` is
    the starting model's own mean loss on the sample's tokens.
    """

    items: Any
    counts: Ints | None = None
    prompt: Ints | None = None
    texts: Any = None
    cut_off: Mask | None = None
    rewards: Floats | None = None
    log_p: Floats | None = None
    log_p0: Floats | None = None
    log_perplexity: Floats | None = None

    def __post_init__(self) -> None:
        for name, values in vars(self).items():
            if isinstance(values, list | tuple):
                object.__setattr__(self, name, _array(values, name in ("items", "texts")))

    @property
    def times(self) -> Ints:
        return np.ones(len(self.items), int) if self.counts is None else self.counts

    @property
    def size(self) -> int:
        return int(self.times.sum())

    def taken(self, counts: Ints) -> "Batch":
        """Take each sample as often as `counts` says."""
        kept = counts > 0
        own: dict[str, Any] = {
            name: values[kept] for name, values in vars(self).items() if values is not None
        }
        own["counts"] = counts[kept]
        return replace(self, **own)

    def scores(self) -> Scores:
        """These samples as the atoms of a landscape."""
        assert self.rewards is not None
        return Scores(
            np.ascontiguousarray(self.rewards.T), np.log(self.times / self.size), self.prompt
        )


def joined(batches: Sequence[Batch]) -> Batch:
    """Join several batches into one, which has the fields that they all have."""
    columns = {
        field.name: [getattr(each, field.name) for each in batches] for field in fields(Batch)
    }
    columns["counts"] = [each.times for each in batches]
    whole = (name for name, parts in columns.items() if all(part is not None for part in parts))
    return Batch(**{name: np.concatenate(columns[name]) for name in whole})


def _array(values: Sequence[Any], of_objects: bool) -> Any:
    return np.fromiter(values, object, len(values)) if of_objects else np.array(values)


@dataclass(frozen=True)
class Curated:
    """Curators' decisions on some `samples`. The other fields have an entry for each decision.

    `chosen` is the place of the preferred sample, and `counts` says how often that decision was
    made. A decision within a pair also has the place of the `rejected` sample, and the `margin` by
    which its judge's reward favours the chosen one. `curator` numbers who decided, if known.
    """

    samples: Batch
    chosen: Ints
    counts: Ints
    rejected: Ints | None = None
    curator: Ints | None = None
    margin: Floats | None = None

    @classmethod
    def of_picks(cls, samples: Batch, times: Ints) -> "Curated":
        """The decisions that pick each sample so many `times`."""
        chosen = np.flatnonzero(times)
        return cls(samples, chosen, times[chosen])

    def times_chosen(self) -> Ints:
        """How often each of the samples was chosen."""
        times = np.zeros(len(self.samples.items), int)
        np.add.at(times, self.chosen, self.counts)
        return times


class Round(NamedTuple):
    """The samples that were drawn after t fits, and what curators decided on them.

    `measures` has a row for each group: its mass, mean and variance in the samples, and then the
    mass and mean that curators' picks have in expectation. `loss` is that of the fit before it.
    Under a KL penalty, `log_ratios` has each sample's log (p0 / p).
    """

    t: int
    batch: Batch
    measures: Floats
    curated: Curated
    loss: float | None
    log_ratios: Floats | None = None

    @property
    def picked(self) -> Ints:
        """How often curators chose each sample."""
        return self.curated.times_chosen()


class Learner(ABC):
    """A model that can be sampled and fitted. All its randomness must come from `rng`."""

    start: Scores | None = None  # its start as a landscape, if that is known exactly
    examples: Batch | None = None  # real data, if it was given some

    @abstractmethod
    def draw(self, n: int, rng: Generator) -> Batch:
        """Draw n samples from the model as it is now."""

    @abstractmethod
    def fit(self, picks: Batch, rng: Generator) -> float | None:
        """Fit the model to the picks, each as often as its count.

        Returns the loss, if it has one.
        """

    def learn(self, curated: Sequence[Curated], rng: Generator) -> float | None:
        """Train on a round's decisions, and return the loss. By default, `fit` the chosen samples.

        They include real examples as picks, and with `data = "accumulate"` all earlier rounds.
        """
        return self.fit(joined([each.samples.taken(each.times_chosen()) for each in curated]), rng)

    def log_ratios(self, batch: Batch) -> Floats:
        """log (p0 / p) of each sample: its likelihood at the start over that now. `kl` needs it."""
        if batch.log_p is None or batch.log_p0 is None:
            raise NotImplementedError
        return batch.log_p0 - batch.log_p

    def draw_real(self, n: int, rng: Generator) -> Batch | None:
        """Draw n real examples. With None, they are drawn from `examples`, or else from round 0."""
        return None
