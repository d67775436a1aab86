"""The `transformers` reader: a model in this process, on the CPU or a GPU."""

import math
from collections.abc import Iterator, Sequence
from inspect import signature
from itertools import chain, groupby
from typing import Any

import torch

from tracker.core.messages import warn
from tracker.engine.instruments.readings import Asking, Question, Reading, clean_thought
from tracker.errors import TrackerError
from tracker.models import tree
from tracker.models.loading import devices_of, is_out_of_memory
from tracker.models.precision import FLOAT32_TOLERANCE, in_full_precision, warm_up_math_library
from tracker.models.slots import Slot, Slots, Tokens
from tracker.models.templates import ReplyStart
from tracker.models.thinking import think

# Below float32: how much a probability with shared prefixes may differ from that of a plain pass.
_ROUNDED_TOLERANCE = 0.1


class LocalReader:
    """Reads a model in this process. `batch_size` is the prompts in a pass; None goes by tokens.

    With `share_prefixes`, what several prompts begin with is computed once. That is checked against
    a plain pass before any reading is given out, and dropped if the two differ.
    """

    def __init__(
        self, model: Any, tokenizer: Any, batch_size: int | None = None, share_prefixes: bool = True
    ) -> None:
        self._model, self._tokenizer, self._batch_size = model, tokenizer, batch_size
        self._sharing, self._checked = share_prefixes, False
        self._keeps_logits = "logits_to_keep" in signature(model.forward).parameters
        self._slots = Slots(tokenizer)
        self.tokens_computed, self.device = 0, devices_of(model)
        warm_up_math_library()

    def read(self, questions: Sequence[Question], asking: Asking) -> Iterator[list[Reading]]:
        self._slots.template.check(asking)
        leads = {question: self._slots.lead(question, asking) for question in questions}
        try:
            if not asking.think_tokens:
                yield from self._score([(q, 0, None) for q in questions], leads)
                return
            # Thoughts share prefixes too, so the check is made first, on a reading without one.
            list(self._score([(question, 0, None) for question in questions[:2]], leads))
            for _, frames in groupby(questions, lambda question: question.item_id):
                calls = [(q, n) for q in frames for n in range(asking.samples)]
                thoughts = self._think(calls, leads, asking)
                thought = [(q, n, text) for (q, n), text in zip(calls, thoughts, strict=True)]
                # An item is saved whole, so that a resumed run generates the same batches.
                yield [reading for part in self._score(thought, leads) for reading in part]
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise TrackerError(
                "out of memory while reading. Lower reader.batch_size; the readings so far are kept"
            ) from None

    @torch.inference_mode()
    def _think(
        self, calls: list[tuple[Question, int]], leads: dict[Question, ReplyStart], asking: Asking
    ) -> list[str]:
        tokens = self._slots.encode([leads[question].opening for question, _ in calls])
        self._check_length(longest := max(map(len, tokens)) + asking.think_tokens, calls[0][0])
        together = self._sharing and tree.can_pack(self._model, longest)
        stops = self._slots.turn.end_tokens(self._model)
        added, bridge = self._tokenizer.get_added_vocab(), leads[calls[0][0]].bridge or ""
        stops |= {
            n for text, n in added.items() if text == "</think>" or bridge.lstrip().startswith(text)
        }
        seeds = [asking.seed_for(*call) for call in calls]
        # Decoded after the opening's last token, since some tokenizers drop a leading space.
        texts = []
        for opening, thought in zip(
            tokens, think(self._model, tokens, seeds, asking, stops, together), strict=True
        ):
            before, whole = (
                self._tokenizer.decode([opening[-1], *ids], clean_up_tokenization_spaces=False)
                for ids in ([], thought)
            )
            texts.append(clean_thought(whole.removeprefix(before)))
        return texts

    @torch.inference_mode()
    def _score(
        self, calls: list[tuple[Question, int, str | None]], leads: dict[Question, ReplyStart]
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
        if self._sharing and tree.can_pack(self._model, longest):
            grown = tree.Tree(self._model)
            packs = tree.score(
                grown, {i: slot[2:] for i, slot in enumerate(slots)}, self._batch_size
            )
            first = next(packs)
            if self._checked or self._agrees(first, slots):
                yield from chain([first], packs)
                self.tokens_computed += grown.computed
                return
        yield from ({i: self._plain(slot)} for i, slot in enumerate(slots))

    def _agrees(self, pack: tree.Scores, slots: list[Slot]) -> bool:
        """Check the pack's last prompt, which reuses the prefixes of those before it."""
        last = list(pack)[-1]
        shared, plain = (torch.tensor(lp).double() for lp in (pack[last], self._plain(slots[last])))
        if in_full_precision(self._model):
            self._sharing = torch.allclose(shared, plain, 0, FLOAT32_TOLERANCE, equal_nan=True)
        else:
            self._sharing = torch.allclose(
                shared.exp(), plain.exp(), 0, _ROUNDED_TOLERANCE, equal_nan=True
            )
        self._checked = True
        if not self._sharing:
            warn(
                "sharing prefixes between prompts changes this model's readings, so each prompt "
                "gets a pass of its own. That is slower, and just as exact."
            )
        return self._sharing

    def _plain(self, slot: Slot) -> list[float]:
        """Read a prompt with ordinary forward passes, which is the reference for the tree."""
        passes: dict[Tokens, Any] = {}
        for before in sorted({answer[:-1] for answer in slot.answer_tokens}, key=len, reverse=True):
            if before not in passes:
                ids = torch.tensor([slot.context_tokens + before], device=self._model.device)
                kept = len(before) + 1
                fewer = {"logits_to_keep": kept} if self._keeps_logits else {}
                logits = self._model(input_ids=ids, **fewer).logits[0, -kept:]
                passes |= dict.fromkeys(
                    (before[:n] for n in range(kept)), logits.float().log_softmax(-1)
                )
                self.tokens_computed += ids.numel()
        return [float(passes[a[:-1]][range(len(a)), a].sum()) for a in slot.answer_tokens]

    def _check_length(self, tokens: int, question: Question) -> None:
        most = getattr(self._model.config.get_text_config(), "max_position_embeddings", None)
        if most and tokens > most:
            raise TrackerError(
                f"item {question.item_id} takes {tokens:,} tokens, and the model sees {most:,} at "
                "most. Shorten the item or lower think_tokens"
            )
