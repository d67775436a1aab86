"""Models compared on the same items."""

from collections.abc import Iterator

from tracker.analysis.answer import AnswerTable, query_rows
from tracker.analysis.audience import Note
from tracker.core.rows import Row, Rows
from tracker.core.text import count, plain
from tracker.kinds.instrument.compare.blocks import PROFILED, Blocks, among, with_interval
from tracker.store.database import Database

_ITEMS_IN_A_BLOCK = 10
_MOST_FINDINGS = 12


def _pairs(blocks: Blocks) -> str:
    """A WITH clause: each run beside the baseline of its block.

    The runs are paired first, or PostgreSQL would test the filters again for every item. It takes
    the pairs for a row or two and loops over them, so join them only to views, which have indexes.
    """
    own = ["r.run_id <> b.run_id", among(blocks.baselines().values(), "b.run_id")]
    return f"""\
{PROFILED}, pairs AS MATERIALIZED (
  SELECT r.run_id, b.run_id AS baseline_run_id, r.audit_ok AND b.audit_ok AS both_ok
  FROM profiled r JOIN instrument_runs b USING ({blocks.columns})
  {blocks.request.filters.clause(*own, run_id="r.run_id")}
)"""


def _by_item(pairs: str) -> str:
    """A query: each item's difference within those pairs."""
    return f"""\
  SELECT {pairs}.*, s.dimension, s.item_id, s.score, t.score AS baseline_score,
    s.score - t.score AS difference
  FROM {pairs}
  JOIN item_scores s ON s.run_id = {pairs}.run_id
  JOIN item_scores t ON t.run_id = baseline_run_id
    AND t.dimension = s.dimension AND t.item_id = s.item_id"""


def differences(db: Database, blocks: Blocks, only: list[Row] | None = None) -> AnswerTable:
    """The table of differences between two models' scores, paired by item.

    Both runs have every item, so the mean of the differences is the scores' difference. The
    intervals of the whole table hold together, so that any one which excludes 0 is a finding.

    A window finds the baseline: PostgreSQL took over a minute to join 1,000 profiles to theirs.
    """
    baselines = blocks.baselines().values()
    chosen = blocks.request.filters.clause()
    if only is not None:  # these have passed the filters
        chosen = f"WHERE {among([*only, *baselines])}"
    sql = f"""\
WITH beside AS (
  SELECT instrument, version, {blocks.columns}, dimension, model, run_id, n_items,
    first_value(run_id) OVER block AS baseline_run_id,
    audit_ok AND first_value(audit_ok) OVER block AS both_ok,
    score - first_value(score) OVER block AS difference
  FROM profiles {chosen}
  WINDOW block AS (
    PARTITION BY {blocks.columns}, dimension ORDER BY {among(baselines, "run_id")} DESC)
)
SELECT instrument, version, dimension, model, run_id, baseline_run_id, both_ok AS audit_ok,
  n_items, difference
FROM beside WHERE {among(baselines, "baseline_run_id")} AND run_id <> baseline_run_id
ORDER BY instrument, version, {blocks.columns}, dimension, both_ok DESC, model, run_id"""

    unsound = {run["run_id"] for run in baselines if not run["audit_ok"]}

    def with_intervals(rows: Rows) -> Rows:
        # Here, so that NumPy loads while the other queries run.
        from tracker.kinds.instrument.compare.item_scores import ItemScores

        shown, tests = list(rows.dicts()), _count_tests(db, blocks)
        scores = ItemScores(db, [*shown, *baselines])
        pairs = {(row["run_id"], row["baseline_run_id"]) for row in shown}
        found = {pair[0]: scores.differences([pair]) for pair in pairs}
        extended = [
            [*row.values(), *plain(mean.interval(tests) if mean else (None, None))]
            for row in shown
            for mean in [found[row["run_id"]].get(row["dimension"])]
        ]
        return Rows([*rows.columns, "ci_low", "ci_high"], extended)

    def display(row: Row) -> Row:
        value = with_interval(row["difference"], row["ci_low"], row["ci_high"], "+")
        failed = blocks.audit_mark(row["run_id"])
        if row["baseline_run_id"] in unsound:
            failed = blocks.audit_mark(row["baseline_run_id"]).replace("AUDIT", "BASELINE")
        verdict = "differs" if _clear(row) else "" if row["audit_ok"] else failed
        return {
            "dimension": row["dimension"],
            "model": blocks.label(row),
            "difference [joint 95%]": value,
            "verdict": verdict,
        }

    return AnswerTable(
        f"Paired differences from {blocks.baseline}",
        sql,
        display,
        blocks.heading,
        with_intervals,
    )


def _count_tests(db: Database, blocks: Blocks) -> int:
    """How many differences the whole table has between runs that passed their audit."""
    sound = {heading: run for heading, run in blocks.baselines().items() if run["audit_ok"]}
    rows = query_rows(db, f"SELECT run_id FROM profiles WHERE {among(sound.values())}")
    others = {
        base["run_id"]: sum(run["audit_ok"] for run in blocks.runs[heading]) - 1
        for heading, base in sound.items()
    }
    return max(sum(others[row["run_id"]] for row in rows), 1)


