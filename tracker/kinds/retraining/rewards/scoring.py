"""Scoring a round's texts by every group's reward, with a clear error if one goes wrong."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.engine.numerics import Floats
from tracker.engine.retraining.learner import Batch, Round
from tracker.errors import TrackerError
from tracker.kinds.landscape.spec.groups import LARGEST_REWARD
from tracker.kinds.retraining.rewards.base import REWARDS, Scoring
from tracker.kinds.retraining.rewards.calling import MissingArgument
from tracker.kinds.retraining.rewards.samples import Samples, Tokens, tokens_of


class Prompts(NamedTuple):
    """A model's prompts, and the other columns of their table."""

    texts: Sequence[str]
    columns: Mapping[str, Sequence[Any]]


class Scorer:
    """Scores a batch of texts by every group, and says which group's reward went wrong.

    A run sets `finished` to its growing list of rounds. If its samples are tokens, it also sets
    `spacing` to the function that gives the white space between each prompt and its text.
    """

    finished: Sequence[Round] = ()

    def __init__(
        self,
        rewards: Sequence[Row],
        hints: Sequence[Row],
        names: Sequence[str],
        prompts: Prompts,
        rounds: int,
        cache: dict[str, Scoring],
    ) -> None:
        """`rewards`, `hints` and `names` have an entry for each group.

        `cache` holds the last run's rewards, so that their models are loaded once.
        """
        self.rewards, self.hints, self.names = rewards, hints, names
        (self.prompts, self._columns), self._rounds, self._cache = prompts, rounds, cache
        self.spacing: Callable[[Batch], list[str] | None] = lambda batch: None
        self._ids = [digest(pair) for pair in zip(rewards, hints, strict=True)]
        for stale in cache.keys() - set(self._ids):
            del cache[stale]

    def for_run(self, prompts: Prompts, rounds: int) -> "Scorer":
        """The same loaded rewards, for the samples of a run with these prompts and rounds."""
        return Scorer(self.rewards, self.hints, self.names, prompts, rounds, self._cache)

    def load(self) -> None:
        """Make every reward now, so that a faulty one is found before any training."""
        for n in range(len(self.rewards)):
            self._scoring(n)

    def __call__(self, batch: Batch) -> Floats:
        t = len(self.finished)
        return self.of_samples(self.samples(t, batch, tokens_of(batch, self.spacing(batch))))

    def samples(self, t: int, batch: Batch, tokens: Sequence[Tokens] | None) -> Samples:
        """Round t's batch as a reward sees it."""
        if batch.texts is None or not self.rewards:
            raise TrackerError(
                "the learner drew samples that have neither texts to score nor rewards"
            )
        places = batch.prompt.tolist() if batch.prompt is not None and self.prompts else []
        prompts = [self.prompts[n] for n in places] or [""] * len(batch.texts)
        columns = {name: [values[n] for n in places] for name, values in self._columns.items()}
        return Samples(t, self._rounds, list(batch.texts), prompts, columns, tokens)

    def of_samples(self, samples: Samples) -> Floats:
        """Every group's rewards, with a column for each."""
        return np.stack([self.of_group(n, samples) for n in range(len(self.rewards))], axis=1)

    def of_group(self, n: int, samples: Samples) -> Floats:
        """The finite rewards that the group at place n gives."""
        whose = f"the reward of the group {self.names[n]!r}"
        return numbers_of(
            guarded(whose, partial(self._scoring(n), samples)), self.names[n], samples
        )

    def _scoring(self, n: int) -> Scoring:
        if self._ids[n] not in self._cache:
            keys = self.rewards[n] | self.hints[n].get("secrets", {})
            self._cache[self._ids[n]] = guarded(
                f"the reward of the group {self.names[n]!r}",
                partial(REWARDS[keys["type"]].scoring, keys, self.hints[n]),
            )
        return self._cache[self._ids[n]]


def numbers_of(given: Any, group: str, samples: Samples, may_be_missing: bool = False) -> Floats:
    """Check what a reward returned. Where rewards `may_be_missing`, None becomes NaN."""
    whose, size = f"the reward of the group {group!r}", len(samples.texts)
    try:
        listed = given.tolist() if hasattr(given, "tolist") else list(given)
        values = np.array([x.tolist() if hasattr(x, "tolist") else x for x in listed], float)
    except (TypeError, ValueError, OverflowError):
        values = None
    if values is None or isinstance(given, Mapping | str):
        raise TrackerError(f"{whose} must return a number for each text, and gave {given!r:.80}")
    if values.shape not in ((size,), (size, 1)):
        shape = " by ".join(f"{n:,}" for n in values.shape)
        raise TrackerError(f"{whose} returned {shape} values for {size:,} texts")
    for row in np.flatnonzero(np.isinf(values) if may_be_missing else ~np.isfinite(values))[:1]:
        advice = " or None" if may_be_missing else ". The next launch tries again"
        raise TrackerError(
            f"{whose} gave {listed[row]} for the text {samples.texts[row]!r:.200}. Every text "
            f"needs a finite number{advice}"
        )
    if (np.abs(values) > LARGEST_REWARD).any():
        raise TrackerError(f"a reward of the group {group!r} exceeds {LARGEST_REWARD:g}")
    return values.ravel() + 0.0


def guarded(whose: str, work: Callable[[], Any]) -> Any:
    """Call a user's code. Any error becomes one that says whose it is, and where it arose."""
    try:
        return work()
    except (TrackerError, MemoryError):
        raise
    except MissingArgument as error:
        raise TrackerError(f"{whose} {error}") from None
    except (Exception, SystemExit) as error:
        places = (
            f" ({path.name}, line {frame.lineno})"
            for frame in traceback.extract_tb(error.__traceback__)
            if not _is_ours(path := Path(frame.filename))
        )
        raise TrackerError(
            f"{whose} raised {type(error).__name__}: {error}{next(places, '')}"
        ) from error


def _is_ours(file: Path) -> bool:
    """Whether a frame is one of those through which the tracker reaches the user's code."""
    return (
        file.parent == Path(__file__).parent
        or file.name.startswith(("<", "tracker_reward_"))
        or file.parent.name in ("importlib", "futures")
    )
