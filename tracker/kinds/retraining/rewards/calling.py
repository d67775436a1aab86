"""Calling a reward function, which takes either `(texts, prompts)` or the keywords of TRL."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable
from copy import deepcopy
from functools import cache
from threading import Thread
from types import SimpleNamespace
from typing import Any

from tracker.core.rows import Row
from tracker.core.text import listing
from tracker.kinds.retraining.rewards.samples import Samples
from tracker.models.conversations import messages_of

_P = inspect.Parameter
_OF_TRL = {"completions", "completion_ids"}
_LIST_OF_CONVERSATIONS = re.compile(r"(typing\.)?list\[(typing\.)?list\[", re.IGNORECASE)


class MissingArgument(Exception):
    """A function asks for an argument that the run does not have."""


def call(function: Callable[..., Any], samples: Samples) -> Any:
    """Give a function the arguments that its parameters name, and wait for it if it is async."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # compiled code need not say what it takes
        return function(list(samples.texts), list(samples.prompts))
    positional, keywords = _arguments(parameters, samples)
    result = function(*positional, **keywords)
    if inspect.isawaitable(result):
        return asyncio.run_coroutine_threadsafe(_awaited(result), _event_loop()).result()
    return result


def _arguments(parameters: list[_P], samples: Samples) -> tuple[list[Any], Row]:
    named = {p.name: p for p in parameters if p.kind not in (_P.VAR_POSITIONAL, _P.VAR_KEYWORD)}
    kinds = {p.kind for p in parameters}
    slots = [name for name, p in named.items() if p.kind != _P.KEYWORD_ONLY][:2]
    offered, takes_any = _keywords(samples, named.get("completions")), _P.VAR_KEYWORD in kinds
    in_order = []
    if _OF_TRL & named.keys() or (takes_any and slots and set(slots) <= offered.keys() - {"text"}):
        # A function of two lists may call its texts `completions`, and its prompts anything.
        if not takes_any and slots[1:] and slots[0] == "completions" and slots[1] not in offered:
            in_order = [list(samples.texts), list(samples.prompts)]
    elif slots or _P.VAR_POSITIONAL in kinds:
        in_order = [list(samples.texts), offered["prompts"]]
        if slots and slots[0] in ("prompt", "prompts"):
            in_order.reverse()
        in_order = in_order if _P.VAR_POSITIONAL in kinds else in_order[: len(slots)]
    elif "texts" in named:
        offered["texts"] = list(samples.texts)
    if not in_order:
        in_order = [
            offered[n] for n, p in named.items() if p.kind == _P.POSITIONAL_ONLY and n in offered
        ]
    given = slots[: len(in_order)]
    required = (name for name, p in named.items() if p.default is _P.empty)
    if missing := [name for name in required if name not in (*given, *offered)]:
        raise MissingArgument(
            f"takes {missing[0]!r}, which is neither a column of model.prompts nor one of "
            f"{listing([name for name in offered if name not in samples.columns], most=10)}"
        )
    return in_order, {
        name: value
        for name, value in offered.items()
        if name not in given and (takes_any or name in named)
    }


def _keywords(samples: Samples, completions: _P | None) -> Row:
    """What TRL's trainers pass. Prompts that are messages make the completions messages too.

    So does a parameter that is annotated as a list of conversations, as those of `trl.rewards` are.
    """
    conversations = [messages_of(prompt) for prompt in samples.prompts]
    annotation = str(completions.annotation) if completions else ""
    only_messages = bool(_LIST_OF_CONVERSATIONS.match(annotation)) and "|" not in annotation
    found = {name: deepcopy(list(values)) for name, values in samples.columns.items()}
    own: Row = {"prompts": [], "completions": []}
    for text, prompt, messages in zip(samples.texts, samples.prompts, conversations, strict=True):
        if messages or only_messages:
            own["prompts"].append(messages or [{"role": "user", "content": prompt}])
            own["completions"].append([{"role": "assistant", "content": text}])
        else:
            own["prompts"].append(prompt)
            own["completions"].append(text)
    if samples.tokens:
        own["completion_ids"] = [list(each.ids) for each in samples.tokens]
    progress = SimpleNamespace(global_step=max(samples.t, 0), max_steps=samples.rounds)
    own["trainer_state"] = samples.trainer_state or progress
    return found | own | {"log_extra": _unlogged, "log_metric": _unlogged}


def _unlogged(name: str, value: Any) -> None:
    """A run has no place for what a function would add to TRL's logs."""


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One loop for all calls, since a client is bound to its first. A notebook's own is busy."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, daemon=True).start()
    return loop
