"""Verifying the parts of an earlier release's run that today's methods still give.

In result version 1, the samples, picks, masses and means were mostly computed as they are today.
The audit, the uptake, the horizon and the groups that it called kept were not.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tracker.core.jobs import Computer, Record, attempt
from tracker.core.rows import Row
from tracker.core.text import stored_json, to_json
from tracker.core.tolerance import Tolerance, between
from tracker.engine.numerics import Floats
from tracker.kinds.retraining.spec.resolved import ResolvedRetraining
from tracker.kinds.retraining.store.schema import retraining_trace

_ADDED = {"round_soundness", "forecast_band"}
_TRACE = retraining_trace.columns.keys()[1:]
_MASSES = ("mass", "forecast_mass", "one_step_mass", "mass_start", "mass_final")
_MEANS = ("mean_reward", "var_reward", "forecast_mean", "one_step_mean", "mean_final", "gain_final")
_OF_GROUPS = (
    "temperature",
    "mean_start",
    "sd_start",
    "mass_start",
    "mass_final",
    "mean_final",
    "gain_final",
)
_OF_SAMPLES = ("text", "prompt", "cut_off", "times_picked")


def comparable(first: Record, second: Record) -> tuple[Record, Record]:
    """Two runs of one identity, without the tables and checks that one is too old to have."""
    lacking = _ADDED & (first.arrays.keys() ^ second.arrays.keys())

    def shared(record: Record) -> Record:
        run, rows = record.run, record.rows
        if _has_uptake_test(record) and not all(map(_has_uptake_test, (first, second))):
            run, rows = run | {"audit_ok": False}, rows | {"verdict": _without_uptake_test(record)}
        if "forecast_band" in lacking and any(
            not x["rounds"] for x in rows.get("retraining_run", ())
        ):
            # Before there were bands, even a run of no rounds was audited for its uptake.
            verdicts = [row for row in rows["verdict"] if row["clause"] != "uptake_above_noise"]
            run = run | {"audit_ok": all(row["ok"] for row in verdicts)}
            rows = rows | {"verdict": verdicts}
        return Record(run, rows, {k: x for k, x in record.arrays.items() if k not in lacking})

    return shared(first), shared(second)


def _has_uptake_test(record: Record) -> bool:
    """Whether its audit went on to test the uptake, where an earlier release's failed at once."""
    return any("uptake_z" in stored_json(row["evidence"]) for row in record.rows.get("verdict", ()))


def _without_uptake_test(record: Record) -> list[Row]:
    def earlier(row: Row) -> Row:
        evidence = stored_json(row["evidence"])
        kept = {key: x for key, x in evidence.items() if not key.startswith("uptake_z")}
        return row if len(kept) == len(evidence) else row | {"ok": False, "evidence": to_json(kept)}

    return [earlier(row) for row in record.rows["verdict"]]


def unverifiable_reason(
    spec: ResolvedRetraining, record: Record, prompts: Sequence[str]
) -> str | None:
    """Why no part of the run can be checked, if that is so."""
    if spec.k and not spec.learner.is_table:
        return "an earlier release drew each curator's k samples with replacement"
    if prompts[1:] and "retraining_sample" not in record.rows:
        return "an earlier release weighted its prompts in another way"
    return None


def compare(
    computer: Computer,
    spec: ResolvedRetraining,
    record: Record,
    prompts: Sequence[str],
    tolerance: Tolerance,
) -> tuple[str, str | None]:
    """Compute the run again. Give in words what was not compared, and the first difference."""
    again = attempt(computer, record.job())
    skipped: Collection[str] = ()
    words = "the audit, the uptake, the horizon and the kept groups"
    if prompts[1:]:
        skipped, words = (*_MASSES, *_MEANS), f"the masses, the means, {words}"
    elif _basins_differ(spec, record.arrays, again.arrays):
        skipped, words = _MASSES, f"the masses of basins with ties, {words}"
    only = {
        "retraining_sample": _OF_SAMPLES,
        "group_result": [column for column in _OF_GROUPS if column not in skipped],
    }
    stored, fresh = (_without(each.rows, each.arrays, skipped) for each in (record, again))
    return words, again.error or between(*comparable(stored, fresh), replace(tolerance, only=only))


def _basins_differ(
    spec: ResolvedRetraining, stored: Mapping[str, Floats], fresh: Mapping[str, Floats]
) -> bool:
    """Whether a `top` basin starts with another mass today, as it does where rewards tie."""
    if "retraining_trace" not in stored.keys() & fresh.keys():
        return False
    by_top = [n for n, group in enumerate(spec.each_group()) if group.good is None]
    column = _TRACE.index("forecast_mass")
    before, now = (each["retraining_trace"][by_top, column] for each in (stored, fresh))
    return not np.allclose(before, now, atol=1e-9)


def _without(
    rows: dict[str, list[Row]], arrays: dict[str, Floats], skipped: Collection[str]
) -> Record:
    """A record with no audit, and with zeros in the `skipped` columns of its trace."""
    if "retraining_trace" in arrays:
        trace = np.where([name in skipped for name in _TRACE], 0.0, arrays["retraining_trace"])
        arrays = arrays | {"retraining_trace": trace}
    return Record({"audit_ok": None}, rows, arrays)
