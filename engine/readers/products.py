"""How a model's arithmetic is done: on which library, and in what precision."""

import platform
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

_LIKELIEST = 32


def settle_math_library() -> None:
    """Make the first call of each function from one thread.

    When several threads race to it, MKL can run a rough kernel, and a cosine is off by 1.5e-4:
    https://github.com/pytorch/pytorch/issues/188792
    """
    for dtype in torch.float32, torch.float64:
        for name in "cos", "sin", "exp", "log", "tanh", "erf", "sqrt":
            getattr(torch.ones(1, dtype=dtype, device="cpu"), name)()


def keep_freed_memory() -> None:
    """Otherwise glibc gives a layer's temporaries back to the system, and the next faults them in.

    It keeps twice the largest block that was ever freed, counting those under 32 MB. See
    M_MMAP_THRESHOLD in mallopt(3).
    """
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


@cache
def _is_amd() -> bool:
    info = Path("/proc/cpuinfo")
    return "AuthenticAMD" in (info.read_text() if info.exists() else platform.processor())


def fast_products(model: Any) -> AbstractContextManager[Any]:
    """For float32 torch calls MKL: half oneDNN's rate on AMD's AVX-512 cores, but best on Intel."""
    gains = torch.backends.cpu.get_cpu_capability() == "AVX512" and model.device.type == "cpu"
    usable = model.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    return OneDnn(model) if gains and usable and _is_amd() else nullcontext()


def fine_logits(model: Any) -> AbstractContextManager[Any]:
    """In bfloat16 a logit of 20 moves in steps of 0.125. The likeliest are redone in float32."""

    def redo(layer: Any, inputs: tuple[Any], logits: Any) -> Any:
        top = logits.topk(min(_LIKELIEST, logits.shape[-1])).indices
        fine = torch.einsum("...kd,...d->...k", layer.weight[top].float(), inputs[0].float())
        return logits.float().scatter_(
            -1, top, fine if layer.bias is None else fine + layer.bias[top]
        )

    head = model.get_output_embeddings()
    if model.dtype == torch.float32 or type(head) is not torch.nn.Linear:  # adapted or quantized
        return nullcontext()
    return head.register_forward_hook(redo)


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
