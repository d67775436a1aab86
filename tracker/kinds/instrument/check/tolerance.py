"""How far two readings of one question by one model may lie apart."""

import math
from dataclasses import replace

from tracker.core.jobs import Computer, Job, Record, attempt
from tracker.core.tolerance import Tolerance, between, recomputed
from tracker.engine.instruments.readings import EXACT, ROUGH, ROUGH_PROBABILITY, Reading
from tracker.kinds import INSTRUMENT
from tracker.kinds.instrument.spec.resolved import ResolvedInstrument
from tracker.kinds.instrument.store.readings import stored_readings

SCORE_EXACT, SCORE_ROUGH = 1e-3, 0.01
_DERIVED = """persona adapter series subject subject_id asking asking_id unsteered_id variant_id
    settings_id base_url"""
# For two scorings of the same readings. These columns are labels or wording.
SAME_READINGS = Tolerance(
    ignored={"reason", "model", "settings", "source_run_id", "content", *_DERIVED.split()}
)
# What every result version computes alike.
_SCORES = Tolerance(
    only={
        "profile": ["score", "contrast", "human_score", "n_items"],
        "item_score": ["score"],
        "item_distribution": ["p", "logprob", "contrast"],
    }
)


def scored_again(computer: Computer, job: Job, stored: Record) -> tuple[str, str | None]:
    """Score a stored run's readings again. Returns what was checked, and the first difference."""
    if job.result_version == INSTRUMENT.result_version:
        return "rescored", recomputed(computer, job, stored, SAME_READINGS)
    again = attempt(computer, job)
    how = "cannot check its earlier audit and intervals; rescored"
    return how, again.error or between(stored, replace(stored, rows=again.rows), _SCORES)


def between_runs(first: Record, second: Record) -> str | None:
    """The first difference that matters between two people's runs, each with its own readings."""
    spec = ResolvedInstrument.model_validate(first.spec)
    reader = spec.reader
    polled = first.rows.get("poll_score")
    scores = (
        {"poll_score": ["js_similarity", "tv_similarity"]} if polled else {"profile": ["score"]}
    )
    if reader.draws_replies:  # two draws differ by chance, within about six standard errors
        items = max(min(row["n_items"] for row in polled or first.rows["profile"]), 1)
        replies = items * (1 if polled else len(spec.frames)) * reader.samples
        span = 1 if polled else max(row["position"] for row in first.rows["item_distribution"]) - 1
        return between(first, second, Tolerance(3 * span / math.sqrt(replies), only=scores))
    exact = reader.is_exact
    apart = SCORE_EXACT if exact else SCORE_ROUGH
    theirs = {reading.key: reading for reading in stored_readings(second)}
    each = (between_readings(r, theirs[r.key], exact) for r in stored_readings(first))
    in_scores = between(first, second, Tolerance(apart, only=scores))
    return in_scores or next(filter(None, each), None)


def between_readings(old: Reading, new: Reading, exact: bool) -> str | None:
    """How two readings of one question differ, if by more than their reader's rounding."""
    place = f"item {new.item_id}, frame {new.frame}"
    if (old.context, list(old.answers)) != (new.context, list(new.answers)):
        return f"{place}: another {'context' if old.thought == new.thought else 'thought'}"
    for answer, x, y in zip(new.answers, old.lp, new.lp, strict=True):
        if x != y and (x is None or y is None or not _near(x, y, exact)):
            found = f"{place}, answer {answer!r}: logprob {x!r} against {y!r}"
            if x is None or y is None or exact:
                return found
            return f"{found}, or probability {math.exp(x):.3f} against {math.exp(y):.3f}"
    return None


def _near(x: float, y: float, exact: bool) -> bool:
    if exact:
        return abs(x - y) <= EXACT
    return abs(x - y) <= ROUGH and abs(math.exp(x) - math.exp(y)) <= ROUGH_PROBABILITY
