"""What a tag or a note may hold."""

import re
from collections.abc import Mapping
from typing import Any

from tracker.core.text import storable
from tracker.errors import InputError

LONGEST_TAG, LONGEST_NOTE = 5000, 100_000


def check_tags(tags: Any) -> dict[str, str]:
    """Check a user's tags, and return them with every value as text.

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
    return {
        key: storable(str(value).lower() if isinstance(value, bool) else str(value), f"tag {key!r}")
        for key, value in tags.items()
    }


def check_note(text: str) -> str:
    if not isinstance(text, str) or not text.strip() or len(text) > LONGEST_NOTE:
        raise InputError(f"a note must be a text of 1 to {LONGEST_NOTE:,} characters")
    return storable(text, "the note")
