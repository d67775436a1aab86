"""What a user chooses about a launch, beside its spec."""

from collections.abc import Mapping
from dataclasses import dataclass

from tracker import extras, labels
from tracker.engine.errors import InputError

MLFLOW_MODES = ("auto", "curves", "summary", "off")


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
        if self.mlflow not in MLFLOW_MODES:
            raise InputError(f"mlflow = {self.mlflow!r}: choose from {', '.join(MLFLOW_MODES)}")
        if self.workers is not None and self.workers < 1:
            raise InputError(f"workers = {self.workers}: it must be at least 1")
        if self.scheduler:
            extras.require("dask", "--scheduler")
