"""Fine-tuning a language model on replies, whole or by LoRA."""

import math
from collections.abc import Callable, Sequence
from threading import Lock
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from tracker.errors import TrainingError
from tracker.models.inspection import explained
from tracker.models.likelihoods import Example, reply_logits

T = TypeVar("T")

_global_seed = Lock()


def with_lora(model: Any, rank: int, seed: int) -> Any:
    """Wrap a model so that only a new adapter on each of its linear layers is trained."""
    from peft import LoraConfig, get_peft_model
    from transformers.pytorch_utils import Conv1D

    transposed = any(isinstance(layer, Conv1D) for layer in model.modules())
    # A Mamba mixer's fused kernel reads this layer's weights itself, and would skip an adapter.
    fused = [
        f"{name}.out_proj"
        for name, layer in model.named_modules()
        if hasattr(layer, "A_log")
        and hasattr(layer, "out_proj")
        and "Mixer" in type(layer).__name__
    ]
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=2 * rank,
        target_modules="all-linear",
        exclude_modules=fused or None,
        fan_in_fan_out=transposed,
    )
    with _global_seed, torch.random.fork_rng():  # peft draws from torch's own generator
        torch.manual_seed(seed)
        with explained("LoRA does not fit this model, so remove model.lora_rank"):
            return get_peft_model(model, config).eval()


class Schedule(NamedTuple):
    """The settings of one round's training."""

    learning_rate: float
    epochs: int
    batch_size: int


def descend(
    model: Any,
    examples: Sequence[T],
    backward: Callable[[Sequence[T]], float],
    schedule: Schedule,
    rng: np.random.Generator,
) -> float:
    """Train with a new AdamW, and return the summed loss.

    `backward` adds a batch's gradient, and returns its loss. There is no dropout and no weight
    decay, so only the examples move the model. The gradient's norm is cut at 1.
    """
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, schedule.learning_rate, weight_decay=0, fused=True)
    total, size = 0.0, schedule.batch_size
    for _ in range(schedule.epochs):
        order = rng.permutation(len(examples))
        for first in range(0, len(order), size):
            total += backward([examples[n] for n in order[first : first + size]])
            norm = torch.nn.utils.clip_grad_norm_(weights, 1.0)
            if not math.isfinite(total) or not norm.isfinite():
                raise TrainingError(
                    "the loss is NaN or infinite, so the training has diverged. Lower "
                    "model.learning_rate"
                )
            optimizer.step()
            optimizer.zero_grad()
    return total


def tune(
    model: Any, examples: Sequence[Example], schedule: Schedule, rng: np.random.Generator
) -> float:
    """Fit the model to the examples, and return the mean loss for a token of a reply."""
    tokens = sum(len(reply) for _, reply in examples)

    def backward(batch: Sequence[Example]) -> float:
        loss = reply_loss(model, batch)
        # Every reply weighs the same, whichever others share its batch.
        (loss * len(examples) / (tokens * schedule.batch_size)).backward()
        return loss.item()

    return descend(model, examples, backward, schedule, rng) / (tokens * schedule.epochs)


def reply_loss(model: Any, examples: Sequence[Example]) -> Any:
    """The summed loss of the replies' tokens."""
    return torch.nn.functional.cross_entropy(*reply_logits(model, examples), reduction="sum")
