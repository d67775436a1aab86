"""Guards on the precision of a model's arithmetic."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

_LIKELIEST = 32
FLOAT32_TOLERANCE = 1e-3  # how much a log-probability may differ from that of a plain pass


def in_full_precision(model: Any) -> bool:
    return model.dtype == torch.float32 and not getattr(model, "is_quantized", False)


def warm_up_math_library() -> None:
    """Make the first call of each function from one thread.

    When several threads race to it, MKL can run a rough kernel, and a cosine is off by 1.5e-4:
    https://github.com/pytorch/pytorch/issues/188792
    """
    for dtype in torch.float32, torch.float64:
        for name in "cos", "sin", "exp", "log", "tanh", "erf", "sqrt":
            getattr(torch.ones(1, dtype=dtype, device="cpu"), name)()


def fine_logits(model: Any) -> AbstractContextManager[Any]:
    """Recompute the top logits in float32, since in bfloat16 a logit of 20 has steps of 0.125."""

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
