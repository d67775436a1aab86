"""Drawing many replies from a language model at once.

The fast way manages the model's cache itself, which not every architecture allows. So its draws
are checked against a plain forward pass, and made again in a slower way if the two differ.
"""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

import torch

from tracker.engine.numerics import Floats
from tracker.errors import TrackerError, TrainingError
from tracker.models.generating import generate
from tracker.models.loading import is_out_of_memory
from tracker.models.precision import FLOAT32_TOLERANCE, in_full_precision

Prompts = Sequence[tuple[int, ...]]

_ROUNDED_TOLERANCE = 0.1  # in fewer bits than 32: the mean distance of a token's log-probability


class Sampling(NamedTuple):
    """The settings for sampling. `ended` says whether a reply's tokens so far are complete."""

    max_tokens: int
    temperature: float
    top_p: float
    ended: Callable[[list[int]], bool]


class Draws:
    """The replies so far, and the log-probability that the model gave to each of their tokens.

    `tempered` has each whole reply's log-probability at the temperature of sampling.
    """

    def __init__(self, uniforms: Floats, how: Sampling) -> None:
        self._uniforms, self.how = uniforms, how
        self.replies: list[list[int]] = [[] for _ in uniforms]
        self.log_p: list[list[float]] = [[] for _ in uniforms]
        self.tempered = [0.0] * len(uniforms)

    def extend(self, going: Sequence[int], logits: Any) -> list[int | None]:
        """Draw the next token of these replies. Returns it, or None where it ends the reply."""
        uniforms = self._uniforms[going, len(self.replies[going[0]])]
        # In float32, since Apple's GPUs have no float64.
        uniforms = torch.tensor(uniforms, dtype=torch.float32, device=logits.device)
        tokens = _drawn(logits, uniforms, self.how)
        log_p = tempered = _log_p(logits.float(), tokens)
        if self.how.temperature != 1:
            tempered = _log_p(logits.float() / self.how.temperature, tokens)
        for place, (n, token) in enumerate(zip(going, tokens.tolist(), strict=True)):
            self.replies[n].append(token)
            self.log_p[n].append(log_p[place])
            self.tempered[n] += tempered[place]
        return [None if self.how.ended(self.replies[n]) else self.replies[n][-1] for n in going]


def _log_p(logits: Any, tokens: Any) -> list[float]:
    return (-torch.nn.functional.cross_entropy(logits, tokens, reduction="none")).tolist()


@torch.inference_mode()
def draw(model: Any, prompts: Prompts, uniforms: Floats, how: Sampling) -> Draws:
    """Sample a reply to each prompt. `uniforms` has a random number for each reply and token."""
    for way in _with_our_cache, _with_generate:
        try:
            way(model, prompts, draws := Draws(uniforms, how))
        except Exception as error:  # another kind of cache can fail in any way
            if isinstance(error, TrackerError) or is_out_of_memory(error):
                raise
            continue
        if _agrees(model, prompts, draws):
            return draws
    _with_generate(model, prompts, draws := Draws(uniforms, how), cache=False)
    return draws


def _with_our_cache(model: Any, prompts: Prompts, draws: Draws) -> None:
    """Sample in one batch. Equal prompts are computed once, and finished replies are dropped."""
    distinct = {prompt: n for n, prompt in enumerate(dict.fromkeys(prompts))}
    width, device = max(map(len, distinct)), model.device
    ids = torch.tensor([[0] * (width - len(p)) + list(p) for p in distinct], device=device)
    mask = torch.tensor([[0] * (width - len(p)) + [1] * len(p) for p in distinct], device=device)
    accepted = signature(model.forward).parameters
    key = "cache" if "cache" in accepted else "past_key_values"  # its name changed within version 5
    going, rows, cache = list(range(len(prompts))), [distinct[prompt] for prompt in prompts], None
    for step in range(draws.how.max_tokens):
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        more = {"position_ids": positions, "logits_to_keep": 1}
        more = {name: value for name, value in more.items() if name in accepted} | {key: cache}
        output = model(input_ids=ids, attention_mask=mask, use_cache=True, **more)
        cache = output[key]
        tokens = draws.extend(going, output.logits[rows, -1] if step == 0 else output.logits[:, -1])
        if not (places := [n for n, token in enumerate(tokens) if token is not None]):
            break
        if step == 0 or len(places) < len(going):
            kept = torch.tensor([rows[n] for n in places] if step == 0 else places, device=device)
            cache.reorder_cache(kept)
            mask = mask[kept]
        going = [going[n] for n in places]
        ids = torch.tensor([[tokens[n]] for n in places], device=device)
        mask = torch.cat([mask, torch.ones_like(ids)], dim=1)


def _with_generate(model: Any, prompts: Prompts, draws: Draws, cache: bool = True) -> None:
    """Sample one prompt at a time, so that nothing is padded."""

    def choose(rows: list[int], going: list[int], logits: Any) -> list[int | None]:
        chosen = draws.extend(going, logits[[rows.index(n) for n in going]]) if going else []
        tokens = dict(zip(going, chosen, strict=True))
        going[:] = [n for n in going if tokens[n] is not None]
        return [tokens.get(n) for n in rows]

    for prompt in dict.fromkeys(prompts):
        rows = [n for n, own in enumerate(prompts) if own == prompt]
        steps = draws.how.max_tokens
        generate(model, prompt, len(rows), steps, partial(choose, rows, list(rows)), cache)


def _agrees(model: Any, prompts: Prompts, draws: Draws) -> bool:
    """Check a reply to the most padded prompt, and the one that goes furthest."""
    rows, replies = range(len(prompts))[::-1], draws.replies
    keeps = "logits_to_keep" in signature(model.forward).parameters
    for n in {
        max(rows, key=lambda n: (-len(prompts[n]), len(replies[n]))),
        max(rows, key=lambda n: (len(replies[n]), len(prompts[n]))),
    }:
        ids = torch.tensor([[*prompts[n], *replies[n][:-1]]], device=model.device)
        fewer = {"logits_to_keep": len(replies[n])} if keeps else {}
        logits = model(input_ids=ids, use_cache=False, **fewer).logits[0, -len(replies[n]) :]
        plain = logits.float().log_softmax(-1)[range(len(replies[n])), replies[n]].cpu()
        apart = (plain - torch.tensor(draws.log_p[n])).abs()
        full = in_full_precision(model)
        if not (apart.max() <= FLOAT32_TOLERANCE if full else apart.mean() <= _ROUNDED_TOLERANCE):
            return False
    return True


def _drawn(logits: Any, uniforms: Any, how: Sampling) -> Any:
    """The token at which each row's cumulative probability passes its random number."""
    p, order = (logits.float() / how.temperature).softmax(-1), None
    if how.top_p < 1:
        p, order = p.sort(descending=True, stable=True)
        p = p * (p.cumsum(-1) - p < how.top_p)
    cumulative = p.cumsum(-1)
    if cumulative[:, -1].isnan().any():
        raise TrainingError(
            "the model's logits are NaN, so its training has diverged. Lower model.learning_rate"
        )
    total = cumulative[:, -1:]
    wanted = (uniforms[:, None] * total).clamp(min=torch.finfo(total.dtype).tiny)
    places = torch.searchsorted(cumulative, wanted)
    return (places if order is None else order.gather(1, places))[:, 0]
