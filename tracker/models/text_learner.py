"""A language model as a learner: it writes replies to prompts, and is fine-tuned on the picks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.random import Generator

from tracker.core.messages import warn
from tracker.core.rows import Row
from tracker.engine.instruments.readings import clean_thought
from tracker.engine.numerics import Floats
from tracker.engine.retraining.learner import Batch, Learner
from tracker.errors import TrackerError
from tracker.models import loading, sampling, tuning
from tracker.models.generating import without_generation_config
from tracker.models.inspection import explained
from tracker.models.precision import warm_up_math_library
from tracker.models.prompting import prompt_text, prompt_tokens
from tracker.models.sources import Source
from tracker.models.turns import Turn

_SAMPLING_BATCH_FACTOR = 16  # replies in a batch of sampling, for each in a batch of training


class TextLearner(Learner):
    """Samples replies from a language model, and fine-tunes it on the picks.

    `keys` are the resolved keys of a spec's `[model]`. Prompts get equal numbers of samples.

    A chat model may think before it answers. A sample's `items` are all the tokens of its reply,
    which are trained on, and its text is the answer alone, which is scored.

    With `saved`, it resumes from the checkpoint that `save` wrote there.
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
        warm_up_math_library()
        origin = Source(str(saved)) if saved and not rank else source
        self.model, self.tokenizer = loading.load(*origin, keys["dtype"], device)
        self.device, self._trained = loading.devices_of(self.model), self.model
        if rank:
            self._trained = tuning.with_lora(self.model, rank, seed)
            self._trained.peft_config["default"].revision = source.commit
        if rank and saved:
            from peft import load_peft_weights, set_peft_model_state_dict

            set_peft_model_state_dict(self._trained, load_peft_weights(str(saved), "cpu"))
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
        answers = self._sample(prompts, rng.random((n, width)), self._first_part_ended)
        thoughts = self._thoughts(answers)
        if thoughts:
            begun = [(*prompts[i], *thought) for i, thought in thoughts.items()]
            later = self._sample(begun, rng.random((len(begun), width)), self._ended)
            for i, answer in zip(thoughts, later, strict=True):
                answers[i] = answer
        replies = [[*thoughts.get(i, ()), *answer] for i, answer in enumerate(answers)]
        texts = [self._up_to_its_end(answer)[0].strip() for answer in answers]
        return Batch(replies, None, prompt, texts, np.array([not self._ended(a) for a in answers]))

    def fit(self, picks: Batch, rng: Generator) -> float:
        assert picks.prompt is not None
        each = np.repeat(np.arange(len(picks.items)), picks.times)
        examples = [(self._prompts[picks.prompt[n]], picks.items[n]) for n in each]
        settings = (self._keys[key] for key in ("learning_rate", "epochs", "batch_size"))
        with _explain_out_of_memory("training"):
            return tuning.tune(self.model, examples, *settings, rng)  # type: ignore[call-arg]

    def save(self, folder: Path) -> None:
        """Write the weights, or the adapter, in the form that `transformers` loads."""
        with explained("the weights cannot be written"):
            more = {"save_embedding_layers": False} if self._trained is not self.model else {}
            if more:  # as a sorted list, so that equal adapters give equal files
                config = self._trained.peft_config["default"]
                config.target_modules = sorted(config.target_modules)
                config.exclude_modules = sorted(config.exclude_modules or ()) or None
            # `transformers` refuses to save some that it loads, such as a temperature alone.
            with without_generation_config(self.model):
                self._trained.save_pretrained(folder, **more)
            if not more:
                self.model.generation_config.to_json_file(folder / "generation_config.json")
            self.tokenizer.save_pretrained(folder)

    def _sample(
        self, prompts: sampling.Prompts, uniforms: Floats, ended: Callable[[list[int]], bool]
    ) -> list[list[int]]:
        keys, replies = self._keys, []
        how = sampling.Sampling(keys["max_tokens"], keys["temperature"], keys["top_p"], ended)
        size = _SAMPLING_BATCH_FACTOR * keys["batch_size"]
        with _explain_out_of_memory("drawing samples"):
            for part in (slice(first, first + size) for first in range(0, len(prompts), size)):
                replies += sampling.sample(self.model, prompts[part], uniforms[part], how)
        return replies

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
def _explain_out_of_memory(doing: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not loading.is_out_of_memory(error):
            raise
        raise TrackerError(
            f"out of memory while {doing}. Lower model.batch_size or model.max_tokens, or set "
            "model.lora_rank"
        ) from None
