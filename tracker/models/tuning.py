"""Fine-tuning a language model on replies, whole or by LoRA."""

import math
from collections.abc import Sequence
from threading import Lock
from typing import Any

import numpy as np
import torch

from tracker.errors import TrackerError
from tracker.models.inspection import explained

Example = tuple[Sequence[int], Sequence[int]]  # the tokens of a prompt, and of its reply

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


def tune(
    model: Any,
    examples: Sequence[Example],
    learning_rate: float,
    epochs: int,
    batch_size: int,
    rng: np.random.Generator,
) -> float:
    """Train with a new AdamW, and return the mean loss for a token of a reply.

    There is no dropout and no weight decay, so only the examples move the model. The gradient's
    norm is cut at 1.
    """
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, learning_rate, weight_decay=0, fused=True)
    tokens, total = sum(len(reply) for _, reply in examples), 0.0
    for _ in range(epochs):
        order = rng.permutation(len(examples))
        for first in range(0, len(order), batch_size):
            loss = reply_loss(model, [examples[n] for n in order[first : first + batch_size]])
            # Every reply weighs the same, whichever others share its batch.
            (loss * len(examples) / (tokens * batch_size)).backward()
            norm = torch.nn.utils.clip_grad_norm_(weights, 1.0)
            if not math.isfinite(total := total + loss.item()) or not norm.isfinite():
                raise TrackerError(
                    "the loss is NaN or infinite, so the training has diverged. Lower "
                    "model.learning_rate"
                )
            optimizer.step()
            optimizer.zero_grad()
    return total / (tokens * epochs)


def reply_loss(model: Any, examples: Sequence[Example]) -> Any:
    """The summed loss of the replies' tokens. Logits are computed only where there is a loss."""
    width, device = max(len(prompt) + len(reply) for prompt, reply in examples) - 1, model.device
    ids = torch.zeros((len(examples), width), dtype=torch.long)
    present, scored = torch.zeros((2, *ids.shape), dtype=torch.bool)
    for row, (prompt, reply) in enumerate(examples):
        end = len(prompt) + len(reply) - 1
        ids[row, :end] = torch.tensor([*prompt, *reply][:end])
        present[row, :end], scored[row, len(prompt) - 1 : end] = True, True
    scored = scored.to(device)

    def only_scored(layer: Any, inputs: tuple[Any]) -> Any:
        return inputs[0][scored.to(inputs[0].device)][None]

    with model.get_output_embeddings().register_forward_pre_hook(only_scored):
        output = model(input_ids=ids.to(device), attention_mask=present.to(device), use_cache=False)
    wanted = torch.tensor(
        [token for _, reply in examples for token in reply], device=output.logits.device
    )
    return torch.nn.functional.cross_entropy(output.logits[0].float(), wanted, reduction="sum")
