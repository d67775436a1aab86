"""How likely a language model finds given replies to given prompts."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from tracker.engine.numerics import Floats

Example = tuple[Sequence[int], Sequence[int]]  # the tokens of a prompt, and of its reply

# The most logits in one forward pass. A CPU is fastest with few, and a GPU with many.
_MOST_LOGITS_ON_A_CPU, _MOST_LOGITS = 2**24, 2**28


def reply_logits(model: Any, examples: Sequence[Example]) -> tuple[Any, Any]:
    """The logits for every token of the replies, in float32, and those tokens.

    The output layer is applied only at those places.
    """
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
    return output.logits.squeeze(0).float(), wanted


def reply_log_p(model: Any, examples: Sequence[Example], temperatures: Sequence[float]) -> Any:
    """Each reply's log-probability, by temperature of sampling and reply, in one forward pass."""
    logits, wanted = reply_logits(model, examples)
    lengths, found = [len(reply) for _, reply in examples], {}
    for temperature in dict.fromkeys(temperatures):
        tempered = logits if temperature == 1 else logits / temperature
        losses = torch.nn.functional.cross_entropy(tempered, wanted, reduction="none")
        found[temperature] = -torch.stack([own.sum() for own in losses.split(lengths)])
    return torch.stack([found[temperature] for temperature in temperatures])


@torch.no_grad()
def log_likelihoods(
    model: Any,
    examples: Sequence[Example],
    temperatures: Sequence[float] = (1.0,),
    batch_size: int = 16,
) -> Floats:
    """`reply_log_p` for any number of replies, without gradients. Duplicates are computed once."""
    keys = [(tuple(prompt), tuple(reply)) for prompt, reply in examples]
    distinct = list(dict.fromkeys(keys))
    found: dict[Example, list[float]] = {}
    for part in passes(model, [[each] for each in distinct], batch_size):
        own = [distinct[n] for n in part]
        found.update(zip(own, reply_log_p(model, own, temperatures).T.tolist(), strict=True))
    return np.array([found[key] for key in keys]).T


def passes(model: Any, units: Sequence[Sequence[Example]], most: int) -> Iterator[list[int]]:
    """Divide some units, such as pairs of examples, among forward passes. Yields their places.

    A pass has at most `most` units, of similar lengths, and a bounded number of logits.
    """
    room = _MOST_LOGITS_ON_A_CPU if model.device.type == "cpu" else _MOST_LOGITS
    room //= model.config.get_text_config().vocab_size
    widths = [max(len(prompt) + len(reply) for prompt, reply in unit) for unit in units]
    part: list[int] = []
    used = 0
    for n in sorted(range(len(units)), key=widths.__getitem__):
        tokens = sum(len(reply) for _, reply in units[n])
        if part and (used + tokens > room or len(part) == most):
            yield part
            part, used = [], 0
        part.append(n)
        used += tokens
    if part:
        yield part
