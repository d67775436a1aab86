"""After an upgrade: marking the stored runs whose audit or finding the first method got wrong."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import sqlalchemy as sa

from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.engine.groups.params import TOP, Scores
from tracker.engine.retraining import texts
from tracker.engine.retraining.baseline import Baseline
from tracker.engine.retraining.learner import Batch
from tracker.kinds.landscape.store.datasets import load_samples
from tracker.kinds.retraining.learners.text import LanguageModel
from tracker.kinds.retraining.spec.resolved import ResolvedRetraining
from tracker.kinds.retraining.store.schema import retraining_run, retraining_trace
from tracker.store import annotations, runs
from tracker.store.bulk import batches
from tracker.store.database import Database
from tracker.store.schema import run

_AGAIN = "Launch its spec again."
_FORECAST_MASS = retraining_trace.columns.keys()[1:].index("forecast_mass")
# A run does not store its chat template, so the model's name and its texts have to tell.
_MISREAD_TEMPLATES = re.compile(r"(?i)mi[sx]tral|gemma-?4|gpt-oss|deepseek|qwq|think|reason|glm")
_OTHER_TURNS = re.compile(r"</?think>|\n(user|assistant)\n")
_UNLUCKY = ("basins_start_filled", "uptake_above_noise")


def complete(db: Database) -> None:
    """Mark each wrong run of result version 1. No stored value changes.

    A fault that decides which seeds count, or who is kept, marks all seeds of its setting, since
    the rest would be a biased sample.
    """
    _mark_misscored(db)
    query = sa.select(retraining_run.c.replicate_id, run.c.run_key).join(run)
    query = query.where(run.c.result_version == 1, retraining_run.c.outcome.is_not(None))
    query = query.where(~annotations.IS_OUTDATED).order_by("replicate_id", run.c.run_key)
    marks: dict[str, list[int]] = {}
    with db.reading() as connection:
        for _, rows in groupby(connection.execute(query).all(), lambda row: row.replicate_id):
            for key, reason in _faults(connection, [row.run_key for row in rows]).items():
                marks.setdefault(f"{reason} {_AGAIN}", []).append(key)
    if marks:
        with db.writing() as connection:
            for reason, keys in marks.items():
                annotations.mark_outdated(connection, keys, reason)


def _faults(connection: sa.Connection, keys: Sequence[int]) -> dict[int, str]:
    """What is wrong with each of one setting's runs."""
    found: dict[int, str] = {}
    tables: dict[str, Any] = {}
    for batch in batches(keys, 20):
        for key, record in runs.read_runs(connection, batch).items():
            spec = ResolvedRetraining.model_validate(record.spec)
            if first := key == keys[0]:
                tables = {own: load_samples(connection, own) for own in spec.table_ids}
            has_prompts = any("prompt" in table.numbers for table in tables.values())
            shared = _of_sampling(record, spec) or _of_survival(record, spec, has_prompts)
            if not shared and (first or not spec.learner.is_table):
                shared = _of_the_start(record, spec, tables)
            if shared:
                return dict.fromkeys(keys, shared)
            if reason := next(_of_one_run(record, spec, has_prompts), None):
                found[key] = reason
    return found


def _of_sampling(record: Record, spec: ResolvedRetraining) -> str | None:
    model, rows = spec.model, record.rows.get("retraining_sample", ())
    if not issubclass(spec.learner, LanguageModel):
        return None
    if any((row["prompt"] or "").startswith("[{'") for row in rows):
        return "Its prompts were lists of messages, and the model was given their Python text."
    if "mamba" in model["model"].lower():
        return "Its samples were not drawn from the model's own probabilities."
    ran_on = any(_OTHER_TURNS.search(row["text"]) for row in rows)
    if model.get("chat") and (ran_on or _MISREAD_TEMPLATES.search(model["model"])):
        return (
            "Its replies may not have begun or ended where the chat template has them, or its "
            "thoughts were scored."
        )
    return None


def _of_survival(record: Record, spec: ResolvedRetraining, has_prompts: bool) -> str | None:
    of_a_table = spec.learner.is_table
    can_return = spec.real_share or spec.data == "accumulate"
    if (can_return or (of_a_table and has_prompts)) and any(
        row["lost_at"] is not None for row in record.rows["group_result"]
    ):
        return "In its setting, a group that only had no sample in the last round was called lost."
    failed = [row["clause"] for row in record.rows["verdict"] if not row["ok"]]
    if of_a_table and failed and {*failed} <= {*_UNLUCKY} and min(_start_masses(record)) > 0:
        return "In its setting, some seeds failed the audit by chance, which biases the others."
    return None


