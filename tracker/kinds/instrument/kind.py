"""The kind of run that gives a questionnaire to a model."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import sqlalchemy as sa

from tracker.core.address import Address
from tracker.core.checker import Checker, Verifier
from tracker.core.headlines import Headlines
from tracker.core.inputs import InputStore
from tracker.core.jobs import Computer, Inputs, Record
from tracker.core.kind import Kind
from tracker.core.plan import Plan
from tracker.core.resolved import ResolvedSpec, flat_params
from tracker.core.resolver import Resolver
from tracker.core.rows import Row
from tracker.core.summary import Summary
from tracker.kinds import INSTRUMENT
from tracker.kinds.instrument.schema import PARTS
from tracker.kinds.instrument.store import instruments as storage
from tracker.kinds.instrument.summary import outcomes

_OUTCOME = ("model", "mean_pmass", "source_run_id", "chance_of_passing", "opposites_asked")
_PLACE = ("names.path", "names.step", "names.series", "names.training")


class ResolvedInstrument(ResolvedSpec):
    dependent_keys: ClassVar = {
        "reader.path": ["reader.data", "names.model"],
        "reader.data": ["names.model"],
        "reader.system": ["names.persona"],
        "reader.adapter": _PLACE,
        "reader.revision": _PLACE,
        "steering.pairs": ["steering.vector", "names.vector_name"],
        "steering.vector": ["names.vector_name"],
        "personas.*": ["reader.system", "names.persona"],
        "dimensions": ["items"],
        "instrument": ["items"],
        "reader.model": [
            *("reader.revision", "reader.base_model", "reader.base_revision", "reader.served"),
            *_PLACE,
        ],
    }

    def written(self, record: Record) -> Row:
        from tracker.kinds.instrument.spec.resolved import stored_spec
        from tracker.kinds.instrument.spec.steering import written

        if record.run["error"]:
            return record.spec
        return written(stored_spec(record), record.run["run_id"])

    def params(self) -> Row:
        return flat_params(self.to_json(), short="reader")


class InstrumentStore(InputStore):
    library = "instruments"

    def ids(self, record: Record) -> Iterable[str]:
        return [row["instrument_id"] for row in record.rows.get("instrument_run", ())]

    def has(self, connection: sa.Connection, input_id: str) -> bool:
        return storage.version_of(connection, input_id) is not None

    def save(self, connection: sa.Connection, content: Any) -> None:
        storage.save(connection, content)

    def load(self, connection: sa.Connection, input_id: str) -> Any:
        return storage.load(connection, input_id)

    def merge_library(
        self, source: sa.Connection, target: sa.Connection, runs: Any, dry_run: bool
    ) -> int:
        return storage.merge(source, target, runs, dry_run)


class InstrumentChecker(Checker):
    def disagreement(self, first: Record, second: Record) -> str | None:
        from tracker.kinds.instrument.check.tolerance import between_runs

        return between_runs(first, second)

    def verifier(self, computer: Any, inputs: Inputs, options: Row) -> Verifier:
        from tracker.kinds.instrument.check.checker import InstrumentVerifier

        return InstrumentVerifier(inputs, options)


class InstrumentHeadlines(Headlines):
    columns = (*_OUTCOME, "failed_clauses")

    def read(self, connection: sa.Connection, keys: Sequence[int]) -> dict[int, Row]:
        return outcomes(connection, keys, _OUTCOME)

    def terminal_columns(self, rows: Sequence[Row]) -> Sequence[str]:
        return "mean_pmass", "failed_clauses"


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
        from tracker.kinds.instrument.spec.resolver import InstrumentResolver

        return InstrumentResolver(folder, address)

    def computer(self, inputs: Inputs) -> Computer:
        from tracker.kinds.instrument.compute.computer import InstrumentComputer

        return InstrumentComputer(inputs)

    def unavailable_reason(self, spec: Row) -> str | None:
        from tracker.kinds.instrument.readers.base import READERS

        return READERS.unavailable_reason(spec["reader"])

    def outdated_runs(self, connection: sa.Connection, plan: Plan) -> Iterable[int]:
        from tracker.kinds.instrument.spec.changed_inputs import outdated_runs

        return outdated_runs(connection, plan)

    def summarize(self, connection: sa.Connection, record: Record) -> Summary:
        from tracker.kinds.instrument.summary import summarize

        return summarize(connection, record)


KIND = InstrumentKind()
