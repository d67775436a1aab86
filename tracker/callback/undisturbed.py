"""Using a model in the middle of its training, and leaving no trace in that training."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from tracker.errors import TrackerError


@contextmanager
def same_random_numbers(device: Any = None) -> Iterator[None]:
    """Put the generators of Python, NumPy, torch and a training's device back after the block."""
    python, numpy = random.getstate(), np.random.get_state()
    devices = [device] if device and device.type in ("cuda", "mps", "xpu") else []
    try:
        with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Put a model into evaluation mode, and then give each module its attributes back.

    Those hold its mode, and what a forward pass may cache, such as a rotary embedding's table.
    """
    kept = [(module, dict(vars(module)), dict(module._buffers)) for module in model.modules()]
    was_training = model.training
    try:
        model.eval()
        yield
    finally:
        model.train(was_training)
        for module, attributes, buffers in kept:
            for now, before in (vars(module), attributes), (module._buffers, buffers):
                now.clear()
                now.update(before)


def language_model(model: Any, args: Any) -> Any:
    """The module that one process can sample from. LoRA's layers are within it."""
    if args.fsdp or any(
        hasattr(p, "ds_id") or hasattr(p, "device_mesh") for p in model.parameters()
    ):
        raise TrackerError(
            "the model is sharded over processes (FSDP, ZeRO-3 or tensor parallelism), so one of "
            "them cannot sample from it"
        )
    if getattr(model, "peft_config", None) and hasattr(model, "get_base_model"):
        if model.active_peft_config.is_prompt_learning:
            raise TrackerError("a model with learned prompts cannot be sampled here")
        model = model.get_base_model()
    if not getattr(model, "can_generate", bool)() or model.config.is_encoder_decoder:
        raise TrackerError(f"{type(model).__name__} is not a causal language model")
    return model


def _trained(model: Any) -> dict[str, Any]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def save_trained_weights(model: Any, file: Path) -> None:
    """Write the weights that the training changes, which for LoRA are the adapter's alone."""
    save_file(
        {name: weight.detach().contiguous() for name, weight in _trained(model).items()}, file
    )


@contextmanager
def with_weights(model: Any, file: Path) -> Iterator[Any]:
    """Give the model its saved weights within the block. Its own are set aside, not overwritten."""
    saved = load_file(file)
    if missing := _trained(model).keys() - saved.keys():
        raise TrackerError(f"{min(missing)} is trained now, and was not at the start")
    own = [(weight, weight.data, saved[n]) for n, weight in model.named_parameters() if n in saved]
    try:
        for weight, _, start in own:
            weight.data = start.to(weight.device, weight.dtype)
        yield model
    finally:
        for weight, now, _ in own:
            weight.data = now
