"""How do models differ from one another, and from people?

A block is one version of an instrument, asked in one way. Nothing is compared across blocks, and
a profile that failed its audit is neither ranked nor placed.
"""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from tracker.analysis.answer import Answer, AnswerTable, ComparisonRequest
from tracker.analysis.audience import Note, advice
from tracker.core.rows import Row, Rows
from tracker.core.text import count, listing
from tracker.kinds import INSTRUMENT
from tracker.kinds.instrument.compare import pairs, robustness
from tracker.kinds.instrument.compare.blocks import (
    Blocks,
    BlocksAnswer,
    polls_elsewhere,
    with_interval,
)
from tracker.store.database import Database

_MOST_BLOCKS_IN_WORDS = 10


def answer(db: Database, request: ComparisonRequest) -> Answer:
    """Build the tables and findings of `tracker compare profiles`."""
    blocks = Blocks(db, request)
    profiles = f"""\
WITH norms AS MATERIALIZED (SELECT instrument_id, dimension, fraction FROM human_norms),
countries AS (SELECT instrument_id, dimension, count(*) AS n FROM norms GROUP BY 1, 2)
SELECT instrument, version, settings, dimension, model, revision, run_id, audit_ok,
  score, ci_low, ci_high, contrast, human_score,
  CASE WHEN audit_ok THEN rank() OVER (
    PARTITION BY {blocks.columns}, dimension, audit_ok ORDER BY score DESC) END AS rank,
  CASE WHEN audit_ok THEN (
    SELECT count(*) FROM norms h WHERE h.dimension = p.dimension
      AND h.instrument_id = p.instrument_id AND h.fraction < p.fraction) END AS countries_below,
  coalesce(countries.n, 0) AS n_countries, audit_version
FROM profiles p LEFT JOIN countries USING (instrument_id, dimension)
{blocks.request.filters.clause()}
ORDER BY instrument, version, {blocks.columns}, position, audit_ok DESC, rank, model,
  step, dose, run_id"""

    def display(row: Row) -> Row:
        shown = {"dimension": row["dimension"], "model": blocks.label(row)}
        shown["score [95%, one wording]"] = with_interval(
            row["score"], row["ci_low"], row["ci_high"]
        )
        varied = row["robust_low"] is not None
        shown["over wordings"] = (
            f"[{row['robust_low']:.2f}, {row['robust_high']:.2f}]" if varied else None
        )
        shown["rank"] = str(row["rank"]) if row["audit_ok"] else blocks.audit_mark(row["run_id"])
        placed = row["n_countries"] and row["audit_ok"]
        shown["countries"] = (
            f"above {row['countries_below']} of {row['n_countries']}" if placed else None
        )
        shown["raters"] = None if row["human_score"] is None else f"{row['human_score']:.2f}"
        return shown

    def with_wider_intervals(rows: Rows) -> Rows:
        wider = robustness.intervals(db, [run for block in blocks.runs.values() for run in block])
        found = [
            [*row.values(), *wider.get((row["run_id"], row["dimension"]), (None, None))]
            for row in rows.dicts()
        ]
        return Rows([*rows.columns, "robust_low", "robust_high"], found)

    tables = {
        "profiles": AnswerTable(
            "Profiles", profiles, display, blocks.heading, with_wider_intervals, whole=True
        )
    }
    if blocks.baseline:
        tables["differences"] = pairs.differences(db, blocks)
    tables["items"] = pairs.items(blocks)

    def findings() -> Iterator[str]:
        # First, since its imports can then overlap the other tables' queries.
        paired = list(pairs.findings(db, blocks)) if blocks.baseline else []
        rows = tables["profiles"].head(db)
        if len(blocks.runs) > 1:
            hint = (
                "" if blocks.pooled else advice("--pool puts the settings of one version together.")
            )
            yield Note(
                f"The runs fall into {len(blocks.runs)} blocks, which are not compared with one "
                f"another.{hint}"
            )
        for n, (heading, block) in enumerate(groupby(rows, blocks.heading)):
            if n == _MOST_BLOCKS_IN_WORDS:
                yield Note(
                    f"These sentences cover the first {n} blocks." + advice("Filters choose fewer.")
                )
                break
            yield f"{heading}: {' '.join(_block(blocks, list(block)))}"
        yield from paired
        if any(row["robust_low"] is not None for row in rows):
            yield Note(
                "The intervals over wordings cover every wording, answer style and frame that "
                "passed the audit for a model."
                + advice("`tracker compare robustness` takes them apart.")
            )
        if alone := len(
            {row["run_id"] for row in rows if row["audit_ok"]}
            - {row["run_id"] for row in rows if row["robust_low"] is not None}
        ):
            yield Note(
                f"Wording was not varied for {count(alone, 'profile')}, so each interval is that "
                "of one wording, and covers only the choice of items."
                + advice("Sweep reader.wording to see how much more a score can move.")
            )
        yield from polls_elsewhere(db, request)
        if blocks.controls:
            yield Note(
                f"Left out: {count(len(blocks.controls), 'run')} with a random direction."
                + advice("`tracker compare effects` uses them as controls.")
            )

    unavailable = {} if blocks.baseline else {"differences": "a baseline: give --baseline MODEL"}
    return BlocksAnswer(
        "profiles", findings, tables, unavailable, INSTRUMENT.example, blocks=blocks
    )


def _block(blocks: Blocks, rows: list[Row]) -> Iterator[str]:
    runs = blocks.runs[blocks.heading(rows[0])]
    failed = [run for run in runs if not run["audit_ok"]]
    yield f"{len(runs) - len(failed):,} of {count(len(runs), 'profile')} passed the audit."
    for words, has_failed in ("Failed", True), ("The audit cannot tell", False):
        own = (
            run for run in failed if ("FAILED" in blocks.audit_mark(run["run_id"])) == has_failed
        )
        if names := listing([blocks.label(run) for run in own], 8):
            yield f"{words}, and not ranked: {names}."
    if any(run["audit_ok"] and run["opposites_asked"] is False for run in runs):
        yield (
            "With no reversed item or negated wording, a score includes the model's tendency to "
            "agree."
        )
    sound = [row for row in rows if row["audit_ok"]]
    if len(runs) - len(failed) > 1:
        ranked = (list(group) for _, group in groupby(sound, itemgetter("dimension")))
        top, *_, last = max(ranked, key=lambda each: each[0]["score"] - each[-1]["score"])
        yield (
            f"The scores lie furthest apart on {top['dimension']}: {blocks.label(top)} has "
            f"{top['score']:.2f}, {blocks.label(last)} {last['score']:.2f}."
        ) + advice("--baseline tests whether the models differ.") * (not blocks.baseline)
    if placed := [row for row in sound if row["n_countries"]]:
        beyond = sum(row["countries_below"] in (0, row["n_countries"]) for row in placed)
        yield (
            f"{beyond:,} of {count(len(placed), 'score')} lie outside the range of the "
            "country means."
        )
    if runs[0]["items"] and placed:
        yield "The models had a part of the items, and people all of them."
    if runs[0]["human_scale_max"]:
        yield (
            f"People answered on 1 to {runs[0]['human_scale_max']} and models on 1 to "
            f"{runs[0]['n_answers']}, so they are compared as fractions of their scales."
        )
