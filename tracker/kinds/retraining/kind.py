"""The kind of run that retrains a model on its own curated samples."""

from collections.abc import Iterable, Sequence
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
from tracker.kinds import RETRAINING
from tracker.kinds.landscape.store.datasets import TableStore
from tracker.kinds.retraining.store.schema import PARTS
from tracker.kinds.retraining.summary.findings import RetrainingTally

_OUTCOME = (
    "model_type",
    "seed",
    "rounds",
    "outcome",
    "uptake",
    "uptake_noise",
    "horizon",
    "replicate_id",
)
_FOR_FINDINGS = ("lost_groups", "unsampled_groups", "failed_clauses", "undecided_clauses")


class ResolvedRetraining(ResolvedSpec):
    dependent_keys: ClassVar = {
        "model.path": ["model.data"],
        "model.model": ["model.revision", "model.chat"],
        "model.prompt": ["model.prompts"],
        "model.prompts": ["model.prompt"],
        "groups.*.reward.function": ["groups.*.reward.source"],
        "groups.*.reward.model": [
            f"groups.*.reward.{key}"
            for key in ("revision", "with_prompt", "base_model", "base_revision")
        ],
        "groups.*.reward.base_model": ["groups.*.reward.base_revision"],
        "groups.*.good": ["groups.*.top"],
        "groups.*.top": ["groups.*.good"],
        "instrument": ["frames", "items"],
        "dimensions": ["items"],
    }

    def written(self, record: Record) -> Row:
        from tracker.kinds.landscape.compute.results import written_spec
        from tracker.kinds.retraining.rewards.functions import with_sources

        spec = written_spec(record, record.spec["model"]["type"] in ("table", "recorded"))
        # Without `picks`, they follow `samples` when the run is launched with another number.
        implied = {"draws", "picks"} if spec.get("picks") == spec.get("samples") else {"draws"}
        return with_sources({key: value for key, value in spec.items() if key not in implied})

    def params(self) -> Row:
        spec = self.to_json()
        return {
            key: value for key, value in flat_params(spec).items() if not key.endswith("_source")
        }

    def n_rows(self) -> int:
        spec = self.to_json()
        texts = spec.get("samples", 1000) if "draws" in spec or "samples" not in spec else 1
        return spec.get("rounds", 20) * (len(spec["groups"]) + 1) * texts


class RetrainingChecker(Checker):
    def disagreement(self, first: Record, second: Record) -> str | None:
        from tracker.kinds.retraining.check import between_runs

        return between_runs(first, second)

    def verifier(self, computer: Any, inputs: Inputs, options: Row) -> Verifier:
        from tracker.kinds.retraining.check import RetrainingVerifier

        return RetrainingVerifier(inputs, options)


class RetrainingHeadlines(RetrainingTally):
    columns = (*_OUTCOME, "masses_final", *_FOR_FINDINGS)

    def read(self, connection: sa.Connection, keys: Sequence[int]) -> dict[int, Row]:
        from tracker.kinds.retraining.summary.one_run import outcomes

        return outcomes(connection, keys)

    def terminal_columns(self, rows: Sequence[Row]) -> Sequence[str]:
        return "masses_final", "uptake"


def _tables_of(record: Record) -> Iterable[str]:
    from tracker.kinds.retraining.learners.base import tables_in

    return tables_in(record.spec) if "retraining_run" in record.rows else ()


class RetrainingKind(Kind):
    manifest = RETRAINING
    name, result_version = manifest.name, manifest.result_version
    spec_type = ResolvedRetraining
    tables = PARTS
    inputs = TableStore(_tables_of)
    checker = RetrainingChecker()
    headlines = RetrainingHeadlines

    def resolver(self, folder: Path, address: Address) -> Resolver:
        from tracker.kinds.retraining.spec.resolver import RetrainingResolver

        return RetrainingResolver(folder, address)

    def computer(self, inputs: Inputs) -> Computer:
        from tracker.kinds.retraining.compute.computer import RetrainingComputer

        return RetrainingComputer(inputs)

    def unavailable_reason(self, spec: Row) -> str | None:
        from tracker.kinds.retraining.learners.base import LEARNERS
        from tracker.kinds.retraining.rewards.base import REWARDS, rewards_in

        reasons = [
            LEARNERS.unavailable_reason(spec["model"]),
            *map(REWARDS.unavailable_reason, rewards_in(spec)),
        ]
        return next(filter(None, reasons), None)

    def outdated_runs(self, connection: sa.Connection, plan: Plan) -> Iterable[int]:
        from tracker.kinds.retraining.spec.changed_inputs import outdated_runs

        return outdated_runs(connection, plan)

    def summarize(self, connection: sa.Connection, record: Record) -> Summary:
        from tracker.kinds.retraining.summary.one_run import summarize

        return summarize(connection, record)


KIND = RetrainingKind()
