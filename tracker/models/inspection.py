"""Inspecting a model without loading its weights, so that a plan can refuse it early.

Code that comes with a model is never run.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tracker.errors import TrackerError
from tracker.models.sources import ADAPTER_CONFIG, Source, cause_of, refuse_shadowed, weight_files

_GENERATES = re.compile("CausalLM|LMHead|ConditionalGeneration")
_TOKENIZER_FILES = ("tokenizer*", "tekken.json", "vocab*", "*.model", "*.tiktoken")


class Outline(NamedTuple):
    """A model's configuration, tokenizer and size.

    `loader` is the Auto class for the model. `borrowed_template` came from its processor.
    """

    config: Any
    tokenizer: Any
    loader: Any
    parameters: int
    borrowed_template: bool

    @property
    def quantization(self) -> str | None:
        settings = getattr(self.config, "quantization_config", None)
        return str(settings.get("quant_method", "bitsandbytes")) if settings else None

    def size(self, dtype: str) -> int:
        """The bytes of its weights in memory. For a quantized model, the least that they can be."""
        return self.parameters * (4 if dtype == "float32" else 2) // (8 if self.quantization else 1)


def outline(model: Source, adapter: Source | None = None) -> Outline:
    """Look at a model and its adapter without loading their weights.

    Raises a TrackerError, with the cause and a remedy, if the model cannot be read.
    """
    import torch
    import transformers as hf

    for source in model, adapter:
        if source and source.commit:
            refuse_shadowed(source.name)
    if adapter:
        _check_adapter(adapter)
    with explained(f"the model {model.name} cannot be loaded"):
        config = hf.AutoConfig.from_pretrained(model.name, **model.load_options)
        _check_causal(model.name, config)
        known = type(config) in hf.MODEL_FOR_CAUSAL_LM_MAPPING
        loader = hf.AutoModelForCausalLM if known else hf.AutoModelForImageTextToText
        with torch.device("meta"):
            parameters = loader.from_config(config, trust_remote_code=False).num_parameters()
        if model.folder:
            _check_weights(model.folder, adapter=False)
        tokenizer, borrowed = _tokenizer(adapter if adapter and has_tokenizer(adapter) else model)
    return Outline(config, tokenizer, loader, parameters, borrowed)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the warnings and progress bars of `transformers` in the block."""
    from transformers import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Keep `transformers` quiet in the block, and turn whatever it raises into one sentence."""
    try:
        with quietly():
            yield
    except TrackerError:
        raise
    except Exception as error:
        raise TrackerError(f"{what}: {cause_of(error)}") from None


def _check_causal(name: str, config: Any) -> None:
    text, declared = config.get_text_config(), config.architectures or ()
    if getattr(config, "is_encoder_decoder", False):
        kind = "an encoder with a decoder"
    elif declared and not any(map(_GENERATES.search, declared)):
        kind = f"a {declared[0]}"
    elif getattr(text, "use_bidirectional_attention", None) is True or (
        getattr(text, "is_causal", None) is False
    ):
        kind = "one whose attention looks ahead"
    else:
        return
    raise TrackerError(
        f"the model {name} is not a causal language model, but {kind}. Answers are read from the "
        "probability of the next token, so use a model such as Llama, Qwen or GPT-2"
    )


def refuse_prompt_adapter(adapter: Source) -> None:
    """Refuse an adapter that adds tokens to the prompt, such as prefix tuning."""
    settings = adapter.json(ADAPTER_CONFIG) or {}
    if settings.get("num_virtual_tokens") or settings.get("alora_invocation_tokens"):
        raise TrackerError(
            f"the adapter {adapter.name} works through the prompt. Only adapters that change the "
            "weights can be used, such as LoRA"
        )


def _check_adapter(adapter: Source) -> None:
    settings = adapter.json(ADAPTER_CONFIG) or {}
    if settings.get("task_type") not in (None, "CAUSAL_LM"):
        raise TrackerError(
            f"the adapter {adapter.name} is not for a causal language model, but for the task "
            f"{settings['task_type']}"
        )
    refuse_prompt_adapter(adapter)
    if adapter.folder:
        if (adapter.folder / "chat_template.jinja").exists() and not has_tokenizer(adapter):
            raise TrackerError(
                f"the adapter {adapter.name} has a chat template but no tokenizer, so the template "
                "would be ignored. Save the tokenizer there too, or remove the template"
            )
        with explained(f"the adapter {adapter.name} cannot be loaded"):
            _check_weights(adapter.folder, adapter=True)


def _check_weights(folder: Path, adapter: bool) -> None:
    from safetensors import safe_open

    files = weight_files(folder, adapter)
    if not files and adapter:
        raise TrackerError(
            f"{folder} has {ADAPTER_CONFIG} but no adapter's weights. If they were merged into the "
            "model, remove that file"
        )
    if not (folder / ADAPTER_CONFIG).exists() and weight_files(folder, adapter=True):
        raise TrackerError(
            f"{folder} has an adapter's weights but no {ADAPTER_CONFIG}, so they would be ignored. "
            "Put that file back, or remove them"
        )
    if not files:
        raise TrackerError(f"the model {folder} has no weights, such as model.safetensors")
    index = None if adapter else Source(str(folder)).json("model.safetensors.index.json")
    if missing := sorted(
        set(index["weight_map"].values() if index else ()) - {f.name for f in files}
    ):
        raise TrackerError(f"the model {folder} lacks the file {missing[0]}. Copy it again")
    for file in files:
        if file.suffix == ".safetensors":
            with explained(f"{file} is damaged or cut short"), safe_open(file, "pt"):
                pass


def has_tokenizer(source: Source) -> bool:
    if source.folder:
        return any(any(source.folder.glob(pattern)) for pattern in _TOKENIZER_FILES)
    return source.json("tokenizer_config.json") is not None


def _tokenizer(source: Source) -> tuple[Any, bool]:
    from transformers import AutoTokenizer

    # Without its files, transformers makes up an empty tokenizer. Mistral's own has no template.
    tokenizer = None
    if not source.folder or has_tokenizer(source):
        tokenizer = AutoTokenizer.from_pretrained(
            source.name, mistral_format=False, **source.load_options
        )
    if not tokenizer or len(tokenizer) <= len(tokenizer.all_special_ids) + 10:
        raise TrackerError(
            f"the model {source.name} has no tokenizer. Save that of the model it was trained from "
            "beside it: AutoTokenizer.from_pretrained(BASE).save_pretrained(FOLDER)"
        )
    # Models that also take images may keep the template with their processor alone.
    borrowed = None if tokenizer.chat_template else source.json("chat_template.json")
    if borrowed:
        tokenizer.chat_template = borrowed["chat_template"]
    return tokenizer, bool(borrowed)
