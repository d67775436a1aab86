"""What a launch found."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from tracker.instruments import findings as instruments
from tracker.landscapes import findings as landscapes
from tracker.rows import Row
from tracker.schema.instruments import instrument_run
from tracker.schema.landscapes import claim, landscape_run
from tracker.schema.runs import run, verdict
from tracker.store import bulk, runs
from tracker.store.database import Database
from tracker.text import count

_LANDSCAPE = """q k a_final b_final m_final a_limit b_limit m_limit rho_max n_violations persistent
    outcome exact_status settled"""
_INSTRUMENT = "model mean_pmass source_run_id chance_of_passing opposites_asked"
_HEAD = run.c["run_id", "name", "kind", "status", "error", "audit_ok"]
# By kind: its own columns, and the name and query of what went wrong in a run.
_KINDS: dict[str, tuple[Any, str, Any]] = {
    "landscape": (
        landscape_run.c[tuple(_LANDSCAPE.split())],
        "violated_claims",
        sa.select(claim.c.run_key, claim.c.claim).filter_by(status="violated"),
    ),
    "instrument": (
        instrument_run.c[tuple(_INSTRUMENT.split())],
        "failed_clauses",
        sa.select(verdict.c.run_key, verdict.c.clause).filter_by(ok=False),
    ),
}
COLUMNS = {
    kind: (*_HEAD.keys(), *own.keys(), wrong, "finding") for kind, (own, wrong, _) in _KINDS.items()
}


def launched_rows(db: Database, kind: str, keys: Sequence[int]) -> Iterator[Row]:
    own, wrong, wrongs = _KINDS[kind]
    query = sa.select(run.c.run_key, *_HEAD, *own).outerjoin(own[0].table)
    for batch in bulk.batches(keys, 5000):
        with db.reading() as connection:
            found = runs.among(connection, query, run.c.run_key, batch)
            names: dict[int, list[str]] = {}
            for key, name in runs.among(connection, wrongs, wrongs.selected_columns[0], batch):
                names.setdefault(key, []).append(name)
        by_key = {row[0]: row[1:] for row in found}
        for key in batch:
            row = dict(zip(COLUMNS[kind], by_key[key], strict=False))
            row[wrong] = " ".join(sorted(names.get(key, ()))) or None
            row["finding"] = state_finding(row)
            yield row


def state_finding(row: Row) -> str:
    if row["status"] == "failed":
        return f"failed: {row['error']}"
    return (instruments if row["kind"] == "instrument" else landscapes).finding(row)


@dataclass
class Tally:
    """Counts over a launch's runs, gathered as they stream past."""

    findings: Counter[str] = field(default_factory=Counter)
    example: dict[str, Row] = field(default_factory=dict)
    violated: Counter[str] = field(default_factory=Counter)
    failed_audits: int = 0
    rho_despite_audit: Counter[bool | None] = field(default_factory=Counter)  # by persistence

    def add(self, row: Row) -> Row:
        self.findings[row["finding"]] += 1
        self.example.setdefault(row["finding"], row)
        if row.get("violated_claims"):
            self.violated.update(row["violated_claims"].split())
        self.failed_audits += row["audit_ok"] is False
        if row["audit_ok"] and (row.get("n_violations") or row.get("persistent")):
            self.rho_despite_audit[row["persistent"]] += 1
        return row

    def sentences(self) -> Iterator[str]:
        for words, n in self.findings.most_common(12):
            first = self.example[words]
            which = f"{'' if n == 1 else 'such as '}{first['run_id'][:8]}, {first['name']}"
            yield f"{count(n, 'run')}: {words} ({which})."
        if len(self.findings) > 12:
            yield f"Cut after 12 of {len(self.findings):,} findings; `tracker runs` lists all."
        for name, n in sorted(self.violated.items()):
            yield f"The claim {name} is violated in {count(n, 'run')}."
        if rho := self.rho_despite_audit:
            ends = {
                True: "persists in {:,}",
                False: "ends in {:,}",
                None: "may persist in {:,} with finite K",
            }
            each = ", ".join(words.format(rho[key]) for key, words in ends.items() if rho[key])
            yield (
                f"Despite a passed audit, rho reaches 1 in {count(rho.total(), 'run')}: it {each}."
            )

    @property
    def strict_failure(self) -> bool:
        return bool(self.failed_audits or self.violated)
