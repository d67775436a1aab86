"""What a launch prints of its landscape runs.

It reads few columns, since there may be many runs.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from tracker.core.headlines import Headlines
from tracker.core.rows import Row
from tracker.core.text import count
from tracker.kinds.landscape.store.group_schema import group_result
from tracker.kinds.landscape.store.schema import claim, gain_interval, landscape_run
from tracker.kinds.landscape.store.vote_schema import vote_run
from tracker.kinds.landscape.summary.findings import CAVEATS, gist, with_finding
from tracker.kinds.landscape.summary.vote_findings import VoteResult
from tracker.kinds.landscape.summary.wording import MOST_NAMED, by_name, group, some
from tracker.store import runs
from tracker.store.schema import run, run_result, verdict

_RUN_COLUMNS = """q k a_final b_final m_final a_limit b_limit m_limit rho_max n_violations
    persistent outcome exact_status settled audit_form n_groups real_share choice n_prompts n_atoms
    steps rule kl sample effective_rows horizon stability rows_needed"""
_TEXT_COLUMNS = """masses_final gains_final gains_at_horizon directions lost_groups failed_clauses
    held_out_gains gaps"""
_KAPPAS = ("kappa1_main", "kappa2_main", "kappa1_appendix", "kappa2_appendix")
_GROUP_COLUMNS = "group_name mass_final mass_limit sd_start gain_final gain_limit kept"


def _read(connection: sa.Connection, keys: Sequence[int]) -> dict[int, Row]:
    """Read each run's main results, its groups and its failed clauses, and word its finding."""

    def by_run(
        table: sa.Table, names: str, among: Sequence[int], *conditions: Any
    ) -> dict[int, list[Row]]:
        own = names.split()
        query = sa.select(table.c.run_key, *table.c[tuple(own)]).where(*conditions)
        found: dict[int, list[Row]] = {}
        for key, *values in runs.among(
            connection, query.order_by(*table.primary_key), table.c.run_key, among
        ):
            found.setdefault(key, []).append(dict(zip(own, values, strict=True)))
        return found

    names = ["audit_ok", *_RUN_COLUMNS.split(), *_KAPPAS]
    query = sa.select(run.c.run_key, run.c.audit_ok, *landscape_run.c[tuple(names[1:])])
    heads = runs.among(connection, query.join(landscape_run), run.c.run_key, keys)
    found = {key: dict(zip(names, values, strict=True)) for key, *values in heads}
    groups = by_run(group_result, _GROUP_COLUMNS, keys)
    violated = by_run(claim, "claim", keys, claim.c.status == "violated")
    unsound = [key for key, row in found.items() if not row["audit_ok"]]
    failed = by_run(verdict, "form clause ok", unsound, ~verdict.c.ok)
    samples = [key for key, row in found.items() if row["sample"]]
    gains = by_run(gain_interval, "gain ci_low ci_high", samples)
    margins = by_run(run_result, "key value", samples)
    for key, row in found.items():
        own, supported = groups[key], gains.get(key, [])[-len(groups[key]) :]
        row |= with_finding(row, own, failed.get(key, ()), supported, margins.get(key, ()))
        row["violated_claims"] = " ".join(each["claim"] for each in violated.get(key, ())) or None
        row["masses_final"] = by_name(own, "mass_final")
        row["gains_final"] = by_name(own, "gain_final", "+.2f")
        row["gains_at_horizon"] = by_name(
            [g | s for g, s in zip(own, supported, strict=False)], "gain", "+.2f"
        )
    return found


def _read_votes(connection: sa.Connection, keys: Sequence[int]) -> dict[int, VoteResult]:
    """The runs on votes among these. They are slow to compute, so few, and can be read whole."""
    found = runs.among(connection, sa.select(vote_run.c.run_key), vote_run.c.run_key, keys)
    records = runs.read_runs(connection, [key for (key,) in found], ["summary"])
    return {key: VoteResult(record) for key, record in records.items()}


def _vote_row(result: VoteResult) -> Row:
    groups = result.groups
    if len(groups) > MOST_NAMED:  # the list is cut, and must keep those who gain least
        groups = sorted(groups, key=lambda row: row["gain"])
    gains = some([f"{group(row['group_name'])} {result.estimate(row)}" for row in groups])
    return result.run | {
        "finding": result.finding(),
        "directions": result.gist(),
        "failed_clauses": " ".join(result.failed) or None,
        "held_out_gains": gains if result.has_gains else "not known",
        "gaps": result.who_is_behind(),
    }


class LandscapeHeadlines(Headlines):
    """Also counts the violated claims, and the runs with a passed audit in which rho reaches 1."""

    columns = (*_RUN_COLUMNS.split(), "violated_claims", *_TEXT_COLUMNS.split())

    def __init__(self) -> None:
        super().__init__()
        self._violated: Counter[str] = Counter()
        self._rho: Counter[bool | None] = Counter()  # by whether it persists
        self._said_once = set(CAVEATS.values())  # sentences that many findings share

    def read(self, connection: sa.Connection, keys: Sequence[int]) -> dict[int, Row]:
        votes = _read_votes(connection, keys)
        for result in votes.values():
            self._said_once |= {result.definition, *result.division()}
        others = _read(connection, [key for key in keys if key not in votes])
        return others | {key: _vote_row(result) for key, result in votes.items()}

    def terminal_columns(self, rows: Sequence[Row]) -> Sequence[str]:
        if others := [row for row in rows if not row["held_out_gains"]]:
            return *self._usual_columns(others), *["held_out_gains"] * (len(others) < len(rows))
        return "held_out_gains", *["gaps"] * any(row["gaps"] for row in rows)

    def _usual_columns(self, rows: Sequence[Row]) -> Sequence[str]:
        if any(row["sample"] for row in rows):
            return "horizon", "gains_at_horizon"
        if any(row["audit_form"] == "groups" for row in rows):
            return "masses_final", "gains_final"
        return "a_final", "b_final", "m_final", "a_limit"

    def gist(self, row: Row) -> str:
        if row["error"]:
            return str(row["finding"])
        return row["directions"] if row["held_out_gains"] else gist(row)

    def add(self, row: Row) -> Row:
        if row["violated_claims"]:
            self._violated.update(row["violated_claims"].split())
            self.unsound = True
        if row["audit_ok"] and not row["sample"] and (row["n_violations"] or row["persistent"]):
            self._rho[row["persistent"]] += 1
        return super().add(row)

    def sentences(self) -> Iterator[str]:
        said: set[str] = set()
        for whole in self._sentences():
            sentence = whole
            for repeated in said:
                sentence = sentence.replace(f". {repeated}", "")
            said |= {each for each in self._said_once if each in whole}
            yield sentence

    def _sentences(self) -> Iterator[str]:
        estimated = (
            row
            for words, row in self.example.items()
            if (row["sample"] or row["held_out_gains"]) and self.counts[words] > 1
        )
        if row := next(estimated, None):
            yield f"In run {row['run_id'][:8]}, for example, {row['finding']}."
        yield from super().sentences()
        for name, n in sorted(self._violated.items()):
            yield f"The claim {name} is violated in {count(n, 'run')}."
        endings = {
            True: "keep growing or stay for good (rho >= 1), which the theory assumes away",
            False: "grow at first (rho >= 1). This stops, and does not affect the outcome",
            None: "grow at some step (rho >= 1). With finite K, it is not known whether this stops",
        }
        for persists, words in endings.items():
            if n := self._rho[persists]:
                yield (
                    f"In {count(n, 'run')} with a passed audit, some atoms outside the basins "
                    f"{words}."
                )
