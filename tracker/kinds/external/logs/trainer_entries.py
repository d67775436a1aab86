"""The entries that `transformers.Trainer` logs, as points and results.

A callback gets an entry in `on_log`, and `trainer_state.json` keeps them all in `log_history`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tracker.kinds.external.values import flattened

# The last entry of a training has these totals. They describe the whole run, and no single step.
TOTALS = frozenset(
    {
        "total_flos",
        "train_loss",
        "train_runtime",
        "train_samples_per_second",
        "train_steps_per_second",
        "train_tokens_per_second",
    }
)


class Entry(NamedTuple):
    """What one entry of a Trainer's log holds."""

    points: dict[str, float]  # for the series, at the entry's step
    totals: dict[str, float]  # for the run's results
    skipped: list[str]  # the names of values that are not numbers, such as texts and lists


def split_entry(entry: Mapping[str, Any]) -> Entry:
    """Sort an entry's values. Its `step` is not a point, and neither is a null.

    NaN and infinity are kept, since they show that a training diverged. A number may be written as
    text, or be a tensor of one element. A nested dict gives dotted names.
    """
    found = Entry({}, {}, [])
    plain = {float, int}.issuperset(map(type, entry.values()))
    # With `include_num_input_tokens_seen`, every entry has a `train_runtime`, which is a series.
    last = "train_loss" in entry and "train_runtime" in entry
    for name, value in (entry if plain else flattened(dict(entry))).items():
        if name == "step" or value is None:
            continue
        try:
            (found.totals if last and name in TOTALS else found.points)[name] = float(value)
        except (TypeError, ValueError, OverflowError, RuntimeError):  # torch raises the last
            found.skipped.append(name)
    return found
