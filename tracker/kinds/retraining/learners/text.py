"""The model type `transformers`: a causal language model, fine-tuned whole or by LoRA."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator

from tracker import settings
from tracker.core import extras
from tracker.core.rows import Row
from tracker.core.text import count, size
from tracker.engine.groups.params import ScoredTable
from tracker.engine.instruments.readings import Asking
from tracker.engine.retraining.learner import Learner
from tracker.errors import InputError, TrackerError
from tracker.kinds.retraining.learners.base import LearnerType, ResolvedModel, Setting, Wanted
from tracker.models.finding import LocalModels
from tracker.models.sources import Source, check_unchanged
from tracker.specs.files import locate
from tracker.specs.planning import Planning
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.validation import AnyCase, Name, Real, Text, Whole

_FLOPS = 7e10  # for the estimate: two CPU cores
_FOLDER_STAYS = "a cluster's workers cannot see a model's folder. Use a model on a hub"


def _file_or_table(value: Any) -> Any:
    if isinstance(value, dict) and list(value) == ["data"] and isinstance(value["data"], str):
        return ("data", value["data"])
    if isinstance(value, MemoryTable) or (isinstance(value, str) and value.strip()):
        return value
    raise ValueError("expected a file's path, a DataFrame or a dict of arrays")


Texts = Annotated[Any, PlainValidator(_file_or_table)]


class LanguageModel(LearnerType):
    """`prompts` is a table with the column `prompt`, and `real` one with `text` and maybe
    `prompt`.
    """

    model: Name
    revision: Name | None = None
    prompt: Text | None = None
    prompts: Texts = None
    real: Texts = None
    chat: bool | None = None
    system: Text | None = None
    max_tokens: Annotated[Whole, Field(ge=1, le=100_000)] = 32
    stop: Annotated[
        tuple[Annotated[Text, Field(min_length=1)], ...],
        BeforeValidator(lambda given: given if isinstance(given, list) else [given]),
    ] = ()
    temperature: Annotated[Real, Field(ge=1e-3, le=100)] = 1.0
    top_p: Annotated[Real, Field(gt=0, le=1)] = 1.0
    learning_rate: Annotated[Real, Field(ge=0)] = 1e-4
    epochs: Annotated[Whole, Field(ge=1, le=10_000)] = 1
    batch_size: Annotated[Whole, Field(ge=1)] = 16
    lora_rank: Annotated[Whole, Field(ge=1, le=4096)] | None = None
    dtype: Annotated[Literal["float32", "bfloat16"], AnyCase] = "float32"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$"), AnyCase] = "auto"

    saves = True

    def resolve(self, planning: Planning, wanted: Wanted) -> ResolvedModel:
        extras.require("hf", "Retraining a language model")
        spec = wanted.spec
        settings.SAMPLES.check(
            max(spec.samples, spec.picks or 0) * (spec.rounds + 1), "samples times rounds"
        )
        found, folders, outline = self._found(planning)
        chat = bool(outline.tokenizer.chat_template) if self.chat is None else self.chat
        if chat and not outline.tokenizer.chat_template:
            raise InputError(f"model.chat = true, but {self.model} has no chat template")
        own = {"model", "revision", "prompts", "real", "chat", "device", *["system"] * (not chat)}
        keys = self.model_dump(exclude=own, exclude_none=True) | found | {"chat": chat}
        keys["stop"] = sorted(set(self.stop))
        idle = {} if chat else {"system": "a system message needs a chat template"}
        idle |= {} if spec.real_share else {"real": "real_share is 0"}
        planning.usage.keys(self.model_fields_set & {"system", "real"}, idle, "model")
        keys |= self._texts(planning, bool(spec.real_share))
        prompts = self.prompts_of(keys, planning.inputs)
        if spec.samples < 2 * len(prompts):
            raise InputError(
                f"samples = {spec.samples} is too few for {count(len(prompts), 'prompt')}: a "
                "curator needs at least two replies to each"
            )
        longest = self._check_length(outline, keys, prompts)
        picks = (
            (spec.picks or spec.samples)
            * self.epochs
            * ((spec.rounds + 1) / 2 if spec.data == "accumulate" else 1)
        )
        tokens = spec.samples * self.max_tokens + (2 if self.lora_rank else 3) * picks * (
            longest + self.max_tokens
        )
        job = {"memory": _memory(outline, keys), "stays_here": _FOLDER_STAYS if folders else None}
        hints = {"device": self.device, **folders}
        return ResolvedModel(
            keys,
            found["model"],
            hints,
            seconds_each_round=2 * outline.parameters * tokens / _FLOPS,
            job=job,
        )

    def _found(self, planning: Planning) -> tuple[Row, Row, Any]:
        models = planning.kept.setdefault(
            LocalModels, LocalModels(partial(locate, planning.folder))
        )
        models.check_folder(self.model, self.revision, "model.model")
        try:
            found, folders, outline = models.resolve(
                self.model, self.revision, None, Asking(self.system)
            )
        except TrackerError as error:
            raise InputError(str(error)) from None
        if "base_model" in found:
            raise InputError(
                f"{self.model} is an adapter. Merge it into its model, with peft's "
                "merge_and_unload, and retrain that"
            )
        if not self.lora_rank and (outline.quantization or self.dtype != "float32"):
            raise InputError(
                "a model's own weights are tuned in float32, since fewer bits would round small "
                "steps away. Set model.lora_rank"
            )
        return {key: found[key] for key in ("model", "revision")}, folders, outline

    def _texts(self, planning: Planning, with_real: bool) -> Row:
        """The resolved keys for the tables of prompts and of real examples."""
        if (self.prompt is None) == (self.prompts is None):
            raise InputError(
                "give either model.prompt, or model.prompts, which names a table with the column "
                '"prompt"'
            )
        keys = (
            {"prompts": {"data": _table(self.prompts, "prompts", planning).digest}}
            if self.prompts
            else {}
        )
        if self.real and with_real:
            real = _table(self.real, "real", planning)
            prompts = self.prompts_of(keys or {"prompt": self.prompt}, planning.inputs)
            answered = real.texts.get("prompt", prompts[:1])
            if unmatched := {*answered} - {*prompts} or {*prompts} - {*answered}:
                prompt = min(unmatched)
                problem = (
                    f"no example for the prompt {prompt!r:.60}"
                    if prompt in prompts
                    else f"the prompt {prompt!r:.60}, which the model is not given"
                )
                raise InputError(
                    f"model.real has {problem}. Its column `prompt` must have each of the model's "
                    "prompts, and no other"
                )
            keys["real"] = {"data": real.digest}
        return keys

    def _check_length(self, outline: Any, keys: Row, prompts: Sequence[str]) -> int:
        from tracker.models.writer import prompt_tokens

        longest = max(len(prompt_tokens(outline.tokenizer, prompt, keys)) for prompt in prompts)
        most = getattr(outline.config.get_text_config(), "max_position_embeddings", None)
        if most and longest + self.max_tokens > most:
            raise InputError(
                f"the longest prompt and model.max_tokens make {longest + self.max_tokens:,} "
                f"tokens, and {self.model} sees {most:,} at most"
            )
        return longest

    @classmethod
    def make(cls, setting: Setting) -> Learner:
        import psutil
        import torch

        from tracker.models.inspection import outline
        from tracker.models.writer import Writer

        keys, hints = setting.keys, setting.hints
        source = (
            Source(hints["folder"])
            if "folder" in hints
            else Source(keys["model"], keys["revision"])
        )
        on_cpu = hints["device"] == "cpu" or (
            hints["device"] == "auto" and not torch.cuda.is_available()
        )
        if on_cpu and (needed := _memory(outline(source), keys)) > (
            free := psutil.virtual_memory().available
        ):
            raise TrackerError(
                f"training {keys['model']} takes about {size(needed)} of memory, and {size(free)} "
                "is free. Set model.lora_rank, or use fewer --workers"
            )
        prompts = cls.prompts_of(keys, setting.inputs)
        check_unchanged(hints.get("folder"), keys["revision"])
        writer = Writer(source, keys, prompts, hints["device"], setting.seed, setting.saved)
        if "real" in keys:
            real = setting.inputs[keys["real"]["data"]]
            places = [prompts.index(prompt) for prompt in real.texts.get("prompt", prompts[:1])]
            writer.examples = writer.real(
                real.texts["text"], [places[int(n)] for n in real.numbers["prompt"]]
            )
        return writer

    @classmethod
    def prompts_of(cls, keys: Row, inputs: Mapping[str, Any]) -> Sequence[str]:
        return (
            inputs[keys["prompts"]["data"]].texts["prompt"]
            if "prompts" in keys
            else [keys["prompt"]]
        )


def _memory(outline: Any, keys: Row) -> int:
    """The bytes of the weights and, if they are all tuned, of their gradients and AdamW's state."""
    return outline.size(keys["dtype"]) * (1 if keys.get("lora_rank") else 4)


