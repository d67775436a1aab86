"""Probing whether a server continues a prefilled reply, and keeps the spaces around it.

The number of prompt tokens cannot tell whether a reply is continued: a new turn adds under four
with Mistral's and Phi's templates, and a continued reply adds more with Qwen3's and gpt-oss's. So
the server is asked pairs of questions whose answers must agree, or must differ.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from tracker.models.chat_api import ChatApi, listed_at, positions_of
from tracker.models.conversations import Messages
from tracker.models.server_errors import Rejected

_STARTS = ("I think that", "The answer is", "One, two,")
_SPACES = " \n \n "


class ServerBehaviour(NamedTuple):
    """How a server treats a prefilled reply.

    `continues` is None where the server's answers could not show it either way.
    """

    continues: bool | None
    trims: bool


def probe(api: ChatApi, messages: Messages, options: Mapping[str, Any]) -> ServerBehaviour:
    """Learn a server's behaviour from a few short requests. `options` ask for log-probabilities."""

    def ask(start: str, tokens: int = 1, **more: Any) -> Any:
        return api.ask(messages, start, tokens, **{**options, **more})

    begun = ask(_STARTS[0])
    trims = _same_prompt(begun, ask(_STARTS[0] + _SPACES))
    with suppress(Rejected):  # a server that honours the key renders another prompt without it
        closed = ask(_STARTS[0], extra_body={"continue_final_message": False})
        if begun.usage and closed.usage and not _same_prompt(begun, closed):
            return ServerBehaviour(True, trims)

    # Otherwise: given the token that it has just written, it must predict the same next one.
    continues = None
    for start in _STARTS:
        written = positions_of(ask(start, 2, temperature=0))
        if len(written) < 2 or not (token := written[0].token or "").strip():
            continue
        first, second = map(listed_at, written[:2])
        if distance(first, second) > 0.5 and (again := positions_of(ask(start + token))):
            if distance(listed_at(again[0]), second) < 0.25:
                return ServerBehaviour(True, trims)
            continues = False
    return ServerBehaviour(continues, trims)


def distance(first: Mapping[str, float], second: Mapping[str, float]) -> float:
    """The total variation between two lists of alternatives, each scaled to add up to 1."""
    p, q = (
        {token: math.exp(lp) / sum(map(math.exp, each.values())) for token, lp in each.items()}
        for each in (first, second)
    )
    return sum(abs(p.get(token, 0) - q.get(token, 0)) for token in p | q) / 2


def _same_prompt(first: Any, second: Any) -> bool:
    if first.usage and second.usage:
        return first.usage.prompt_tokens == second.usage.prompt_tokens
    one, two = ([listed_at(p) for p in positions_of(reply)[:1]] for reply in (first, second))
    return bool(one and two) and distance(one[0], two[0]) < 0.01
