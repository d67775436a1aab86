"""The type of reward `classifier`: a text classifier or a reward model."""

import re
from functools import partial
from typing import Annotated, Literal

from tracker.core import extras
from tracker.core.rows import Row
from tracker.core.text import suggest
from tracker.errors import InputError, TrackerError
from tracker.kinds.retraining.rewards.base import RewardType, Scoring
from tracker.kinds.retraining.rewards.samples import Samples
from tracker.models import classifier, sources
from tracker.models.resolve import LocalModels
from tracker.specs.files import locate
from tracker.specs.planning import Planning
from tracker.specs.validation import AnyCase, Name


class Classifier(RewardType):
    """The log-odds of a classifier's `label`, or the one output of a reward model.

    By default a model with one output sees the prompt too, and a classifier the text alone.
    `model` may be an adapter, and `base_model` then replaces the model that the adapter names.
    """

    model: Name
    revision: Name | None = None
    base_model: Name | None = None
    base_revision: Name | None = None
    label: Name | None = None
    with_prompt: bool | None = None
    dtype: Annotated[Literal["float32", "bfloat16"], AnyCase] = "float32"

    pinned, has_unit, is_code = True, False, False

    def resolve(self, planning: Planning) -> tuple[Row, Row]:
        extras.require("hf", "A classifier as a reward")
        models = planning.cache.setdefault(
            LocalModels, LocalModels(partial(locate, planning.folder))
        )
        models.check_folder(self.model, self.revision, "groups.NAME.reward.model")
        if self.base_model:
            models.check_folder(
                self.base_model, self.base_revision, "groups.NAME.reward.base_model"
            )
        try:
            found = models.find(self.model, self.revision)
            keys, hints = found.keys()
            if base := models.base_of(found, self.base_model, self.base_revision):
                more, folder = base.keys("base_")
                keys, hints = keys | more, hints | folder
            if (which := _sources(keys, hints)) not in planning.cache:
                planning.cache[which] = classifier.labels_of(*which)
        except TrackerError as error:
            message = str(error).replace("reader.base_model", "groups.NAME.reward.base_model")
            raise InputError(message) from None
        idle = {} if base else {"base_model": "the model is no adapter"}
        planning.usage.keys(self.model_fields_set & {"base_model"}, idle, "groups.NAME.reward")
        labels = planning.cache[which]
        keys |= {"label": self._label(labels), "dtype": self.dtype}
        keys["with_prompt"] = len(labels) == 1 if self.with_prompt is None else self.with_prompt
        return {"type": self.type, **keys}, hints

    @classmethod
    def wants(cls, keys: Row) -> str:
        if re.fullmatch(r"LABEL_\d+", keys["label"]) and keys["with_prompt"]:
            return f"texts that the reward model {keys['model']} scores highly"
        return f'texts that the classifier {keys["model"]} labels "{keys["label"]}"'

    def _label(self, labels: list[str]) -> str:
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
        return fitting[0]

    @classmethod
    def scoring(cls, keys: Row, hints: Row) -> Scoring:
        for part in _parts(keys):
            sources.check_unchanged(hints.get(f"{part}folder"), keys[f"{part}revision"])
        model = classifier.TextClassifier(
            *_sources(keys, hints),
            keys["label"],
            keys.get("dtype", "float32"),
            hints.get("device", "auto"),
        )

        def score(samples: Samples) -> list[float]:
            unknown = [None] * len(samples.texts)
            prompts = samples.prompts if keys["with_prompt"] else unknown
            spacing = [each.spacing for each in samples.tokens] if samples.tokens else unknown
            return model(list(map(classifier.Reply, samples.texts, prompts, spacing)))

        return score

    @classmethod
    def unavailable_reason(cls, keys: Row, options: Row) -> str | None:
        if not extras.installed("hf"):
            return "the extra 'hf' is not installed"
        for part in _parts(keys):
            name, revision = keys[f"{part}model"], keys[f"{part}revision"]
            if revision.startswith("sha256:"):
                return f"the classifier {name} was a folder"
            if not (options["download"] or sources.is_cached(name, revision)):
                return f"the classifier {name} is not on this machine; --download fetches it"
        return None

    @classmethod
    def is_checked(cls, keys: Row, hints: Row) -> bool:
        """A hub's commit names its weights, so they are not downloaded only to be checked."""
        return all(
            f"{part}folder" in hints
            or sources.is_cached(keys[f"{part}model"], keys[f"{part}revision"])
            for part in _parts(keys)
        )

    @classmethod
    def precision(cls, keys: Row) -> float:
        return 0.1 if keys.get("dtype") == "bfloat16" else super().precision(keys)


def _parts(keys: Row) -> list[str]:
    """The prefixes of a classifier's keys: that of the model, and then that of any adapter."""
    return ["base_", ""] if "base_model" in keys else [""]


def _sources(keys: Row, hints: Row) -> tuple[sources.Source, sources.Source | None]:
    """A classifier's model, and its adapter if it has one."""
    model, *adapter = (
        sources.Source(hints[f"{part}folder"])
        if f"{part}folder" in hints
        else sources.Source(keys[f"{part}model"], keys[f"{part}revision"])
        for part in _parts(keys)
    )
    return model, adapter[0] if adapter else None
