"""The reader type `transformers`: a Hugging Face model, loaded in this process."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from tracker.core import extras
from tracker.core.rows import Row
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.readings import Asking, Reader
from tracker.errors import InputError, TrackerError
from tracker.kinds.instrument.readers.base import ModelReader, Name, Resolved
from tracker.models import loading, sources
from tracker.models.finding import LocalModels
from tracker.models.sources import Source
from tracker.specs.files import locate
from tracker.specs.planning import Planning
from tracker.specs.validation import AnyCase, Whole

_FOLDER_STAYS = "a cluster's workers cannot see a model's folder. Use a model on a hub or a server"
# For the estimate: two CPU cores, the tokens that are a prompt's own, and a thought's extra cost.
_FLOPS, _OWN_TOKENS, _SLOWER_THINKING = 1e11, 30, 5


class TransformersReader(ModelReader):
    revision: Name | None = None
    dtype: Annotated[Literal["float32", "bfloat16", "float16"], AnyCase] = "float32"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$"), AnyCase] = "auto"
    batch_size: Annotated[Whole, Field(ge=1)] | None = None
    share_prefixes: bool = True
    base_model: Name | None = None

    derived = ("base_revision", "begun_reply", "quantization", "retrained")
    unnamed = (*ModelReader.unnamed, "revision", "base_model")

    def resolve(self, planning: Planning, instrument: Instrument, frames: list[str]) -> Resolved:
        extras.require("hf", "The transformers reader")
        settings = self.shared(planning.usage) | {"dtype": self.dtype}
        hints = self.model_dump(include={"device", "batch_size", "share_prefixes", "revision"})
        if (self.revision or "").startswith("sha256:") and not locate(
            planning.folder, self.model
        ).is_dir():
            raise InputError(
                f"the model {self.model} was read from a folder, whose path is not stored. Name it "
                "with --set reader.model=PATH"
            )
        models = planning.kept.setdefault(
            LocalModels, LocalModels(partial(locate, planning.folder))
        )
        try:
            model, folders, outline = models.resolve(
                self.model, self.revision, self.base_model, Asking(self.system, self.think_tokens)
            )
        except TrackerError as error:  # this model's runs fail, and the others go on
            return Resolved(settings | {"revision": None}, hints, job={"error": str(error)})

        idle = {} if "base_model" in model else {"base_model": "the model is no adapter"}
        idle |= (
            {"revision": "a model in a folder is known by its content"}
            if "folder" in folders
            else {}
        )
        planning.usage.keys(self.model_fields_set & {"revision", "base_model"}, idle, "reader")
        tokens = _OWN_TOKENS + _SLOWER_THINKING * self.think_tokens
        job = {
            "memory": outline.size(self.dtype),
            "group": repr((self.model, self.revision, self.base_model, self.dtype, self.device)),
            "stays_here": _FOLDER_STAYS if folders else None,
        }
        return Resolved(
            settings | model, hints | folders, 2 * outline.parameters * tokens / _FLOPS, job
        )

    @classmethod
    def make(cls, settings: Row, hints: Mapping[str, Any], kept: dict[Any, Any]) -> Reader:
        """The last model stays loaded, or else the reason why it could not be is kept."""
        from tracker.models.local import Local

        def source(prefix: str) -> Source:
            if folder := hints.get(f"{prefix}folder"):
                return Source(folder)
            return Source(settings[f"{prefix}model"], settings[f"{prefix}revision"])

        model = source("base_" if "base_model" in settings else "")
        # An older run names no base. It is verified with the adapter that lies beside its weights.
        adapted = "base_model" in settings or (model.folder and model.json(sources.ADAPTER_CONFIG))
        adapter = source("") if adapted else None
        which: Any = (*model, settings["dtype"], hints.get("device", "auto"), adapter)
        last = kept.setdefault(cls, {})
        if which not in last:
            last.clear()  # two models may not fit in memory
            try:
                last[which] = loading.load(*which)
            except TrackerError as error:
                last[which] = str(error)
        if isinstance(last[which], str):
            raise TrackerError(last[which])
        weights, tokenizer = last[which]
        return Local(weights, tokenizer, hints.get("batch_size"), hints.get("share_prefixes", True))

    @classmethod
    def at_hand(cls, settings: Row, options: Row, kept: dict[Any, Any]) -> Row:
        if "folders" not in kept:
            try:
                kept["folders"] = {
                    sources.folder_revision(Path(p)): str(p) for p in options["folders"]
                }
            except TrackerError as error:
                raise InputError(f"--model: {error}") from None
        if not extras.installed("hf"):
            raise TrackerError("the extra 'hf' is not installed")
        hints = {}
        if trained := settings.get("retrained"):
            kept["folders"] |= sources.kept_weights(trained["weights"], trained["round"])
        for part in "", *["base_"] * ("base_model" in settings):
            name, revision = settings[f"{part}model"], settings[f"{part}revision"]
            if revision in kept["folders"]:
                hints[f"{part}folder"] = kept["folders"][revision]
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
        return [*([f"round={trained['round']}"] if trained else []), *super().words(settings)]

    @classmethod
    def is_exact(cls, settings: Row) -> bool:
        return settings["dtype"] == "float32" and "quantization" not in settings

    @classmethod
    def depends_on_company(cls, settings: Row) -> bool:
        """With think_tokens, each item is read in a pass of its own, so others cannot change it."""
        return not (cls.is_exact(settings) or settings.get("think_tokens"))
