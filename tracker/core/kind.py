"""The interface that each kind of run implements.

Planning, execution, storage, the mirror, merging and verifying use only this. A new kind needs a
name, a `resolver` and a `computer`. Every other member has a default that works with the shared
tables, such as `verdict`, `run_result` and `run_metric`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

import sqlalchemy as sa

from tracker.core.address import Address
from tracker.core.checker import Checker
from tracker.core.headlines import Headlines
from tracker.core.inputs import InputStore
from tracker.core.jobs import Computer, Inputs, Record
from tracker.core.manifest import Manifest
from tracker.core.plan import Plan
from tracker.core.resolved import ResolvedSpec
from tracker.core.resolver import Resolver
from tracker.core.rows import Row
from tracker.core.summary import Summary
from tracker.errors import InputError


class Kind(ABC):
    """One kind of run: how it is planned, computed, stored, shown and checked."""

    name: str
    result_version = 1  # raised when a correction changes results, so that old runs are not reused
    # True: its jobs are shared out among worker processes. False: they are computed one by one in
    # the launching process, with a `Context` that keeps unfinished work.
    in_workers = True

    spec_type: type[ResolvedSpec] = ResolvedSpec
    tables: Sequence[sa.Table] = ()  # declared with `part_of_run`, and made by a migration
    inputs = InputStore()
    checker = Checker()
    headlines: type[Headlines] = Headlines

    @property
    def manifest(self) -> Manifest:
        """The comparisons, commands and options that the kind adds. By default there are none."""
        return Manifest(self.name, self.result_version, implied_by=[self.name])

    @abstractmethod
    def resolver(self, folder: Path, address: Address) -> Resolver:
        """Make the resolver that turns the points of one spec into jobs."""

    @abstractmethod
    def computer(self, inputs: Inputs) -> Computer:
        """Make the function that computes jobs.

        It may cache work between jobs. It gets no database.
        """

    def unavailable_reason(self, spec: Row) -> str | None:
        """Why a stored spec cannot be computed here, as when a plug-in is not installed."""
        return None

    def outdated_runs(self, connection: sa.Connection, plan: Plan) -> Iterable[int]:
        """The keys of the runs in the plan's experiment whose input has changed since.

        They were computed from an input with the same name as one of this plan's, and with other
        content. It is called once the plan's runs are stored, and those take their place. A dry run
        calls it too, with the key `PENDING` for each job whose run is not in the experiment yet.
        """
        return ()

    def summarize(self, connection: sa.Connection, record: Record) -> Summary | None:
        """Describe a finished run for `show`, `diff` and MLflow.

        The record has its curves only when they are wanted. With None, the run is described by its
        rows in the shared tables.
        """
        return None


class Uncomputable(Kind):
    """A kind whose runs are stored, shown and merged, and cannot be computed here."""

    reason: str

    def resolver(self, folder: Path, address: Address) -> Resolver:
        raise InputError(f"a run of the kind {self.name} cannot be launched: {self.reason}")

    def computer(self, inputs: Inputs) -> Computer:
        raise InputError(f"a run of the kind {self.name} cannot be computed: {self.reason}")

    def unavailable_reason(self, spec: Row) -> str | None:
        return self.reason


class MissingPlugin(Uncomputable):
    """A placeholder for the kind of a stored run whose plug-in is not installed."""

    def __init__(self, name: str) -> None:
        self.name, self.reason = name, f"the plug-in for kind = {name!r} is not installed"
