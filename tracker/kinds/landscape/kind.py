"""Landscape runs behind the interface of every kind. Each method hands over to one module."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracker.core.kind import (
    AGAINST,
    Comparison,
    Export,
    Kind,
    Option,
    Overview,
    Resolver,
    flat_params,
)

if TYPE_CHECKING:
    import sqlalchemy as sa

    from tracker.core.backlog import Plan
    from tracker.core.jobs import Computer, Record
    from tracker.core.kind import Inputs, Verifier
    from tracker.core.rows import Row, Rows
    from tracker.core.summary import Summary, Tally
    from tracker.questions.filters import Filters
    from tracker.store.database import Database
    from tracker.store.urls import Address

_HERE = "tracker.kinds.landscape"
_OUTCOME = """q k a_final b_final m_final a_limit b_limit m_limit rho_max n_violations persistent
    outcome exact_status settled audit_form n_groups real_share choice n_prompts n_atoms steps
    sample effective_rows horizon stability rows_needed"""
_IN_WORDS = "masses_final gains_final gains_at_horizon directions lost_groups failed_clauses"


def _comparison(
    name: str, title: str, help: str, tables: Sequence[str] = (), options: Sequence[Option] = ()
) -> Comparison:
    module = name.replace("-", "_")
    paths = f"{_HERE}.compare.{module}:answer", f"{_HERE}.pictures.{module}:draw"
    return Comparison(name, title, help, *paths, tables, options)


class LandscapeKind(Kind):
    """The kind of run that simulates retraining on a landscape of rewards."""

    name = "landscape"
    result_version = 2
    views = Path(__file__).with_name("views.toml")
    table_keys = ("landscape.data",)
    dependent_keys: Mapping[str, Sequence[str]] = {
        "landscape.path": ["landscape.data", "group_names"],
        "groups.*.eps": ["groups.*.good", "groups.*.top"],
        "groups.*.good": ["groups.*.eps", "groups.*.top"],
        "groups.*.top": ["groups.*.eps", "groups.*.good"],
    }
    comparisons = (
        _comparison(
            "groups",
            "What each group keeps and gains",
            "Each group's mass and gain, against any swept key",
            ("groups", "texts"),
            [AGAINST, Option("step", "--step", "The step at which to compare gains.", int, "T")],
        ),
        _comparison(
            "q-windows",
            "Which shares keep both groups",
            "For which q both groups keep mass, against the lemma's window",
            ("windows", "runs"),
        ),
        _comparison(
            "rho",
            "Whether outputs that serve nobody grow",
            "In which runs atoms outside the basins grow (rho >= 1), and for how long",
        ),
        _comparison(
            "claims", "The paper's claims", "How often each claim holds, and its tightest margin"
        ),
        _comparison(
            "refinement",
            "Whether the grid is fine enough",
            "Whether the results converge over the grids",
        ),
    )
    exports = (
        Export(Option("trace", "--trace", "Give the trace rows.", bool), f"{_HERE}.exports:trace"),
        Export(
            Option("distribution", "--distribution", "Give each atom's mass and density.", bool),
            f"{_HERE}.exports:atoms",
            [Option("step", "--step", "With --distribution: after T updates.", int, "T", least=0)],
        ),
    )
    sections = ("groups", "supported_gains", "texts", "claims", "grid_levels")
    listed = ("outcome",)
    launch_columns = (*_OUTCOME.split(), "violated_claims", *_IN_WORDS.split())
    launch_shows = ("a_final", "b_final", "m_final", "a_limit")

    def resolver(self, folder: Path, address: Address) -> Resolver:
        from tracker.kinds.landscape.spec import LandscapeResolver

        return LandscapeResolver(folder, address)

    def computer(self, inputs: Inputs) -> Computer:
        from tracker.kinds.landscape.computing import LandscapeComputer

        return LandscapeComputer(inputs)

    def lacks(self, spec: Row) -> str | None:
        from tracker.groups.types import LANDSCAPE_TYPES

        return LANDSCAPE_TYPES.lacks(spec["landscape"])

    def outdated_runs(self, connection: sa.Connection, plan: Plan) -> Iterable[int]:
        from tracker.groups.outdated import outdated_runs
        from tracker.kinds.landscape.schema import landscape_run

        return outdated_runs(connection, plan, landscape_run.c.file_name, "landscape")

    def tables(self) -> Sequence[sa.Table]:
        from tracker.kinds.landscape.schema import PARTS

        return PARTS

    def input_ids(self, record: Record) -> Iterable[str]:
        rows = record.rows.get("landscape_run", ())
        return [row["dataset_id"] for row in rows if row["dataset_id"]]

    def has_input(self, connection: sa.Connection, input_id: str) -> bool:
        from tracker.groups.datasets import has_samples

        return has_samples(connection, input_id)

    def save_input(self, connection: sa.Connection, content: Any, record: Record) -> None:
        from tracker.groups.datasets import save_samples

        save_samples(connection, content)

    def load_input(self, connection: sa.Connection, input_id: str) -> Any:
        from tracker.groups.datasets import load_samples

        return load_samples(connection, input_id)

    def complete(self, db: Database) -> None:
        from tracker.kinds.landscape.completing import complete
        from tracker.kinds.landscape.marking import mark_outdated

        complete(db)
        mark_outdated(db)

    def written_spec(self, record: Record) -> Row:
        from tracker.groups.results import written_spec

        return written_spec(record, record.spec["landscape"]["type"] == "table")

    def params(self, spec: Row) -> Row:
        return flat_params(spec, short="landscape")

    def summarize(self, connection: sa.Connection, record: Record) -> Summary:
        from tracker.kinds.landscape.summary import summarize

        return summarize(record)

    def outcomes(self, connection: sa.Connection, keys: Sequence[int]) -> dict[int, Row]:
        from tracker.kinds.landscape.launched import outcomes

        return outcomes(connection, keys, _OUTCOME.split())

    def columns_to_show(self, rows: Sequence[Row]) -> Sequence[str]:
        if any(row["sample"] for row in rows):
            return "horizon", "gains_at_horizon"
        if any(row["audit_form"] == "groups" for row in rows):
            return "masses_final", "gains_final"
        return self.launch_shows

    def overview(self, db: Database, filters: Filters, n_runs: int) -> Overview:
        from tracker.kinds.landscape.overview import overview

        return overview(db, filters, n_runs)

    def tally(self) -> Tally:
        from tracker.kinds.landscape.launched import LandscapeTally

        return LandscapeTally()

    def rows_in(self, spec: Row) -> int:
        return spec["steps"] // spec["record_every"] * len(spec.get("groups", "q"))

    def disagreement(self, first: Record, second: Record) -> str | None:
        from tracker.kinds.landscape.verifying import disagreement

        return disagreement(first, second)

    def verifier(self, inputs: Inputs, options: Row) -> Verifier:
        from tracker.kinds.landscape.computing import LandscapeComputer
        from tracker.kinds.landscape.verifying import verify

        return partial(verify, LandscapeComputer(inputs))

    def distribution(self, db: Database, run: str, step: int | None) -> Rows:
        """Give each atom's mass at one step of a run. `Tracker.distribution` calls this."""
        from tracker.kinds.landscape.distribution import distribution

        return distribution(db, run, step)


KIND = LandscapeKind()
