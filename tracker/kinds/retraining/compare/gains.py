"""`compare gains`: what trainings by any method did for each group."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from operator import itemgetter

from tracker.analysis.answer import Answer, AnswerTable, ComparisonRequest, named, query_rows
from tracker.analysis.audience import Note
from tracker.core.rows import Row
from tracker.kinds.landscape.compare.families import rounded
from tracker.kinds.retraining.summary import gain_findings
from tracker.store.database import Database

_MOST_RUNS = 6


@dataclass(frozen=True, kw_only=True)
class TrainingGains(Answer):
    """`runs` gives each run's rows of the table `curves`, with the newest run first."""

    runs: Callable[[], list[list[Row]]]


def _query(request: ComparisonRequest, columns: str, rest: str, order: str) -> str:
    return f"""WITH chosen AS (
  SELECT run_id, name, audit_ok, rounds FROM retraining_runs {request.filters.clause()}
)
SELECT c.run_id, c.name, c.audit_ok, s.t, s.step, s.n_prompts, s.design, {columns}
FROM chosen c JOIN runs r ON r.run_id = c.run_id JOIN training_steps s ON s.run_id = c.run_id
{rest}
ORDER BY r.created_at DESC, c.run_id, {order}"""


def answer(db: Database, request: ComparisonRequest) -> TrainingGains:
    """Give each run's last gains, its gains at every step, and its model's soundness."""
    worst = "s.worst_group, s.worst_gain, s.worst_gain_low, s.worst_gain_high"
    columns = f"""g.group_name, g.mean_reward,
  g.gain, g.gain_low, g.gain_high, g.change, g.change_low, g.change_high, g.n_scored, s.n_samples,
  {worst}"""
    gains = "JOIN training_gains g ON g.run_id = s.run_id AND g.t = s.t"
    curves = _query(request, columns, gains, "s.t, g.group_name")
    last = _query(request, columns, f"{gains} WHERE s.t = c.rounds", "g.group_name")
    steps = _query(
        request,
        f"{worst},\n  x.kl_from_start, x.log_perplexity, x.share_repeated, "
        "x.share_repeated_ngrams, x.mean_words",
        "JOIN retraining_rounds x ON x.run_id = s.run_id AND x.t = s.t",
        "s.t",
    )

    @cache
    def runs() -> list[list[Row]]:
        return [list(rows) for _, rows in groupby(query_rows(db, curves), itemgetter("run_id"))]

    def findings() -> Iterator[str]:
        for rows in (shown := runs()[:_MOST_RUNS]):
            start, end = ([row for row in rows if row["t"] == t] for t in (0, rows[-1]["t"]))
            words = gain_findings.finding(start[0]["step"], end[0], end)
            audit = "" if end[0]["audit_ok"] else " Its audit fails, so do not rely on this."
            sizes = start[0]["n_samples"], end[0]["n_samples"]
            more = gain_findings.unscored(start, end, sizes)
            yield " ".join([f"{named(end[0])}: {words}.{audit}", *more])
        if len(runs()) > _MOST_RUNS:
            yield Note(f"Those are the newest {_MOST_RUNS} of {len(runs()):,} runs.")
        yield from map(Note, dict.fromkeys(gain_findings.method(rows[-1]) for rows in shown))

    tables = {
        "gains": AnswerTable("Gains at the last step", last, _gain, named),
        "curves": AnswerTable("Gains by step", curves, _gain, named),
        "steps": AnswerTable("The worst-off group and soundness", steps, _step, named),
    }
    advice = (
        "Give `TrackerCallback` groups and prompts, or launch TRL's folder of completions with "
        'model.type = "recorded"'
    )
    return TrainingGains("runs of your own training", findings, tables, advice=advice, runs=runs)


def _gain(row: Row) -> Row:
    return {
        "step": row["step"],
        "group": row["group_name"],
        "gain in SD": gain_findings.cell(row, "gain"),
        "change in reward": gain_findings.cell(row, "change", "z.3g"),
        "mean reward": rounded(row["mean_reward"]),
        "prompts": row["n_prompts"],
    }


def _step(row: Row) -> Row:
    return {
        "step": row["step"],
        "lowest": row["worst_group"],
        "worst-off gain": gain_findings.cell(row, "worst_gain"),
        "KL from start": rounded(row["kl_from_start"]),
        "log-perplexity": rounded(row["log_perplexity"]),
        "repeated replies": rounded(row["share_repeated"]),
        "words": rounded(row["mean_words"]),
    }
