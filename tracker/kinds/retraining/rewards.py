"""The types of reward with which a group can score texts.

A type is a pydantic model of a group's `reward` table. The least that a new one needs is `make`.
"""

import hashlib
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, ClassVar

from pydantic import Field

from tracker import settings
from tracker.core import extras
from tracker.core.registry import Registry
from tracker.core.rows import Row
from tracker.core.text import digest, storable, suggest
from tracker.errors import InputError, TrackerError
from tracker.models import classifier, sources
from tracker.models.finding import LocalModels
from tracker.specs.files import locate, opening
from tracker.specs.planning import Planning
from tracker.specs.validation import Name, Real, Strict, Text

Reward = Callable[[list[str], list[str]], Any]  # from texts and their prompts to numbers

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
        models.check_folder(self.model, self.revision, "groups.NAME.reward.model")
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
        module = _module_of(keys["source"], hints.get("path", where))
        if not callable(found := getattr(module, name, None)):
            raise TrackerError(f"{where} has no function {name!r}")
        return found

    @classmethod
    def not_at_hand(cls, keys: Row, options: Row) -> str | None:
        return None if options["allow_code"] else f"--allow-code would let {keys['function']} run"


def _module_of(source: str, path: str) -> ModuleType:
    """Run some source once, as if it were the file at `path`, whose neighbours it may import."""
    if (name := f"tracker_reward_{digest([source, path])}") not in sys.modules:
        sys.modules[name] = module = ModuleType(name)
        module.__file__, folder = path, str(Path(path).parent)
        sys.path.insert(0, folder)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            sys.path.remove(folder)
    return sys.modules[name]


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
