"""The `openai` reader: any server with OpenAI's chat API and `logprobs`.

A server shows the likeliest next tokens alone. An answer of several tokens is followed one request
at a time, by asking the server to continue a reply that ends in the tokens so far.
"""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import cache
from typing import Any

import openai

from tracker.engine.errors import TrackerError
from tracker.engine.numerics import log
from tracker.engine.readers.base import Asking, Question, Reading, clean_thought

Messages = list[dict[str, str]]

_ALTERNATIVES = 20
_VERY_UNLIKELY = -9999  # OpenAI's mark, not a measurement
_ANSWER_NOW = "Now give your answer, and nothing else."
_CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
# A server that starts a new turn instead of continuing adds at least this many control tokens.
_TOKENS_OF_A_NEW_TURN = 4


@dataclass(frozen=True)
class Server:
    """`continues`: it goes on from a reply that is begun for it, as vLLM and llama.cpp do."""

    base_url: str
    model: str
    continues: bool
    concurrency: int = 4
    timeout: float = 120
    retries: int = 6


class Remote:
    def __init__(self, server: Server, api_key: str | None) -> None:
        self._server, self._key, self._seen_to_continue = server, api_key, False
        self._client = openai.OpenAI(
            base_url=server.base_url,
            api_key=api_key or "none",
            timeout=server.timeout,
            max_retries=server.retries,  # with backoff, or after the server's Retry-After
        )

    def read(self, questions: Sequence[Question], asking: Asking) -> Iterator[list[Reading]]:
        """After a failure no reading is begun, and those under way, being paid for, are kept."""
        pool, failures = ThreadPoolExecutor(self._server.concurrency), list[Exception]()

        def attempt(question: Question, sample: int) -> list[Reading]:
            try:
                return [] if failures else [self._read_one(question, sample, asking)]
            except Exception as error:
                failures.append(error)
                return []

        try:
            calls = [pool.submit(attempt, q, n) for q in questions for n in range(asking.samples)]
            yield from filter(None, (done.result() for done in as_completed(calls)))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if failures:
            raise failures[0]

    def _check_that_it_continues(self, messages: Messages) -> None:
        if self._seen_to_continue:
            return
        fresh, begun = (self._ask(messages, start, 1).usage for start in ("", "I"))
        if fresh and begun and begun.prompt_tokens - fresh.prompt_tokens >= _TOKENS_OF_A_NEW_TURN:
            raise TrackerError(
                f"{self._server.base_url} starts a new reply instead of continuing one. Set "
                "reader.continues = false"
            )
        self._seen_to_continue = True

    def _read_one(self, question: Question, sample: int, asking: Asking) -> Reading:
        messages, thought = asking.messages(question), None
        start = question.prefill if self._server.continues else ""
        if asking.think_tokens:
            sampling = {"temperature": asking.temperature, "top_p": asking.top_p}
            seed = asking.seed_for(question, sample)
            reply = self._ask(messages, "", asking.think_tokens, seed=seed, **sampling)
            thought = _thought(reply.choices[0].message)
            if self._server.continues:
                start = f"{thought}\n\n{start}" if thought else start
            else:
                messages += [{"role": "assistant", "content": thought}]
                messages += [{"role": "user", "content": _ANSWER_NOW}]
        start = start.rstrip(" ")  # most tokenizers join a space to the word that follows it
        scored = self._follow(messages, start, question)
        turns = [*messages, {"role": "assistant", "content": start}]
        context = "\n".join(f"[{turn['role']}]\n{turn['content']}" for turn in turns)
        answers, lp = zip(*scored, strict=True)
        return Reading(question.item_id, question.frame, sample, context, thought, answers, lp)

    def _follow(
        self, messages: Messages, start: str, question: Question
    ) -> list[tuple[str, float | None]]:
        """Each answer, with or without a space before it, whichever is likelier, and its lp."""

        @cache
        def after(written: str) -> dict[str, float]:
            if not written or self._server.continues:
                return self._alternatives(messages, start + written)
            if written.strip():
                raise TrackerError(
                    f"item {question.item_id}: an answer takes several tokens, and this server "
                    'cannot continue a reply. Set answer_style = "digits", with at most 9 options'
                )
            return {}

        def whole(space: str, answer: str) -> float:
            written, total, unseen = "", 0.0, -math.inf
            while rest := (space + answer).removeprefix(written):
                fitting = [token for token in after(written) if token and rest.startswith(token)]
                if not fitting:
                    return -math.inf
                token = max(fitting, key=len)
                unseen = max(unseen, total + min(after(written).values()))
                written, total = written + token, total + after(written)[token]
            if total < unseen:  # a longer token, just off a list, could spell it with more mass
                return -math.inf
            # Where "1" begins "10", what goes on towards "10" is not the answer "1".
            longer = [x.removeprefix(answer) for x in question.answers if x.startswith(answer)]
            if any(longer):
                listed = after(written).items()
                ends = (lp for t, lp in listed if not (t and any(x.startswith(t) for x in longer)))
                total += log(sum(map(math.exp, ends)))
            return total

        best = (
            max(((whole(space, a), space + a) for space in ("", " ")), key=lambda pair: pair[0])
            for a in question.answers
        )
        return [(text, None if lp == -math.inf else lp) for lp, text in best]

    def _alternatives(self, messages: Messages, start: str) -> dict[str, float]:
        if start:
            self._check_that_it_continues(messages)
        plain = {"temperature": 1, "top_p": 1, "logprobs": True, "top_logprobs": _ALTERNATIVES}
        logprobs = self._ask(messages, start, 1, **plain).choices[0].logprobs
        if not (logprobs and logprobs.content and logprobs.content[0].top_logprobs):
            raise TrackerError(
                f"{self._server.base_url} gives no logprobs for {self._server.model}"
            )
        listed = sorted(logprobs.content[0].top_logprobs, key=lambda found: found.logprob or 0)
        return {
            t.token: t.logprob
            for t in listed
            if t.logprob is not None and t.logprob > _VERY_UNLIKELY
        }

    def _ask(self, messages: Messages, start: str, tokens: int, **options: Any) -> Any:
        if start:
            messages = [*messages, {"role": "assistant", "content": start}]
            options["extra_body"] = _CONTINUE
        server = self._server
        try:
            reply = self._client.chat.completions.create(
                model=server.model, messages=messages, max_completion_tokens=tokens, **options
            )
        except openai.APITimeoutError:
            cause = f"gave no answer in {server.timeout:g} s. Raise reader.timeout"
        except openai.APIConnectionError:
            cause = "cannot be reached. Check reader.base_url"
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            cause = "refused the key. Check the variable that reader.api_key_env names"
        except openai.RateLimitError:
            cause = "keeps answering 429, too many requests. Lower reader.concurrency, or wait"
        except openai.APIError as error:
            said = f"{error.message.partition(' - ')[0]}, {error.body}"
            said = said.replace(self._key, "***") if self._key else said
            cause = f"answered: {said:.300}"
        else:
            if getattr(reply, "choices", None):
                return reply
            cause = "does not answer as a chat API does. Its address usually ends in /v1"
        raise TrackerError(f"{server.base_url} {cause}")


def _thought(message: Any) -> str:
    """Servers hand a reasoning model's thoughts over apart from its reply."""
    reasoning = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None)
    return clean_thought("\n\n".join(filter(None, [reasoning, message.content])))
