"""What a launch found."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from tracker.jobs import Row
from tracker.landscapes.findings import finding
from tracker.schema.landscapes import claim, landscape_run
from tracker.schema.runs import run
from tracker.store import bulk, runs
from tracker.store.database import Database
from tracker.text import count

_LANDSCAPE = """q k a_final b_final m_final a_limit b_limit m_limit rho_max n_violations persistent
    outcome exact_status"""
_HEAD = ("run_id", "name", "kind", "status", "error", "audit_ok")
COLUMNS = (*_HEAD, *_LANDSCAPE.split(), "violated_claims", "finding")


def launched_rows(db: Database, keys: Sequence[int]) -> Iterator[Row]:
    query = sa.select(run.c.run_key, *run.c[_HEAD], *landscape_run.c[tuple(_LANDSCAPE.split())])
    violated = sa.select(claim.c.run_key, claim.c.claim).filter_by(status="violated")
    for batch in bulk.batches(keys, 5000):
        with db.reading() as connection:
            found = runs.among(connection, query.outerjoin(landscape_run), run.c.run_key, batch)
            claims: dict[int, list[str]] = {}
            for key, name in runs.among(connection, violated, claim.c.run_key, batch):
                claims.setdefault(key, []).append(name)
        by_key = {row[0]: row[1:] for row in found}
        for key in batch:
            row = dict(zip(COLUMNS, by_key[key], strict=False))
            row["violated_claims"] = " ".join(sorted(claims.get(key, ()))) or None
            row["finding"] = state_finding(row)
            yield row


def state_finding(row: Row) -> str:
    if row["status"] == "failed":
        return f"failed: {row['error']}"
    return finding(row)


@dataclass
class Tally:
    """Counts over a launch's runs, gathered as they stream past."""

    findings: Counter[str] = field(default_factory=Counter)
    example: dict[str, Row] = field(default_factory=dict)
    violated: Counter[str] = field(default_factory=Counter)
    failed_audits: int = 0
    rho_despite_audit: int = 0
    persistent_despite_audit: int = 0

    def add(self, row: Row) -> Row:
        self.findings[row["finding"]] += 1
        self.example.setdefault(row["finding"], row)
        if row["violated_claims"]:
            self.violated.update(row["violated_claims"].split())
        self.failed_audits += row["audit_ok"] is False
        if row["audit_ok"] and (row["n_violations"] or row["persistent"]):
            self.rho_despite_audit += 1
            self.persistent_despite_audit += bool(row["persistent"])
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
        if self.rho_despite_audit:
            yield (
                f"Despite a passed audit, rho reaches 1 in {count(self.rho_despite_audit, 'run')}, "
                f"and stays there in {self.persistent_despite_audit or 'none'}."
            )

    @property
    def strict_failure(self) -> bool:
        return bool(self.failed_audits or self.violated)
