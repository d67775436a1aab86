"""Where things are kept, and the limits on input. Both come from the environment."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from tracker.errors import InputError

MOST_RUNS_AT_ONCE = 100  # that the mode `auto` mirrors
MLFLOW_MODES = ("auto", "curves", "summary", "off")


def home() -> Path:
    """The folder that holds the local history and MLflow's local store."""
    return located(os.environ.get("TRACKER_HOME") or ".tracker")


def located(path: str) -> Path:
    """Make the path of a store absolute.

    Hydra may move each job into a folder of its own. A relative path then counts from where the
    program was started, so that all of its jobs share one history.
    """
    hydra = sys.modules.get("hydra.core.hydra_config")
    in_a_job = hydra and hydra.HydraConfig.initialized()
    start = hydra.HydraConfig.get().runtime.cwd if hydra and in_a_job else ""
    return Path(start, Path(path).expanduser()).absolute()


def weights() -> Path:
    """The folder in which retraining runs keep their models."""
    return home() / "weights"


def debugging() -> bool:
    """Whether errors are to be shown with their tracebacks."""
    return os.environ.get("TRACKER_DEBUG", "").lower() not in ("", "0", "false", "no")


def local_mlflow_store() -> Path:
    return home() / "mlflow.db"


class InputLimit(NamedTuple):
    """A limit on the size of input, which an environment variable can change."""

    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable)
        try:
            return int(float(text)) if text else self.default
        except (ValueError, OverflowError):
            raise InputError(f"{self.variable} must be a number, not {text!r}") from None

    def check(self, amount: int, what: str) -> None:
        if amount > self.value:
            shown = f"{amount:,}" if amount < 10**18 else "over 10^18"
            raise InputError(
                f"{what}: {shown} {self.unit} is past the limit of {self.value:,}. "
                f"Set the environment variable {self.variable} to raise it"
            )


ATOMS = InputLimit("TRACKER_MAX_ATOMS", 20_000_000, "atoms")
STEPS = InputLimit("TRACKER_MAX_STEPS", 1_000_000, "steps")
RUNS = InputLimit("TRACKER_MAX_RUNS", 500_000, "runs in one launch")
DRAWS = InputLimit("TRACKER_MAX_DRAWS", 100_000_000, "Monte Carlo draws in one step")
PAIRS = InputLimit("TRACKER_MAX_PAIRS", 1_000_000_000, "pairs of items compared in one step")
GROUPS = InputLimit("TRACKER_MAX_GROUPS", 100, "groups")
SAMPLES = InputLimit("TRACKER_MAX_SAMPLES", 20_000_000, "texts or points in a retraining run")
ITEMS = InputLimit("TRACKER_MAX_ITEMS", 20_000, "items in an instrument")
READINGS = InputLimit("TRACKER_MAX_READINGS", 1_000_000, "readings in a run")
COLUMNS = InputLimit("TRACKER_MAX_COLUMNS", 1000, "columns read from a table")
TABLE_BYTES = InputLimit("TRACKER_MAX_TABLE_BYTES", 4_000_000_000, "bytes in a table file")
LINE_BYTES = InputLimit("TRACKER_MAX_LINE_BYTES", 10_000_000, "bytes in a table's cell or line")
JSON_BYTES = InputLimit("TRACKER_MAX_JSON_BYTES", 500_000_000, "bytes in one JSON value")
SPEC_BYTES = InputLimit("TRACKER_MAX_SPEC_BYTES", 1_000_000, "bytes in a spec")
SPEC_DEPTH = InputLimit("TRACKER_MAX_SPEC_DEPTH", 20, "levels of nesting")
POINTS = InputLimit("TRACKER_MAX_POINTS", 5_000_000, "points logged in one run")
ATTACHED_BYTES = InputLimit("TRACKER_MAX_ATTACHED_BYTES", 20_000_000, "bytes attached to one run")
DAYS = InputLimit("TRACKER_MAX_DAYS", 30, "days of estimated computing")
LIMITS = (
    *(ATOMS, GROUPS, STEPS, RUNS, DRAWS, PAIRS, SAMPLES, ITEMS, READINGS, POINTS, ATTACHED_BYTES),
    *(COLUMNS, TABLE_BYTES, LINE_BYTES, JSON_BYTES, SPEC_BYTES, SPEC_DEPTH, DAYS),
)
