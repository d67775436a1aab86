"""How a model's matrix products are computed: on which library, and in what precision."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

_LIKELIEST = 32


def fast_products(model: Any) -> AbstractContextManager[Any]:
    """For float32 torch calls MKL, which runs at half of oneDNN's rate on AMD's AVX-512 cores."""
    gains = torch.backends.cpu.get_cpu_capability() == "AVX512" and model.device.type == "cpu"
    usable = model.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    return OneDnn(model) if gains and usable else nullcontext()


def fine_logits(model: Any) -> AbstractContextManager[Any]:
    """In bfloat16 a logit of 20 moves in steps of 0.125. The likeliest are redone in float32."""

    def redo(layer: Any, inputs: tuple[Any], logits: Any) -> Any:
        top = logits.topk(min(_LIKELIEST, logits.shape[-1])).indices
        fine = torch.einsum("...kd,...d->...k", layer.weight[top].float(), inputs[0].float())
        return logits.float().scatter_(
            -1, top, fine if layer.bias is None else fine + layer.bias[top]
        )

    if model.dtype == torch.float32:
        return nullcontext()
    return model.get_output_embeddings().register_forward_hook(redo)


class OneDnn(TorchFunctionMode):  # type: ignore[misc]
    """Within it, and in this thread alone, linear layers run on oneDNN. Still in float32.

    The output layer stays: its sums reach the hundreds, where oneDNN's rounding passes 1e-4.
    """

    def __init__(self, model: Any) -> None:
        self._output = model.get_output_embeddings().weight

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return (self._linear if func is linear else func)(*args, **kwargs or {})

    def _linear(self, input: Any, weight: Any, bias: Any = None) -> Any:
        if weight is self._output:
            return linear(input, weight, bias)
        bias = None if bias is None else bias.contiguous()  # its strides would be ignored
        return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")
