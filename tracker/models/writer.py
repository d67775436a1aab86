"""A language model as a learner: it writes replies to prompts, and is fine-tuned on the picks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from tracker.core.rows import Row
from tracker.engine.instruments.readings import Asking, Question, clean_thought
from tracker.engine.retraining.learner import Batch, Learner
from tracker.errors import TrackerError
from tracker.models import loading, sampling, tuning
from tracker.models.inspection import explained
from tracker.models.precision import settle_math_library
from tracker.models.sources import Source
from tracker.models.templates import Template

_DRAWN_FOR_EACH_TRAINED = 16  # replies in a batch of sampling, for each in a batch of training


class Writer(Learner):
    """`keys` are the resolved keys of a spec's `[model]`. Prompts get equal numbers of samples.

    With `saved`, it goes on from the weights that `save` wrote there.
    """

    def __init__(
        self,
        source: Source,
        keys: Row,
        prompts: Sequence[str],
        device: str,
        seed: int,
        saved: Path | None = None,
    ) -> None:
        self._keys, rank = keys, keys.get("lora_rank")
        settle_math_library()
        origin = Source(str(saved)) if saved and not rank else source
        self.model, self.tokenizer = loading.load(*origin, keys["dtype"], device)
        self.device, self._trained = loading.devices_of(self.model), self.model
        if rank:
            self._trained = tuning.with_lora(self.model, rank, seed)
            self._trained.peft_config["default"].revision = source.commit
        if rank and saved:
            from peft import load_peft_weights, set_peft_model_state_dict

            set_peft_model_state_dict(self._trained, load_peft_weights(str(saved), "cpu"))
        ends = self.model.generation_config.eos_token_id
        self._ends = {*(ends if isinstance(ends, list) else [ends]), self.tokenizer.eos_token_id}
        self._prompts = [prompt_tokens(self.tokenizer, prompt, keys) for prompt in prompts]
        self._spaced = [keys["chat"] or not prompt[-1:].strip() for prompt in prompts]

    def real(self, texts: Sequence[str], prompt: Sequence[int]) -> Batch:
        """Given replies as a batch.

        Each ends as a drawn one would: with a stop, or the end token.
        """
        items = []
        for text, n in zip(texts, prompt, strict=True):
            tokens = self.tokenizer(
                text if self._spaced[n] else f" {text}", add_special_tokens=False
            ).input_ids
            stopped = tokens and text.endswith(tuple(self._keys["stop"]))
            items.append(tokens if stopped else [*tokens, self.tokenizer.eos_token_id])
        return Batch(items, prompt=np.array(prompt), texts=list(texts))

    def draw(self, n: int, rng: Generator) -> Batch:
        keys, prompt = self._keys, np.sort(np.arange(n) % len(self._prompts))
        how = sampling.Sampling(keys["max_tokens"], keys["temperature"], keys["top_p"], self._ended)
        uniforms, size = (
            rng.random((n, how.max_tokens)),
            _DRAWN_FOR_EACH_TRAINED * keys["batch_size"],
        )
        replies = []
        with _within_memory("drawing samples"):
            for part in (slice(first, first + size) for first in range(0, n, size)):
                replies += sampling.sample(
                    self.model, [self._prompts[i] for i in prompt[part]], uniforms[part], how
                )
        texts = [self._up_to_a_stop(reply)[0].strip() for reply in replies]
        return Batch(
            replies, None, prompt, texts, np.array([not self._ended(reply) for reply in replies])
        )

    def fit(self, picks: Batch, rng: Generator) -> float:
        assert picks.prompt is not None
        each = np.repeat(np.arange(len(picks.items)), picks.times)
        examples = [(self._prompts[picks.prompt[n]], picks.items[n]) for n in each]
        settings = (self._keys[key] for key in ("learning_rate", "epochs", "batch_size"))
        with _within_memory("training"):
            return tuning.tune(self.model, examples, *settings, rng)  # type: ignore[call-arg]

    def save(self, folder: Path) -> None:
        """Write the weights, or the adapter, in the form that `transformers` loads."""
        with explained("the weights cannot be written"):
            more = {"save_embedding_layers": False} if self._trained is not self.model else {}
            if more:  # as a sorted list, so that equal adapters give equal files
                config = self._trained.peft_config["default"]
                config.target_modules = sorted(config.target_modules)
            self._trained.save_pretrained(folder, **more)
            self.tokenizer.save_pretrained(folder)

    def _ended(self, reply: list[int]) -> bool:
        return reply[-1] in self._ends or bool(self._keys["stop"] and self._up_to_a_stop(reply)[1])

    def _up_to_a_stop(self, reply: list[int]) -> tuple[str, bool]:
        """A reply's text, up to and with its first stop, and whether it has one."""
        text = clean_thought(
            self.tokenizer.decode(
                reply, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
        )
        ends = [text.index(stop) + len(stop) for stop in self._keys["stop"] if stop in text]
        return text[: min(ends, default=None)], bool(ends)


def prompt_tokens(tokenizer: Any, prompt: str, keys: Row) -> tuple[int, ...]:
    """The tokens before a reply: a chat model's template around the prompt, or the prompt
    itself.
    """
    if keys["chat"]:
        opening = (
            Template(tokenizer)
            .lead(Question("", "", prompt, "", ()), Asking(keys.get("system")))
            .opening
        )
        return tuple(tokenizer(opening, add_special_tokens=False).input_ids)
    first = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    return tuple(tokenizer(prompt).input_ids or [first])


@contextmanager
def _within_memory(doing: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "out of memory" not in str(error) and "can't allocate memory" not in str(error):
            raise
        raise TrackerError(
            f"out of memory while {doing}. Lower model.batch_size or model.max_tokens, or set "
            "model.lora_rank"
        ) from None
