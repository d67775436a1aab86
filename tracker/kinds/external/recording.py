"""The object through which a user's code records one run."""

import base64
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from tracker import settings
from tracker.core import labels, provenance
from tracker.core.address import Address
from tracker.core.arguments import LaunchOptions
from tracker.core.messages import warn
from tracker.core.secrets import masked
from tracker.core.text import cell, storable
from tracker.errors import InputError, TrackerError
from tracker.kinds import EXTERNAL
from tracker.kinds.external import exits, ranks
from tracker.kinds.external.resuming import Resume
from tracker.kinds.external.session import Session, Unrecorded, warn_not_stored
from tracker.kinds.external.store import CHECK, CHILD, FILE, RESULT
from tracker.kinds.external.values import (
    as_points,
    as_step,
    as_table,
    as_verdict,
    check_name,
    flattened,
    named_values,
    step_and_values,
    without_secrets,
)
from tracker.mirror import follower
from tracker.store.journal.content import Head
from tracker.store.journal.writer import Journal


class Recording:
    """A run that your own code is computing. `Tracker.record` starts one.

    Use it in a `with` block, or call `finish` when you are done. What you log is saved at once,
    with any secrets masked, and is in the history within a second or two.
    """

    def __init__(
        self,
        address: Address,
        experiment: str,
        params: Any,
        name: str | None,
        options: LaunchOptions,
        script: Path | None,
        *,
        earlier: Resume | None = None,
        all_ranks: bool = False,
    ) -> None:
        experiment = masked(labels.check_experiment(experiment))
        params = as_table({} if params is None else params, "the parameters", described=True)
        described = " ".join(f"{key}={cell(value)}" for key, value in flattened(params).items())
        if name is None:
            name = described[: labels.LONGEST_RUN_NAME] or experiment
        else:
            name = masked(storable(check_name(name, "a run"), "the name"))
        details = {
            "params": params,
            "tags": masked(options.tags),
            "note": masked(options.note),
            "mlflow": options.mlflow,
            "follower": follower.wanted(options.mlflow),
            "provenance": provenance.row(provenance.of_launch(script), {}),
        }
        head = Head.start(uuid.uuid4().hex, EXTERNAL.name, name, experiment, details)
        self._most_points = settings.POINTS.value
        self._names: dict[str, str] = {}  # the stored name of each series
        self._warned: set[str] = set()
        self.is_recorded = all_ranks or ranks.is_main()  # False where another process records
        self._pid = os.getpid()
        self._session = Session(address, head, earlier) if self.is_recorded else Unrecorded(head)
        content = self._session.journal.content
        self._points = sum(map(len, content.series.values()))
        self._next_step = max((max(each) + 1 for each in content.series.values()), default=0)
        self._file_sizes = {
            key.removeprefix(FILE): len(text) * 3 // 4
            for key, text in content.parts.items()
            if key.startswith(FILE)
        }

    @property
    def id(self) -> str:
        """The run's id."""
        return self._session.run_id

    @property
    def run_id(self) -> str:
        """The run's id, under the name that the views give it."""
        return self.id

    def __repr__(self) -> str:
        return f"<Recording {self.id[:8]} in {self._session.journal.head.experiment!r}>"

    def log(self, /, *given: Any, step: int | None = None, **values: float | None) -> None:
        """Add a point to each named series: `log(3, loss=0.5)` or `log({"loss": 0.6}, step=3)`.

        Without a step, it takes the one after the highest so far. A nested dict gives dotted names,
        and None gives no point. If a series has a point at this step, the new value replaces it.
        After `log({...}, commit=False)`, the next call adds to the same step.
        """
        if not self.is_recorded:
            return
        commit = values.pop("commit") if given and type(values.get("commit")) is bool else True
        at, named = step_and_values(given, step, values)
        at = at if at is None or (type(at) is int and abs(at) < 2**63) else as_step(at)
        points = as_points(named)
        with self._lock():
            journal = self._open_journal()
            at, series = self._next_step if at is None else at, journal.content.series
            numbers = {}
            for key, value in points.items():
                if (name := self._names.get(key)) is None:
                    name = self._names[key] = masked(check_name(key, "a series"))
                if value is None:
                    self._warn(f"none {name}", f"{name} is None at step {at}. None gives no point.")
                else:
                    numbers[name] = value
            new = len(numbers)
            for name, value in numbers.items():
                if name in series and at in series[name]:
                    new -= 1
                    if repr(series[name][at]) != repr(value):
                        again = f"{name} was logged again at step {at}."
                        self._warn(name, f"{again} Each step keeps its last value.")
            if self._points + new > self._most_points:
                settings.POINTS.check(self._points + new, "the run's series")
            journal.add_points(at, numbers)
            self._points, self._next_step = self._points + new, max(self._next_step, at + commit)

    def result(self, /, *dicts: Mapping[str, Any], **values: Any) -> None:
        """Set results that sum up the run: numbers, booleans, texts or lists.

        Setting a result again replaces it. A nested dict gives dotted names.
        """
        if not (given := named_values(dicts, values, "result")):
            raise InputError("result needs a value, as in result(accuracy=0.9)")
        with self._locked() as journal:
            results = flattened(as_table(given, "the results"))
            journal.add_parts({RESULT + name: value for name, value in results.items()})

    def check(self, name: str, /, ok: bool, **evidence: Any) -> bool:
        """Record a clause of the run's audit, with the numbers that decided it. Returns `ok`.

        The audit passes if every check does. A check that has failed stays failed.
        """
        name = masked(check_name(name, "a check"))
        verdict = as_verdict(name, ok)
        with self._locked() as journal:
            numbers = as_table(evidence, "the evidence")
            if journal.content.parts.get(CHECK + name, [True])[0]:
                journal.add_parts({CHECK + name: [verdict, numbers]})
            elif verdict:
                self._warn(f"check {name}", f"The check {name!r} failed earlier, and stays failed.")
        return verdict

    def attach(self, path: str | PathLike[str], name: str | None = None) -> None:
        """Store a copy of a small file, as it is now, under its own name or under `name`.

        The secrets in a text file are masked. A binary file is stored as it is.
        """
        if not isinstance(path, str | PathLike):
            raise InputError(f"attach takes the path of a file, not {path!r:.60}. Save it first")
        if not self.is_recorded:  # only the main process may have the file
            return
        file = Path(path).expanduser()
        if not os.path.isfile(file):
            raise InputError(
                f"{file}: {'that is not a file' if os.path.exists(file) else 'no such file'}"
            )
        name = masked(labels.check_file_name(file.name if name is None else name))
        with self._locked() as journal:
            others = sum(size for key, size in self._file_sizes.items() if key != name)
            settings.ATTACHED_BYTES.check(others + file.stat().st_size, f"with {file}")
            try:
                content = file.read_bytes()
            except OSError as error:
                raise InputError(f"{file}: cannot be read: {error.strerror}") from None
            if (copy := without_secrets(file.name, content)) != content:
                self._warn(f"secret {name}", f"The attached copy of {file} has its secrets masked.")
            text = base64.b64encode(copy).decode()
            if journal.content.parts.get(FILE + name, text) != text:
                self._warn(f"file {name}", f"{file} replaces the file that was attached as {name}.")
            journal.add_parts({FILE + name: text})
            self._file_sizes[name] = len(copy)

    def add_child(self, run_id: str) -> None:
        """Make the stored run with this whole id a part of this one, which a void takes along."""
        with self._locked() as journal:
            journal.add_parts({CHILD + check_name(run_id, "a run"): True})

    def finish(self, error: str | None = None) -> None:
        """Store the run, as failed if an `error` says why. Leaving a `with` block does this too."""
        self._end(None if error is None else str(error) or "it failed")

    def __enter__(self) -> "Recording":
        with self._locked():
            return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self._end(None)
            return
        cause: str | None = exits.cause(error)
        if isinstance(error, SystemExit):
            stopped = self._session.stopped_by or exits.raised_by_handler(error)
            cause = stopped or (cause if error.code else None)
        try:
            self._end(cause)
        except TrackerError as failure:  # the user's own exception matters more
            warn_not_stored(failure)

    def _end(self, error: str | None) -> None:
        if os.getpid() == self._pid:
            self._session.close(error)
            self._session.store()

    @contextmanager
    def _locked(self) -> Iterator[Journal]:
        """Lock the journal for one call, and yield it. A recording that has ended refuses."""
        with self._lock():
            yield self._open_journal()

    def _lock(self) -> AbstractContextManager[Any]:
        if os.getpid() != self._pid:
            raise InputError("only the process that started a recording can log to it")
        return self._session.journal.lock

    def _open_journal(self) -> Journal:
        if self._session.ended.is_set():
            raise InputError(
                f"run {self.id[:8]} is stored, and cannot be changed. Record a new run"
            )
        return self._session.journal

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn(message)
