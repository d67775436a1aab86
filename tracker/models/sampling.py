"""Drawing many replies from a language model at once."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any, NamedTuple

import torch

from tracker.engine.numerics import Floats
from tracker.errors import TrackerError


class Sampling(NamedTuple):
    """How replies are drawn.

    `ended` is given a reply's tokens so far, and says if it is complete.
    """

    max_tokens: int
    temperature: float
    top_p: float
    ended: Callable[[list[int]], bool]


@torch.inference_mode()
def sample(
    model: Any, prompts: Sequence[tuple[int, ...]], uniforms: Floats, how: Sampling
) -> list[list[int]]:
    """A reply to each prompt. `uniforms` has a random number for each reply and token.

    Equal prompts are computed once, and a finished reply leaves the batch.
    """
    distinct = {prompt: n for n, prompt in enumerate(dict.fromkeys(prompts))}
    width, device = max(map(len, distinct)), model.device
    ids = torch.tensor([[0] * (width - len(p)) + list(p) for p in distinct], device=device)
    mask = torch.tensor([[0] * (width - len(p)) + [1] * len(p) for p in distinct], device=device)
    accepted = signature(model.forward).parameters
    key = "cache" if "cache" in accepted else "past_key_values"  # its name changed within version 5
    replies: list[list[int]] = [[] for _ in prompts]
    going, rows, cache = list(range(len(prompts))), [distinct[prompt] for prompt in prompts], None
    for step in range(how.max_tokens):
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        more = {"position_ids": positions, "logits_to_keep": 1}
        more = {name: value for name, value in more.items() if name in accepted} | {key: cache}
        output = model(input_ids=ids, attention_mask=mask, use_cache=True, **more)
        if (cache := getattr(output, key, None)) is None:
            raise TrackerError("this model keeps no attention cache, and cannot be sampled here")
        logits = output.logits[rows, -1] if step == 0 else output.logits[:, -1]
        tokens = _drawn(logits, torch.tensor(uniforms[going, step], device=device), how)
        for reply, token in zip(going, tokens.tolist(), strict=True):
            replies[reply].append(token)
        if not (places := [n for n, reply in enumerate(going) if not how.ended(replies[reply])]):
            break
        if step == 0 or len(places) < len(going):
            kept = torch.tensor([rows[n] for n in places] if step == 0 else places, device=device)
            cache.reorder_cache(kept)
            mask = mask[kept]
        going, ids = [going[n] for n in places], tokens[places, None]
        mask = torch.cat([mask, torch.ones_like(ids)], dim=1)
    return replies


def _drawn(logits: Any, uniforms: Any, how: Sampling) -> Any:
    """The token at which each row's cumulative probability passes its random number."""
    p, order = (logits.float() / how.temperature).softmax(-1), None
    if how.top_p < 1:
        p, order = p.sort(descending=True, stable=True)
        p = p * (p.cumsum(-1) - p < how.top_p)
    cumulative = p.cumsum(-1)
    if cumulative[:, -1].isnan().any():
        raise TrackerError(
            "the model's logits are NaN, so its training has diverged. Lower model.learning_rate"
        )
    total = cumulative[:, -1:]
    wanted = (uniforms[:, None].to(total.dtype) * total).clamp(min=torch.finfo(total.dtype).tiny)
    places = torch.searchsorted(cumulative, wanted)
    return (places if order is None else order.gather(1, places))[:, 0]
