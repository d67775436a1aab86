"""Retraining runs behind the interface of every kind. Each method hands over to one module."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracker.core.kind import (
    AGAINST,
    DOWNLOAD,
    Comparison,
    Kind,
    Option,
    Overview,
    Resolver,
    flat_params,
)

if TYPE_CHECKING:
    import sqlalchemy as sa

    from tracker.core.backlog import Plan
    from tracker.core.jobs import Computer, Found, Record
    from tracker.core.kind import Inputs, Verifier
    from tracker.core.rows import Row
    from tracker.core.summary import Summary, Tally
    from tracker.questions.filters import Filters
    from tracker.store.database import Database
    from tracker.store.urls import Address

_HERE = "tracker.kinds.retraining"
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


class RetrainingKind(Kind):
    """The kind of run that retrains a model on its own curated samples."""

    name = "retraining"
    result_version = 2
    example = "finite-samples"
    views = Path(__file__).with_name("views.toml")
    implied_by = ("model", "rounds")
    table_keys = (
        "model.data",
        "model.prompts",
        "model.real",
        "instrument.items",
        "instrument.human_norms",
    )
    dependent_keys: Mapping[str, Sequence[str]] = {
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
    comparisons = (
        Comparison(
            "survival",
            "Which groups survive retraining",
            "Each group's chance of being kept, over seeds",
            f"{_HERE}.compare.survival:answer",
            f"{_HERE}.pictures:survival",
            options=[AGAINST],
        ),
        Comparison(
            "forecast",
            "Forecast and measurement",
            "Measured against forecast, round by round",
            f"{_HERE}.compare.forecast:answer",
            f"{_HERE}.pictures:forecast",
            ("groups", "variety"),
        ),
    )
    verify_options = (
        DOWNLOAD,
        Option("allow_code", "--allow-code", "Let the runs' own Python rewards run.", bool),
    )
    sections = ("groups", "rounds", "last_samples", "questionnaires")
    listed = ("outcome",)
    launch_columns = (*_OUTCOME, "masses_final", *_FOR_FINDINGS)
    launch_shows = ("masses_final", "uptake")

    def resolver(self, folder: Path, address: Address) -> Resolver:
        from tracker.kinds.retraining.spec import RetrainingResolver

        return RetrainingResolver(folder, address)

    def computer(self, inputs: Inputs) -> Computer:
        from tracker.kinds.retraining.computing import RetrainingComputer

        return RetrainingComputer(inputs)

    def lacks(self, spec: Row) -> str | None:
        from tracker.kinds.retraining.learners.base import LEARNERS
        from tracker.kinds.retraining.rewards import REWARDS, rewards_in

        reasons = [LEARNERS.lacks(spec["model"]), *map(REWARDS.lacks, rewards_in(spec))]
        return next(filter(None, reasons), None)

    def not_applied(self, connection: sa.Connection, reused: Found) -> Iterable[str]:
        from tracker.kinds.retraining.lineage import weights_not_kept

        return weights_not_kept(reused)

    def outdated_runs(self, connection: sa.Connection, plan: Plan) -> Iterable[int]:
        from tracker.kinds.retraining.outdated import outdated_runs

        return outdated_runs(connection, plan)

    def complete(self, db: Database) -> None:
        from tracker.kinds.retraining.completing import complete

        complete(db)

    def tables(self) -> Sequence[sa.Table]:
        from tracker.kinds.retraining.schema import PARTS

        return PARTS

    def input_ids(self, record: Record) -> Iterable[str]:
        from tracker.kinds.retraining.learners.base import tables_in

        return tables_in(record.spec) if "retraining_run" in record.rows else ()

    def has_input(self, connection: sa.Connection, input_id: str) -> bool:
        from tracker.groups.datasets import has_samples

        return has_samples(connection, input_id)

    def save_input(self, connection: sa.Connection, content: Any, record: Record) -> None:
        from tracker.groups.datasets import save_samples

        save_samples(connection, content)

    def load_input(self, connection: sa.Connection, input_id: str) -> Any:
        from tracker.groups.datasets import load_samples

        return load_samples(connection, input_id)

    def written_spec(self, record: Record) -> Row:
        from tracker.groups.results import written_spec
        from tracker.kinds.retraining.functions import with_sources

        spec = written_spec(record, record.spec["model"]["type"] in ("table", "recorded"))
        # Without `picks`, they follow `samples` when the run is launched with another number.
        implied = {"draws", "picks"} if spec.get("picks") == spec.get("samples") else {"draws"}
        return with_sources({key: value for key, value in spec.items() if key not in implied})

    def params(self, spec: Row) -> Row:
        return {
            key: value for key, value in flat_params(spec).items() if not key.endswith("_source")
        }

    def summarize(self, connection: sa.Connection, record: Record) -> Summary:
        from tracker.kinds.retraining.summary import summarize

        return summarize(connection, record)

    def outcomes(self, connection: sa.Connection, keys: Sequence[int]) -> dict[int, Row]:
        from tracker.kinds.retraining.summary import outcomes

        return outcomes(connection, keys)

    def overview(self, db: Database, filters: Filters, n_runs: int) -> Overview:
        from tracker.kinds.retraining.compare.seeds import overview

        return overview(db, filters, n_runs)

    def tally(self) -> Tally:
        from tracker.kinds.retraining.findings import RetrainingTally

        return RetrainingTally()

    def rows_in(self, spec: Row) -> int:
        texts = spec.get("samples", 1000) if "draws" in spec or "samples" not in spec else 1
        return spec.get("rounds", 20) * (len(spec["groups"]) + 1) * texts

    def disagreement(self, first: Record, second: Record) -> str | None:
        from tracker.kinds.retraining.verifying import between_runs

        return between_runs(first, second)

    def verifier(self, inputs: Inputs, options: Row) -> Verifier:
        from tracker.kinds.retraining.verifying import RetrainingVerifier

        return RetrainingVerifier(inputs, options)


KIND = RetrainingKind()
