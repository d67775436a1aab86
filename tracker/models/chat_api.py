"""Requests to a server with OpenAI's chat API, and what its errors mean."""

import re
from typing import Any

import openai

from tracker.errors import TrackerError
from tracker.models.server import Server

Messages = list[dict[str, str]]

_CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
_ROOMY_TOKENS = 16
_UNLIKELY = -9999  # OpenAI's mark, not a measurement
_ABOUT_THE_BUDGET = re.compile(r"(?i)max_(completion_|output_)?tokens|output limit")
# What a server's refusal mentions, and the way out. The first that fits is given.
_ADVICE = {
    "top_logprobs": "Set reader.top_logprobs to what it allows, often 5",
    "logprob|log.probabilit|reasoning|temperature|top_p": (
        "It may give log-probabilities only without reasoning: try reader.extra_body = "
        '{ reasoning_effort = "none" }. Otherwise this model or account gives none: '
        'set reader.read = "replies"'
    ),
    "continue_final_message|add_generation_prompt": "Set reader.continues = false",
    r"role\b.*system|system\W+role|(support|allow).*system|system.*(support|allow)": (
        "If the model takes no system message, remove reader.system"
    ),
}


class Rejected(TrackerError):
    """The server understood a request, and would not serve it."""


class Declined(Rejected):
    """The model, or a filter before it, would not answer this prompt."""


class ChatApi:
    """Sends requests to one server, and turns its refusals into advice.

    Servers disagree on how a reply's length is limited, so the first refusal settles it. Ollama
    reads `max_tokens` alone, so both keys are sent at first. OpenAI refuses that key, and its
    current models need a few tokens of room before they give one.
    """

    def __init__(self, server: Server, api_key: str | None) -> None:
        self._server, self._key, self._roomy = server, api_key, False
        self._client = openai.OpenAI(
            base_url=server.base_url,
            api_key=api_key or "none",
            timeout=server.timeout,
            max_retries=server.retries,  # with backoff, or after the server's Retry-After
        )

    def ask(self, messages: Messages, start: str, tokens: int, **options: Any) -> Any:
        """A reply that begins with `start`. With `logprobs`, it may run a little past `tokens`."""
        roomy, body = self._roomy, {**self._server.extra_body, **(_CONTINUE if start else {})}
        most = max(tokens, _ROOMY_TOKENS) if roomy and "logprobs" in options else tokens
        request = options | {
            "messages": [*messages, *[{"role": "assistant", "content": start}] * bool(start)],
            "extra_body": body | options.get("extra_body", {}),
            "max_completion_tokens": most,
        }
        try:
            reply = self._send(request if roomy else request | {"max_tokens": most})
            choice = reply.choices[0]
            cramped = getattr(choice, "finish_reason", None) == "length" and not (
                getattr(choice.logprobs, "content", None) or text_of(reply)
            )
        except Rejected as error:
            if roomy or not (cramped := bool(_ABOUT_THE_BUDGET.search(str(error)))):
                raise
        if cramped and not roomy:
            self._roomy = True
            return self.ask(messages, start, tokens, **options)
        return reply

    def _send(self, request: dict[str, Any]) -> Any:
        server, kind = self._server, TrackerError
        try:
            reply = self._client.chat.completions.create(model=server.model, **request)
        except openai.APITimeoutError:
            cause = f"gave no answer in {server.timeout:g} s. Raise reader.timeout"
        except openai.APIConnectionError:
            cause = "cannot be reached. Check reader.base_url"
        except openai.AuthenticationError:
            cause = "refused the key. Check the variable that reader.api_key_env names"
        except openai.RateLimitError:
            cause = "keeps answering 429, too many requests. Lower reader.concurrency, or wait"
        except openai.APIError as error:
            said = f"{error.message.partition(' - ')[0]}, {error.body}"
            said = said.replace(self._key, "***") if self._key else said
            advice = next((a for words, a in _ADVICE.items() if re.search(words, said, re.I)), "")
            if not advice and isinstance(error, openai.PermissionDeniedError):
                advice = "Check that the key in reader.api_key_env may use this model"
            cause = f"answered: {said:.300}{advice and f'. {advice}'}"
            kind = Declined if error.code == "content_filter" else Rejected
        else:
            if getattr(reply, "choices", None):
                choice = reply.choices[0]
                filtered = getattr(choice, "finish_reason", None) == "content_filter"
                if not (filtered or getattr(choice.message, "refusal", None)):
                    return reply
                cause, kind = "declined to answer", Declined
            else:
                cause = "does not answer as a chat API does. Its address usually ends in /v1"
        raise kind(f"{server.base_url} {cause}")


def reasoning_of(reply: Any) -> str:
    """The thoughts of a reasoning model, which servers hand over apart from its reply."""
    message = reply.choices[0].message
    return getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None) or ""


def text_of(reply: Any) -> str:
    """All that the model wrote: its thoughts, if any, and then its reply."""
    content = getattr(reply.choices[0].message, "content", None)
    return "\n\n".join(filter(None, [reasoning_of(reply), content]))


def listed_at(position: Any) -> dict[str, float]:
    """The alternatives at one position of a reply, with their log-probabilities."""
    listed = sorted(position.top_logprobs or (), key=lambda found: found.logprob or 0)
    return {t.token: t.logprob for t in listed if t.logprob is not None and t.logprob > _UNLIKELY}


def positions_of(reply: Any) -> list[Any]:
    """The tokens of a reply, each with its log-probability and alternatives."""
    return getattr(reply.choices[0].logprobs, "content", None) or []
