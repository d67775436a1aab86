"""Prompts that are conversations: lists of messages, each with a role and a content.

Such a prompt is stored as JSON, so that every prompt is a string.
"""

import ast
import json
import re
from typing import Any

from tracker.errors import InputError

Messages = list[dict[str, Any]]

_LIKE_MESSAGES = re.compile(r"""\s*\[\s*\{.*["'](role|content|from)["']\s*:.*\}\s*\]\s*""", re.S)


def messages_of(prompt: str) -> Messages | None:
    """The messages of a stored prompt, or None if it is plain text."""
    if not (prompt.startswith('[{"role": ') and _LIKE_MESSAGES.fullmatch(prompt)):
        return None
    try:
        return list(json.loads(prompt))
    except ValueError:
        return None


def as_stored(cell: str, where: str) -> str:
    """A table's cell as it is stored: plain text exactly, and messages in one fixed form.

    Messages may be written as JSON, or as pandas writes a list into a CSV file.
    """
    if not _LIKE_MESSAGES.fullmatch(cell):
        return cell
    for parse in json.loads, ast.literal_eval:
        try:
            given = parse(cell.strip())
        except (ValueError, SyntaxError, RecursionError):
            continue
        return json.dumps([_checked(message, where) for message in given], ensure_ascii=False)
    raise InputError(f"{where} looks like a list of messages, but it is not valid JSON")


def _checked(message: Any, where: str) -> dict[str, Any]:
    own = {k: v for k, v in message.items() if v is not None} if isinstance(message, dict) else {}
    role, content = own.pop("role", None), own.pop("content", "" if "tool_calls" in own else None)
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else None for part in content]
        content = "".join(map(str, parts)) if all(isinstance(p, str) for p in parts) else None
    if not (isinstance(role, str) and isinstance(content, str)):
        raise InputError(
            f'{where}: each message needs a "role" and a "content" that is text, and one is '
            f"{message!r:.80}"
        )
    return {"role": role, "content": content, **dict(sorted(own.items()))}
