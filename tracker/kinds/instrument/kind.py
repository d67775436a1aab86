"""The kind of run that gives a questionnaire to a model."""

from collections.abc import Iterable
from pathlib import Path

import sqlalchemy as sa

from tracker.core.address import Address
from tracker.core.jobs import Computer, Inputs, Record
from tracker.core.kind import Kind
from tracker.core.plan import Plan
from tracker.core.resolver import Resolver
from tracker.core.rows import Row
from tracker.core.summary import Summary
from tracker.kinds import INSTRUMENT
from tracker.kinds.instrument.check.checker import InstrumentChecker
from tracker.kinds.instrument.compute.computer import InstrumentComputer
from tracker.kinds.instrument.readers.base import READERS
from tracker.kinds.instrument.schema import PARTS
from tracker.kinds.instrument.spec.changed_inputs import outdated_runs
from tracker.kinds.instrument.spec.resolved import ResolvedInstrument
from tracker.kinds.instrument.spec.resolver import InstrumentResolver
from tracker.kinds.instrument.store.instruments import InstrumentStore
from tracker.kinds.instrument.summary import InstrumentHeadlines, summarize


class InstrumentKind(Kind):
    manifest = INSTRUMENT
    name, result_version = manifest.name, manifest.result_version
    in_workers = False  # a model takes every core, and its readings are saved as they arrive
    spec_type = ResolvedInstrument
    tables = PARTS
    inputs = InstrumentStore()
    checker = InstrumentChecker()
    headlines = InstrumentHeadlines

    def resolver(self, folder: Path, address: Address) -> Resolver:
        return InstrumentResolver(folder, address)

    def computer(self, inputs: Inputs) -> Computer:
        return InstrumentComputer(inputs)

    def unavailable_reason(self, spec: Row) -> str | None:
        return READERS.unavailable_reason(spec["reader"])

    def outdated_runs(self, connection: sa.Connection, plan: Plan) -> Iterable[int]:
        return outdated_runs(connection, plan)

    def summarize(self, connection: sa.Connection, record: Record) -> Summary:
        return summarize(connection, record)


KIND = InstrumentKind()
