"""From readings, through the scoring, to the rows of an instrument run; and back to readings."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from tracker.core.jobs import Computed, Job, verdict_rows
from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.engine.instruments import scoring
from tracker.engine.instruments.audit import Thresholds, asks_opposites, audit
from tracker.engine.instruments.calibration import calibrate
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.readings import Reading
from tracker.kinds.instrument.compute import columns as treatments
from tracker.kinds.instrument.spec import steering
from tracker.kinds.instrument.spec.resolver import settings_words

_KEY = ("item_id", "frame", "sample")
_READER_COLUMNS = """revision base_url dtype answer_style system temperature top_p seed continues
    base_model base_revision"""


def score(spec: Row, instrument: Instrument, readings: Sequence[Reading], job: Job) -> Computed:
    """Score and audit a run's readings, and return its rows."""
    whole, instrument, drawn = (
        instrument,
        instrument.part(spec.get("items")),
        "read" in spec["reader"],
    )
    ids, frames = [item.id for item in instrument.items], spec["frames"]
    by_key, samples = {r.key: r for r in readings}, spec["reader"].get("samples", 1)
    ordered = [by_key[key] for key in product(ids, frames, range(samples))]
    lp = np.array([reading.lp for reading in ordered], dtype=float)
    readouts = scoring.read_out(lp.reshape(len(ids), len(frames), samples, -1), frames, drawn)
    verdicts = audit(readouts, instrument, Thresholds(**spec["audit"]))
    served = sorted({reading.served for reading in ordered if any(reading.served)}, key=repr)
    head = head_of(spec, whole, job.hints, served) | {
        "mean_pmass": float(readouts.pmass.mean()),
        "chance_of_passing": next(
            (each.evidence["chance"] for each in verdicts if "chance" in each.evidence), None
        ),
        "opposites_asked": asks_opposites(instrument, frames) if instrument.ordinal else None,
    }
    dimensions = scoring.profile(instrument, readouts)
    if drawn:
        dimensions = scoring.with_sampling_noise(dimensions, instrument, readouts, samples)
    calibration = calibrate(readouts.p, scoring.human_shares(instrument), instrument.ordinal)

    source = head["source_run_id"]
    rows = {
        "instrument_run": [head],
        "verdict": verdict_rows(verdicts),
        **_reading_rows(ordered, np.nansum(np.exp(lp), axis=1).tolist()),
        **_item_rows(instrument, readouts),
        "item_score": [
            {"dimension": d.name, "item_id": item, "score": value}
            for d in dimensions
            for item, value in d.scores.items()
        ],
        "profile": [
            {"dimension": d.name, "position": n, "n_items": len(d.scores), **d._asdict()}
            for n, d in enumerate(dimensions, 1)
        ],
        "frame_score": [
            {"dimension": name, "frame": frame, "score": value}
            for name, values in scoring.frame_scores(instrument, readouts).items()
            for frame, value in zip(frames, values, strict=True)
        ],
        "run_file": steering.file_rows(job.hints) if "steering" in spec["reader"] else [],
        "calibration": [calibration._asdict()] if calibration else [],
        "run_link": [{"role": "rescored from", "position": 0, "linked_id": source}] * bool(source),
    }
    return Computed(all(verdict.ok for verdict in verdicts), rows)


def head_of(
    spec: Row, instrument: Instrument, hints: Mapping[str, Any], served: Sequence[Any]
) -> Row:
    reader = spec["reader"]
    how = {key: value for key, value in reader.items() if key not in treatments.THE_MODEL}
    asking = {key: value for key, value in how.items() if key not in treatments.THE_TREATMENT}
    rest = [
        spec["frames"],
        spec["audit"],
        spec.get("prompt_version"),
        *[spec.get("items")] * ("items" in spec),
    ]
    return {
        "instrument_id": spec["instrument"]["id"],
        "model": reader.get("model") or hints["model"],
        "reader_type": reader["type"],
        **{key: reader.get(key) for key in _READER_COLUMNS.split()},
        "think_tokens": reader.get("think_tokens", 0),
        "samples": reader.get("samples", 1),
        "frames": ",".join(spec["frames"]),
        **spec["audit"],
        "settings": " ".join([reader["type"], *settings_words(spec | {"reader": how}, instrument)]),
        "settings_id": digest([how, *rest]),
        "prompt_version": spec.get("prompt_version"),
        "asking": " ".join(
            [reader["type"], *settings_words(spec | {"reader": asking}, instrument)]
        ),
        **treatments.columns(spec, hints, served),
        "source_run_id": hints.get("source_run_id"),
    }


def _reading_rows(readings: Sequence[Reading], masses: Sequence[float]) -> dict[str, list[Row]]:
    calls, outputs = [], []
    for reading, pmass in zip(readings, masses, strict=True):
        key = dict(zip(_KEY, reading.key, strict=True))
        calls.append(reading._asdict() | {"pmass": pmass})
        for position, (answer, lp) in enumerate(zip(reading.answers, reading.lp, strict=True), 1):
            outputs.append(key | {"position": position, "answer": answer, "logprob": lp})
    return {"reader_call": calls, "reader_output": outputs}


def _item_rows(instrument: Instrument, readouts: scoring.Readouts) -> dict[str, list[Row]]:
    ids, answers = [item.id for item in instrument.items], instrument.answers
    blank = 0 if instrument.ordinal else np.nan
    by_item = {
        "item_id": ids,
        "expected_score": scoring.expected_score(readouts.p) + blank,
        "contrast": readouts.contrast + blank,
        "log_odds": readouts.log_odds + blank,
        "entropy": readouts.entropy,
        "pmass": readouts.pmass.mean(axis=1),
        "frame_spread": readouts.frame_spread,
    }
    by_answer = {
        "item_id": [name for name in ids for _ in answers],
        "position": list(range(1, len(answers) + 1)) * len(ids),
        "p": readouts.p,
        "logprob": readouts.lp,
        "contrast": scoring.centred(readouts.lp),
    }
    return {"item_readout": _transposed(by_item), "item_distribution": _transposed(by_answer)}


def _transposed(columns: Mapping[str, Any]) -> list[Row]:
    lists = (c if isinstance(c, list) else c.ravel().tolist() for c in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]
