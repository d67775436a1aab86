"""The kind of run that forecasts retraining on a landscape of rewards."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import sqlalchemy as sa

from tracker.core.address import Address
from tracker.core.checker import Checker, Verifier
from tracker.core.jobs import Computer, Inputs, Record
from tracker.core.kind import Kind
from tracker.core.plan import Plan
from tracker.core.resolved import ResolvedSpec, flat_params
from tracker.core.resolver import Resolver
from tracker.core.rows import Row
from tracker.core.summary import Summary
from tracker.kinds import LANDSCAPE
from tracker.kinds.landscape.compute.results import written_spec
from tracker.kinds.landscape.store.datasets import TableStore
from tracker.kinds.landscape.store.schema import PARTS
from tracker.kinds.landscape.summary.headlines import LandscapeHeadlines


class ResolvedLandscape(ResolvedSpec):
    dependent_keys: ClassVar = {
        "landscape.path": ["landscape.data", "group_names"],
        "groups.*.eps": ["groups.*.good", "groups.*.top"],
        "groups.*.good": ["groups.*.eps", "groups.*.top"],
        "groups.*.top": ["groups.*.eps", "groups.*.good"],
    }

    def written(self, record: Record) -> Row:
        return written_spec(record, record.spec["landscape"]["type"] == "table")

    def params(self) -> Row:
        return flat_params(self.to_json(), short="landscape")

    def n_rows(self) -> int:
        spec = self.to_json()
        return spec["steps"] // spec["record_every"] * len(spec.get("groups", "q"))


class LandscapeChecker(Checker):
    def disagreement(self, first: Record, second: Record) -> str | None:
        from tracker.kinds.landscape.check.verifying import disagreement

        return disagreement(first, second)

    def verifier(self, computer: Any, inputs: Inputs, options: Row) -> Verifier:
        from tracker.kinds.landscape.check.verifying import verify
        from tracker.kinds.landscape.compute.computer import LandscapeComputer

        return partial(verify, LandscapeComputer(inputs))


def _tables_of(record: Record) -> list[str]:
    return [row["dataset_id"] for row in record.rows.get("landscape_run", ()) if row["dataset_id"]]


class LandscapeKind(Kind):
    manifest = LANDSCAPE
    name, result_version = manifest.name, manifest.result_version
    spec_type = ResolvedLandscape
    tables = PARTS
    inputs = TableStore(_tables_of)
    checker = LandscapeChecker()
    headlines = LandscapeHeadlines

    def resolver(self, folder: Path, address: Address) -> Resolver:
        from tracker.kinds.landscape.spec.resolver import LandscapeResolver

        return LandscapeResolver(folder, address)

    def computer(self, inputs: Inputs) -> Computer:
        from tracker.kinds.landscape.compute.computer import LandscapeComputer

        return LandscapeComputer(inputs)

    def unavailable_reason(self, spec: Row) -> str | None:
        from tracker.kinds.landscape.spec.types import LANDSCAPE_TYPES

        return LANDSCAPE_TYPES.unavailable_reason(spec["landscape"])

    def outdated_runs(self, connection: sa.Connection, plan: Plan) -> Iterable[int]:
        from tracker.kinds.landscape.outdated import outdated_runs
        from tracker.kinds.landscape.store.schema import landscape_run

        return outdated_runs(connection, plan, landscape_run.c.file_name, "landscape")

    def summarize(self, connection: sa.Connection, record: Record) -> Summary:
        from tracker.kinds.landscape.summary.one_run import summarize

        return summarize(record)


KIND = LandscapeKind()
