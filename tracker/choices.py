"""What a user chooses about a launch, beside its spec."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from tracker import extras, labels
from tracker.engine.errors import InputError

MLFLOW_MODES = ("auto", "curves", "summary", "off")


def check_mlflow(mode: Any) -> None:
    if mode not in MLFLOW_MODES:
        raise InputError(f"mlflow = {mode!r}: choose from {', '.join(MLFLOW_MODES)}")


def check_count(name: str, value: Any, least: int = 1) -> None:
    """For an argument that is a whole number, or None."""
    if value is not None and not (isinstance(value, Integral) and int(value) >= least):
        raise InputError(f"{name} = {value!r}: it must be a whole number, at least {least}")


@dataclass(frozen=True)
class Options:
    tags: Mapping[str, str]
    note: str | None = None
    workers: int | None = None
    scheduler: str | None = None
    mlflow: str = "auto"

    def __post_init__(self) -> None:
        object.__setattr__(self, "tags", labels.check_tags(self.tags))
        if self.note is not None:
            labels.check_note(self.note)
        check_mlflow(self.mlflow)
        check_count("workers", self.workers)
        if self.scheduler:
            extras.require("dask", "--scheduler")