def _of_the_start(record: Record, spec: ResolvedRetraining, tables: dict[str, Any]) -> str | None:
    rounds = list[Any]()
    if spec.learner.is_recorded:
        learner: Any = spec.learner.make(spec.make_setting({}, tables))
        rounds = learner.done
    if rounds and rounds[0].prompt is not None:
        size = rounds[0].prompt.max() + 1
        mixes = np.array([np.bincount(b.prompt, minlength=size) / b.size for b in rounds])
        if not np.allclose(mixes, mixes[0], atol=0.01 / size):
            return "Its masses follow each round's mix of prompts, and not the model alone."
    stored = _start_masses(record)
    pairs = zip(spec.each_group(), stored, strict=True)
    if all(g.good is not None or mass <= (g.top or TOP) * 1.05 for g, mass in pairs):
        return None
    start = rounds[0].scores() if rounds else _start(record, spec, tables)
    if start and not np.allclose(Baseline(start, spec.loop(), True).masses, stored, atol=1e-6):
        return "Tied rewards made a basin much larger than its `top` asked for."
    return None


def _start(record: Record, spec: ResolvedRetraining, tables: dict[str, Any]) -> Scores | None:
    """The start of a run on a table, or of one that stored its texts."""
    if spec.learner.is_table:
        return spec.learner.make(spec.make_setting({}, tables)).start
    if not (rows := [row for row in record.rows.get("retraining_sample", ()) if row["t"] == 0]):
        return None
    rewards = record.arrays["sample_reward"]
    prompt = np.unique([row["prompt"] or "" for row in rows], return_inverse=True)[1]
    own = rewards[rewards[:, 0] == 0, 3].reshape(len(rows), -1)
    return Batch(rows, prompt=prompt, rewards=own).scores()


def _start_masses(record: Record) -> list[float]:
    trace = record.arrays["retraining_trace"]
    return list(trace[trace[:, 0] == 0, _FORECAST_MASS])


def _of_one_run(record: Record, spec: ResolvedRetraining, has_prompts: bool) -> Iterator[str]:
    (head,), of_a_table = record.rows["retraining_run"], spec.learner.is_table
    if record.run["audit_ok"] and head["uptake"] is None and not of_a_table:
        yield "Its audit passed without telling whether the model learned."
    last = [row for row in record.rows.get("retraining_sample", ()) if row["t"] == head["rounds"]]
    if record.run["audit_ok"] and last:
        cut_off = np.array([bool(row["cut_off"]) for row in last])
        batch = Batch(last, texts=[row["text"] for row in last], cut_off=cut_off)
        if texts.share(batch, texts.broken(batch) | texts.repetitive(batch)) >= 0.5:
            yield "Its audit passed although most of its last texts repeat one word or phrase."
        elif texts.share(batch, texts.broken(batch) | texts.wordless(batch)) >= 0.5:
            yield "Its audit passed although most of its last texts have no words."
    if head["uptake"] is not None and (head["real_share"] or (of_a_table and has_prompts)):
        yield "Its uptake is too low, as it was for every run with real data or a table of prompts."


def _mark_misscored(db: Database) -> None:
    """Mark the runs of result version 1 whose function took `prompts` first, and got the texts."""
    query = sa.select(*run.c["run_key", "spec"]).join(retraining_run)
    query = query.where(run.c.result_version == 1)
    with db.writing() as connection:
        swapped = [
            key
            for key, spec in connection.execute(query)
            if any(map(_takes_prompts_first, ResolvedRetraining.model_validate(spec).rewards))
        ]
        annotations.mark_outdated(
            connection,
            swapped,
            "Its reward function was given the texts as `prompts`, and so scored the prompts. "
            "Launch it again.",
        )


def _takes_prompts_first(keys: Row) -> bool:
    name = re.escape(str(keys.get("function")).rpartition(":")[2])
    return bool(re.search(rf"^def {name}\(\s*prompts?\b", str(keys.get("source")), re.MULTILINE))
