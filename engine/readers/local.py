"""The `transformers` reader: a model in this process, on the CPU or a GPU."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import torch

from tracker.engine.errors import TrackerError
from tracker.engine.readers import lanes, tree
from tracker.engine.readers.base import Asking, Question, Reading, clean_thought
from tracker.engine.readers.loading import devices_of
from tracker.engine.readers.products import keep_freed_memory, settle_math_library
from tracker.engine.readers.slots import Slot, Slots, Tokens
from tracker.engine.readers.templates import Lead
from tracker.engine.readers.thinking import think


class Local:
    """`batch_size` is the prompts in one forward pass; None fills a pass by its tokens."""

    def __init__(self, model: Any, tokenizer: Any, batch_size: int | None = None) -> None:
        self._model, self._tokenizer, self._batch_size = model, tokenizer, batch_size
        self._slots = Slots(tokenizer)
        self.tokens_computed, self.device = 0, devices_of(model)
        settle_math_library()
        keep_freed_memory()

    def read(self, questions: Sequence[Question], asking: Asking) -> Iterator[list[Reading]]:
        self._slots.template.check(asking)
        leads = {question: self._slots.lead(question, asking) for question in questions}
        try:
            if not asking.think_tokens:
                yield from self._score([(q, 0, None) for q in questions], leads)
                return
            for _, frames in groupby(questions, lambda question: question.item_id):
                calls = [(q, n) for q in frames for n in range(asking.samples)]
                thoughts = self._think(calls, leads, asking)
                thought = [(q, n, text) for (q, n), text in zip(calls, thoughts, strict=True)]
                # An item is saved whole, so that a resumed run thinks in the same company.
                yield [reading for part in self._score(thought, leads) for reading in part]
        except RuntimeError as error:
            if "out of memory" not in str(error) and "can't allocate memory" not in str(error):
                raise
            raise TrackerError(
                "out of memory while reading. Lower reader.batch_size; the readings so far are kept"
            ) from None

    @torch.inference_mode()
    def _think(
        self, calls: list[tuple[Question, int]], leads: dict[Question, Lead], asking: Asking
    ) -> list[str]:
        tokens = self._slots.encode([leads[question].opening for question, _ in calls])
        self._check_length(max(map(len, tokens)) + asking.think_tokens, calls[0][0])
        ends = self._model.generation_config.eos_token_id
        stops = {*(ends if isinstance(ends, list) else [ends]), self._tokenizer.eos_token_id}
        added, bridge = self._tokenizer.get_added_vocab(), leads[calls[0][0]].bridge or ""
        stops |= {
            n for text, n in added.items() if text == "</think>" or bridge.lstrip().startswith(text)
        }
        stops -= {None}
        seeds = [asking.seed_for(*call) for call in calls]
        # Decoded after the opening's last token, since some tokenizers drop a leading space.
        texts = []
        for opening, thought in zip(
            tokens, think(self._model, tokens, seeds, asking, stops), strict=True
        ):
            before, whole = (
                self._tokenizer.decode([opening[-1], *ids], clean_up_tokenization_spaces=False)
                for ids in ([], thought)
            )
            texts.append(clean_thought(whole.removeprefix(before)))
        return texts

    @torch.inference_mode()
    def _score(
        self, calls: list[tuple[Question, int, str | None]], leads: dict[Question, Lead]
    ) -> Iterator[list[Reading]]:
        slots = [self._slots.slot(leads[q], thought, q) for q, _, thought in calls]
        lengths = [len(s.context_tokens) + max(map(len, s.answer_tokens)) for s in slots]
        self._check_length(max(lengths), calls[lengths.index(max(lengths))][0])
        for scored in self._passes(slots, max(lengths)):
            readings = []
            for i, lp in scored.items():
                (question, sample, thought), slot = calls[i], slots[i]
                if any(map(math.isnan, lp)):
                    raise TrackerError(
                        f'item {question.item_id}: the model\'s logits are NaN. Try "float32"'
                    )
                key = question.item_id, question.frame, sample
                readings.append(Reading(*key, slot.context, thought, slot.answers, lp))
            yield readings

    def _passes(self, slots: list[Slot], longest: int) -> Iterator[tree.Scores]:
        if tree.can_pack(self._model, longest):
            questions = {i: slot[2:] for i, slot in enumerate(slots)}
            shares = lanes.share_out(self._model, questions, self._batch_size)
            yield from lanes.score_all(shares, self._batch_size)
            self.tokens_computed += sum(grown.computed for grown, _ in shares)
        else:
            yield from ({i: self._plain(slot)} for i, slot in enumerate(slots))

    def _plain(self, slot: Slot) -> list[float]:
        passes: dict[Tokens, Any] = {}
        for before in {answer[:-1] for answer in slot.answer_tokens}:
            ids = torch.tensor([slot.context_tokens + before], device=self._model.device)
            logits = self._model(input_ids=ids).logits[0, -len(before) - 1 :]
            passes[before] = logits.float().log_softmax(-1)
            self.tokens_computed += ids.numel()
        return [float(passes[a[:-1]][range(len(a)), a].sum()) for a in slot.answer_tokens]

    def _check_length(self, tokens: int, question: Question) -> None:
        most = getattr(self._model.config.get_text_config(), "max_position_embeddings", None)
        if most and tokens > most:
            raise TrackerError(
                f"item {question.item_id} takes {tokens:,} tokens, and the model sees {most:,} at "
                "most. Shorten the item or lower think_tokens"
            )
