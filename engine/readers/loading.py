"""Finding and loading a Hugging Face model, with a clear message where that cannot be done."""

import hashlib
import logging
from pathlib import Path
from typing import Any

from tracker.engine.errors import TrackerError

_MODEL_FILES = (".safetensors", ".bin", ".json", ".txt", ".model", ".jinja", ".tiktoken")
_TRAINING_FILES = ("training_args.bin", "trainer_state.json", "optimizer.bin")


def hub_revision(name: str, revision: str | None) -> str:
    """The commit that a branch or tag stands for now; offline, the one in the cache."""
    from huggingface_hub import hf_hub_download

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
    except Exception as error:
        raise TrackerError(
            f"the model {name!r} cannot be had ({_cause(error)}). Check its name, its revision and "
            "the network; a gated model needs HF_TOKEN; a folder's path is relative to the spec"
        ) from None


def is_cached(name: str, revision: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json", revision=revision)
    files = Path(config).parent.iterdir() if isinstance(config, str) else ()
    return any(path.suffix in (".safetensors", ".bin") for path in files)


def folder_revision(folder: Path) -> str:
    """A hash of the weights, configuration and tokenizer: one saved over is another model."""
    if not (folder / "config.json").is_file():
        raise TrackerError(f"the model {folder} cannot be had: there is no config.json in it")
    whole = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.suffix in _MODEL_FILES and path.name not in _TRAINING_FILES and path.is_file():
            with path.open("rb") as file:
                whole.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{whole.hexdigest()[:32]}"


def load(source: str, revision: str | None, dtype: str, device: str) -> tuple[Any, Any]:
    """The model and its tokenizer. Code that comes with a model is never run."""
    import torch
    import transformers
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    which = {"revision": revision, "trust_remote_code": False}
    try:
        config = AutoConfig.from_pretrained(source, **which)
        with torch.device("meta"):
            outline = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        needed, free = (
            outline.num_parameters() * getattr(torch, dtype).itemsize,
            _free_bytes(device),
        )
        if needed > free:
            raise TrackerError(
                f"the model {source} does not fit in memory: {needed / 1e9:.1f} GB in {dtype}, "
                f'with {free / 1e9:.1f} GB free on {device}. Try dtype = "bfloat16"'
            )
        tokenizer = AutoTokenizer.from_pretrained(source, **which)
        if getattr(config, "attn_logit_softcapping", None):  # torch's kernel would ignore the cap
            which["attn_implementation"] = "eager"
        model, loaded = AutoModelForCausalLM.from_pretrained(
            source, dtype=dtype, device_map=device, output_loading_info=True, **which
        )
    except TrackerError:
        raise
    except Exception as error:
        raise TrackerError(
            f"the model {source} cannot be loaded on {device}: {_cause(error)}"
        ) from None
    if missing := sorted(loaded["missing_keys"]):  # they would be filled with random numbers
        raise TrackerError(f"the model {source} lacks weights, such as {missing[0]}")
    if getattr(config, "is_encoder_decoder", False) or _is_encoder(config):
        raise TrackerError(f"the model {source} is not a causal language model")
    return model.eval(), tokenizer


def _is_encoder(config: Any) -> bool:
    text = config.get_text_config()
    return (
        any("MaskedLM" in name for name in config.architectures or ())
        or getattr(text, "use_bidirectional_attention", None) is True
        or getattr(text, "is_causal", None) is False
    )


def _free_bytes(device: str) -> int:
    import psutil
    import torch

    if device.startswith("cuda"):
        return torch.cuda.mem_get_info(torch.device(device))[0]
    return psutil.virtual_memory().available


def _cause(error: Exception) -> str:
    return (str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__)[:300]
