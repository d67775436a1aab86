"""The model type `transformers`: a causal language model, fine-tuned whole or by LoRA."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator

from tracker import settings
from tracker.core import extras
from tracker.core.rows import Row
from tracker.core.text import count, size
from tracker.engine.instruments.readings import Asking
from tracker.engine.retraining.learner import Batch, Learner
from tracker.errors import InputError, TrackerError
from tracker.kinds.retraining.learners import dpo
from tracker.kinds.retraining.learners.base import (
    LearnerType,
    ModelRequest,
    NamedInput,
    ResolvedModel,
    Setting,
)
from tracker.kinds.retraining.learners.prompts import other_columns, table_of
from tracker.kinds.retraining.rewards.base import REWARDS, RewardType
from tracker.kinds.retraining.rewards.samples import spacing_of
from tracker.models.conversations import as_stored
from tracker.models.prompting import prompt_text, prompt_tokens
from tracker.models.resolve import LocalModels
from tracker.models.sources import Source, check_unchanged
from tracker.models.turns import Turn
from tracker.specs.files import locate
from tracker.specs.planning import Planning
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.validation import AnyCase, Name, Real, Text, Whole

_TABLES = ("prompts", "real")
_FLOPS = 7e10  # for the estimate: two CPU cores
_USUAL_TRAVEL = (1e-3, 1e-2)  # a round's steps times the learning rate: tuned whole, and by LoRA
_FOLDER_IS_LOCAL = "a cluster's workers cannot see a model's folder. Use a model on a hub"


def _file_or_table(value: Any) -> Any:
    if isinstance(value, dict) and list(value) == ["data"] and isinstance(value["data"], str):
        return ("data", value["data"])
    if isinstance(value, MemoryTable) or (isinstance(value, str) and value.strip()):
        return value
    raise ValueError("expected a file's path, a DataFrame or a dict of arrays")


Texts = Annotated[Any, PlainValidator(_file_or_table)]


class LanguageModel(LearnerType):
    """The keys of a language model.

    `prompts` is a table with the column `prompt`. `real` has the column `text`, and maybe `prompt`.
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
    method: Annotated[Literal["sft", "dpo"], BeforeValidator(dpo.known_method)] = "sft"
    beta: Annotated[Real, Field(ge=1e-3, le=1e3)] = dpo.BETA
    learning_rate: Annotated[Real, Field(ge=0)] = 1e-4
    epochs: Annotated[Whole, Field(ge=1, le=10_000)] = 1
    batch_size: Annotated[Whole, Field(ge=1)] = 16
    lora_rank: Annotated[Whole, Field(ge=1, le=4096)] | None = None
    dtype: Annotated[Literal["float32", "bfloat16"], AnyCase] = "float32"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$"), AnyCase] = "auto"

    saves = has_likelihoods = takes_questionnaire = takes_every_core = True

    def resolve(self, planning: Planning, request: ModelRequest) -> ResolvedModel:
        extras.require("hf", "Retraining a language model")
        spec = request.spec
        settings.SAMPLES.check(
            max(spec.samples, spec.picks or 0) * (spec.rounds + 1), "samples times rounds"
        )
        top = dpo.top_level_keys(spec) if self.method == "dpo" else {}
        found, folders, outline = self._locate_model(planning)
        chat = bool(outline.tokenizer.chat_template) if self.chat is None else self.chat
        if chat and not outline.tokenizer.chat_template:
            raise InputError(f"model.chat = true, but {self.model} has no chat template")
        own = {"model", "revision", "prompts", "real", "chat", "device", *["system"] * (not chat)}
        keys = self.model_dump(exclude=own, exclude_none=True) | found | {"chat": chat}
        keys["stop"] = sorted(set(self.stop))
        idle = {} if chat else {"system": "a system message needs a chat template"}
        idle |= {} if spec.real_share else {"real": "real_share is 0"}
        if self.method == "sft":
            del keys["method"], keys["beta"]
            idle["beta"] = 'it belongs to model.method = "dpo"'
        elif "learning_rate" not in self.model_fields_set:
            keys["learning_rate"] = dpo.LORA_LEARNING_RATE if self.lora_rank else dpo.LEARNING_RATE
        planning.usage.keys(self.model_fields_set & {"system", "real", "beta"}, idle, "model")
        keys |= self._texts(planning, bool(spec.real_share), _reads_columns(request))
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
            * (2 if self.method == "dpo" else 1)
            * ((spec.rounds + 1) / 2 if spec.data == "accumulate" else 1)
        )
        tokens = spec.samples * (longest + 2 * self.max_tokens) + (
            2 if self.lora_rank else 3
        ) * picks * (longest + self.max_tokens)
        job = {
            "memory": _memory(outline, keys),
            "local_only_reason": _FOLDER_IS_LOCAL if folders else None,
        }
        hints = {"device": self.device, **folders}
        return ResolvedModel(
            keys,
            found["model"],
            hints,
            top=top,
            seconds_each_round=2 * outline.parameters * tokens / _FLOPS,
            job=job,
        )

    def _locate_model(self, planning: Planning) -> tuple[Row, Row, Any]:
        models = planning.cache.setdefault(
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

    def _texts(self, planning: Planning, with_real: bool, whole: bool) -> Row:
        """The resolved keys for the prompts, with their other columns if `whole`, and `real`."""
        if (self.prompt is None) == (self.prompts is None):
            raise InputError(
                "give either model.prompt, or model.prompts, which names a table with the column "
                '"prompt"'
            )
        keys: Row = (
            {"prompts": {"data": table_of(self.prompts, "prompts", planning, whole).digest}}
            if self.prompts
            else {"prompt": as_stored(self.prompt or "", "model.prompt")}
        )
        if self.real and with_real:
            real = table_of(self.real, "real", planning)
            prompts = self.prompts_of(keys, planning.inputs)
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
        tokenizer, longest = outline.tokenizer, 0
        for n, prompt in enumerate(prompts, 1):
            try:
                text = prompt_text(tokenizer, prompt, keys)
            except TrackerError as error:
                raise InputError(f"prompt {n:,} ({prompt:.60}): {error}") from None
            longest = max(longest, len(prompt_tokens(tokenizer, text, keys)))
        thinks = keys["chat"] and Turn(tokenizer).rest_of_thought("") is not None
        total = longest + self.max_tokens * (2 if thinks else 1)
        most = getattr(outline.config.get_text_config(), "max_position_embeddings", None)
        if most and total > most:
            twice = ", for a thought and for its answer," if thinks else ""
            raise InputError(
                f"the longest prompt and model.max_tokens{twice} make {total:,} tokens, "
                f"and {self.model} sees {most:,} at most"
            )
        return longest

    @classmethod
    def make(cls, setting: Setting) -> Learner:
        import psutil
        import torch

        from tracker.models.inspection import outline
        from tracker.models.text_learner import TextLearner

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
        trains = getattr(setting.spec, "rounds", None) != 0
        learner = TextLearner(
            source,
            keys,
            prompts,
            hints["device"],
            setting.seed,
            saved=setting.saved,
            kl=setting.spec.kl,
            trains=trains,
        )
        check_unchanged(hints.get("folder"), keys["revision"])
        if "real" in keys:
            real = setting.inputs[keys["real"]["data"]]
            places = [prompts.index(prompt) for prompt in real.texts.get("prompt", prompts[:1])]
            learner.examples = learner.real(
                real.texts["text"], [places[int(n)] for n in real.numbers["prompt"]]
            )
        return learner

    @classmethod
    def table_ids(cls, keys: Row) -> list[str]:
        return [keys[key]["data"] for key in _TABLES if key in keys]

    @classmethod
    def named_inputs(cls, keys: Row, label: str, files: Mapping[str, str]) -> Iterator[NamedInput]:
        yield NamedInput("model", ("model", label), keys["revision"])
        for key in keys.keys() & _TABLES:
            yield NamedInput(key, (key, files.get(keys[key]["data"])), keys[key]["data"])

    @classmethod
    def run_columns(cls, keys: Row) -> Row:
        own = {key: keys.get(key) for key in ("learning_rate", "lora_rank", "beta")}
        return own | {"method": keys.get("method")}

    @classmethod
    def dpo_beta(cls, keys: Row) -> float:
        return keys.get("beta", 0.0)

    @classmethod
    def effort(cls, keys: Row, picks: int) -> float:
        """AdamW moves each weight by about the learning rate in a step, whatever the loss."""
        steps = keys["epochs"] * -(-picks // keys["batch_size"])
        return keys["learning_rate"] * steps / _USUAL_TRAVEL[bool(keys.get("lora_rank"))]

    @classmethod
    def spacing(cls, keys: Row, learner: Any, batch: Batch) -> list[str]:
        if keys["chat"]:  # the reply is a turn of its own
            return ["\n\n"] * len(batch.items)
        return spacing_of(batch, learner.tokenizer)

    @classmethod
    def prompts_of(cls, keys: Row, inputs: Mapping[str, Any]) -> Sequence[str]:
        return (
            inputs[keys["prompts"]["data"]].texts["prompt"]
            if "prompts" in keys
            else [keys["prompt"]]
        )

    @classmethod
    def columns_of(cls, keys: Row, inputs: Mapping[str, Any]) -> Mapping[str, Sequence[Any]]:
        return other_columns(inputs[keys["prompts"]["data"]]) if "prompts" in keys else {}


def _reads_columns(request: ModelRequest) -> bool:
    """Whether some group's reward is code, which may ask for a prompt's other columns."""
    rewards = (group.reward for group in request.groups.specs.values())
    types = {str(keys.get("type")).strip().lower() for keys in rewards if isinstance(keys, dict)}
    return any((REWARDS.get(name) or RewardType).is_code for name in types)


def _memory(outline: Any, keys: Row) -> int:
    """The bytes of the weights. Tuning them all adds gradients, AdamW's state and the start."""
    return outline.size(keys["dtype"]) * (1 if keys.get("lora_rank") else 5)
