"""The object through which a user's code records one run."""

import atexit
import os
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tracker import settings
from tracker.core import labels, provenance
from tracker.core.choices import LaunchOptions
from tracker.core.messages import warn
from tracker.core.output import cell
from tracker.core.text import scrub, storable
from tracker.errors import InputError, TrackerError
from tracker.kinds.external import journal, recovery
from tracker.kinds.external.journal import Logged
from tracker.kinds.external.values import (
    as_number,
    as_step,
    as_table,
    check_name,
    flattened,
    named_values,
)
from tracker.mirror import sync
from tracker.store import urls
from tracker.store.migrate import open_database

_SECONDS_BETWEEN_SAVES, _SECONDS_BETWEEN_SIGNS_OF_LIFE = 1, 30


class Recording:
    """A run that your own code is computing. `Tracker.record` starts one.

    Use it in a `with` block, or call `finish` when you are done. What you log is saved every
    second, and the run appears in the history when it ends. `id` is the run's id.
    """

    def __init__(
        self,
        address: urls.Address,
        experiment: str,
        params: Any,
        name: str | None,
        options: LaunchOptions,
        script: Path | None,
    ) -> None:
        experiment = labels.check_experiment(experiment)
        params = as_table({} if params is None else params, "the parameters")
        described = " ".join(f"{key}={cell(value)}" for key, value in flattened(params).items())
        self.id = uuid.uuid4().hex
        self._head = {
            "run_id": self.id,
            "experiment": experiment,
            "name": (described[:200] or experiment)
            if name is None
            else storable(check_name(name, "a run"), "the name"),
            "params": params,
            "tags": options.tags,
            "note": options.note,
            "mlflow": options.mlflow,
            "started": datetime.now(UTC).isoformat(),
            "provenance": provenance.row(provenance.of_launch(script), {}),
            "process": recovery.this_process(),
        }
        self._all, self._unsaved = Logged(), Logged()
        self._points, self._most_points = 0, settings.POINTS.value
        self._warned: set[str] = set()
        self._pid, self._stored = os.getpid(), False
        self._lock, self._ending = threading.RLock(), threading.Event()
        self._db = open_database(address, write=True)
        self._db.write(lambda connection: journal.touch(connection, self._head))
        self._saver = threading.Thread(target=self._keep_saving, daemon=True)
        self._saver.start()
        atexit.register(self._at_exit)

    @property
    def run_id(self) -> str:
        """The run's id, under the name that the views give it."""
        return self.id

    def __repr__(self) -> str:
        return f"<Recording {self.id[:8]} in {self._head['experiment']!r}>"

    def log(self, /, step: int, *dicts: Mapping[str, float], **values: float) -> None:
        """Add a point to each named series: `log(3, loss=0.5)` or `log(3, {"val/loss": 0.6})`.

        If a series has a point at this step already, the new value replaces it.
        """
        step = step if type(step) is int and abs(step) < 2**63 else as_step(step)
        if not (given := named_values(dicts, values, "log") if dicts else values):
            raise InputError("log needs a value, as in log(3, loss=0.5)")
        numbers = {k: v if type(v) is float else as_number(k, v) for k, v in given.items()}
        with self._lock:
            self._check_open()
            series = self._all.series
            for name in numbers.keys() - series.keys():
                check_name(name, "a series")
            if self._points + len(numbers) > self._most_points:
                settings.POINTS.check(self._points + len(numbers), "the run's series")
            for name, value in numbers.items():
                if step not in (points := series.setdefault(name, {})):
                    self._points += 1
                elif repr(points[step]) != repr(value):
                    self._warn(
                        name,
                        f"{name} was logged again at step {step}. Each step keeps its last value.",
                    )
                points[step] = self._unsaved.series.setdefault(name, {})[step] = value

    def result(self, /, *dicts: Mapping[str, Any], **values: Any) -> None:
        """Set results that sum up the run: numbers, booleans, texts or lists.

        Setting a result again replaces it. A nested dict gives dotted names.
        """
        if not (given := named_values(dicts, values, "result")):
            raise InputError("result needs a value, as in result(accuracy=0.9)")
        with self._adding() as new:
            new.results = flattened(as_table(given, "the results"))

    def check(self, name: str, /, ok: bool, **evidence: Any) -> bool:
        """Record a clause of the run's audit, with the numbers that decided it. Returns `ok`.

        The audit passes if every check does. A check that has failed stays failed.
        """
        check_name(name, "a check")
        if not isinstance(verdict := ok.tolist() if hasattr(ok, "tolist") else ok, bool):
            raise InputError(f"the check {name!r} must be True or False, not {ok!r:.60}")
        with self._adding() as new:
            numbers = as_table(evidence, "the evidence")
            if self._all.checks.get(name, (True,))[0]:
                new.checks[name] = verdict, numbers
            elif verdict:
                self._warn(f"check {name}", f"The check {name!r} failed earlier, and stays failed.")
        return verdict

    def attach(self, path: str | PathLike[str], name: str | None = None) -> None:
        """Store a copy of a small file, as it is now, under its own name or under `name`."""
        if not isinstance(path, str | PathLike):
            raise InputError(f"attach takes the path of a file, not {path!r:.60}. Save it first")
        file = Path(path).expanduser()
        if not os.path.isfile(file):
            raise InputError(
                f"{file}: {'that is not a file' if os.path.exists(file) else 'no such file'}"
            )
        name = labels.check_file_name(file.name if name is None else name)
        with self._adding() as new:
            others = sum(len(each) for key, each in self._all.files.items() if key != name)
            settings.ATTACHED_BYTES.check(others + file.stat().st_size, f"with {file}")
            try:
                new.files[name] = file.read_bytes()
            except OSError as error:
                raise InputError(f"{file}: cannot be read: {error.strerror}") from None
            if self._all.files.get(name, new.files[name]) != new.files[name]:
                self._warn(f"file {name}", f"{file} replaces the file that was attached as {name}.")

    def finish(self) -> None:
        """Store the run. Leaving a `with` block does this too."""
        self._end(None)

    def __enter__(self) -> "Recording":
        self._check_open()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self._end(None)
            return
        self._fail(f"{type(error).__name__}: {error}".removesuffix(": "))

    def _at_exit(self) -> None:
        self._fail("its program ended without calling finish()", mirrored=False)

    def _fail(self, cause: str, mirrored: bool = True) -> None:
        try:
            self._end(scrub(cause)[:5000], mirrored)
        except TrackerError as error:  # the user's own exception matters more
            warn(f"The run was not stored ({error}). `tracker recover` stores what was saved.")

    def _end(self, error: str | None, mirrored: bool = True) -> None:
        if self._stored or os.getpid() != self._pid:
            return
        self._ending.set()
        self._saver.join()
        with self._lock, self._db as db:
            keys, self.id = db.write(lambda c: journal.store(c, self._head, self._all, error))
            self._stored, self._all, self._unsaved = True, Logged(), Logged()
            atexit.unregister(self._at_exit)
            if mirrored:
                sync.after_launch(db, self._head["experiment"], keys, self._head["mlflow"])

    def _check_open(self) -> None:
        if self._stored:
            raise InputError(
                f"run {self.id[:8]} is stored, and cannot be changed. Record a new run"
            )
        if os.getpid() != self._pid:
            raise InputError("only the process that started a recording can log to it")

    @contextmanager
    def _adding(self) -> Iterator[Logged]:
        """Yield a log to fill in, and add it to the run if the block succeeds."""
        with self._lock:
            self._check_open()
            yield (new := Logged())
            self._all.update(new)
            self._unsaved.update(new)

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn(message)

    def _keep_saving(self) -> None:
        """Append what is new to the journal until the run ends.

        This runs in a thread of its own.
        """
        saved = time.monotonic()
        while not self._ending.wait(_SECONDS_BETWEEN_SAVES):
            if self._unsaved or time.monotonic() - saved > _SECONDS_BETWEEN_SIGNS_OF_LIFE:
                self._save()
                saved = time.monotonic()

    def _save(self) -> None:
        with self._lock:
            part, self._unsaved = self._unsaved, Logged()

        def write(connection: sa.Connection) -> None:
            if not journal.touch(connection, self._head):  # it was recovered while this slept
                with self._lock:
                    part.update(self._all)
            if part:
                journal.append(connection, self._head, part.to_text())

        try:
            self._db.write(write)
        except TrackerError as error:
            with self._lock:
                part.update(self._unsaved)
                self._unsaved = part
            self._warn("", f"The run cannot be saved just now, and is kept in memory: {error}.")
