"""Fine-tuning a language model on pairs of replies, by direct preference optimisation (DPO).

The loss is that of Rafailov et al. (arXiv:2305.18290).
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tracker.models.likelihoods import Example, passes, reply_log_p
from tracker.models.tuning import Schedule, descend


class Pair(NamedTuple):
    """Two replies to a prompt. `reference` is log (p(chosen) / p(rejected)) in the reference."""

    chosen: Example
    rejected: Example
    reference: float


def tune(
    model: Any,
    pairs: Sequence[Pair],
    beta: float,
    temperature: float,
    schedule: Schedule,
    rng: np.random.Generator,
) -> float:
    """Train on the pairs, and return the mean loss of a pair.

    The probabilities are those of sampling at `temperature`.
    """

    def backward(batch: Sequence[Pair]) -> float:
        return add_gradient(model, batch, beta, temperature, 1 / schedule.batch_size)

    return descend(model, pairs, backward, schedule, rng) / (len(pairs) * schedule.epochs)


def add_gradient(
    model: Any, pairs: Sequence[Pair], beta: float, temperature: float, weight: float
) -> float:
    """Return the pairs' summed loss, and add `weight` times its gradient to the model's.

    The pairs go through the model a few at a time, which bounds the memory.
    """
    differing = [pair for pair in pairs if pair.chosen != pair.rejected]  # others have no gradient
    total = math.log(2) * (len(pairs) - len(differing))
    for part in passes(model, [pair[:2] for pair in differing], len(pairs)):
        chosen, rejected, reference = zip(*(differing[n] for n in part), strict=True)
        wins, losses = reply_log_p(model, chosen + rejected, [temperature]).view(2, -1)
        margins = beta * (wins - losses - wins.new_tensor(reference))
        loss = -torch.nn.functional.logsigmoid(margins).sum()
        (weight * loss).backward()
        total += loss.item()
    return total
