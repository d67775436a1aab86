"""What passes between planning, computing and storing, for any kind of run.

A `Job` is a run that is wanted. Computing it gives a `Computed`, and storing that gives a `Record`.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from tracker import settings
from tracker.core.messages import show_traceback
from tracker.core.progress import Advance, lines
from tracker.core.rows import Row
from tracker.core.status import Status
from tracker.core.text import digest, scrub, stored_json, to_json
from tracker.errors import StorageError, TrackerError, unexpected

if TYPE_CHECKING:
    from tracker.engine.numerics import Floats
    from tracker.engine.verdict import Verdict

_NONE: Mapping[str, Any] = {}

Inputs = Mapping[str, Any]  # parsed files, by the hash under which resolved specs name them


class Job(NamedTuple):
    """A run to compute or reuse. Its `identity` is the hash of its `spec` and result version."""

    identity: str
    kind: str
    spec: str  # as JSON
    result_version: int
    name: str
    seconds: float = 0.0  # these three are rough, for estimates and for sharing out the work
    memory: int = 0
    disk: int = 0
    hints: Mapping[str, Any] = _NONE  # how its kind is to compute it here; they change no result
    group: str | None = None  # jobs of one group are computed in a row, as when they share a model
    action: str = "compute"  # what a dry run says will be done
    error: str | None = None  # why it is known to fail; the launch's other runs go on
    local_only_reason: str | None = None  # why it cannot go to a cluster
    tags: Mapping[str, str] = _NONE
    place: int = 0  # its position in the plan


STORED_FIELDS = ("identity", "kind", "spec", "result_version", "name")  # the columns of `run` too
Found = list[tuple[Job, int]]  # each with the key of its stored run


def identity_of(resolved: Row, version: int) -> str:
    return digest([version, resolved])


def make_job(resolved: Row, version: int, name: str, **rest: Any) -> Job:
    """The job for a resolved spec, which holds its `kind` and all that decides the result.

    Leave a new key out while it has its default, or every stored identity would change.
    """
    return Job(
        identity_of(resolved, version), resolved["kind"], to_json(resolved), version, name, **rest
    )


def with_keys(job: Job, keys: Row) -> Job:
    """The job with more keys in its resolved spec, and so with another identity."""
    spec = stored_json(job.spec) | keys
    return job._replace(spec=to_json(spec), identity=identity_of(spec, job.result_version))


@dataclass(frozen=True)
class Computed:
    """The result of a job: its rows by table, without the run's key and with JSON as text.

    `arrays` has the tables that hold numbers alone, which are much quicker to store in that form.
    `machine` has the columns of `provenance` that the launching process cannot know: a cluster
    worker's host and versions, or the device that a model ran on.

    `child_runs` are other runs that were made on the way, such as a questionnaire after each round,
    by their position. `spec_adds` has keys that only the computation can know and that belong to
    the run's identity, such as a hash of samples that another machine would not draw again.
    """

    audit_ok: bool | None = None
    rows: dict[str, list[Row]] = field(default_factory=dict)
    arrays: dict[str, Floats] = field(default_factory=dict)
    error: str | None = None
    machine: Row = field(default_factory=dict)
    child_runs: dict[int, tuple[Job, Computed]] = field(default_factory=dict)
    spec_adds: Row = field(default_factory=dict)
    seconds: float | None = None  # the time that it took, which `attempt` fills in
    run_id: str | None = None  # likewise: the id under which it was shown while it ran

    @property
    def status(self) -> Status:
        return Status.FINISHED if self.error is None else Status.FAILED


@dataclass(frozen=True)
class Record:
    """A whole run, as it is written to a database and read back. `run` is its row of that table."""

    run: Row
    rows: dict[str, list[Row]]
    arrays: dict[str, Floats]

    @classmethod
    def of(
        cls, job: Job, result: Computed, run_id: str, created_at: datetime, provenance_id: str
    ) -> Record:
        """Make the record of a new run from its job and its result."""
        run = {
            "run_id": run_id,
            **{key: getattr(job, key) for key in STORED_FIELDS},
            "status": result.status.value,
            "error": result.error,
            **dict.fromkeys(("void", "conflict", "alias"), False),
            "audit_ok": result.audit_ok,
            "created_at": created_at,
            "started_at": None,
            "seconds": result.seconds,
            "provenance_id": provenance_id,
        }
        return cls(run, result.rows, result.arrays)

    @property
    def finished(self) -> bool:
        """Whether the run came to its end, and so has results."""
        return self.run["status"] == Status.FINISHED

    @property
    def in_progress(self) -> bool:
        """Whether the run is running or has died, and so may still change."""
        return Status(self.run["status"]).in_progress

    @property
    def spec(self) -> Row:
        return stored_json(self.run["spec"])

    def job(self, **hints: Any) -> Job:
        """The job that would compute this run again."""
        return Job(**{key: self.run[key] for key in STORED_FIELDS}, hints=hints)


class Context:
    """What a job can use while it is computed: progress, and a place for unfinished work.

    In a launch, what is saved goes to the job's journal. This base class saves nothing, and serves
    clusters and verifying.
    """

    def __init__(self, job: Job) -> None:
        self.job = job

    def begin(self) -> None:
        """Called by `attempt` before the job is computed."""

    def end(self, failed: bool) -> str | None:
        """Called by `attempt` afterwards. Returns the id that the run must have, if any."""
        return None

    @contextmanager
    def progress(self, total: int, unit: str = "") -> Iterator[Advance]:
        """Show progress within the job. It yields a function to call with each amount done."""
        yield lines(self.job.name, total, unit)

    def load(self) -> dict[str, Any]:
        """What earlier tries of this job saved before they were stopped."""
        return {}

    def save(self, parts: Mapping[str, Any]) -> None:
        """Keep finished parts, as JSON, until the run is stored. A key keeps its first value."""

    def log(self, step: int, values: Mapping[str, float]) -> None:
        """Add a point to each named series, such as a round's loss, to be seen while it runs."""

    def discard(self) -> None:
        """Forget what was saved."""


Computer = Callable[[Job, Context], Computed]


def attempt(computer: Computer, job: Job, context: Context | None = None) -> Computed:
    """Compute a job. A failure is a result too, to be stored with its error."""
    if job.error:
        return Computed(error=scrub(job.error))
    context, result = context or Context(job), None
    try:
        context.begin()
        result = _attempt(computer, job, context)
    finally:
        run_id = context.end(failed=bool(result and result.error))
    return replace(result, run_id=run_id) if run_id else result


def _attempt(computer: Computer, job: Job, context: Context) -> Computed:
    try:
        start = time.perf_counter()
        computed = computer(job, context)
        if computed.audit_ok is None and computed.error is None:
            raise TrackerError(f"the kind {job.kind} gave neither audit_ok nor an error")
        return replace(computed, seconds=time.perf_counter() - start)
    except StorageError:
        raise
    except Exception as error:
        if _interrupted(error):
            raise KeyboardInterrupt from None
        if settings.debugging():
            show_traceback(error)
        return Computed(error=scrub(_in_words(error)))


def _in_words(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory: use smaller runs or fewer workers, or a larger machine"
    return str(error) if isinstance(error, TrackerError) else unexpected(error)


def _interrupted(error: BaseException | None) -> bool:
    """Ctrl-C inside compiled code comes out of Numba wrapped in a SystemError."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


def verdict_rows(verdicts: Iterable[Verdict]) -> list[Row]:
    """An audit's verdicts as rows of the table `verdict`."""
    return [
        {"form": form, "clause": clause, "ok": ok, "evidence": to_json(evidence)}
        for form, clause, ok, evidence in verdicts
    ]
