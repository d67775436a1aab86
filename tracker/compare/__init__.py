"""The standing questions. Each has a module with `answer(db, ask)`, built on the public views."""

from importlib import import_module
from types import ModuleType

from tracker.engine.errors import InputError
from tracker.text import suggest

QUESTIONS = ("q-windows", "rho", "claims", "refinement", "profiles")


def module(question: str, package: str = __name__) -> ModuleType:
    """That of its answer, or of its pictures in `tracker.pictures`."""
    if question.replace("_", "-") not in QUESTIONS:
        raise InputError(f"there is no comparison {question!r}. {suggest(question, QUESTIONS)}")
    return import_module(f"{package}.{question.replace('-', '_')}")
