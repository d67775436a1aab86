"""The part of `compare groups` that concerns runs on votes: their gaps, items and sentences."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import sqlalchemy as sa

from tracker.analysis.answer import AnswerTable
from tracker.analysis.audience import Note
from tracker.analysis.filters import Filters
from tracker.core.rows import Row
from tracker.core.text import count, listing
from tracker.kinds.landscape.compare.families import Family, Run, rounded
from tracker.kinds.landscape.summary import wording
from tracker.kinds.landscape.summary.vote_findings import VoteResult
from tracker.kinds.landscape.summary.vote_run import left_out
from tracker.store import runs, schema
from tracker.store.database import Database

VoteResults = Mapping[str, VoteResult]  # by run id
_MOST_CONCLUSIONS, _MOST_LABELS, _MOST_ITEMS = 5, 3, 12


def on_votes(family: Family) -> bool:
    return family.runs[0].groups[0]["n_raters"] is not None


def told_apart(families: Sequence[Family]) -> list[Family]:
    """Add a run's id to the source of those on votes that share it, as Polis's exports all do."""
    sources = Counter(family.source for family in families)
    return [
        replace(family, source=f"{family.source} (run {family.runs[0].id[:8]})")
        if sources[family.source] > 1 and on_votes(family)
        else family
        for family in families
    ]


def read_results(db: Database, families: Sequence[Family]) -> VoteResults:
    """The results of those of these families that are on votes."""
    ids = [run.id for family in filter(on_votes, families) for run in family.runs]
    with db.reading() as connection:
        found = runs.among(connection, sa.select(schema.run.c.run_key), schema.run.c.run_id, ids)
        records = runs.read_runs(connection, [key for (key,) in found], ["summary"])
    return {record.run["run_id"]: VoteResult(record) for record in records.values()}


def tables(filters: Filters) -> dict[str, AnswerTable]:
    """The gaps of each run, and the items that divide its groups."""
    gaps = f"""\
SELECT run_id, name, audit_ok, group_a, group_b, gap, ci_low, ci_high, p_value, significant
FROM group_gaps JOIN runs USING (run_id) {filters.clause()}
ORDER BY name, run_id, p_value, group_a, group_b"""
    dividing = f"""\
WITH ranked AS (
  SELECT *, row_number() OVER (
    PARTITION BY prompt, text, group_for, group_against ORDER BY rank, run_id) AS place
  FROM dividing_items {filters.clause()}
)
SELECT prompt, text, group_for, mean_for, group_against, mean_against, p_value, rank, run_id
FROM ranked WHERE place = 1 ORDER BY rank, run_id"""
    return {
        "gaps": AnswerTable(
            "Gaps at the last step (a's gain less b's), tested against shuffled labels", gaps, _gap
        ),
        "dividing": AnswerTable(
            f"The items that divide the groups (up to {_MOST_ITEMS}, with each side's mean vote)",
            dividing,
            _item,
            limited=lambda most: f"{dividing} LIMIT {min(most, _MOST_ITEMS)}",
        ),
    }


def findings(family: Family, results: VoteResults, step: int | None) -> Iterator[str]:
    """Sentences on a family of runs on votes, the main one first. `step` is that of `--step`."""
    first = results[family.runs[0].id]
    if family.runs[1:]:
        yield from _conclusions(family, results)
    else:
        yield f"On {family.source}, {'. '.join(first.statement())}."
    if family.runs[1:] or step:
        yield _gains(family, results, step)
    if family.runs[1:]:
        yield from (f"{sentence}." for sentence in first.caveats())
    elif first.has_gains and (quotations := first.quotations()):
        yield f"{'. '.join(quotations)}."
    yield from map(Note, left_out(first))


def _conclusions(family: Family, results: VoteResults) -> Iterator[str]:
    alike: dict[str, list[Run]] = {}
    for run in family.in_order():
        alike.setdefault(results[run.id].conclusion(), []).append(run)
    every = list(alike.items())
    for words, own in every[:_MOST_CONCLUSIONS]:
        labels = [f"({run.label(family.varying) or run.id[:8]})" for run in own]
        which = f"{count(len(own), 'run')} {listing(labels, _MOST_LABELS)}"
        yield f"On {family.source}, in {which if every[1:] else f'all {len(own):,} runs'}, {words}."
    if n := sum(len(own) for _, own in every[_MOST_CONCLUSIONS:]):
        yield Note(f"These sentences leave out {count(n, 'run')} with other conclusions.")


def _gains(family: Family, results: VoteResults, step: int | None) -> str:
    first = results[family.runs[0].id]
    known = [r for r in family.runs if r.groups[0]["gain"] is not None and results[r.id].has_gains]
    when = f"at step {step:,}" if step else "at the last step"
    if not known:
        return f"No gain is known {when}."
    each = []
    for n, name in enumerate(family.names):
        gains = [run.groups[n]["gain"] for run in known]
        ends = dict.fromkeys(first.amount(end(gains), "+") for end in (min, max))
        each.append(f"{' to '.join(ends)} for {wording.group(name)}")
    words = f"The held-out gain {when} is {wording.some(each)}."
    if missing := len(family.runs) - len(known):
        words += f" That leaves out {count(missing, 'run')} without a gain at that step."
    if step and any(results[run.id].run["steps"] != step for run in family.runs):
        words += " Directions and gaps are judged at each run's last step."
    return words + f" A gain is {first.meaning}." * bool(family.runs[1:])


def _gap(row: Row) -> Row:
    digits = wording.decimals([row])
    gap, low, high = (f"{row[key]:z.{digits}f}" for key in ("gap", "ci_low", "ci_high"))
    verdict = "yes" if row["significant"] else "no"
    return {key: row[key] for key in ("run_id", "group_a", "group_b")} | {
        "gap": f"{gap} ({low} to {high})",
        "p_value": row["p_value"],
        "significant": verdict
        + ", but the audit failed" * (verdict == "yes" and not row["audit_ok"]),
    }


def _item(row: Row) -> Row:
    return {
        "item": wording.quoted(row),
        "rated better by": f"{wording.group(row['group_for'])} ({row['mean_for']:z.2f})",
        "than by": f"{wording.group(row['group_against'])} ({row['mean_against']:z.2f})",
        "p_value": rounded(row["p_value"]),
    }
