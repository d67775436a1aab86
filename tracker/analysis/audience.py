"""Wording a comparison's sentences for two readers: its user, and a colleague with only a page."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_on_a_page = ContextVar("on_a_page", default=False)


class Note(str):
    """A sentence on the method, or on what is left out, among a comparison's findings.

    A report prints it below the findings, and never opens with it.
    """


class Preface(str):
    """A finding that prepares the next one. A report that opens with it gives both together."""


def advice(text: str) -> str:
    """A sentence on a command, an option or a spec's key, to be appended to a finding.

    It is empty on a page, whose reader cannot act on it.
    """
    return "" if _on_a_page.get() else f" {text}"


def is_on_a_page() -> bool:
    """Whether the comparison is for a page, which also has the other comparisons."""
    return _on_a_page.get()


@contextmanager
def on_a_page() -> Iterator[None]:
    """Leave the advice out of the findings that are worded within this block."""
    token = _on_a_page.set(True)
    try:
        yield
    finally:
        _on_a_page.reset(token)
