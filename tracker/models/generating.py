"""Running a model's own `generate`, which knows its cache, with tokens that we choose."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from transformers import GenerationConfig

from tracker.models.inspection import quietly

Choose = Callable[[Any], Sequence[int | None]]


@contextmanager
def without_generation_config(model: Any) -> Iterator[None]:
    """Set aside the model's own settings for `generate`, such as penalties and banned tokens."""
    own, model.generation_config = model.generation_config, GenerationConfig()
    try:
        yield
    finally:
        model.generation_config = own


def generate(
    model: Any, prompt: Sequence[int], rows: int, steps: int, choose: Choose, cache: bool = True
) -> None:
    """Continue one prompt in several rows, for at most so many steps.

    At each step `choose` gets the logits, and gives each row's next token, or None if it is done.
    """
    done = False

    def force(ids: Any, logits: Any) -> Any:
        nonlocal done
        tokens = choose(logits)
        done = all(token is None for token in tokens)
        forced = torch.full_like(logits, -torch.inf)
        forced[range(rows), [token or 0 for token in tokens]] = 0
        return forced

    ids = torch.tensor([prompt] * rows, device=model.device)
    with quietly(), without_generation_config(model):
        model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            logits_processor=[force],
            stopping_criteria=[lambda *_, **__: torch.full((rows,), done, device=ids.device)],
            max_new_tokens=steps,
            use_cache=cache,
        )
