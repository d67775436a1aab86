"""Checking the options that users pass to commands and to the Python API."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from typing import Any

from tracker.core import extras, labels
from tracker.core.manifest import Option
from tracker.core.text import suggest
from tracker.errors import InputError
from tracker.settings import MLFLOW_MODES


def check_mlflow(mode: Any) -> None:
    if mode not in MLFLOW_MODES:
        raise InputError(f"mlflow = {mode!r}: choose from {', '.join(MLFLOW_MODES)}")


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse an argument unless it is None or a whole number of at least `least`."""
    if value is not None and not (isinstance(value, Integral) and int(value) >= least):
        raise InputError(f"{name} = {value!r}: it must be a whole number, at least {least}")


def check_keywords(given: Iterable[str], known: Collection[str]) -> None:
    """Refuse an unknown keyword, and suggest the one that may have been meant."""
    for key in set(given) - set(known):
        raise InputError(f"unknown keyword {key!r}. {suggest(key, known)}")


def option_values(options: Mapping[str, Option], given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the values given for the kinds' options, and fill in the defaults."""
    check_keywords(given, options)
    values = {name: given.get(name, option.default) for name, option in options.items()}
    for name, value in values.items():
        if options[name].type is int:
            check_count(name, value, options[name].least)
        elif options[name].type is list:
            values[name] = [value] if isinstance(value, str | PathLike) else list(value or ())
    return values


@dataclass(frozen=True)
class LaunchOptions:
    """The options of a launch that are no part of its spec. They are checked on creation."""

    tags: Mapping[str, str]
    note: str | None = None
    workers: int | None = None
    scheduler: str | None = None
    mlflow: str = "auto"

    def __post_init__(self) -> None:
        object.__setattr__(self, "tags", labels.check_tags(self.tags))
        if self.note is not None:
            object.__setattr__(self, "note", labels.check_note(self.note))
        check_mlflow(self.mlflow)
        check_count("workers", self.workers)
        if self.scheduler:
            extras.require("dask", "--scheduler")
