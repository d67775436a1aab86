"""Landscape runs behind the interface of every kind. Each method hands over to one module."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracker.core.kind import Comparison, Export, Kind, Option, Resolver, flat_params

if TYPE_CHECKING:
    import sqlalchemy as sa

    from tracker.core.agreement import Tolerance
    from tracker.core.backlog import Plan
    from tracker.core.jobs import Computer, Record
    from tracker.core.kind import Inputs
    from tracker.core.rows import Row, Rows
    from tracker.core.summary import Summary, Tally
    from tracker.store.database import Database
    from tracker.store.urls import Address

_HERE = "tracker.kinds.landscape"
_OUTCOME = """q k a_final b_final m_final a_limit b_limit m_limit rho_max n_violations persistent
    outcome exact_status settled"""


def _comparison(name: str, title: str, help: str, tables: Sequence[str] = ()) -> Comparison:
    module = name.replace("-", "_")
    paths = f"{_HERE}.compare.{module}:answer", f"{_HERE}.pictures.{module}:draw"
    return Comparison(name, title, help, *paths, tables)


class LandscapeKind(Kind):
    """The kind of run that simulates retraining on a landscape of two rewards."""

    name = "landscape"
    result_version = 2
    views = Path(__file__).with_name("views.toml")
    table_keys = ("landscape.data",)
    dependent_keys: Mapping[str, Sequence[str]] = {
        "landscape.path": ["landscape.data"],
    }
    comparisons = (
        _comparison(
            "q-windows",
            "Windows of q",
            "For which q both groups keep mass, against the lemma's window",
            ("windows", "runs"),
        ),
        _comparison(
            "rho",
            "Violations of rho < 1",
            "Which runs violate rho < 1, when, and whether it persists",
        ),
        _comparison(
            "claims", "The paper's claims", "How often each claim holds, and its tightest margin"
        ),
        _comparison("refinement", "Grid refinement", "Whether the results converge over the grids"),
    )
    exports = (
        Export(Option("trace", "--trace", "Give the trace rows.", bool), f"{_HERE}.exports:trace"),
        Export(
            Option("distribution", "--distribution", "Give each atom's mass and density.", bool),
            f"{_HERE}.exports:atoms",
            [Option("step", "--step", "With --distribution: after T updates.", int, "T", least=0)],
        ),
    )
    sections = ("claims", "grid_levels")
    listed = ("outcome",)
    launch_columns = (*_OUTCOME.split(), "violated_claims")
    launch_shows = ("a_final", "b_final", "m_final", "a_limit")

    def resolver(self, folder: Path, address: Address) -> Resolver:
        from tracker.kinds.landscape.spec import LandscapeResolver

        return LandscapeResolver(folder, address)

    def computer(self, inputs: Inputs) -> Computer:
        from tracker.kinds.landscape.records import LandscapeComputer

        return LandscapeComputer(inputs)

    def lacks(self, spec: Row) -> str | None:
        from tracker.kinds.landscape.types import LANDSCAPE_TYPES

        return LANDSCAPE_TYPES.lacks(spec["landscape"])

    def launch_warnings(self, connection: sa.Connection, plan: Plan) -> Iterable[str]:
        from tracker.kinds.landscape.datasets import changed_tables

        return changed_tables(connection, plan)

    def tables(self) -> Sequence[sa.Table]:
        from tracker.kinds.landscape.schema import PARTS

        return PARTS

    def input_ids(self, record: Record) -> Iterable[str]:
        rows = record.rows.get("landscape_run", ())
        return [row["dataset_id"] for row in rows if row["dataset_id"]]

    def has_input(self, connection: sa.Connection, input_id: str) -> bool:
        from tracker.kinds.landscape.datasets import has_samples

        return has_samples(connection, input_id)

    def save_input(self, connection: sa.Connection, content: Any, record: Record) -> None:
        from tracker.kinds.landscape.datasets import save_samples

        save_samples(connection, content, record.rows["landscape_run"][0]["file_name"] or "")

    def load_input(self, connection: sa.Connection, input_id: str) -> Any:
        from tracker.kinds.landscape.datasets import load_samples

        return load_samples(connection, input_id)

    def params(self, spec: Row) -> Row:
        return flat_params(spec, short="landscape")

    def summarize(self, connection: sa.Connection, record: Record) -> Summary:
        from tracker.kinds.landscape.summary import summarize

        return summarize(record)

    def outcomes(self, connection: sa.Connection, keys: Sequence[int]) -> dict[int, Row]:
        from tracker.kinds.landscape.summary import outcomes

        return outcomes(connection, keys, _OUTCOME.split())

    def tally(self) -> Tally:
        from tracker.kinds.landscape.summary import LandscapeTally

        return LandscapeTally()

    def rows_in(self, spec: Row) -> int:
        return spec["steps"] // spec["record_every"]

    def tolerance(self) -> Tolerance:
        from tracker.kinds.landscape.tolerance import TOLERANCE

        return TOLERANCE

    def distribution(self, db: Database, run: str, step: int | None) -> Rows:
        """Give each atom's mass at one step of a run. `Tracker.distribution` calls this."""
        from tracker.kinds.landscape.distribution import distribution

        return distribution(db, run, step)


KIND = LandscapeKind()
