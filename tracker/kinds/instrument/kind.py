"""Instrument runs behind the interface of every kind. Each method hands over to one module."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracker.core.kind import DOWNLOAD, Comparison, Kind, Option, Overview, Resolver, flat_params

if TYPE_CHECKING:
    import sqlalchemy as sa

    from tracker.core.backlog import Plan
    from tracker.core.jobs import Computer, Record
    from tracker.core.kind import Inputs, Verifier
    from tracker.core.rows import Row
    from tracker.core.summary import Summary
    from tracker.questions.filters import Filters
    from tracker.store.database import Database
    from tracker.store.urls import Address

OPENAI = "https://api.openai.com/v1"  # the server meant where none is named

_HERE = "tracker.kinds.instrument"
_OUTCOME = ("model", "mean_pmass", "source_run_id", "chance_of_passing", "opposites_asked")
_PLACE = ("names.path", "names.step", "names.series", "names.training")
_BASELINE = Option(
    "baseline", "--baseline", "Compare with this model, persona or run id.", metavar="MODEL"
)
_REPORT_TABLES = {
    "Instruments": """SELECT instrument, version, source, terms, notes FROM instruments
        WHERE instrument_id IN (SELECT instrument_id FROM instrument_runs {where}) ORDER BY 1, 2""",
    "Models": "SELECT run_id, name, revision, base_url FROM instrument_runs {where} ORDER BY name",
}


class InstrumentKind(Kind):
    """The kind of run that gives a questionnaire to a model."""

    name = "instrument"
    result_version = 3
    in_workers = False  # a model takes every core, and its readings are saved as they arrive
    example = "questionnaire"
    views = Path(__file__).with_name("views.toml")
    table_keys = ("instrument.items", "instrument.human_norms", "reader.data", "steering.pairs")
    dependent_keys: Mapping[str, Sequence[str]] = {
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
    comparisons = (
        Comparison(
            "profiles",
            "Profiles",
            "Models against one another, and against people",
            f"{_HERE}.compare.profiles:answer",
            f"{_HERE}.pictures.profiles:draw",
            ("profiles", "differences", "items"),
            (
                _BASELINE,
                Option("pool", "--pool", "Profiles: compare across reader settings.", bool),
            ),
        ),
        Comparison(
            "effects",
            "What moved a profile",
            "What each persona, adapter, round or steering vector changed",
            f"{_HERE}.compare.effects:answer",
            f"{_HERE}.pictures.effects:draw",
            ("effects", "steering", "doses"),
            (_BASELINE,),
        ),
        Comparison(
            "robustness",
            "How much the way of asking matters",
            "How scores vary over wordings, answer styles and frames",
            f"{_HERE}.compare.robustness:answer",
            f"{_HERE}.pictures.robustness:draw",
            ("ranges", "signs"),
        ),
    )
    commands = (f"{_HERE}.commands:instrument", f"{_HERE}.commands:rescore")
    verify_options = (
        Option("items", "--items", "Items to read again (3).", int, "N", 3),
        Option("folders", "--model", "A model's folder.", list, "DIR"),
        DOWNLOAD,
        Option("api_key_env", "--api-key-env", "The variable with a server's key.", str, "NAME"),
        Option(
            "base_url",
            "--base-url",
            "The one server that is sent that key. Default: OpenAI's.",
            metavar="URL",
            default=OPENAI,
        ),
    )
    sections = ("profile", "calibration")
    launch_columns = (*_OUTCOME, "failed_clauses")
    launch_shows = ("mean_pmass", "failed_clauses")
    library = "instruments"
    report_tables = _REPORT_TABLES

    def resolver(self, folder: Path, address: Address) -> Resolver:
        from tracker.kinds.instrument.spec import InstrumentResolver

        return InstrumentResolver(folder, address)

    def computer(self, inputs: Inputs) -> Computer:
        from tracker.kinds.instrument.reading import InstrumentComputer

        return InstrumentComputer(inputs)

    def lacks(self, spec: Row) -> str | None:
        from tracker.kinds.instrument.readers.base import READERS

        return READERS.lacks(spec["reader"])

    def preview(self, plan: Plan) -> Iterable[str]:
        from tracker.kinds.instrument.readers.server import requests_of

        return requests_of(plan)

    def complete(self, db: Database) -> None:
        from tracker.kinds.instrument.completing import complete

        complete(db)

    def written_spec(self, record: Record) -> Row:
        from tracker.kinds.instrument.names import stored_spec
        from tracker.kinds.instrument.steering import written

        if record.run["error"]:
            return record.spec
        return written(stored_spec(record), record.run["run_id"])

    def outdated_runs(self, connection: sa.Connection, plan: Plan) -> Iterable[int]:
        from tracker.kinds.instrument.replacing import outdated_runs

        return outdated_runs(connection, plan)

    def tables(self) -> Sequence[sa.Table]:
        from tracker.kinds.instrument.schema import PARTS

        return PARTS

    def input_ids(self, record: Record) -> Iterable[str]:
        return [row["instrument_id"] for row in record.rows.get("instrument_run", ())]

    def has_input(self, connection: sa.Connection, input_id: str) -> bool:
        from tracker.kinds.instrument import storage

        return storage.version_of(connection, input_id) is not None

    def save_input(self, connection: sa.Connection, content: Any, record: Record) -> None:
        from tracker.kinds.instrument import storage

        storage.save(connection, content)

    def load_input(self, connection: sa.Connection, input_id: str) -> Any:
        from tracker.kinds.instrument import storage

        return storage.load(connection, input_id)

    def params(self, spec: Row) -> Row:
        return flat_params(spec, short="reader")

    def summarize(self, connection: sa.Connection, record: Record) -> Summary:
        from tracker.kinds.instrument.summary import summarize

        return summarize(connection, record)

    def outcomes(self, connection: sa.Connection, keys: Sequence[int]) -> dict[int, Row]:
        from tracker.kinds.instrument.summary import outcomes

        return outcomes(connection, keys, _OUTCOME)

    def overview(self, db: Database, filters: Filters, n_runs: int) -> Overview:
        from tracker.kinds.instrument.compare.blocks import overview

        return overview(db, filters, n_runs)

    def merge_library(
        self, source: sa.Connection, target: sa.Connection, runs: Any, dry_run: bool
    ) -> int:
        from tracker.kinds.instrument import storage

        return storage.merge(source, target, runs, dry_run)

    def disagreement(self, first: Record, second: Record) -> str | None:
        from tracker.kinds.instrument.tolerance import between_runs

        return between_runs(first, second)

    def verifier(self, inputs: Inputs, options: Row) -> Verifier:
        from tracker.kinds.instrument.verifying import InstrumentVerifier

        return InstrumentVerifier(inputs, options)

    def questionnaire(self, keys: Row, resolver: Resolver) -> Any:
        """For a kind that trains a model: plan the questionnaire that it is to take on the way."""
        from tracker.kinds.instrument.questionnaire import plan

        return plan(keys, resolver)

    def add(self, name: str | Mapping[str, Any], origin: str | None, address: Address) -> list[str]:
        """For `Tracker.add_instrument`."""
        from tracker.kinds.instrument import library

        return [f"{each.name}@{version}" for each, version, _ in library.add(name, origin, address)]

    def plan_rescore(
        self,
        db: Database,
        run: str,
        name: str | None,
        keys: Mapping[str, Any],
    ) -> list[Plan]:
        """For `Tracker.rescore`."""
        from tracker.kinds.instrument import rescoring

        return rescoring.plan(db, run, name, keys)


KIND = InstrumentKind()
