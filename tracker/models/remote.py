"""The `openai` reader: any server with OpenAI's chat API and `logprobs`.

A server shows the likeliest next tokens alone. An answer of several tokens is followed one request
at a time, by asking the server to continue a reply that ends in the tokens so far.
"""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cache
from threading import Lock
from typing import Any

from tracker.core.messages import warn
from tracker.engine.instruments.readings import (
    MOST_MASS,
    Asking,
    Key,
    Question,
    Reading,
    clean_thought,
)
from tracker.engine.numerics import log
from tracker.errors import TrackerError
from tracker.models import continuation
from tracker.models.chat_api import (
    ChatApi,
    listed_at,
    positions_of,
    reasoning_of,
    text_of,
)
from tracker.models.conversations import Messages
from tracker.models.server import Server
from tracker.models.server_errors import Declined
from tracker.models.templates import ReplyStart

_ANSWER_NOW = "Now give your answer, and nothing else."
_OPENS_A_THOUGHT = re.compile(r"<think>|\[THINK\]|<\|channel\|?>")
# A path to an answer that cannot be followed is skipped if it has less probability than this.
_NEGLIGIBLE = math.log(0.01)


class ServerReader:
    """Reads a model through its server, with several requests under way at once."""

    def __init__(self, server: Server, api_key: str | None) -> None:
        self._server, self._api, self._warn = server, ChatApi(server, api_key), cache(warn)
        self._plain = {"logprobs": True, "top_logprobs": server.top_logprobs}
        self._plain |= {"temperature": 1, "top_p": 1}
        self._behaviour: continuation.ServerBehaviour | None = None
        self._probing = Lock()
        self._saved: Collection[Key] = ()
        self._served: dict[str, tuple[str | None, str | None]] = {}  # its one entry is the first

    def resume(self, saved: Mapping[Key, Reading]) -> None:
        """Skip these saved readings, and require the server to use the model that gave them."""
        self._saved = set(saved)
        if served := next((each.served for each in saved.values() if any(each.served)), None):
            self._served[""] = served

    def read(self, questions: Sequence[Question], asking: Asking) -> Iterator[list[Reading]]:
        """Yield readings as they arrive. After a failure, those in progress are still kept."""
        pool, failures = ThreadPoolExecutor(self._server.concurrency), list[Exception]()

        def attempt(question: Question, sample: int) -> list[Reading]:
            try:
                return [] if failures else [self._read_one(question, sample, asking)]
            except Exception as error:
                failures.append(error)
                return []

        try:
            wanted = ((q, n) for q in questions for n in range(asking.samples))
            calls = [
                pool.submit(attempt, q, n)
                for q, n in wanted
                if (q.item_id, q.frame, n) not in self._saved
            ]
            yield from filter(None, (done.result() for done in as_completed(calls)))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if failures:
            raise failures[0]

    def read_again(self, question: Question, asking: Asking, old: Reading) -> Reading:
        """Repeat a reading after its own thought, since a server need not repeat a seeded one."""
        return self._read_one(question, old.sample, asking, old.thought)

    def _read_one(
        self, question: Question, sample: int, asking: Asking, thought: str | None = None
    ) -> Reading:
        messages = asking.messages(question)
        start = question.prefill if self._server.continues else ""
        try:
            if asking.think_tokens:
                if thought is None:
                    thought = self._think(messages, asking, asking.seed_for(question, sample))
                begun = ReplyStart("").up_to_the_answer(thought) + start
                if self._server.continues and self._keeps_reply_start(messages, begun.rstrip(" ")):
                    start = begun
                else:
                    messages += [{"role": "assistant", "content": thought}]
                    messages += [{"role": "user", "content": _ANSWER_NOW}]
            start = start.rstrip(" ")  # most tokenizers join a space to the word that follows it
            scored = self._follow(messages, start, question)
        except Declined as error:
            self._warn_declined(error, question)
            scored = [(answer, None) for answer in question.answers]
        context = as_context(messages, start)
        answers, lp = zip(*scored, strict=True)
        key, served = (question.item_id, question.frame, sample), self._served.get("", ())
        return Reading(*key, context, thought, answers, lp, *served)

    def _warn_declined(self, error: Declined, question: Question) -> None:
        self._warn(f"{error} on item {question.item_id}, so its answers are stored as censored.")

    def _think(self, messages: Messages, asking: Asking, seed: int) -> str:
        sampling = {"temperature": asking.temperature, "top_p": asking.top_p, "seed": seed}
        reply = self._ask(messages, "", asking.think_tokens, **sampling)
        # Where a server counts no tokens, there are at least as many as words.
        used = getattr(reply.usage, "completion_tokens", None) or len(text_of(reply).split())
        if used > asking.think_tokens:
            raise TrackerError(
                f"{self._server.address} wrote {used:,} tokens of thought where think_tokens "
                f"allows {asking.think_tokens:,}. It ignores max_tokens: give its own key for that "
                "in reader.extra_body"
            )
        return clean_thought(text_of(reply))

    def _follow(
        self, messages: Messages, start: str, question: Question
    ) -> list[tuple[str, float | None]]:
        """Score each answer, with or without a space before it, whichever is likelier."""
        item, server = f"item {question.item_id}", self._server

        @cache
        def after(written: str) -> dict[str, float] | None:
            """None where the server cannot be shown the reply so far."""
            if written.strip() and not server.continues:
                raise TrackerError(
                    f"{item}: an answer takes several tokens, and this server cannot continue a "
                    'reply. Set answer_style = "digits", with at most 9 options'
                )
            if not self._keeps_reply_start(messages, start + written):
                return None
            listed = self._alternatives(messages, start + written)
            if written.strip() and listed == after(""):
                raise self._not_continued_error()
            return listed

        def known(written: str, total: float) -> dict[str, float]:
            if (listed := after(written)) is None and total > _NEGLIGIBLE:
                raise TrackerError(
                    f"{item}: the answer comes after {(start + written)[-30:]!r}, and this server "
                    "cannot be sent a begun reply with white space at an end. Use a prefill that "
                    'leads straight up to the answer, such as "Answer: (", or none'
                )
            return listed or {}

        def whole(space: str, answer: str) -> float:
            written, total, unseen = "", 0.0, -math.inf
            while rest := (space + answer).removeprefix(written):
                listed = known(written, total)
                if not (fitting := [token for token in listed if token and rest.startswith(token)]):
                    return -math.inf
                token = max(fitting, key=len)
                unseen = max(unseen, total + min(listed.values()))
                written, total = written + token, total + listed[token]
            if total < unseen:  # a longer token, just off a list, could spell it with more mass
                return -math.inf
            # Where "1" begins "10", what goes on towards "10" is not the answer "1".
            longer = [x.removeprefix(answer) for x in question.answers if x.startswith(answer)]
            if any(longer):
                pairs = known(written, total).items()
                ends = (lp for t, lp in pairs if not (t and any(x.startswith(t) for x in longer)))
                total += log(sum(map(math.exp, ends)))
            return total

        if question.needs_all:
            self._check_room(question, after("") or {})
        best = (
            max(((whole(space, a), space + a) for space in ("", " ")), key=lambda pair: pair[0])
            for a in question.answers
        )
        return [(text, None if lp == -math.inf else lp) for lp, text in best]

    def _check_room(self, question: Question, listed: Mapping[str, float]) -> None:
        """A list may be shorter than the options only if what it leaves out is negligible."""
        unlisted = 1 - sum(map(math.exp, listed.values()))
        if 0 < len(listed) < len(question.answers) and unlisted > math.exp(_NEGLIGIBLE):
            raise TrackerError(
                f"question {question.item_id} has {len(question.answers)} options, and "
                f"{self._server.address} returns only {len(listed)} log-probabilities. Set "
                f'reader.read = "replies", or leave such questions out: max_options = {len(listed)}'
            )

    def _keeps_reply_start(self, messages: Messages, start: str) -> bool:
        """Whether the model would see a reply begun with exactly this text."""
        if not start or not self._server.continues:
            return not start
        with self._probing:
            self._behaviour = self._behaviour or continuation.probe(
                self._api, messages, self._plain
            )
        if self._behaviour.continues is None:
            self._warn(
                f"it could not be confirmed that {self._server.address} continues a begun reply. "
                "If it does not, set reader.continues = false."
            )
        elif not self._behaviour.continues:
            raise self._not_continued_error()
        return not self._behaviour.trims or start == start.strip()

    def _not_continued_error(self) -> TrackerError:
        return TrackerError(
            f"{self._server.address} starts a new reply instead of continuing one. Set "
            "reader.continues = false"
        )

    def _alternatives(self, messages: Messages, start: str) -> dict[str, float]:
        reply, url = self._ask(messages, start, 1, **self._plain), self._server.address
        positions = positions_of(reply)
        listed = listed_at(positions[0]) if positions else {}
        likeliest = max(listed, key=listed.__getitem__, default="")
        # A reasoning parser may file a begun reply's next token as reasoning, so a begun
        # reply is not checked for that.
        if _OPENS_A_THOUGHT.match(likeliest) or (reasoning_of(reply) and not start):
            raise TrackerError(
                f"{self._server.model} begins to think where its answer should be. Turn that off "
                "with reader.extra_body: { chat_template_kwargs = { enable_thinking = false } } "
                'on vLLM and llama.cpp, or { reasoning_effort = "none" } on Ollama and OpenAI'
            )
        if not listed:
            raise TrackerError(
                f"{url} gives no logprobs for {self._server.model}. Set reader.read = 'replies' "
                "to draw its replies instead"
            )
        if sum(math.exp(min(lp, 1)) for lp in listed.values()) > MOST_MASS:
            raise TrackerError(
                f"{url} returns logits, not log-probabilities: their probabilities add up to more "
                "than 1. Start vLLM without --logprobs-mode raw_logits"
            )
        return listed

    def _ask(self, messages: Messages, start: str, tokens: int, **options: Any) -> Any:
        """Send a request, and check that the run's model and provider have not changed."""
        reply, server = self._api.ask(messages, start, tokens, **options), self._server
        model, provider = (getattr(reply, key, None) for key in ("model", "provider"))
        served = (model and clean_thought(str(model)), provider and clean_thought(str(provider)))
        if (first := self._served.setdefault("", served)) != served:
            one, two = (" from ".join(filter(None, each)) or "no name" for each in (first, served))
            raise TrackerError(
                f"{server.address} answered with {one}, and then with {two}. One run needs one "
                "model. On OpenRouter, set reader.extra_body = "
                '{ provider = { order = ["NAME"], allow_fallbacks = false } }'
            )
        if model and server.model.rpartition("/")[2].casefold() not in str(model).casefold():
            self._warn(f"{server.address} was asked for {server.model}, and answered as {model}.")
        return reply


def as_context(messages: Messages, start: str) -> str:
    """The messages that a server was sent, as they are stored with a reading."""
    turns = [*messages, {"role": "assistant", "content": start}]
    return "\n".join(f"[{turn['role']}]\n{turn['content']}" for turn in turns)
