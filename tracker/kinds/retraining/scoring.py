"""Scoring a round's texts by every group's reward, with a clear error if one goes wrong."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.engine.numerics import Floats
from tracker.engine.retraining.learner import Batch
from tracker.errors import TrackerError
from tracker.groups.spec import LARGEST_REWARD, groups_in
from tracker.kinds.retraining.rewards import REWARDS


class Scorer:
    """Scores a batch of texts by every group, and says which group's reward went wrong."""

    def __init__(
        self,
        spec: Row,
        hints: Mapping[str, Any],
        prompts: Sequence[str],
        names: Sequence[str],
        kept: dict[Any, Any],
    ) -> None:
        """`kept` holds the last run's rewards, so that their models are loaded once."""
        self._prompts, self._rewards = prompts, {}
        wanted = [group["reward"] for group in groups_in(spec) if "reward" in group]
        for stale in kept.keys() - set(map(digest, wanted)):
            del kept[stale]
        for n, keys in enumerate(wanted):
            if digest(keys) not in kept:
                own = {"device": hints.get("device", "auto")} | (
                    hints["rewards"][n] if "rewards" in hints else {}
                )
                kept[digest(keys)] = _guarded(names[n], REWARDS[keys["type"]].make, keys, own)
            self._rewards[names[n]] = kept[digest(keys)]

    def __call__(self, batch: Batch) -> Floats:
        if batch.texts is None or not self._rewards:
            raise TrackerError(
                "the learner drew samples that have neither texts to score nor rewards"
            )
        known = batch.prompt is not None and self._prompts
        prompts = [self._prompts[n] for n in batch.prompt] if known else [""] * len(batch.texts)  # type: ignore[union-attr]
        columns = []
        for name, reward in self._rewards.items():
            given = _guarded(name, reward, list(batch.texts), list(prompts))
            try:
                values = np.array(
                    given.tolist() if hasattr(given, "tolist") else list(given), float
                )
            except (TypeError, ValueError):
                raise TrackerError(
                    f"the reward of the group {name!r} must return a number for each text, and "
                    f"gave {given!r:.80}"
                ) from None
            if values.shape not in ((len(prompts),), (len(prompts), 1)):
                shape = " by ".join(f"{n:,}" for n in values.shape)
                raise TrackerError(
                    f"the reward of the group {name!r} returned {shape} values for "
                    f"{len(prompts):,} texts"
                )
            if np.abs(values[np.isfinite(values)]).max(initial=0) > LARGEST_REWARD:
                raise TrackerError(f"a reward of the group {name!r} exceeds {LARGEST_REWARD:g}")
            columns.append(values.ravel() + 0.0)
        return np.stack(columns, axis=1)


def _guarded(group: str, work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except (TrackerError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if Path(frame.filename).parent != Path(__file__).parent
        ]
        place = (
            f" ({Path(frames[0].filename).name}, line {frames[0].lineno})"
            if frames
            else ". It is called with the texts and their prompts, as two lists"
        )
        raise TrackerError(
            f"the reward of the group {group!r} raised {type(error).__name__}: {error}{place}"
        ) from error
