"""`compare soundness`: whether the retrained language models still write sound text."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby

from tracker.analysis.answer import Answer, AnswerTable, ComparisonRequest, query_rows
from tracker.analysis.audience import Note, advice
from tracker.core.rows import Row
from tracker.core.text import count, interval_cell
from tracker.engine.retraining.soundness import CLAUSE, MEASURES
from tracker.kinds.retraining.compare.seeds import chosen, distinguishing_names, without_seed
from tracker.store.database import Database

_MOST_SETTINGS = 4
# By measure: its heading, its format and its meaning.
COLUMNS = {
    "log_perplexity": (
        "log-perplexity",
        ".2f",
        "The starting model's loss on a token of a reply. Gibberish raises it, and loops lower it.",
    ),
    "kl_from_start": (
        "KL from start",
        "z.2f",
        "How far the model has moved from the starting model, in nats for a whole reply.",
    ),
    "share_repeated": (
        "duplicates",
        ".0%",
        "The share of the replies that duplicate another reply to the same prompt.",
    ),
    "share_repeated_ngrams": (
        "repeated 3-grams",
        ".0%",
        "The share of all runs of three words that occurred earlier in the same reply.",
    ),
    "mean_words": ("words", ".1f", "The mean length of a reply."),
}


@dataclass(frozen=True, kw_only=True)
class SoundnessAnswer(Answer):
    """`settings` gives each setting's rounds. Those that degenerated or moved most come first."""

    settings: Callable[[], list[list[Row]]]


def by_round(request: ComparisonRequest) -> str:
    """A row for each setting and round, with the mean and the range over the seeds."""
    measures = ",\n    ".join(
        f"avg({x}) AS {x}, min({x}) AS {x}_least, max({x}) AS {x}_greatest" for x in MEASURES
    )
    return f"""{chosen(request, pilots=False)}, measured AS (
  SELECT c.replicate_id, t.t, count(*) AS seeds, count(log_perplexity) AS n_with_perplexity,
    count(*) FILTER (WHERE c.run_id IN (
      SELECT run_id FROM audit_verdicts
      WHERE outcome = 'failed' AND clause IN ('{CLAUSE}', 'samples_whole'))) AS n_not_sound,
    count(*) FILTER (WHERE t.share_broken >= 0.5) AS n_mostly_broken,
    {measures}
  FROM chosen c JOIN retraining_rounds t USING (run_id)
  WHERE t.mean_words IS NOT NULL GROUP BY c.replicate_id, t.t
)
SELECT x.name, m.* FROM settings s JOIN measured m USING (replicate_id)
JOIN retraining_runs x ON x.run_id = s.run_id
ORDER BY x.name, s.replicate_id, m.t"""


def answer(db: Database, request: ComparisonRequest) -> SoundnessAnswer:
    """Give each setting's perplexity, KL, repetition and length, round by round."""

    @cache
    def settings() -> list[list[Row]]:
        found = groupby(query_rows(db, by_round(request)), lambda row: row["replicate_id"])
        return sorted(
            (list(rows) for _, rows in found),
            key=lambda rows: (-rows[-1]["n_not_sound"], -(rows[-1]["kl_from_start"] or 0)),
        )

    def findings() -> Iterator[str]:
        if not (every := settings()):
            return
        yield _overall([rows[0] for rows in every], [rows[-1] for rows in every])
        labels = distinguishing_names([rows[0]["name"] for rows in every])[1]
        yield from map(_finding, labels, every[:_MOST_SETTINGS])
        if more := len(every[_MOST_SETTINGS:]):
            yield Note(f"These sentences leave out {count(more, 'other setting')}.")

    def heading(row: Row) -> str:
        return f"{without_seed(row['name'])} ({count(row['seeds'], 'seed')})"

    meanings = {
        name: f"{why} In brackets, its range over seeds." for name, _, why in COLUMNS.values()
    }
    meanings["round"] = "The rounds of retraining so far."
    table = AnswerTable("Soundness", by_round(request), _shown, heading, meanings=meanings)
    return SoundnessAnswer(
        "retraining runs with texts",
        findings,
        {"rounds": table},
        example="retrain-text",
        settings=settings,
    )


def _overall(starts: list[Row], ends: list[Row]) -> str:
    runs, failed, checked = (
        sum(row[key] for row in ends) for key in ("seeds", "n_not_sound", "n_with_perplexity")
    )
    if failed:
        words = (
            f"In {failed:,} of {count(runs, 'run')}, the replies were not sound: they were "
            "gibberish, looping, empty or cut off. Such gains say little of what people would want."
        )
        if already := sum(row["n_mostly_broken"] for row in starts):
            words += (
                f" In {count(already, 'run')}, half or more were cut off or empty before any "
                "training, so that is not the training's doing."
            )
        return words + advice(
            "Lower `model.learning_rate`, set `kl`, or for cut-offs raise `model.max_tokens`."
        )
    unchecked = f", though {runs - checked:,} could not be checked for gibberish" * (checked < runs)
    return f"The replies passed the checks of soundness in {count(runs, 'run')}{unchecked}."


def _finding(label: str, rows: list[Row]) -> str:
    first, last = rows[0], rows[-1]

    def change(name: str) -> str:
        ends = (f"{row[name]:{COLUMNS[name][1]}}" for row in (first, last) if row[name] is not None)
        return " to ".join(dict.fromkeys(ends))

    parts = [f"words in a reply {change('mean_words')}", f"duplicates {change('share_repeated')}"]
    parts.append(f"repeated 3-grams {change('share_repeated_ngrams')}")
    if last["log_perplexity"] is not None:
        parts.append(f"log-perplexity {change('log_perplexity')}")
        parts.append(f"a KL of {last['kl_from_start']:z.2f} nats from the start")
    failed = f", {last['n_not_sound']:,} not sound" * bool(last["n_not_sound"])
    over = f"over {count(last['t'], 'round')} ({count(last['seeds'], 'seed')}{failed})"
    return f"{label}, {over}: {'; '.join(parts)}."


def _shown(row: Row) -> Row:
    def cell(name: str, form: str) -> str | None:
        least = row[f"{name}_least"] if row["seeds"] > 1 else None
        return interval_cell(row[name], least, row[f"{name}_greatest"], form)

    return {"round": row["t"]} | {own: cell(name, form) for name, (own, form, _) in COLUMNS.items()}
