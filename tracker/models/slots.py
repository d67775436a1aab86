"""The text before the answer, and the tokens of each answer in that context."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import permutations
from typing import Any, NamedTuple

from tracker.engine.instruments.readings import Asking, Question
from tracker.errors import TrackerError
from tracker.models.templates import ReplyStart, Template
from tracker.models.turns import Turn

Tokens = tuple[int, ...]

_CLOSING = {"(": ")", "[": "]", '"': '"'}


class Slot(NamedTuple):
    """The place where a model gives its answer: the text before it, and each allowed answer."""

    context: str
    answers: list[str]
    context_tokens: Tokens
    answer_tokens: list[Tokens]


class Slots:
    """Makes the slots of questions, with one model's template and tokenizer."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._chat = tokenizer, bool(tokenizer.chat_template)
        # A chat template writes its own start token.
        starts = tokenizer("a").input_ids[:1] == [tokenizer.bos_token_id]
        self._lead = (tokenizer.bos_token_id,) if starts and not self._chat else ()
        added = tokenizer.added_tokens_decoder.values()
        self._control = [token.content for token in added if token.special]
        self.template, self.turn = Template(tokenizer), Turn(tokenizer)
        self._split_ending = lru_cache(64)(self._split_whole)

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        found = self._tokenizer(list(texts), add_special_tokens=False, return_attention_mask=False)
        return [(*self._lead, *ids) for ids in found.input_ids]

    def lead(self, question: Question, asking: Asking) -> ReplyStart:
        """Everything up to where the model's own turn begins."""
        messages = asking.messages(question)
        for token in self._control:
            if any(token in message["content"] for message in messages):
                raise TrackerError(
                    f"item {question.item_id}: its prompt contains {token}, which this model would "
                    "take for a control token and not for text. Reword it"
                )
        return self.template.lead(question, asking)

    def slot(self, lead: ReplyStart, thought: str | None, question: Question) -> Slot:
        text = lead.up_to_the_answer(thought) + question.prefill
        found = self._split(text, question.answers)
        if any(b[: len(a)] == a for a, b in permutations(found.answer_tokens, 2)):
            # The mark must be what a model would write next, or it takes the answers' mass away.
            end = "." if question.prefill else self.turn.ending if self._chat else "\n"
            end = _CLOSING.get(question.prefill[-1:], end)
            found = self._split(text, [answer + end for answer in question.answers])
        if any(b[: len(a)] == a for a, b in permutations(found.answer_tokens, 2)):
            raise TrackerError(
                f"item {question.item_id}: this tokenizer cannot tell its answers apart"
            )
        return found

    def _split(self, text: str, answers: Sequence[str]) -> Slot:
        """Split text from answers. Most prompts share their ending, so its split is cached."""
        if (start := max((text.rfind(token) for token in self._control), default=0)) > 0:
            ending = self._split_ending(text[start:], tuple(answers))
            context = text[:start] + ending.context
            (tokens,), last = self.encode([context]), ending.context_tokens[len(self._lead) :]
            if tokens[-len(last) :] == last:  # the whole text is cut at that token too
                return Slot(context, list(ending.answers), tokens, ending.answer_tokens)
        return self._split_whole(text, answers)

    def _split_whole(self, text: str, answers: Sequence[str]) -> Slot:
        """Split at a token boundary. A space that merges with an answer moves to the answers."""
        cut = len(text)
        context, *wholes = self.encode([text, *(text + answer for answer in answers)])
        while any(len(w) <= len(context) or w[: len(context)] != context for w in wholes):
            cut -= 1
            if cut < 1:
                raise TrackerError("this tokenizer finds no boundary between prompt and answer")
            (context,) = self.encode([text[:cut]])
        scored = [text[cut:] + answer for answer in answers]
        return Slot(text[:cut], scored, context, [whole[len(context) :] for whole in wholes])
