"""Requests to a server with OpenAI's chat API, adapted to what that server accepts."""

import json
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import openai

from tracker.core.messages import warn
from tracker.core.secrets import masked, secrets_in, without
from tracker.errors import TrackerError
from tracker.models.conversations import Messages
from tracker.models.server import Server, is_openai
from tracker.models.server_errors import Declined, Rejected, Unavailable, error_in, explained

_CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
_ROOM_TOKENS = 16
_UNLIKELY = -9999  # OpenAI's mark, not a measurement
_TOKEN_LIMIT_ERROR = re.compile(r"(?i)max_(completion_|output_)?tokens|output limit")
# By the owner that a server gives for its models: the keys that make it sample from the whole
# distribution. llama.cpp truncates it by default, and the others follow a model's own settings.
_NO_TRUNCATION = {
    "llamacpp": {"top_k": 0, "min_p": 0, "repeat_penalty": 1},
    "vllm": {"top_k": -1, "min_p": 0, "repetition_penalty": 1},
    "sglang": {"top_k": -1, "min_p": 0, "repetition_penalty": 1},
}


class ChatApi:
    """Sends requests to one server, and turns its refusals into advice.

    Servers disagree on how a reply's length is limited, so the first refusal decides it. Ollama
    reads `max_tokens` alone, so both keys are sent at first. OpenAI refuses that key, and its
    current models need a few tokens of room before they give one.
    """

    def __init__(self, server: Server, api_key: str | None) -> None:
        self._server, self._needs_room, self._warn = server, False, cache(warn)
        self._refused: frozenset[str] = frozenset()
        given = {"base_url": server.base_url, "extra_body": server.extra_body}
        words = (word for value in server.headers.values() for word in value.split() if word[7:])
        self._secrets = {api_key or "", *secrets_in(given), *words} - {""}
        self._client = openai.OpenAI(
            base_url=server.base_url,
            api_key=api_key or "none",
            timeout=server.timeout,
            max_retries=server.retries,  # with backoff, or after the server's Retry-After
            default_headers=_headers(server, api_key or "none"),
        )

    def ask(self, messages: Messages, start: str, tokens: int, **options: Any) -> Any:
        """Request a reply that begins with `start`. With `logprobs`, it may exceed `tokens`.

        A request with a `seed` is one that samples.
        """
        needs_room, refused, samples = self._needs_room, self._refused, "seed" in options
        body = {**(self._untruncated if samples else {}), **self._server.extra_body}
        most = max(tokens, _ROOM_TOKENS) if needs_room and "logprobs" in options else tokens
        request = {key: value for key, value in options.items() if key not in refused} | {
            "messages": [*messages, *[{"role": "assistant", "content": start}] * bool(start)],
            "extra_body": body | (_CONTINUE if start else {}) | options.get("extra_body", {}),
            "max_completion_tokens": most,
        }
        try:
            reply = self._send(request if needs_room else request | {"max_tokens": most})
            choice = reply.choices[0]
            too_few_tokens = getattr(choice, "finish_reason", None) == "length" and not (
                getattr(choice.logprobs, "content", None) or text_of(reply)
            )
        except Declined:
            raise
        except Rejected as error:
            if samples and self._drop_refused_key(request, error.said):
                return self.ask(messages, start, tokens, **options)
            if needs_room or not (too_few_tokens := bool(_TOKEN_LIMIT_ERROR.search(error.said))):
                raise
        if too_few_tokens and not needs_room:
            self._needs_room = True
            return self.ask(messages, start, tokens, **options)
        return reply

    def _drop_refused_key(self, request: Mapping[str, Any], said: str) -> bool:
        """Stop sending a key that a refusal names, if the sampled distribution does not need it.

        Claude takes `temperature` or `top_p` but not both, and Gemini takes no `seed`. A value of 1
        is still sent to a server that takes it, since many have a lower default.
        """
        spare = [key for key in ("top_p", "temperature") if request.get(key) == 1]
        spare += ["seed"] * ("seed" in request)
        named = next((key for key in spare if re.search(rf"(?i)(?<![a-z]){key}\b", said)), None)
        if named == "seed":
            self._warn(f"{self._server.address} takes no seed, so its samples cannot be repeated.")
        if named:
            self._refused |= {named}
        return bool(named)

    @cached_property
    def _untruncated(self) -> Mapping[str, int]:
        """The keys that switch off this server's default truncation, if the server is known."""
        if self._server.truncation == "off":
            for retries in 0, self._server.retries:
                try:
                    listed = self._client.with_options(max_retries=retries).models.list()
                    return _NO_TRUNCATION.get(listed.data[0].owned_by, {})
                except openai.APIError as error:
                    if getattr(error, "status_code", 503) not in (408, 429, 500, 502, 503, 504):
                        break
                except (AttributeError, LookupError, TypeError, ValueError):  # it is no such list
                    break
        return {}

    def _send(self, request: dict[str, Any]) -> Any:
        """Send a request, and retry errors inside a reply. The client retries only HTTP errors."""
        for attempt in range(self._server.retries):
            with suppress(Unavailable):
                return self._send_once(request)
            time.sleep(min(0.5 * 2**attempt, 8))
        return self._send_once(request)

    def _send_once(self, request: dict[str, Any]) -> Any:
        server = self._server
        try:
            reply = self._client.chat.completions.create(model=server.model, **request)
        except openai.APITimeoutError:
            cause = f"gave no answer in {server.timeout:g} s. Raise reader.timeout"
        except openai.APIConnectionError:
            cause = "cannot be reached. Check reader.base_url"
        except openai.APIStatusError as error:
            raise self._explained(error.body, error.status_code, request) from None
        except json.JSONDecodeError:
            cause = "answered with broken JSON. Launch again to resume from the saved readings"
        else:
            if failure := error_in(reply):
                raise self._explained(failure, None, request)
            if getattr(reply, "choices", None):
                choice = reply.choices[0]
                filtered = str(getattr(choice, "finish_reason", "")).startswith("content_filter")
                if filtered or getattr(choice.message, "refusal", None) or _parts(reply, "refusal"):
                    raise Declined(f"{server.address} declined to answer")
                return reply
            cause = "does not answer as a chat API does. Its address usually ends in /v1"
        raise TrackerError(f"{server.address} {cause}")

    def _explained(self, error: Any, status: int | None, request: Mapping[str, Any]) -> Exception:
        said = masked(without(self._secrets, str(error)))  # a server may repeat the request
        return explained(self._server.address, error, said, status, "logprobs" in request)