def _table(given: Any, key: str, planning: Planning) -> ScoredTable:
    """Read the prompts or the real examples once, and add them to the plan's inputs."""
    from tracker.groups.datasets import find_samples

    if (key, given) not in planning.kept:
        stored = isinstance(given, tuple)
        table = (
            find_samples(planning.address, given[1], f"model.{key}.data")
            if stored
            else _read(given, key, planning)
        )
        if ("text" if key == "real" else "prompt") not in table.texts:
            raise InputError(f"model.{key} names a stored table that has no such texts")
        planning.kept[key, given] = planning.inputs.setdefault(table.digest, table)
    return planning.kept[key, given]


def _read(given: Any, key: str, planning: Planning) -> ScoredTable:
    from tracker.groups.samples import digest_of
    from tracker.specs.tables.reader import Format, read_table

    source = given if isinstance(given, MemoryTable) else locate(planning.folder, given)
    table = read_table(source, ["text" if key == "real" else "prompt"], "prompt".__eq__, Format())
    planning.usage.columns(
        str(source), table.header, table.others(table.columns), "Only texts are read from it."
    )
    cells = table.texts("prompt")
    places = {prompt: n for n, prompt in enumerate(dict.fromkeys(cells))}
    texts = {"prompt": list(places)} if "prompt" in table.columns else {}
    if key == "real":
        texts["text"] = table.texts("text")
    elif len(places) < len(cells):
        planning.usage.remark(
            f"{source} repeats {count(len(cells) - len(places), 'prompt')}. Each is used once."
        )
    numbers = {
        "prompt": np.array([places[cell] for cell in (cells if key == "real" else places)], float)
    }
    return ScoredTable(
        digest_of(numbers, texts), numbers, texts, {"file_name": getattr(source, "name", key)}
    )
