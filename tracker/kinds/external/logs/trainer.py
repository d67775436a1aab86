"""The `trainer_state.json` of `transformers.Trainer`, and so of TRL."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from tracker.core.rows import Row
from tracker.core.text import count, digest
from tracker.errors import InputError
from tracker.kinds.external.logs import training_args
from tracker.kinds.external.logs.log import Log, typed
from tracker.kinds.external.logs.trainer_entries import split_entry
from tracker.kinds.external.values import as_step

FORMAT = "trainer"

_SETTINGS = ("max_steps", "num_train_epochs", "train_batch_size", "logging_steps", "eval_steps")
_RESULTS = ("best_metric", "best_global_step")


def fits(document: Row) -> bool:
    return "log_history" in document


def training_folder(path: Path) -> Path:
    """The folder of the training that wrote a state, which is above that of its checkpoint."""
    in_checkpoint = re.fullmatch(r"(tmp-)?checkpoint-\w+|last-checkpoint", path.parent.name)
    return path.parent.parent if in_checkpoint else path.parent


def continues(later: Row, earlier: Row) -> bool:
    """Whether one state has all the entries of another, as a later checkpoint does."""
    entries = earlier["log_history"]
    return isinstance(entries, list) and later["log_history"][: len(entries)] == entries


def read(path: Path, state: Row) -> Log:
    entries = state["log_history"]
    if not entries:
        raise InputError(f"{path}: its log_history is empty, so the training had logged nothing")
    log = Log(FORMAT, training_folder(path), [digest(entries[0])], progress=len(entries))
    if (stem := re.sub(r"(?i)[._-]?trainer_state|\.json.*", "", path.name).strip("._-")) != "":
        log.place = path.with_name(stem)  # states that were renamed to share a folder
    _add_entries(log, entries)
    if not log.series and not log.results:
        raise InputError(f"{path}: no entry of its log_history has a step and a number")
    log.results |= {key: state[key] for key in _RESULTS if state.get(key) is not None}
    log.params = _arguments(log, path) if not stem else {}
    log.params |= {key: state[key] for key in _SETTINGS if state.get(key) is not None}
    log.params |= state.get("trial_params") or {}
    log.recorded_as = ((state.get("stateful_callbacks") or {}).get("tracker") or {}).get("run_id")
    log.seconds = log.results.get("train_runtime")
    log.started = path.stat().st_mtime - (log.seconds or 0)
    done, planned = (_step(state.get(key) or 0) for key in ("global_step", "max_steps"))
    if not log.ended and done < planned:
        log.incomplete = f"the log ends at step {done:,} of {planned:,}"
    return log


def _add_entries(log: Log, entries: list[Any]) -> None:
    skipped: dict[str, None] = {}
    without_step, end = 0, None
    for entry in entries:
        if (step := entry.get("step")) is None:
            without_step += 1
            continue
        step = step if type(step) is int and abs(step) < 2**63 else _step(step)
        points, totals, others = split_entry(entry)
        for name, value in points.items():
            if step == end:
                log.add_after_training(name, value)
            else:
                log.add_point(name, step, value)
        if totals:
            log.results, log.ended, end = log.results | totals, True, step
        if others:
            skipped |= dict.fromkeys(others)
    log.leave_out("values that are not numbers", skipped)
    if without_step:
        log.remarks.append(f"log_history has {count(without_step, 'item')} without a step")


def _step(given: Any) -> int:
    try:
        return as_step(typed(given))
    except InputError:
        raise InputError(f"the step {given!r:.60} is not a whole number") from None


def _arguments(log: Log, path: Path) -> Row:
    """The training's arguments, from beside the state or from the training's folder."""
    for file in (folder / "training_args.bin" for folder in (path.parent, log.place)):
        if file.is_file():
            with suppress(Exception):
                return training_args.read(file)
            log.remarks.append(f"{file} cannot be read, so its settings are not imported")
    return {}