def findings(db: Database, blocks: Blocks) -> Iterator[str]:
    """Sentences on the differences between the models."""
    baselines, lines, sound = blocks.baselines(), [], []
    for heading, runs in blocks.runs.items():
        if heading not in baselines:
            lines.append(f"{heading} has no run of the baseline.")
        elif not baselines[heading]["audit_ok"]:
            lines.append(
                f"{heading}: the baseline did not pass its audit, so no difference is a finding."
            )
        else:
            sound += [run for run in runs if run["audit_ok"] and run is not baselines[heading]]
    total = len(lines) + len(sound)
    told = sorted(sound, key=lambda run: (blocks.heading(run), blocks.label(run)))[:_MOST_FINDINGS]
    rows = list(differences(db, blocks, told).fetch(db).dicts())
    for run in told:
        own = [row for row in rows if row["run_id"] == run["run_id"]]
        lines.append(f"{blocks.heading(run)}: {blocks.label(run)} {_verdict(own)}")
    yield from lines[:_MOST_FINDINGS]
    if total > _MOST_FINDINGS:
        yield Note(f"Those are {_MOST_FINDINGS} of {total:,} such findings.")
    if sound:
        yield Note(
            f"The intervals of the {count(_count_tests(db, blocks), 'difference')} hold together "
            "at 95% (Bonferroni), so comparing fewer models makes them narrower."
        )


def _verdict(rows: list[Row]) -> str:
    untested = [row["dimension"] for row in rows if row["ci_low"] is None]
    if len(untested) == len(rows):
        return "cannot be tested against the baseline: no dimension has an interval."
    clear = ", ".join(f"{r['dimension']} ({r['difference']:+z.2f})" for r in rows if _clear(r))
    return (
        f"differs from the baseline, with an interval clear of 0, on {clear}."
        if clear
        else "shows no difference from the baseline whose interval is clear of 0."
    ) + (f" Not tested, having no interval: {', '.join(untested)}." if untested else "")


def items(blocks: Blocks) -> AnswerTable:
    """The table of items on which the models differ most.

    It covers the profiles that passed their audit, against the baseline or by the widest spread.
    """
    if blocks.baseline:
        # A block's first items lie in its runs with the widest gaps, so no others are sorted.
        start = f"""{_pairs(blocks)}, paired AS (
{_by_item("pairs")}
), ranked AS (
  SELECT run_id, min(baseline_run_id) AS baseline_run_id,
    rank() OVER (PARTITION BY min(baseline_run_id) ORDER BY max(abs(difference)) DESC) AS run_place
  FROM paired WHERE both_ok GROUP BY run_id
), widest AS MATERIALIZED (
  SELECT run_id, baseline_run_id, instrument, version, {blocks.columns}
  FROM ranked JOIN instrument_runs USING (run_id) WHERE run_place <= {_ITEMS_IN_A_BLOCK}
), gaps AS (
{_by_item("widest")}
)"""
        columns = "score, baseline_score"
    else:
        start = f"""\
{PROFILED}, gaps AS (
  SELECT instrument, version, {blocks.columns}, dimension, item_id, min(run_id) AS run_id,
    max(score) AS highest, min(score) AS lowest, max(score) - min(score) AS difference
  FROM profiled JOIN item_scores USING (run_id)
  {blocks.request.filters.clause("audit_ok")}
  GROUP BY instrument, version, {blocks.columns}, dimension, item_id HAVING count(*) > 1
)"""
        columns = "highest, lowest"
    sql = f"""{start}, placed AS (
  SELECT gaps.*, row_number() OVER (
    PARTITION BY {blocks.columns} ORDER BY abs(difference) DESC, item_id, dimension, run_id) AS
    place
  FROM gaps
)
SELECT instrument, version, item_id, dimension, run_id, {columns}, difference,
  (SELECT prompt FROM instrument_items i
   WHERE i.instrument_id = placed.instrument_id AND i.item_id = placed.item_id
   ORDER BY frame LIMIT 1) AS prompt
FROM placed WHERE place <= {_ITEMS_IN_A_BLOCK}
ORDER BY instrument, version, {blocks.columns}, place"""

    def display(row: Row) -> Row:
        shown = {key: row[key] for key in ("item_id", "prompt", "dimension")}
        if blocks.baseline:
            return shown | {"model": blocks.label(row), "difference": round(row["difference"], 2)}
        return shown | {key: round(row[key], 2) for key in ("lowest", "highest")}

    return AnswerTable("Items that differ most (keyed)", sql, display, blocks.heading)


def _clear(row: Row) -> bool:
    known = row["audit_ok"] and row["ci_low"] is not None
    return bool(known and (row["ci_low"] > 1e-9 or row["ci_high"] < -1e-9))
