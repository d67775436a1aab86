"""A language model as a learner: it writes replies to prompts, and is fine-tuned on the picks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from tracker.core.rows import Row
from tracker.engine.retraining.learner import Batch, Curated, Learner
from tracker.errors import TrackerError
from tracker.models import dpo, loading, tuning
from tracker.models.generating import without_generation_config
from tracker.models.inspection import explained
from tracker.models.precision import warm_up_math_library
from tracker.models.sources import Source
from tracker.models.text_sampler import TextSampler, explain_out_of_memory


class TextLearner(TextSampler, Learner):
    """Samples replies from a language model, and fine-tunes it on the picks or on pairs.

    With `saved`, it resumes from the checkpoint that `save` wrote there. `kl` weighs DPO's penalty
    on leaving the starting model. If it `trains`, that model is kept beside the trained one.
    """

    def __init__(
        self,
        source: Source,
        keys: Row,
        prompts: Sequence[str],
        device: str,
        seed: int,
        *,
        saved: Path | None = None,
        kl: float = 0.0,
        trains: bool = True,
    ) -> None:
        rank = keys.get("lora_rank")
        warm_up_math_library()
        origin = Source(str(saved)) if saved and not rank else source
        model, tokenizer = loading.load(*origin, keys["dtype"], device)
        super().__init__(model, tokenizer, keys, prompts, self._starting_model)
        self._frozen = model
        if trains and not rank:
            try:
                self._frozen = loading.load(*source, keys["dtype"], device)[0]
            except TrackerError as error:
                raise TrackerError(
                    "tuning a whole model needs a second copy of it, against which each round is "
                    f"measured. Set model.lora_rank, which needs none. The cause: {error}"
                ) from None
        self._kl, self.at_start = kl, saved is None
        self.device, self._trained = loading.devices_of(self.model), self.model
        if rank:
            self._trained = tuning.with_lora(self.model, rank, seed)
            self._trained.peft_config["default"].revision = source.commit
        if rank and saved:
            from peft import load_peft_weights, set_peft_model_state_dict

            set_peft_model_state_dict(self._trained, load_peft_weights(str(saved), "cpu"))

    @contextmanager
    def _starting_model(self) -> Iterator[Any]:
        """The frozen copy or, with LoRA, the model without its adapter."""
        with nullcontext() if self._trained is self.model else self._trained.disable_adapter():
            yield self._frozen

    def learn(self, curated: Sequence[Curated], rng: Generator) -> float | None:
        if curated[0].rejected is None:
            return super().learn(curated, rng)
        (pairs,) = curated
        return self._fit_pairs(pairs, rng)

    def _fit_pairs(self, curated: Curated, rng: Generator) -> float | None:
        """Train by DPO against the model that drew the pairs. Ties alone teach nothing.

        With a penalty, the implicit reward is beta (log (p' / p) + kl log (p' / p0)). That is plain
        DPO with a larger beta, against a geometric mean of the last model and the first.
        """
        batch, kl, self.at_start = curated.samples, self._kl, False
        assert batch.prompt is not None and batch.log_p is not None and batch.log_p0 is not None
        assert curated.rejected is not None and curated.margin is not None
        if not kl and not curated.margin.any():
            return None
        reference = (batch.log_p + kl * batch.log_p0) / (1 + kl)
        examples = [(self._prompts[n], x) for n, x in zip(batch.prompt, batch.items, strict=True)]
        pairs = [
            dpo.Pair(examples[a], examples[b], float(reference[a] - reference[b]))
            for a, b in zip(curated.chosen, curated.rejected, strict=True)
        ]
        beta, temperature = self._keys["beta"] * (1 + kl), self._keys["temperature"]
        with explain_out_of_memory("training"):
            return dpo.tune(self.model, pairs, beta, temperature, self._schedule, rng)

    def fit(self, picks: Batch, rng: Generator) -> float:
        assert picks.prompt is not None
        self.at_start = False
        each = np.repeat(np.arange(len(picks.items)), picks.times)
        examples = [(self._prompts[picks.prompt[n]], picks.items[n]) for n in each]
        with explain_out_of_memory("training"):
            return tuning.tune(self.model, examples, self._schedule, rng)

    @property
    def _schedule(self) -> tuning.Schedule:
        return tuning.Schedule(*(self._keys[key] for key in tuning.Schedule._fields))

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
