"""Steering a model: finding a vector, calibrating its dose, and adding it while the model is read.

The vector is added to a block's output at every position. A hook that depended on the position
would be wrong where prompts share their prefixes; this one is exact.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from scipy.optimize import brentq

from tracker.engine.instruments.readings import Asking, Question, Reading
from tracker.errors import TrackerError
from tracker.models.local import LocalReader
from tracker.models.vectors import Vector

# A dose is calibrated on this text. Changing it changes every steered reading.
NEUTRAL_TEXT = (
    "The river rises in the northern hills and reaches the sea about two hundred kilometres "
    "later. Three bridges cross it, of which the oldest was built of stone. To bake bread, mix "
    "flour, water, salt and yeast, and leave the dough until it has doubled in size. The train "
    "leaves at a quarter past eight and stops twice on the way. Water boils at a lower "
    "temperature in the mountains, because the air pressure is lower there. The meeting has been "
    "moved to Thursday, and will take place in the room on the second floor."
)
_PERCENTILE = 0.95


def blocks_of(model: Any) -> Any:
    """The model's transformer blocks, in order."""
    depth = model.config.get_text_config().num_hidden_layers
    lists = (
        each for each in model.get_decoder().modules() if isinstance(each, torch.nn.ModuleList)
    )
    if (found := next((each for each in lists if len(each) == depth), None)) is None:
        raise TrackerError("this model's blocks cannot be found, so it cannot be steered")
    return found


@contextmanager
def _with_hooks(model: Any, changes: Mapping[int, Callable[[Any], Any]]) -> Iterator[None]:
    """Pass the output of each of these layers through a function, for the length of the block."""

    def hook(change: Callable[[Any], Any], block: Any, inputs: Any, output: Any) -> Any:
        hidden = output[0] if isinstance(output, tuple | list) else output
        if hidden.ndim != 3:
            raise TrackerError(
                "this model's blocks pass on several residual streams, as Gemma 3n's do, and a "
                "vector can be added to only one. It cannot be steered"
            )
        return change(hidden) if hidden is output else (change(hidden), *output[1:])

    with ExitStack() as hooks:
        for layer, change in changes.items():
            hooks.enter_context(
                blocks_of(model)[layer].register_forward_hook(partial(hook, change))
            )
        yield


def steered(model: Any, vector: Vector, coefficient: float) -> Any:
    """A context in which the model has this multiple of the vector added."""

    def add(direction: Any, hidden: Any) -> Any:
        return hidden + direction.to(hidden)

    return _with_hooks(
        model, {n: partial(add, coefficient * torch.tensor(each)) for n, each in vector.items()}
    )


@torch.inference_mode()
def from_pairs(
    model: Any, tokenizer: Any, pairs: Sequence[Sequence[str]], layers: Sequence[int]
) -> Vector:
    """Find each layer's unit direction: the mean difference of the pairs at their last token."""
    sums: dict[int, Any] = dict.fromkeys(layers, 0.0)

    def note(layer: int, sign: int, hidden: Any) -> Any:
        sums[layer] = sums[layer] + sign * hidden[0, -1].cpu().double()
        return hidden

    for pair in pairs:
        for sign, text in zip((1, -1), pair, strict=True):
            with _with_hooks(model, {layer: partial(note, layer, sign) for layer in layers}):
                model.get_decoder()(input_ids=_tokens(model, tokenizer, text), use_cache=False)
    if not all(each.norm() > 1e-9 for each in sums.values()):
        raise TrackerError(
            "the two sides of the steering pairs do not differ, so they give no vector"
        )
    return {layer: (each / each.norm()).float().numpy() for layer, each in sums.items()}


@torch.inference_mode()
def calibrate(model: Any, tokenizer: Any, vector: Vector, kl: float) -> float:
    """The coefficient at which the 95th percentile of the neutral text's per-token KL is `kl`.

    The KL is of the steered model from the unsteered one. The coefficient is rounded to three
    digits, so that other hardware finds the same.
    """
    ids = _tokens(model, tokenizer, NEUTRAL_TEXT)

    def log_p() -> Any:
        return model(input_ids=ids, use_cache=False).logits[0].cpu().double().log_softmax(-1)

    before = log_p()

    @cache
    def excess(log_coefficient: float) -> float:
        with steered(model, vector, math.exp(log_coefficient)):
            each = (before.exp() * (before - log_p())).nansum(-1)
        return math.log(max(float(each.quantile(_PERCENTILE)), 1e-30) / kl)

    x = -math.log(max(float(torch.tensor(each).norm()) for each in vector.values()))
    for _ in range(12):  # a small KL grows with the square of the coefficient
        if abs(excess(x)) < 0.01:
            return float(f"{math.exp(x):.3g}")
        step = max(-2.0, min(-excess(x) / 2, 2.0))
        after = x + math.copysign(max(abs(step), 0.1), step)
        if excess(x) * excess(after) < 0:
            return float(f"{math.exp(brentq(excess, min(x, after), max(x, after), xtol=2e-3)):.3g}")
        x = after
    raise TrackerError(
        f"no multiple of this vector changes the model by a KL of {kl:g}. Lower steering.kl"
    )


def _tokens(model: Any, tokenizer: Any, text: str) -> Any:
    return torch.tensor([tokenizer(text).input_ids], device=model.device)


class SteeredReader:
    """Reads a model with `dose` times the calibrated vector added, during its passes only."""

    def __init__(
        self, reader: LocalReader, model: Any, vector: Vector, coefficient: float, dose: float
    ) -> None:
        self.vector, self.coefficient, self.device = vector, coefficient, reader.device
        self._reader, self._steering = reader, partial(steered, model, vector, dose * coefficient)

    def read(self, questions: Sequence[Question], asking: Asking) -> Iterator[list[Reading]]:
        parts = self._reader.read(questions, asking)
        while True:
            with self._steering():
                part = next(parts, None)
            if part is None:
                return
            yield part
