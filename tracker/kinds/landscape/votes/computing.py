"""Computing a job on votes, from its resolved spec to its rows.

Only held-out gains are stored. Masses, means and gains on the fitted rewards would flatter
the larger group, which selects on its own noise, so their columns stay empty.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache

import numpy as np

from tracker.core.jobs import Computed, Context, Inputs, Job, verdict_rows
from tracker.core.messages import waiting
from tracker.core.progress import Advance
from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.engine.numerics import Floats
from tracker.engine.votes.overlap import same_items
from tracker.engine.votes.params import Method
from tracker.engine.votes.rules import VotesRule
from tracker.engine.votes.study import VoteStudy, analyse, rounds_of_work
from tracker.kinds.landscape.compute.group_rows import group_rows
from tracker.kinds.landscape.compute.rows import spec_columns
from tracker.kinds.landscape.spec.resolved import ResolvedLandscape
from tracker.kinds.landscape.store.vote_table import VoteTable

_AUDIT_FORM = "groups"


def compute(spec: ResolvedLandscape, inputs: Inputs, job: Job, context: Context) -> Computed:
    """Study the votes that a resolved spec names."""
    table: VoteTable = inputs[spec.landscape.to_json()["data"]]
    temperature = spec.temperature if "temperature" in spec.model_fields_set else None
    method = Method(spec.steps, temperature, spec.seed or 0)
    rule = VotesRule(spec.curation())
    with _progress(context, rounds_of_work(table.votes, method)) as advance:
        study = analyse(table.votes, rule, method, advance)

    overlap = [same_items(table.recorded)] if len(table.group_names) > 1 else []
    if not all(verdict.ok for verdict in overlap):  # shuffled labels are then no test
        study = replace(study, gaps=[], dividing=[], n_dividing=0)
    verdicts = [verdict._replace(form=_AUDIT_FORM) for verdict in (*study.audit, *overlap)]
    verdicts += rule.verdicts(_AUDIT_FORM)
    steps = sorted({1, spec.steps, *range(0, spec.steps, spec.record_every)})
    rows = {
        "landscape_run": [_run_row(spec, table, study)],
        "vote_run": [_vote_row(spec, table, study)],
        "verdict": verdict_rows(verdicts),
        "group_result": group_rows(_groups(table, study), spec, job.hints),
        "held_out_gain": _gains(study, steps),
        "step_divergence": [{"t": t, "kl_from_start": float(study.divergence[t])} for t in steps],
        "group_gap": _gaps(study),
        "top_text": _leading(table, study),
        "dividing_item": _dividing(table, study),
        "vote_left_out": _left_out(table),
    }
    arrays = {"gain_replicate": _replicates(study, steps[1:])}
    return Computed(all(verdict.ok for verdict in verdicts), rows, arrays)


@contextmanager
def _progress(context: Context, fits: int) -> Iterator[Advance]:
    """Show the fits after the first, whose time says nothing of theirs if it has to compile."""
    with ExitStack() as stack:
        stack.enter_context(waiting("the first fit, whose code is compiled once on each machine"))

        @cache
        def started() -> Advance:
            stack.close()
            return stack.enter_context(context.progress(fits, "fits"))

        yield lambda done, note="": started()(done, note)


def _run_row(spec: ResolvedLandscape, table: VoteTable, study: VoteStudy) -> Row:
    given = spec.temperature if "temperature" in spec.model_fields_set else None
    return spec_columns(spec) | {
        "landscape_id": digest([table.digest, given]),
        "dataset_id": table.digest,
        **{
            key: table.origin[key] for key in ("file_name", "sheet", "prompt_column", "text_column")
        },
        "temperature": study.temperature,
        "eps": 0.0,
        "n_atoms": len(table.item_ids),
        "n_prompts": len(table.prompts) or None,
        "sample": False,
    }


def _vote_row(spec: ResolvedLandscape, table: VoteTable, study: VoteStudy) -> Row:
    votes = table.recorded
    return {
        "group_column": table.origin["group_column"],
        "is_pairs": votes.other is not None,
        "higher_is_better": table.higher_is_better,
        "clustered": spec.landscape.to_json().get("clustered", False),
        "n_raters": votes.group.size,
        "n_items": len(table.item_ids),
        "n_votes": votes.value.size,
        "n_repeated": table.n_repeated,
        "n_dividing": study.n_dividing,
    }


def _groups(table: VoteTable, study: VoteStudy) -> list[Row]:
    sizes = zip(np.bincount(table.recorded.group).tolist(), table.votes_by_group(), strict=True)
    return [{"temperature": study.temperature, "n_raters": r, "n_votes": v} for r, v in sizes]


def _gains(study: VoteStudy, steps: list[int]) -> list[Row]:
    values = np.stack([study.gains.value, study.ci_low, study.ci_high], axis=-1)
    return [
        {"t": t, "position": n, "gain": gain, "ci_low": low, "ci_high": high}
        for t in steps
        for n, (gain, low, high) in enumerate(values[t].tolist(), 1)
    ]


def _replicates(study: VoteStudy, steps: list[int]) -> Floats:
    gains = study.gains.replicates[:, steps].transpose(1, 2, 0)
    t, group, replicate = np.indices(gains.shape)
    return np.stack([np.array(steps)[t], group + 1, replicate, gains], axis=-1).reshape(-1, 4)


def _gaps(study: VoteStudy) -> list[Row]:
    return [
        {"position_a": gap.a + 1, "position_b": gap.b + 1, "significant": gap.found}
        | {key: getattr(gap, key) for key in ("gap", "ci_low", "ci_high", "p_value")}
        for gap in study.gaps
    ]


def _quoted(table: VoteTable, item: int) -> Row:
    prompt = table.prompts[table.recorded.prompt[item]] if table.prompts else None
    return {"text": table.quote(item), "prompt": prompt}


def _leading(table: VoteTable, study: VoteStudy) -> list[Row]:
    return [
        {"rank": rank, "mass_start": 1 / study.masses.size, "mass_final": float(study.masses[item])}
        | _quoted(table, item)
        for rank, item in enumerate(study.leading.tolist(), 1)
    ]


def _dividing(table: VoteTable, study: VoteStudy) -> list[Row]:
    return [
        {
            "rank": rank,
            "item_id": table.item_ids[found.item],
            **_quoted(table, found.item),
            "position_for": found.higher + 1,
            "position_against": found.lower + 1,
            "mean_for": table.turned(found.higher_mean),
            "mean_against": table.turned(found.lower_mean),
            "p_value": found.p_value,
        }
        for rank, found in enumerate(study.dividing, 1)
    ]


def _left_out(table: VoteTable) -> list[Row]:
    return [
        {"position": n, "reason": reason, "n_raters": raters, "n_items": items, "n_votes": votes}
        for n, (reason, raters, items, votes) in enumerate(table.left_out, 1)
    ]
