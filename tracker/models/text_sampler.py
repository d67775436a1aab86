"""Drawing a language model's replies to prompts, with their texts and their likelihoods."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from numpy.random import Generator

from tracker.core.messages import warn
from tracker.core.rows import Row
from tracker.engine.instruments.readings import clean_thought
from tracker.engine.numerics import Floats
from tracker.engine.retraining.learner import Batch
from tracker.errors import TrainingError
from tracker.models import loading, sampling
from tracker.models.likelihoods import Example, log_likelihoods
from tracker.models.precision import in_full_precision
from tracker.models.prompting import prompt_text, prompt_tokens
from tracker.models.turns import Turn

_SAMPLING_BATCH_FACTOR = 16  # replies in a batch of sampling, for each in a batch of training


class TextSampler:
    """Samples replies from a loaded model. Prompts get equal numbers of samples.

    `keys` are the resolved keys of a spec's `[model]`. `start` gives a context in which the
    starting model can be used. Without it, the replies have no likelihoods.

    A chat model may think before it answers. A sample's `items` are all the tokens of its reply,
    which are trained on, and its text is the answer alone, which is scored.
    """

    at_start = False  # whether the model is known to equal the starting model

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        keys: Row,
        prompts: Sequence[str],
        start: Callable[[], AbstractContextManager[Any]] | None = None,
    ) -> None:
        self.model, self.tokenizer, self._keys, self._start = model, tokenizer, keys, start
        self._turn = Turn(self.tokenizer)
        self._ends = self._turn.end_tokens(self.model)
        self._openings = [prompt_text(self.tokenizer, prompt, keys) for prompt in prompts]
        self._prompts = [prompt_tokens(self.tokenizer, text, keys) for text in self._openings]
        self._warned = False

    def real(self, texts: Sequence[str], prompt: Sequence[int]) -> Batch:
        """Make a batch of given replies.

        Each ends as a drawn one would: with a stop, or with the end of the turn.
        """
        items, answers = [], []
        for text, n in zip(texts, prompt, strict=True):
            if self._keys["chat"]:
                (written, answer), end = self._turn.written(text), self._turn.ending
            else:
                written = f" {text}" if self._openings[n][-1:].strip() else text
                answer, end = text, self.tokenizer.eos_token or ""
            stopped = text.endswith(tuple(self._keys["stop"]))
            items.append(self._tokens_after(self._openings[n], written + ("" if stopped else end)))
            answers.append(answer)
        return Batch(items, prompt=np.array(prompt), texts=answers)

    def draw(self, n: int, rng: Generator) -> Batch:
        """Sample `n` replies. A thought and its answer may each take `max_tokens`."""
        prompt = np.sort(np.arange(n) % len(self._prompts))
        prompts, width = [self._prompts[i] for i in prompt], self._keys["max_tokens"]
        answers, log_p = self._sample(prompts, rng.random((n, width)), self._first_part_ended)
        thoughts = self._thoughts(answers)
        if thoughts:
            begun = [(*prompts[i], *thought) for i, thought in thoughts.items()]
            later, _ = self._sample(begun, rng.random((len(begun), width)), self._ended)
            for i, answer in zip(thoughts, later, strict=True):
                answers[i] = answer
        replies = [[*thoughts.get(i, ()), *answer] for i, answer in enumerate(answers)]
        texts = [self._up_to_its_end(answer)[0].strip() for answer in answers]
        cut_off = np.array([not self._ended(answer) for answer in answers])
        if not self._start:
            return Batch(replies, None, prompt, texts, cut_off)
        # Sampling skips the tokens that close a thought, and in 16 bits it rounds in its own way.
        known = None if thoughts or not in_full_precision(self.model) else np.array(log_p)
        with explain_out_of_memory("scoring samples under the starting model"):
            found = self._likelihoods(list(zip(prompts, replies, strict=True)), known)
        return Batch(replies, None, prompt, texts, cut_off, None, *found)

    def _likelihoods(self, examples: Sequence[Example], log_p: Floats | None) -> list[Floats]:
        """The replies' `log_p`, unless that is known, their `log_p0` and their `log_perplexity`."""
        temperature, size = self._keys["temperature"], 2 * self._keys["batch_size"]
        assert self._start
        with self._start() as start:
            log_p0, plain = log_likelihoods(start, examples, (temperature, 1), size)
        if self.at_start:
            log_p = log_p0
        elif log_p is None:
            (log_p,) = log_likelihoods(self.model, examples, (temperature,), size)
        return [log_p, log_p0, -plain / [len(reply) for _, reply in examples]]

    def _sample(
        self, prompts: sampling.Prompts, uniforms: Floats, ended: Callable[[list[int]], bool]
    ) -> tuple[list[list[int]], list[float]]:
        """A reply to each prompt, and its log-probability."""
        keys, replies, log_p = self._keys, [], []
        how = sampling.Sampling(keys["max_tokens"], keys["temperature"], keys["top_p"], ended)
        size = _SAMPLING_BATCH_FACTOR * keys["batch_size"]
        with explain_out_of_memory("drawing samples"):
            for part in (slice(first, first + size) for first in range(0, len(prompts), size)):
                draws = sampling.draw(self.model, prompts[part], uniforms[part], how)
                replies += draws.replies
                log_p += draws.tempered
        return replies, log_p

    def _thoughts(self, replies: Sequence[list[int]]) -> dict[int, list[int]]:
        """Find the replies that are still thinking, and close their thoughts. Keyed by index."""
        thoughts, cut = {}, 0
        for i, reply in enumerate(replies):
            own = reply[:-1] if reply[-1] in self._ends else reply
            if (rest := self._rest_of_thought(own)) is not None:
                thoughts[i] = own + self._tokens_after(self._decoded(own[-1:], True), rest)
                cut += bool(rest) and own is reply
        if cut and not self._warned:
            self._warned = True
            warn(
                f"{cut:,} of {len(replies):,} thoughts reached model.max_tokens, and were closed "
                "there before the model answered. Raise it to let the model finish them."
            )
        return thoughts

    def _rest_of_thought(self, reply: list[int]) -> str | None:
        if not self._keys["chat"]:
            return None
        return self._turn.rest_of_thought(self._decoded(reply, True))

    def _first_part_ended(self, reply: list[int]) -> bool:
        """Whether the thought is complete or, if the reply has none, the answer."""
        if (rest := self._rest_of_thought(reply)) is None:
            return self._ended(reply)
        return not rest or reply[-1] in self._ends

    def _ended(self, answer: list[int]) -> bool:
        if answer[-1] in self._ends:
            return True
        return bool(self._keys["stop"] or self._keys["chat"]) and self._up_to_its_end(answer)[1]

    def _up_to_its_end(self, answer: list[int]) -> tuple[str, bool]:
        """An answer's text, and whether it has an end. A stop is kept, and the turn's end not."""
        text, marks = self._decoded(answer[:-1] if answer[-1] in self._ends else answer), []
        if self._keys["chat"]:
            text, marks = text.lstrip(), self._turn.marks
        ends = [text.index(stop) + len(stop) for stop in self._keys["stop"] if stop in text]
        ends += [text.index(mark) for mark in marks if mark in text]
        closed = bool(marks) and self._decoded(answer[-1:], True).strip() in marks
        return text[: min(ends, default=None)], bool(ends) or closed

    def _decoded(self, tokens: list[int], with_special: bool = False) -> str:
        return clean_thought(
            self.tokenizer.decode(
                tokens, skip_special_tokens=not with_special, clean_up_tokenization_spaces=False
            )
        )

    def _tokens_after(self, before: str, text: str) -> list[int]:
        """A text's tokens in its context. On its own, some tokenizers would put a space first."""
        start, whole, alone = self.tokenizer(
            [before, before + text, text], add_special_tokens=False
        ).input_ids
        return whole[len(start) :] if whole[: len(start)] == start else alone


@contextmanager
def explain_out_of_memory(doing: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, RuntimeError) and not loading.is_out_of_memory(error):
            raise
        raise TrainingError(
            f"out of memory while {doing}. Lower model.batch_size or model.max_tokens, or set "
            "model.lora_rank"
        ) from None
