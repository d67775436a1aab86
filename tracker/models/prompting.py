"""Turning a retraining run's prompts into the text and tokens that the model gets."""

import re
from typing import Any

from tracker.core.rows import Row
from tracker.errors import TrackerError
from tracker.models.conversations import messages_of
from tracker.models.templates import Template


def prompt_text(tokenizer: Any, prompt: str, keys: Row) -> str:
    """The text before a reply: the prompt, or for a chat model its template's generation prompt.

    Raises a TrackerError if the model would not get the prompt as it was given.
    """
    given = messages_of(prompt)
    if not keys["chat"]:
        if given:
            raise TrackerError("it is a list of messages, which needs a model's chat template")
        return prompt
    messages = given or [{"role": "user", "content": prompt}]
    if messages[-1]["role"] == "assistant":
        raise TrackerError("its last message is the assistant's, so no reply is due. Remove that")
    if "system" in keys:
        if messages[0]["role"] == "system":
            raise TrackerError("it has a system message, and so has model.system. Keep one of them")
        messages = [{"role": "system", "content": keys["system"]}, *messages]
    text = Template(tokenizer).render(messages)
    for message in given or ():  # word by word, since a template may trim or escape the text
        words = re.findall("[A-Za-z0-9]+", message["content"])
        # Templates drop the thoughts of earlier replies on purpose.
        if not all(word in text for word in words[-1 if message["role"] == "assistant" else 0 :]):
            raise TrackerError(
                f"the model's chat template leaves out its {message['role']!r} message"
            )
    return text


def prompt_tokens(tokenizer: Any, text: str, keys: Row) -> tuple[int, ...]:
    """The tokens of a `prompt_text`. A chat template writes its own start token."""
    if keys["chat"]:
        return tuple(tokenizer(text, add_special_tokens=False).input_ids)
    first = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    written = bool(tokenizer.bos_token) and text.startswith(tokenizer.bos_token)
    return tuple(tokenizer(text, add_special_tokens=not written).input_ids or [first])
