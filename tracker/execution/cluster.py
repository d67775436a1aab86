"""Computing jobs on a Dask cluster. Workers need this package, and no database or file."""

import json
import time
import uuid
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from threading import local
from typing import Any

from tracker.core import provenance, registry
from tracker.core.catalog import KINDS, kind_of
from tracker.core.jobs import Computed, Job, attempt
from tracker.core.kind import Kind
from tracker.core.messages import quiet, say
from tracker.core.plan import Plan
from tracker.core.secrets import masked
from tracker.errors import RESUME, InputError, TrackerError
from tracker.execution import workers
from tracker.version import __version__

_SECONDS_TO_CONNECT = 10
_SECONDS_BETWEEN_WARNINGS = 60

_thread = local()  # a worker thread's own computer, with the work that it keeps between jobs


def compute(plan: Plan, address: str) -> Generator[workers.Done, None, None]:
    """Compute the plan's missing jobs on the cluster at `address`, yielding them as they finish."""
    import distributed  # noqa: F401  (importing it sets its logger's level)

    with quiet("distributed"):
        yield from _compute(plan, address)


def _compute(plan: Plan, address: str) -> Generator[workers.Done, None, None]:
    import distributed

    for job in plan.jobs.missing():
        if job.local_only_reason:
            raise InputError(f"{job.name}: {job.local_only_reason}, or leave out --scheduler")
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        cause = masked(str(error).partition("\n")[0])
        raise TrackerError(f"the scheduler {masked(address)} cannot be reached ({cause})") from None

    launch, wanted = uuid.uuid4().hex, (__version__, KINDS[plan.kind].result_version)
    additions = registry.additions()
    try:
        # A task and not `scatter`: the scheduler can hand it out again when its holder dies.
        shared = client.submit(_unwrap, _Opaque(plan.inputs), key=f"inputs-{launch}")
        slots = _Slots(client)

        def submit(chunk: list[Job]) -> Any:
            return client.submit(
                _work, _Opaque(chunk), shared, launch, wanted, additions, pure=False
            )

        yield from workers.in_flight(plan.jobs.missing(), submit, slots.most, slots.wait)
    except distributed.KilledWorker:
        raise TrackerError(
            f"a run kept killing its workers, most likely for want of memory. {RESUME}"
        ) from None
    except TrackerError:
        raise
    except Exception as error:
        cause = masked(str(error).partition("\n")[0]) or type(error).__name__
        raise TrackerError(
            f"the cluster failed ({cause}). Check the scheduler, and that each worker has this "
            f"package. {RESUME}"
        ) from None
    finally:
        with suppress(Exception):
            client.close(timeout=2)


class _Opaque:
    """Keeps Dask from searching a value for tasks, and from rebuilding its tuples."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Slots:
    """The cluster's size, which may change as a batch system starts and ends workers."""

    def __init__(self, client: Any) -> None:
        self._client, self._threads, self._asked = client, 0, -1e9

    def most(self) -> int:
        if time.monotonic() - self._asked > 2:
            self._threads, self._asked = sum(self._client.nthreads().values()), time.monotonic()
        return 3 * max(self._threads, 1)

    def wait(self, futures: list[Any], return_when: str) -> Any:
        import distributed

        seconds = 5
        while True:
            try:
                with self._client.as_current():
                    return distributed.wait(futures, seconds, return_when)
            except TimeoutError:
                if not self._client.nthreads():
                    say("The cluster has no workers. Waiting for some; Ctrl-C stops.")
                seconds = _SECONDS_BETWEEN_WARNINGS


def _unwrap(inputs: _Opaque) -> _Opaque:
    return inputs


def _kind_here(jobs: list[Job]) -> Kind:
    """The jobs' kind on a worker, which must have the plug-ins that the launch has."""
    kind = kind_of(jobs[0].kind)
    for job in jobs:
        if reason := kind.unavailable_reason(json.loads(job.spec)):
            raise TrackerError(f"a worker cannot compute {job.name}: {reason}. {RESUME}")
    return kind


def _work(
    chunk: _Opaque,
    inputs: _Opaque,
    launch: str,
    wanted: tuple[str, int],
    additions: registry.Additions,
) -> list[Computed]:
    registry.adopt(additions)
    kind = _kind_here(chunk.value)
    if getattr(_thread, "launch", None) != launch:
        if (found := (__version__, kind.result_version)) != tuple(wanted):
            raise TrackerError(
                f"a worker has tracker {found[0]} (results {found[1]}), and this machine "
                f"{wanted[0]} (results {wanted[1]}). Install the same on both"
            )
        _thread.computer, _thread.launch = kind.computer(inputs.value), launch
    results = (attempt(_thread.computer, job) for job in chunk.value)
    return [replace(each, machine=provenance.this_machine() | each.machine) for each in results]
