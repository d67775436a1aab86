"""What every reader is asked, and what it answers."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

Key = tuple[str, str, int]  # item, frame and sample

# Answers' probabilities that add up to more are no probabilities. The room is for 16-bit rounding.
MOST_MASS = 1.05
# Two readings in float32 are each within 1e-4 of a plain pass. Servers and 16-bit arithmetic are
# far rougher in a small probability's logarithm, so there the probability is held as well.
EXACT, ROUGH, ROUGH_PROBABILITY = 2e-4, 0.25, 0.02
NO_PERSONA = "none"  # the usual name of the empty persona, which is no treatment


class Question(NamedTuple):
    """The user's message, the start of the reply, and the allowed answers as presented."""

    item_id: str
    frame: str
    message: str
    prefill: str
    answers: tuple[str, ...]
    labels: tuple[str, ...] = ()  # the options' words, in the order of `answers`
    needs_all: bool = False  # a server must be able to list every option, as a poll's shares need


class Reading(NamedTuple):
    """The log-probability `lp` that a model gave to each allowed answer of one question.

    `answers` is the exact text scored after `context`. A censored one's lp is None.

    `served_model` and `provider` are what a server's reply said of itself. A reading that was
    drawn as a `reply` has an lp of 0 for the answer that it gave, and minus infinity for the
    others.
    """

    item_id: str
    frame: str
    sample: int
    context: str | None
    thought: str | None
    answers: Sequence[str]
    lp: Sequence[float | None]
    served_model: str | None = None
    provider: str | None = None
    reply: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None

    @property
    def key(self) -> Key:
        return self.item_id, self.frame, self.sample

    @property
    def served(self) -> tuple[str | None, str | None]:
        return self.served_model, self.provider


@dataclass(frozen=True)
class Asking:
    """How a model is asked. All but `system` matter only where thoughts or replies are drawn."""

    system: str | None = None
    think_tokens: int = 0
    samples: int = 1
    temperature: float = 1.0
    top_p: float = 1.0
    seed: int = 0

    def seed_for(self, question: Question, sample: int) -> int:
        """Each thought has a seed of its own, so that it does not depend on the others."""
        text = repr((self.seed, question.item_id, question.frame, sample))
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4]) >> 1

    def messages(self, question: Question) -> list[dict[str, str]]:
        system = [] if self.system is None else [{"role": "system", "content": self.system}]
        return [*system, {"role": "user", "content": question.message}]


class Reader(Protocol):
    """Anything that can put questions to a model and read its answers."""

    def read(self, questions: Sequence[Question], asking: Asking) -> Iterator[list[Reading]]:
        """Every sample of every question, in any order, a few at a time."""


def clean_thought(text: str) -> str:
    """Drop the characters that no database stores, so that the stored context is the one read."""
    return text.replace("\x00", "").encode(errors="replace").decode()
