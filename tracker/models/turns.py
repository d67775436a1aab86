"""The parts of a chat model's turn: any thought, the answer, and the mark that ends the turn.

They are found by rendering a conversation of placeholders with the model's own template.
"""

import re
from contextlib import suppress
from typing import Any

from tracker.errors import TrackerError
from tracker.models.templates import (
    ANSWER,
    QUESTION,
    THOUGHT,
    THOUGHT_MARKS,
    Template,
    open_thought,
)

_MARK = r"<[^<>\s]+>|\[/?[A-Z_]+\]"
_ASKED = {"role": "user", "content": QUESTION}


class Turn:
    """How a model's replies are laid out. A model without a chat template has no such parts.

    `marks` are the texts at which an answer ends. `ending` is what the template closes one with.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.marks: list[str] = []
        self.header = ""  # what the template puts between its generation prompt and an answer
        self.ending, self._thoughts = tokenizer.eos_token or "", dict(THOUGHT_MARKS)
        self._unclosed: str | None = None  # what closes a thought that the prompt opens
        if tokenizer.chat_template:
            self._find_ends(template := Template(tokenizer))
            with suppress(TrackerError):  # a template may insist on a system message
                self._find_thoughts(template)
        closing = [*self._thoughts.values(), self.header, *THOUGHT_MARKS.values()]
        self._before_answer = [text.strip() for text in closing if text.strip()]

    def end_tokens(self, model: Any) -> set[int]:
        """The tokens that end a turn, by the model's configuration or by its template."""
        own, added = model.generation_config.eos_token_id, self._tokenizer.get_added_vocab()
        ends = {*(own if isinstance(own, list) else [own]), self._tokenizer.eos_token_id}
        # gpt-oss ends a thought with the token that ends its earlier turns.
        marks = (m for m in self.marks if not any(m in text for text in self._before_answer))
        return {token for token in ends | set(map(added.get, marks)) if token is not None}

    def rest_of_thought(self, reply: str) -> str | None:
        """What a reply still lacks before its answer can begin.

        That is "" once its thought or header is complete, and None if it began with its answer.
        """
        if any(text in reply for text in self._before_answer):
            return ""
        opened = (b for a, b in self._thoughts.items() if reply.lstrip().startswith(a))
        if (closing := self._unclosed or next(opened, None)) is None:
            return None
        return closing[max(n for n in range(len(closing)) if reply.endswith(closing[:n])) :]

    def written(self, reply: str) -> tuple[str, str]:
        """A given reply as it follows the generation prompt, without its end, and its answer."""
        for text in self._before_answer:
            if text in reply:
                opening = next((a for a in self._thoughts if reply.startswith(a)), "")
                own = reply.removeprefix(opening).lstrip("\n") if self._unclosed else reply
                return own, reply.partition(text)[2].strip()
        return self.header + reply, reply

    def _find_ends(self, template: Template) -> None:
        """Find the end marks. Some templates mark only the last reply, and some only the rest."""
        answered, endings = [_ASKED, {"role": "assistant", "content": ANSWER}], []
        added = sorted(self._tokenizer.get_added_vocab(), key=len, reverse=True)
        for messages in answered, [*answered, _ASKED]:
            try:
                after = template.render(messages).partition(ANSWER)[2].partition(QUESTION)[0]
            except TrackerError:
                continue
            tokens = [token for token in added if token.strip() and token in after]
            found = re.match(rf"\s*({'|'.join([*map(re.escape, tokens), _MARK])})", after)
            if mark := found[1] if found else after.rstrip():
                self.marks.append(mark)
                endings.append(found[0] if found else mark)
        self.ending = next(iter(endings), self.ending)

    def _find_thoughts(self, template: Template) -> None:
        before, found, closing = template.begun([_ASKED], True).partition(THOUGHT)
        if found and closing.strip():
            asked = template.render([_ASKED], True)
            opening = before.removeprefix(asked).strip() if before.startswith(asked) else ""
            if opening := opening or "".join(re.findall(_MARK, before)[-1:]):
                self._thoughts[opening] = closing
        asked, begun = template.render([_ASKED]), template.begun([_ASKED], False)
        self._unclosed = open_thought(asked, self._thoughts)
        self.header = begun.removeprefix(asked) if begun.startswith(asked) else self._unclosed or ""
