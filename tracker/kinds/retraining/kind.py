"""The kind of run that retrains a model on its own curated samples."""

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
from tracker.kinds import RETRAINING
from tracker.kinds.landscape.store.datasets import TableStore
from tracker.kinds.retraining.check.checker import RetrainingChecker
from tracker.kinds.retraining.compute.computer import RetrainingComputer
from tracker.kinds.retraining.spec.changed_inputs import outdated_runs
from tracker.kinds.retraining.spec.resolved import ResolvedRetraining, stored_tables
from tracker.kinds.retraining.spec.resolver import RetrainingResolver
from tracker.kinds.retraining.store.schema import PARTS
from tracker.kinds.retraining.summary.headlines import RetrainingHeadlines
from tracker.kinds.retraining.summary.one_run import summarize


class RetrainingKind(Kind):
    manifest = RETRAINING
    name, result_version = manifest.name, manifest.result_version
    spec_type = ResolvedRetraining
    tables = PARTS
    inputs = TableStore(stored_tables)
    checker = RetrainingChecker()
    headlines = RetrainingHeadlines

    def resolver(self, folder: Path, address: Address) -> Resolver:
        return RetrainingResolver(folder, address)

    def computer(self, inputs: Inputs) -> Computer:
        return RetrainingComputer(inputs)

    def unavailable_reason(self, spec: Row) -> str | None:
        return ResolvedRetraining.model_validate(spec).unavailable_reason()

    def outdated_runs(self, connection: sa.Connection, plan: Plan) -> Iterable[int]:
        return outdated_runs(connection, plan)

    def summarize(self, connection: sa.Connection, record: Record) -> Summary:
        return summarize(connection, record)


KIND = RetrainingKind()
