"""What a model's chat template puts before a reply, and between a thought and its answer.

The text with which a template asks for a reply is not always the text with which it begins one.
gpt-oss names a channel first, and the older Mistral models write a space. An answer is read where
the template itself would have put it.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from tracker.engine.instruments.readings import Asking, Question
from tracker.errors import TrackerError

Messages = Sequence[dict[str, Any]]

# Some chat templates print today's date, which would make a run depend on when it was launched.
TODAY = datetime(2025, 1, 1)
_DATE = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
# Placeholders, to find where a template puts each part.
QUESTION, THOUGHT, ANSWER = (f"@{part}-7f3a9c@" for part in ("question", "thought", "answer"))
_SYSTEM = "@system-7f3a9c@"
_THOUGHT_KEYS = ("thinking", "reasoning", "reasoning_content")
_USUAL_BRIDGE = "\n</think>\n\n"
_GEMMA_THOUGHT = "<|channel>thought"
# What opens a thought and what closes it, for templates that render no thought in a past reply.
THOUGHT_MARKS = {"<think>": _USUAL_BRIDGE, "[THINK]": "[/THINK]", _GEMMA_THOUGHT: "\n<channel|>"}
_NO_SYSTEM = "Remove reader.system, and put its text at the start of the instrument's task"
_ANY_QUESTION = Question("", "", QUESTION, "", ())


def open_thought(prompt: str, marks: Mapping[str, str] = THOUGHT_MARKS) -> str | None:
    """If a prompt ends by opening a thought, the text that would close it."""
    return next((b for a, b in marks.items() if prompt.rstrip().endswith(a)), None)


class ReplyStart(NamedTuple):
    """The text up to where the model begins. `bridge` ends a thought, if the template has one."""

    opening: str
    bridge: str | None = None

    def up_to_the_answer(self, thought: str | None) -> str:
        if self.bridge is not None and thought is not None:
            return self.opening + thought + self.bridge
        text = self.opening + (thought or "")
        if self.opening.rstrip().endswith("<think>") or "<think>" in (thought or ""):
            text += "" if "</think>" in (thought or "") else "\n</think>"
        return text if text == self.opening else f"{text}\n\n"


class Template:
    """Renders messages with a model's chat template, up to where the model begins.

    A model without a chat template gets the messages as plain text.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        if isinstance(named := tokenizer.chat_template, dict) and "default" not in named:
            raise TrackerError(
                f"the model has the chat templates {', '.join(sorted(named))}, and none is the "
                "default. Save the one to use as chat_template.jinja"
            )
        text = tokenizer.get_chat_template() if tokenizer.chat_template else ""
        self._text = _DATE.sub(lambda call: repr(TODAY.strftime(call[2])), text)

    def check(self, asking: Asking) -> None:
        """Raise if the template would refuse or leave out a message."""
        probe = replace(asking, system=None if asking.system is None else _SYSTEM)
        try:
            opening = self.lead(_ANY_QUESTION, probe).opening
        except TrackerError as error:
            if asking.system is None:
                raise
            self.check(replace(asking, system=None))
            raise TrackerError(f"{error}. {_NO_SYSTEM}") from None
        if _ANY_QUESTION.message not in opening:
            raise TrackerError("the model's chat template leaves out the user's message")
        if probe.system and _SYSTEM not in opening:
            raise TrackerError(
                f"the model's chat template leaves out the system message. {_NO_SYSTEM}"
            )
        # Word by word, since a template may trim or escape the text.
        if words := re.findall("[A-Za-z0-9]+", asking.system or ""):
            given = self.lead(_ANY_QUESTION, asking).opening
            if not all(word in given for word in words):
                raise TrackerError(
                    f"the model's chat template cuts the system message short. {_NO_SYSTEM}"
                )

    def lead(self, question: Question, asking: Asking) -> ReplyStart:
        messages, thinking = asking.messages(question), asking.think_tokens > 0
        if not self._text:
            return ReplyStart("\n\n".join(message["content"] for message in messages) + "\n")
        asked, begun = self.render(messages, thinking), self.begun(messages, thinking)
        if thinking and THOUGHT not in begun:
            if _GEMMA_THOUGHT in self._text:
                return ReplyStart(f"{asked}{_GEMMA_THOUGHT}\n", THOUGHT_MARKS[_GEMMA_THOUGHT])
            return ReplyStart(asked)
        # Gemma 4's prompt ends in an empty thought, which its template drops from past replies.
        if begun and asked.startswith(begun) and not open_thought(asked):
            return ReplyStart(asked)
        if begun and (asking.system or "").strip() in begun:
            return ReplyStart(*begun.split(THOUGHT, 1))
        # Mistral's template moves the system message out of every turn that has been answered.
        asked, begun = self.render(messages[-1:], thinking), self.begun(messages[-1:], thinking)
        header = begun.removeprefix(asked) if begun.startswith(asked) else ""
        return ReplyStart(*(self.render(messages, thinking) + header).split(THOUGHT, 1))

    def differs_from_prompt(self, asking: Asking) -> bool:
        """Whether a begun reply has other text before its answer than the generation prompt."""
        if not self._text:
            return False
        opening, bridge = self.lead(_ANY_QUESTION, asking)
        prompt = self.render(asking.messages(_ANY_QUESTION), asking.think_tokens > 0)
        return opening != prompt or bridge not in (None, _USUAL_BRIDGE)

    def begun(self, messages: Messages, thinking: bool) -> str:
        """A finished reply, cut where its answer starts; empty if the template renders none."""
        thought = dict.fromkeys(_THOUGHT_KEYS, THOUGHT) if thinking else {}
        reply = {"role": "assistant", "content": ANSWER, **thought}
        try:
            before, found, _ = self.render([*messages, reply], thinking).rpartition(ANSWER)
        except TrackerError:
            return ""
        return before if found else ""

    def render(self, messages: Messages, thinking: bool = False) -> str:
        """The messages as text, with the generation prompt unless the last one is a reply."""
        try:
            return self._tokenizer.apply_chat_template(
                list(messages),
                tokenize=False,
                add_generation_prompt=messages[-1]["role"] != "assistant",
                enable_thinking=thinking,
                chat_template=self._text,
            )
        except Exception as error:  # a template is a program, and can fail in any way
            cause = str(error).strip().rstrip(".")
            raise TrackerError(f"the model's chat template fails ({cause:.200})") from None