def _headers(server: Server, api_key: str) -> dict[str, Any]:
    """The spec's headers. Those that the client takes from the environment go to OpenAI alone."""
    if is_openai(server.base_url):
        return dict(server.headers)
    custom = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    names = [line.partition(":")[0].strip() for line in custom if ":" in line]
    own = {"authorization": f"Bearer {api_key}", "content-type": "application/json"}
    own |= {name.lower(): value for name, value in server.headers.items()}
    # Every spelling of a name gets the same value, whichever of them the client lets win.
    names += ["OpenAI-Organization", "OpenAI-Project", "Authorization", *server.headers]
    return {name: own.get(name.lower(), openai.Omit()) for name in names}


def reasoning_of(reply: Any) -> str:
    """The thoughts of a reasoning model, which servers return apart from its reply."""
    message = reply.choices[0].message
    apart = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None)
    return _joined(apart) or _parts(reply, "thinking") or _parts(reply, "reasoning")


def content_of(reply: Any) -> str:
    """A model's reply without its thoughts. Some servers give it as a list of parts."""
    return _joined(getattr(reply.choices[0].message, "content", None))


def _parts(reply: Any, kind: str) -> str:
    content = getattr(reply.choices[0].message, "content", None)
    parts = content if isinstance(content, list) else []
    chosen = (part for part in parts if isinstance(part, dict) and part.get("type") == kind)
    return "".join(_joined(part.get(kind) or part.get("text")) for part in chosen)


def _joined(content: Any) -> str:
    if isinstance(content, list):
        return "".join(map(_joined, content))
    if isinstance(content, dict):
        return _joined(content.get("text")) if "text" in content.get("type", "text") else ""
    return "" if content is None else str(content)


def text_of(reply: Any) -> str:
    """All that the model wrote: its thoughts, if any, and then its reply."""
    return "\n\n".join(filter(None, [reasoning_of(reply), content_of(reply)]))


def listed_at(position: Any) -> dict[str, float]:
    """The alternatives at one position of a reply, with their log-probabilities."""
    listed = sorted(position.top_logprobs or (), key=lambda found: found.logprob or 0)
    return {t.token: t.logprob for t in listed if t.logprob is not None and t.logprob > _UNLIKELY}


def positions_of(reply: Any) -> list[Any]:
    """The tokens of a reply, each with its log-probability and alternatives."""
    return getattr(reply.choices[0].logprobs, "content", None) or []
