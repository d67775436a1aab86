"""The reader type `transformers`: a Hugging Face model, loaded in this process."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal

from pydantic import Field

from tracker.core import extras
from tracker.core.rows import Row
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.readings import Asking, Reader
from tracker.errors import InputError, TrackerError
from tracker.kinds.instrument.readers import steering
from tracker.kinds.instrument.readers.base import ModelReader, ResolvedReader
from tracker.models import loading, sources
from tracker.models.resolve import LocalModels
from tracker.models.sources import Source
from tracker.models.turns import Turn
from tracker.specs.files import locate
from tracker.specs.planning import Planning
from tracker.specs.validation import AnyCase, Name, Text, Whole

_FOLDER_IS_LOCAL = (
    "a cluster's workers cannot see a model's folder. Use a model on a hub or a server"
)
# For the estimate: two CPU cores, the tokens that are a prompt's own, and a thought's extra cost.
_FLOPS, _OWN_TOKENS, _SLOWER_THINKING = 1e11, 30, 5
_STEP = re.compile(
    r"(?i)(?:checkpoint|ckpt|(?:global_?)?step|epoch|iter(?:ation)?|round)[-_]?(\d{1,15})(?:\D.*)?"
)


class TransformersReader(ModelReader):
    """The keys of `[reader]` for a local model.

    `adapter` is put on `model`, and "" is none. An adapter given as `model` names its own base.
    """

    revision: Name | None = None
    dtype: Annotated[Literal["float32", "bfloat16", "float16"], AnyCase] = "float32"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$"), AnyCase] = "auto"
    batch_size: Annotated[Whole, Field(ge=1)] | None = None
    share_prefixes: bool = True
    base_model: Name | None = None
    adapter: Text | None = None

    derived = ("base_revision", "begun_reply", "end_of_turn", "quantization", "retrained")
    folder_keys = ("model", "adapter")
    unnamed = (*ModelReader.unnamed, "revision", "base_model")

    def resolve(
        self, planning: Planning, instrument: Instrument, frames: list[str]
    ) -> ResolvedReader:
        extras.require("hf", "The transformers reader")
        settings = self.shared(planning.usage) | {"dtype": self.dtype}
        hints = self.model_dump(include={"device", "batch_size", "share_prefixes", "revision"})
        if self.adapter and self.base_model:
            raise InputError(
                "with reader.adapter, reader.model is the base model. Remove reader.base_model"
            )
        models = planning.cache.setdefault(
            LocalModels, LocalModels(partial(locate, planning.folder))
        )
        models.check_folder(self.model, self.revision, "reader.model")
        if pinned := (self.revision or "").startswith("sha256:"):
            hints["revision"] = None  # it is no part of the run's name
        asking = Asking(self.system, self.think_tokens)
        try:
            if self.adapter:
                model, folders, outline = models.resolve(
                    self.adapter, None, self.model, asking, self.revision
                )
            else:
                model, folders, outline = models.resolve(
                    self.model, self.revision, self.base_model, asking
                )
            if self.adapter and "base_model" not in model:
                raise TrackerError(
                    f"{self.adapter} is a whole model, and no adapter. Give it as reader.model"
                )
        except TrackerError as error:  # this model's runs fail, and the others go on
            failing = {"model": self.adapter or self.model, "revision": None}
            return ResolvedReader(settings | failing, hints, job={"error": str(error)})

        idle = {} if "base_model" in model else {"base_model": "the model is no adapter"}
        if ("base_folder" if self.adapter else "folder") in folders and not pinned:
            idle["revision"] = "a model in a folder is known by its content"
        planning.usage.keys(self.model_fields_set & {"revision", "base_model"}, idle, "reader")
        if not outline.tokenizer.chat_template:
            planning.usage.remark(
                f"{model.get('base_model', self.model)} has no chat template, so it is given "
                "plain text."
            )
        # A thought ends there, and so does an answer that has no prefill and begins another one.
        if self.think_tokens or instrument.prefill == "":
            ending = Turn(outline.tokenizer).ending
            model |= (
                {"end_of_turn": ending} if ending != (outline.tokenizer.eos_token or "") else {}
            )
        tokens = _OWN_TOKENS + _SLOWER_THINKING * self.think_tokens
        job = {
            "memory": outline.size(self.dtype),
            "group": repr((model.get("base_revision", model["revision"]), self.dtype, self.device)),
            "local_only_reason": _FOLDER_IS_LOCAL if folders else None,
        }
        config = outline.config.get_text_config()
        shape = getattr(config, "num_hidden_layers", 0), getattr(config, "hidden_size", 0)
        hints |= folders | self._names("folder" in folders, "base_model" in model)
        return ResolvedReader(
            settings | model, hints, 2 * outline.parameters * tokens / _FLOPS, job, shape=shape
        )

    def _names(self, is_folder: bool, is_adapter: bool) -> Row:
        """The model's path, and for a checkpoint its step and the series that it belongs to."""
        if not is_folder:
            step = _STEP.fullmatch(self.revision or "") if not is_adapter else None
            return {"step": int(step[1]), "series": self.model} if step else {}
        typed = PurePath(self.adapter or self.model)
        parts = [part for part in typed.parts if part not in ("..", "~", typed.anchor)]
        step = _STEP.fullmatch(typed.name)
        shown = parts[-3 if step else -2 :] if typed.is_absolute() else parts
        labels: Row = {"path": "/".join(shown)} if shown else {}
        return labels | (
            {"step": int(step[1]), "series": "/".join(shown[:-1]) or "checkpoints"} if step else {}
        )

    @classmethod
    def make(cls, settings: Row, hints: Mapping[str, Any], cache: dict[Any, Any]) -> Reader:
        """The last model stays loaded, whatever its treatment."""
        from tracker.models.local import LocalReader

        def source(prefix: str) -> Source:
            if folder := hints.get(f"{prefix}folder"):
                return Source(folder)
            return Source(settings[f"{prefix}model"], settings[f"{prefix}revision"])

        model = source("base_" if "base_model" in settings else "")
        which = (
            model,
            settings["dtype"],
            hints.get("device", "auto"),
            source("") if "base_model" in settings else None,
        )

        def check_folders() -> None:
            for prefix in "", "base_":
                sources.check_unchanged(
                    hints.get(f"{prefix}folder"), settings.get(f"{prefix}revision", "")
                )

        check_folders()
        weights, tokenizer = cache.setdefault(cls, loading.ModelCache()).get(*which)
        check_folders()
        reader = LocalReader(
            weights, tokenizer, hints.get("batch_size"), hints.get("share_prefixes", True)
        )
        if "steering" in settings:
            return steering.applied(
                reader, weights, tokenizer, settings, hints, cache.setdefault("vectors", {})
            )
        return reader

    @classmethod
    def locate_model(cls, settings: Row, options: Row, cache: dict[Any, Any]) -> Row:
        if "folders" not in cache:
            try:
                cache["folders"] = {
                    sources.folder_revision(Path(p)): str(p) for p in options["folders"]
                }
            except TrackerError as error:
                raise InputError(f"--model: {error}") from None
        if not extras.installed("hf"):
            raise TrackerError("the extra 'hf' is not installed")
        hints = {}
        if trained := settings.get("retrained"):
            cache["folders"] |= sources.checkpoint_by_revision(trained["weights"], trained["round"])
        for part in "", *["base_"] * ("base_model" in settings):
            name, revision = settings[f"{part}model"], settings[f"{part}revision"]
            if revision in cache["folders"]:
                hints[f"{part}folder"] = cache["folders"][revision]
            elif trained and not part:
                raise TrackerError("the weights of that round are not on this machine")
            elif revision.startswith("sha256:"):
                raise TrackerError(f"the model {name} was a folder, which --model can name")
            elif not (options["download"] or sources.is_cached(name, revision)):
                raise TrackerError(
                    f"the model {name} is not on this machine; --download fetches it"
                )
        return hints

    @classmethod
    def words(cls, settings: Row) -> list[str]:
        trained = settings.get("retrained")
        words = [f"round={trained['round']}"] if trained else []
        return words + super().words(settings) + steering.words(settings.get("steering"))

    @classmethod
    def is_exact(cls, settings: Row) -> bool:
        return settings["dtype"] == "float32" and "quantization" not in settings

    @classmethod
    def depends_on_batch(cls, settings: Row) -> bool:
        """With think_tokens, each item is read in a pass of its own, so others cannot change it."""
        return not (cls.is_exact(settings) or settings.get("think_tokens"))
