"""Loading a Hugging Face model, with its adapter if it has one, onto the devices that hold it."""

import gc
from typing import Any

from tracker.core.messages import warn
from tracker.errors import TrackerError
from tracker.models.inspection import explained, outline
from tracker.models.sources import Source, folder_revision


def load(
    source: str, revision: str | None, dtype: str, device: str, adapter: Source | None = None
) -> tuple[Any, Any]:
    """Load a model with its adapter, if it has one, and return it with its tokenizer."""
    found = outline(Source(source, revision), adapter)
    options = weight_options(Source(source, revision), found.config, dtype)
    with explained(f"the model {source} cannot be loaded on {device}"):
        options["device_map"] = place(source, found.size(dtype), dtype, device)
        model, loaded = found.loader.from_pretrained(source, output_loading_info=True, **options)
    if missing := sorted(loaded["missing_keys"]):  # they would be filled with random numbers
        raise TrackerError(f"the model {source} lacks weights, such as {missing[0]}")
    if unused := sorted(loaded["unexpected_keys"]):
        if tuned := [key for key in unused if "lora_" in key]:
            raise TrackerError(
                f"the model {source} holds an adapter's weights among its own, such as {tuned[0]}, "
                "and they would be ignored. Save it again after merge_and_unload()"
            )
        warn(f"the model {source} has weights that its config does not use, such as {unused[0]}.")
    if adapter:
        model = adapted(model, source, adapter, len(found.tokenizer)).get_base_model()
    return model.eval(), found.tokenizer


def weight_options(source: Source, config: Any, dtype: str) -> dict[str, Any]:
    """The keywords with which `from_pretrained` loads a model's own weights exactly."""
    # An adapter in the model's own folder is applied by `adapted`, which checks its keys.
    options = source.load_options | {"dtype": dtype, "adapter_kwargs": {"subfolder": "no-adapter"}}
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):
        options["attn_implementation"] = "eager"  # torch's kernel would ignore the cap
    return options


class ModelCache:
    """Keeps one model in memory, while adapters are applied to it and removed.

    An adapter that changes more than LoRA's own layers cannot be removed exactly, so the model is
    then loaded again. A failure to load is cached too, and not retried for every run.
    """

    def __init__(self) -> None:
        self._key: Any = None
        self._found: Any = None  # the model and its tokenizer, or why there is none
        self._adapter: Any = None
        self._adapted: Any = None  # the model with that adapter, and the adapter's tokenizer

    def get(
        self, source: Source, dtype: str, device: str, adapter: Source | None
    ) -> tuple[Any, Any]:
        key, wanted = (_cache_key(source), dtype, device), adapter and _cache_key(adapter)
        if self._adapted and (self._key, self._adapter) != (key, wanted):
            wrapped, removable = self._adapted[0], self._adapted[2]
            self._adapted = None
            if removable:
                wrapped.unload()
            else:
                self._key = None
            del wrapped
        if self._key != key:
            self._key = self._found = None  # two models may not fit in memory
            try:
                self._found = load(*source, dtype, device)
            except TrackerError as error:
                self._found = str(error)
            self._key = key
        if isinstance(self._found, str):
            raise TrackerError(self._found)
        if not adapter:
            return self._found
        if not self._adapted:
            model, tokenizer = self._found[0], outline(source, adapter).tokenizer
            vocabulary = model.get_input_embeddings().num_embeddings
            self._key = None  # an adapter that fails half way leaves the model in doubt
            wrapped = adapted(model, source.name, adapter, len(tokenizer)).eval()
            removable = len(tokenizer) <= vocabulary and _is_only_lora(wrapped, adapter)
            self._key, self._adapter, self._adapted = key, wanted, (wrapped, tokenizer, removable)
        return self._adapted[0].get_base_model(), self._adapted[1]


def _cache_key(source: Source) -> Source | str:
    """The cache key of a model. A folder can be overwritten, so its content is hashed."""
    return folder_revision(source.folder) if source.folder else source


def _is_only_lora(wrapped: Any, adapter: Source) -> bool:
    from peft import load_peft_weights

    config = wrapped.peft_config["default"]
    if (
        config.peft_type != "LORA"
        or config.layer_replication
        or config.init_lora_weights not in (True, False, "gaussian")
    ):
        return False
    return all(
        ".lora_" in key for key in load_peft_weights(adapter.name, "cpu", revision=adapter.commit)
    )


def is_out_of_memory(error: Exception) -> bool:
    return "out of memory" in str(error) or "can't allocate memory" in str(error)


def devices_of(model: Any) -> str:
    """Name a model's devices for a run's provenance: `cpu`, or each GPU with its name."""
    import torch

    devices = sorted({weight.device for weight in model.parameters()}, key=str)
    return ", ".join(
        f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)
        for device in devices
    )


def adapted(model: Any, name: str, adapter: Source, vocabulary: int) -> Any:
    """Apply an adapter. It is not merged, since that is inexact with 16-bit or tied weights."""
    from peft import PeftConfig, PeftModel

    with explained(f"the adapter {adapter.name} does not fit the model {name}"):
        if vocabulary > model.get_input_embeddings().num_embeddings:  # it was tuned with new tokens
            model.resize_token_embeddings(vocabulary, mean_resizing=False)
        wrapped = PeftModel(
            model, PeftConfig.from_pretrained(adapter.name, revision=adapter.commit)
        )
        result = wrapped.load_adapter(adapter.name, "default", revision=adapter.commit)
        if wrong := [*result.missing_keys, *result.unexpected_keys]:  # peft would only warn
            raise ValueError(f"the weight {wrong[0]} is in one of them and not in the other")
    return wrapped


def place(name: str, needed: int, dtype: str, device: str) -> str:
    """Choose the `device_map`: one device, or "auto" for a model that takes several GPUs."""
    import psutil
    import torch

    gc.collect()  # the last model is gone by now, but torch still holds its memory
    if not (device.startswith("cuda") or (device == "auto" and torch.cuda.is_available())):
        device = "cpu" if device == "auto" else device
        free, where = psutil.virtual_memory().available, device
    else:
        torch.cuda.empty_cache()
        every = [f"cuda:{n}" for n in range(torch.cuda.device_count())]
        gpus = [device] if ":" in device else every or [device]
        room = [torch.cuda.mem_get_info(torch.device(gpu))[0] for gpu in gpus]
        # A tenth is left for the activations.
        device = gpus[0] if len(gpus) == 1 or needed <= 0.9 * room[0] else "auto"
        free, where = sum(room), ", ".join(gpus)
    if needed > free:
        advice = 'dtype = "bfloat16"' if dtype == "float32" else "a quantized copy of it"
        raise TrackerError(
            f"the model {name} does not fit in memory: {needed / 1e9:.1f} GB in {dtype}, with "
            f"{free / 1e9:.1f} GB free on {where}. Try {advice}"
        )
    return device
