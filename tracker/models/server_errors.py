"""What a model server's errors mean: whether to retry, to censor one item, or to fail the run."""

import re
from typing import Any

from tracker.errors import TrackerError

_FLAGGED = re.compile(r"content_filter|invalid_prompt|content_policy_violation|flagged_input")
_NO_CREDIT = re.compile(r"(?i)insufficient[_ ](quota|credit|balance)|credit balance is too low")
_ABORTED = ("error", "abort", "insufficient_system_resource")  # values of `finish_reason`
# What a server's refusal mentions, and the remedy. The first that fits is given.
_LOGPROB_ADVICE = {
    "top_logprobs": "Set reader.top_logprobs to what it allows, often 5",
    "logprob|log.probabilit|reasoning|temperature|top_p": (
        "It may give log-probabilities only without reasoning: try reader.extra_body = "
        '{ reasoning_effort = "none" }. Otherwise this model or account gives none: '
        'set reader.read = "replies"'
    ),
}
_ADVICE = {
    "temperature.*top_p|top_p.*temperature": "Leave reader.temperature or reader.top_p at 1",
    "continue_final_message|add_generation_prompt": "Set reader.continues = false",
    r"role\b.*system|system\W+role|(support|allow).*system|system.*(support|allow)": (
        "If the model takes no system message, remove reader.system"
    ),
}


class Rejected(TrackerError):
    """The server understood a request, and would not serve it. `said` is its own message."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said


class Declined(Rejected):
    """The model, or a filter before it, would not answer this prompt."""


class Unavailable(TrackerError):
    """A reply with the status 200 reported a temporary failure, so it is worth a retry."""


def error_in(reply: Any) -> Any:
    """The error that a reply with the status 200 holds, as OpenRouter's may, or None."""
    choice = (getattr(reply, "choices", None) or [None])[0]
    reason = getattr(choice, "finish_reason", None)
    aborted = {"finish_reason": reason} if reason in _ABORTED else None
    return getattr(reply, "error", None) or getattr(choice, "error", None) or aborted


def explained(address: str, error: Any, said: str, status: int | None, logprobs: bool) -> Exception:
    """The exception for a server's `error`, whose text without secrets is `said`.

    `status` is None for an error within a reply, which nothing has retried yet.
    """
    code = str(status or (error.get("code") if isinstance(error, dict) else None) or "")
    answered = f"{address} answered: {f'{status}, ' if status else ''}{said:.300}"
    temporary = code in ("408", "409", "429") or not code.startswith("4")
    if code == "402" or _NO_CREDIT.search(said):
        return TrackerError(f"{answered}. The account has no credit left: check its billing")
    if code == "401":
        return TrackerError(
            f"{address} refused the key. Check the variable that reader.api_key_env names"
        )
    if _FLAGGED.search(said) and not (temporary and code.isdigit()):
        return Declined(f"{address} declined to answer ({said:.200})", said)
    if code == "429":
        answered += ". That means too many requests: lower reader.concurrency, or wait"
    if temporary:
        return TrackerError(answered) if status else Unavailable(answered)
    known = (_LOGPROB_ADVICE if logprobs else {}) | _ADVICE
    advice = next((each for words, each in known.items() if re.search(words, said, re.I)), "")
    if not advice and code == "403":
        advice = "Check that the key in reader.api_key_env may use this model"
    return Rejected(f"{answered}{advice and f'. {advice}'}", said)
