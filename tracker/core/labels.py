"""Checking tags, notes, and the names of experiments and attached files."""

import re
from collections.abc import Mapping
from datetime import date
from typing import Any

from tracker.core.registry import warn_once
from tracker.core.rows import dotted
from tracker.core.secrets import MASK, masked
from tracker.core.text import storable
from tracker.errors import InputError

LONGEST_TAG, LONGEST_NOTE = 5000, 100_000
_OUR_MARKS = ("outdated", "replaced")
LONGEST_RUN_NAME = 200  # where a run is named by its parameters, the name is cut here


def check_tags(tags: Any) -> dict[str, str]:
    """Check a user's tags, and return them with every value as text and any secret masked.

    Keys may use only the characters that MLflow allows.
    """
    if not isinstance(tags, Mapping):
        raise InputError('tags must be a table, such as tags = { paper = "draft" }')
    for key, value in tags.items():
        if (
            not isinstance(key, str)
            or not re.fullmatch(r"\w([\w .-]{0,98}\w)?", key)
            or ".." in key
        ):
            raise InputError(
                f"the tag {key!r:.110} needs a name of up to 100 letters, digits and _, with "
                "spaces, dots or dashes between them"
            )
        if isinstance(value, Mapping | list | None) or len(str(value)) > LONGEST_TAG:
            raise InputError(f"the tag {key!r} must be one text of up to {LONGEST_TAG} characters")
    texts = {key: str(x).lower() if isinstance(x, bool) else str(x) for key, x in tags.items()}
    safe = masked(texts)
    warn_of_masked(texts, safe)
    for key in safe.keys() & _OUR_MARKS:
        warn_once(
            f"The tracker marks runs with the tag {key}, which takes them out of comparisons. So "
            f"yours is stored as {tag_name(key)}."
        )
    return {tag_name(key): storable(text, f"tag {key!r}") for key, text in safe.items()}


def tag_name(given: str) -> str:
    """The name under which a user's tag is stored."""
    return f"user.{given}" if given in _OUR_MARKS else given


def warn_of_masked(given: dict[str, Any], safe: dict[str, Any]) -> None:
    """Name each value that masking changed, once, so that a user can rename what is no secret."""
    before = dict(dotted(given))
    for key, value in dotted(safe):
        if MASK in str(value) and value != before.get(key):
            warn_once(
                f"{key} looks like a secret, so it is stored with {MASK} in its place. If it is no "
                "secret, give it another name."
            )


def check_note(text: str) -> str:
    """Check a note, and return it with any secret masked."""
    if not isinstance(text, str) or not text.strip() or len(text) > LONGEST_NOTE:
        raise InputError(f"a note must be a text of 1 to {LONGEST_NOTE:,} characters")
    return storable(masked(text), "the note")


def check_experiment(name: Any) -> str:
    """Check an experiment's name, and return it without the spaces around it."""
    if (
        isinstance(name, bool)
        or not isinstance(name, str | int | float | date)
        or not 0 < len(str(name).strip()) <= 200
    ):
        raise InputError(f"name = {name!r:.80}: it must be one text, of 1 to 200 characters")
    return storable(masked(str(name).strip()), "name")


def check_file_name(name: Any) -> str:
    """Check the name of an attached file. It holds no folder, so it can be saved anywhere."""
    fits = isinstance(name, str) and len(name.encode(errors="replace")) <= 200
    if not fits or not name.strip(". ") or not name.isprintable() or re.search(r"[/\\:]", name):
        raise InputError(
            f"{name!r:.110} cannot be a file's name. Use up to 200 characters, without /, \\ or :"
        )
    return name
