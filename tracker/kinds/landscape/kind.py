"""The kind of run that forecasts retraining on a landscape of rewards."""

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
from tracker.kinds import LANDSCAPE
from tracker.kinds.landscape.check.checker import LandscapeChecker
from tracker.kinds.landscape.compute.computer import LandscapeComputer
from tracker.kinds.landscape.outdated import outdated_runs
from tracker.kinds.landscape.spec.resolved import ResolvedLandscape
from tracker.kinds.landscape.spec.resolver import LandscapeResolver
from tracker.kinds.landscape.spec.rules import unavailable_rule
from tracker.kinds.landscape.spec.types import LANDSCAPE_TYPES
from tracker.kinds.landscape.store.datasets import TableStore, table_ids
from tracker.kinds.landscape.store.schema import PARTS, landscape_run
from tracker.kinds.landscape.summary.headlines import LandscapeHeadlines
from tracker.kinds.landscape.summary.one_run import summarize


class LandscapeKind(Kind):
    manifest = LANDSCAPE
    name, result_version = manifest.name, manifest.result_version
    spec_type = ResolvedLandscape
    tables = PARTS
    inputs = TableStore(table_ids)
    checker = LandscapeChecker()
    headlines = LandscapeHeadlines

    def resolver(self, folder: Path, address: Address) -> Resolver:
        return LandscapeResolver(folder, address)

    def computer(self, inputs: Inputs) -> Computer:
        return LandscapeComputer(inputs)

    def unavailable_reason(self, spec: Row) -> str | None:
        return LANDSCAPE_TYPES.unavailable_reason(spec["landscape"]) or unavailable_rule(spec)

    def outdated_runs(self, connection: sa.Connection, plan: Plan) -> Iterable[int]:
        return outdated_runs(connection, plan, landscape_run.c.file_name, "landscape")

    def summarize(self, connection: sa.Connection, record: Record) -> Summary:
        return summarize(record)


KIND = LandscapeKind()
