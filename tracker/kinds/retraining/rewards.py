"""The types of reward with which a group can score texts.

A type is a pydantic model of a group's `reward` table. The least that a new one needs is `make`.
"""

import hashlib
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from tracker import settings
from tracker.core import extras
from tracker.core.registry import Registry
from tracker.core.rows import Row
from tracker.core.text import digest, storable, suggest
from tracker.engine.numerics import Floats
from tracker.engine.retraining.learner import Batch
from tracker.errors import InputError, TrackerError
from tracker.groups.spec import LARGEST_REWARD, groups_in
from tracker.models import classifier, sources
from tracker.models.finding import LocalModels
from tracker.specs.files import locate, opening
from tracker.specs.planning import Planning
from tracker.specs.validation import Real, Strict, Text

Reward = Callable[[list[str], list[str]], Any]  # from texts and their prompts to numbers
Name = Annotated[Text, Field(min_length=1, max_length=1000)]

REWARDS: Registry[type["RewardType"]] = Registry(
    "reward.type",
    "tracker.rewards",
    f"{__name__}:RewardType",
    {name.lower(): f"{__name__}:{name}" for name in ("Length", "Classifier", "Function")},
)


class RewardType(Strict):
    """One value of `reward.type`. Its keys are part of a run's identity."""

    type: str
    result_version: ClassVar[int] = 1  # a plug-in raises it when a correction changes rewards

    def resolve(self, planning: Planning) -> tuple[Row, Row]:
        """Its keys as they are hashed, and hints, such as a path, that change no reward."""
        return self.model_dump(mode="json"), {}

    @classmethod
    def make(cls, keys: Row, hints: Row) -> Reward:
        raise NotImplementedError

    @classmethod
    def not_at_hand(cls, keys: Row, options: Row) -> str | None:
        """For verifying: why this reward cannot or may not be computed here."""
        return None


class Length(RewardType):
    """Minus the distance of a text's length, in words, from the `target`."""

    target: Annotated[Real, Field(ge=0, le=1e9)]

    @classmethod
    def make(cls, keys: Row, hints: Row) -> Reward:
        return lambda texts, prompts: [-abs(len(text.split()) - keys["target"]) for text in texts]


class Classifier(RewardType):
    """The log-odds of a classifier's `label`, or the one output of a reward model.

    By default a model with one output sees the prompt too, and a classifier the text alone.
    """

    model: Name
    revision: Name | None = None
    label: Name | None = None
    with_prompt: bool | None = None

    def resolve(self, planning: Planning) -> tuple[Row, Row]:
        extras.require("hf", "A classifier as a reward")
        models = planning.kept.setdefault(
            LocalModels, LocalModels(partial(locate, planning.folder))
        )
        try:
            found = models.find(self.model, self.revision)
            if found.source not in planning.kept:
                planning.kept[found.source] = classifier.labels_of(found.source)
        except TrackerError as error:
            raise InputError(str(error)) from None
        labels = planning.kept[found.source]
        fitting = [name for name in labels if name.lower() == (self.label or name).lower()]
        if len(fitting) != 1:
            problem = (
                f"has no label {self.label!r}"
                if self.label
                else "has several labels, so the reward needs the key `label`"
            )
            raise InputError(
                f"the classifier {self.model} {problem}. {suggest(self.label or '', labels)}"
            )
        keys, hints = found.keys()
        with_prompt = len(labels) == 1 if self.with_prompt is None else self.with_prompt
        return {"type": self.type, **keys, "label": fitting[0], "with_prompt": with_prompt}, hints

    @classmethod
    def make(cls, keys: Row, hints: Row) -> Reward:
        source = (
            sources.Source(hints["folder"])
            if "folder" in hints
            else sources.Source(keys["model"], keys["revision"])
        )
        sources.check_unchanged(hints.get("folder"), keys["revision"])
        place = classifier.labels_of(source).index(keys["label"])
        return classifier.TextClassifier(
            source, place, keys["with_prompt"], hints.get("device", "auto")
        )

    @classmethod
    def not_at_hand(cls, keys: Row, options: Row) -> str | None:
        if not extras.installed("hf"):
            return "the extra 'hf' is not installed"
        if keys["revision"].startswith("sha256:"):
            return f"the classifier {keys['model']} was a folder"
        here = options["download"] or sources.is_cached(keys["model"], keys["revision"])
        return (
            None
            if here
            else f"the classifier {keys['model']} is not on this machine; --download fetches it"
        )


class Function(RewardType):
    """The user's Python, as "file.py:name" or "module:name".

    A file's `source` is stored with the run.
    """

    function: Name
    source: Text | None = None

    def resolve(self, planning: Planning) -> tuple[Row, Row]:
        where, _, name = self.function.rpartition(":")
        if not where or not name.isidentifier():
            raise InputError(
                f'function = {self.function!r}: write it as "rewards.py:score" or '
                '"package.module:score"'
            )
        source, hints = self.source, {}
        if source is None and where.endswith(".py"):
            path = locate(planning.folder, where)
            with opening(path, settings.SPEC_BYTES):
                source = storable(path.read_text(encoding="utf-8-sig"), str(path))
            where, hints = path.name, {"path": str(path.resolve())}
        elif source is None:
            source = f"from {where} import {name}  # from a file with the hash {_hash_of(where)}\n"
        try:
            compile(source, where, "exec")
        except SyntaxError as error:
            raise InputError(f"{where}, line {error.lineno}: {error.msg}") from None
        return {"type": self.type, "function": f"{where}:{name}", "source": source}, hints

    @classmethod
    def make(cls, keys: Row, hints: Row) -> Reward:
        where, _, name = keys["function"].rpartition(":")
        if (
            module := sys.modules.get(
                own := f"tracker_reward_{digest([keys['source'], hints.get('path')])}"
            )
        ) is None:
            sys.modules[own] = module = ModuleType(own)
            module.__file__ = hints.get("path", where)
            sys.path.insert(
                0, folder := str(Path(hints.get("path", where)).parent)
            )  # for its imports
            try:
                exec(compile(keys["source"], hints.get("path", where), "exec"), vars(module))
            except BaseException:
                del sys.modules[own]
                raise
            finally:
                sys.path.remove(folder)
        if not callable(found := getattr(module, name, None)):
            raise TrackerError(f"{where} has no function {name!r}")
        return found

    @classmethod
    def not_at_hand(cls, keys: Row, options: Row) -> str | None:
        return None if options["allow_code"] else f"--allow-code would let {keys['function']} run"


def _hash_of(module: str) -> str:
    try:
        found = find_spec(module) if all(map(str.isidentifier, module.split("."))) else None
    except ImportError:
        found = None
    if not (found and found.has_location and found.origin):
        raise InputError(
            f"there is no module {module!r} to take the reward from. A file's name must end in .py"
        )
    return hashlib.sha256(Path(found.origin).read_bytes()).hexdigest()[:32]


def rewards_in(spec: Row) -> list[Row]:
    """The keys of each reward in a spec, if its groups score texts."""
    return [group["reward"] for group in spec["groups"].values() if "reward" in group]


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
            if frame.filename != __file__
        ]
        place = (
            f" ({Path(frames[0].filename).name}, line {frames[0].lineno})"
            if frames
            else ". It is called with the texts and their prompts, as two lists"
        )
        raise TrackerError(
            f"the reward of the group {group!r} raised {type(error).__name__}: {error}{place}"
        ) from error
