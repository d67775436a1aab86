"""The plan of a launch, and its list of jobs.

The jobs are kept in a temporary file, so that a launch's memory does not grow with their number.
"""

import json
import pickle
import sqlite3
import weakref
from array import array
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tracker.core.jobs import Found, Job
from tracker.errors import TrackerError

PENDING = -1  # in a dry run, the key of a run that the launch would add to its experiment


class Cost(NamedTuple):
    """A rough estimate of what computing some jobs will take."""

    seconds: float  # of all jobs, on one core
    longest: float  # the seconds of one job
    memory: int  # the bytes of the largest job
    disk: int  # the bytes that all will add to the database


class JobList:
    """The jobs of a launch in their order, without duplicate identities.

    `keys[job.place]` is the key of the job's stored run, or 0 while it has none.
    """

    def __init__(self, jobs: Iterable[Job] = ()) -> None:
        # With no name, SQLite keeps 2 MB in memory and the rest in a file that it deletes itself.
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        columns = "place INTEGER PRIMARY KEY, id UNIQUE, grp, seconds, memory, disk, tags, job"
        self._db.execute(f"CREATE TABLE job ({columns})")
        self._groups: dict[str | None, int] = {}
        self.keys = array("q")
        self.replaced_tags: Counter[str] = Counter()
        for job in jobs:
            self.add(job)

    def add(self, job: Job) -> None:
        """Append a job. If it is there already, only merge the tags, of which the new ones win."""
        group = self._groups.setdefault(job.group, len(self._groups))
        insert = "INSERT OR IGNORE INTO job VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        cost, whole = (job.seconds, float(job.memory), float(job.disk)), pickle.dumps(job[:-2])
        row = len(self), job.identity, group, *cost, json.dumps(job.tags), whole
        try:
            if self._db.execute(insert, row).rowcount:
                self.keys.append(0)
            elif job.tags:
                self._merge_tags(job)
        except sqlite3.OperationalError as error:
            raise TrackerError(
                f"the list of runs cannot be kept in a temporary file ({error}). Set TMPDIR to a "
                "folder with free space"
            ) from None

    def _merge_tags(self, job: Job) -> None:
        (text,) = self._db.execute("SELECT tags FROM job WHERE id = ?", [job.identity]).fetchone()
        old = json.loads(text)
        self.replaced_tags.update(key for key, new in job.tags.items() if old.get(key, new) != new)
        merged = json.dumps({**old, **job.tags})
        self._db.execute("UPDATE job SET tags = ? WHERE id = ?", (merged, job.identity))

    def mark(self, found: Found) -> None:
        """Record the key of each job's stored run."""
        for job, key in found:
            self.keys[job.place] = key

    def as_if_launched(self, members: Container[int]) -> "JobList":
        """A copy in which each job that can succeed has a key: a member's, or else `PENDING`."""
        launched = copy(self)
        launched.keys = array("q", (key if key in members else PENDING for key in self.keys))
        for job in self.missing():
            if job.error:
                launched.keys[job.place] = 0
        return launched

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Job]:
        yield from map(_job, self._db.execute("SELECT place, tags, job FROM job ORDER BY place"))

    def missing(self) -> Iterator[Job]:
        """The jobs with no stored run. Those of one group come together."""
        query = "SELECT place, tags, job FROM job WHERE grp = ? ORDER BY place"
        for group in self._groups.values():
            yield from (_job(r) for r in self._db.execute(query, [group]) if not self.keys[r[0]])

    def cost(self) -> Cost:
        """Estimate the cost of the missing jobs."""
        total, longest, largest, stored = 0.0, 0.0, 0.0, 0.0
        query = "SELECT place, seconds, memory, disk FROM job"
        for place, seconds, memory, disk in self._db.execute(query):
            if not self.keys[place]:
                total, longest = total + seconds, max(longest, seconds)
                largest, stored = max(largest, memory), stored + disk
        return Cost(total, longest, int(largest), int(stored))

    @property
    def n_missing(self) -> int:
        return self.keys.count(0)


def _job(row: tuple[int, str, bytes]) -> Job:
    place, tags, job = row
    return Job._make((*pickle.loads(job), json.loads(tags), place))


@dataclass
class Plan:
    """All that a launch is to do: its jobs, all of one kind, and the inputs that they name."""

    experiment: str
    kind: str
    spec_file: Path | None  # the user's own, for provenance; None for a dict or a bundled example
    inputs: dict[str, Any]
    jobs: JobList = field(default_factory=JobList)
    takes_every_core: bool = False  # whether a single job uses all cores
    swept: frozenset[str] = frozenset()  # the top-level keys that have several values
    notes: Callable[[Iterable[Job]], Iterable[str]] = lambda missing: ()  # as the resolver's
