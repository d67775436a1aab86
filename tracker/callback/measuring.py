"""Sampling and scoring the model that is being trained, at some of its steps."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tracker.callback import undisturbed
from tracker.callback.failures import Failures
from tracker.callback.folder import SampleFolder, whole_or_not_at_all
from tracker.callback.groups import Groups, Sampling
from tracker.core.rows import Row
from tracker.engine.retraining import soundness
from tracker.engine.retraining.gains import Gain
from tracker.engine.retraining.learner import Batch
from tracker.errors import TrackerError
from tracker.kinds.retraining.compute.training_gains import gain_columns, worst_columns
from tracker.kinds.retraining.rewards.samples import Samples, spacing_of, tokens_of
from tracker.kinds.retraining.summary.gain_findings import cell
from tracker.models.prompting import prompt_text, prompt_tokens
from tracker.models.text_sampler import TextSampler

_MAX_TOKENS = 128  # where neither the user nor the trainer gives a length
_NOT_SERIES = ("worst_position", "kl_noise", "log_perplexity_noise")


def sampling_keys(sampling: Sampling, groups: Groups, args: Any) -> Row:
    """All that decides how replies are drawn. As in TRL, only conversations get a chat template."""
    longest = sampling.max_tokens or getattr(args, "max_completion_length", None) or _MAX_TOKENS
    chat = groups.has_conversations if sampling.chat is None else sampling.chat
    own = sampling.model_dump(mode="json", include={"replies", "temperature", "stop"})
    return own | {"max_tokens": longest, "chat": chat}


class Measurer:
    """Measures one training. `rounds` has the scored replies of each step so far."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        groups: Groups,
        keys: Row,
        folder: SampleFolder,
        failures: Failures,
    ) -> None:
        if tokenizer is None:
            raise TrackerError("the Trainer has no tokenizer. Give it one as `processing_class`")
        # A call changes a tokenizer's padding and truncation, which a checkpoint would then save.
        self._tokenizer = deepcopy(getattr(tokenizer, "tokenizer", tokenizer))
        self._tokenizer.chat_template = self._tokenizer.chat_template or tokenizer.chat_template
        if keys["chat"] and not self._tokenizer.chat_template:
            raise TrackerError("the prompts need a chat template, and the tokenizer has none")
        _check_length(model, self._tokenizer, groups, keys)
        self._model, self._groups, self._keys = model, groups, keys | {"top_p": 1, "batch_size": 4}
        self.folder, self._reporting = folder, failures.reporting
        self.rounds: dict[int, Batch] = {}
        self._start_step: int | None = None
        self._plain = TextSampler(model, self._tokenizer, self._keys, groups.prompts)
        start = partial(undisturbed.with_weights, model, folder.weights)
        self._with_start = TextSampler(model, self._tokenizer, self._keys, groups.prompts, start)
        self._retries: dict[int, Samples] = {}  # by group: the start, if its reward failed there

    @property
    def has_chat_template(self) -> bool:
        return bool(self._tokenizer.chat_template)

    def keep_start(self, step: int) -> None:
        """Save the weights against which the KL and the perplexity are measured."""
        self._start_step = step
        with self._reporting("measure the KL and the perplexity"):
            save = partial(undisturbed.save_trained_weights, self._model)
            whole_or_not_at_all(self.folder.weights, save)

    def measure(self, state: Any, seed: int) -> None:
        """Draw, score and save the replies of this step."""
        step = state.global_step
        self._with_start.at_start = step == self._start_step
        batch = self._draw([seed % 2**64, step])
        assert batch.prompt is not None
        chat, places = self._keys["chat"], batch.prompt.tolist()
        spacing = ["\n\n"] * batch.size if chat else spacing_of(batch, self._tokenizer)
        samples = Samples(
            step,
            state.max_steps,
            list(batch.texts),
            [self._groups.prompts[n] for n in places],
            {name: [values[n] for n in places] for name, values in self._groups.columns.items()},
            tokens_of(batch, spacing),
            copy(state),
        )
        rewards = np.full((batch.size, len(self._groups.keys)), np.nan)
        for n, name in enumerate(self._groups.keys):
            with self._reporting(f"score the replies for {name!r}"):
                self._score(n, name, samples, rewards)
        self.rounds[step] = replace(batch, rewards=rewards)
        self.folder.write(step, self.rounds[step])

    def _score(self, n: int, name: str, samples: Samples, rewards: Any) -> None:
        """Fill in one group's rewards. Every gain needs the start, so that is retried."""
        if not self.rounds:
            self._retries[n] = samples
        rewards[:, n] = self._groups.score(name, samples)
        if self.rounds and (start := self._retries.get(n)):
            first: Any = self.rounds[start.t]
            first.rewards[:, n] = self._groups.score(name, start)
            self.folder.write(start.t, first)
        self._retries.pop(n, None)

    def _draw(self, seed: list[int]) -> Batch:
        size = self._keys["replies"] * len(self._groups.prompts)
        with undisturbed.evaluating(self._model), _in_the_callbacks_terms():
            if self.folder.weights.exists():
                with (
                    self._reporting("measure the KL and the perplexity"),
                    _in_the_callbacks_terms(),
                ):
                    return self._with_start.draw(size, np.random.default_rng(seed))
            return self._plain.draw(size, np.random.default_rng(seed))

    def gains(self, step: int) -> list[Gain]:
        start = next(iter(self.rounds.values()))
        return [Gain(start, self.rounds[step], n) for n in range(len(self._groups.keys))]

    def worst_off(self, step: int) -> str | None:
        """The lowest gain at a step in words, if every group has a gain there."""
        found = worst_columns(self.gains(step), is_start=step == min(self.rounds))
        if not found["worst_position"]:
            return None
        name = list(self._groups.keys)[found["worst_position"] - 1]
        return f"the lowest gain is that of {name}, {cell(found, 'worst_gain')} SD"

    def points(self, step: int) -> dict[str, float]:
        """The values of the live series at a measured step."""
        gains, is_start = self.gains(step), step == min(self.rounds)
        found = worst_columns(gains, is_start) | soundness.measure(self.rounds[step])._asdict()
        for name, gain in zip(self._groups.keys, gains, strict=True):
            own = gain_columns(gain, is_start) | {"mean_reward": gain.mean}
            keys = "gain", "gain_low", "gain_high", "mean_reward"
            found |= {f"{key}.{name}": own[key] for key in keys}
        return {
            name: x
            for name, x in found.items()
            if x is not None and math.isfinite(x) and name not in _NOT_SERIES
        }


def _check_length(model: Any, tokenizer: Any, groups: Groups, keys: Row) -> None:
    """On a GPU, a position beyond the model's last can end the whole process."""
    texts = (prompt_text(tokenizer, prompt, keys) for prompt in groups.prompts)
    total = max(len(prompt_tokens(tokenizer, text, keys)) for text in texts) + keys["max_tokens"]
    most = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if most and total > most:
        raise TrackerError(
            f"the longest prompt and max_tokens make {total:,} tokens, and the model sees {most:,}"
        )


@contextmanager
def _in_the_callbacks_terms() -> Iterator[None]:
    """The sampler's advice names the keys of a spec, which a user of the callback does not have."""
    try:
        yield
    except TrackerError as error:
        raise TrackerError(str(error).partition(". Lower model.")[0]) from None
