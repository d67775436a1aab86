"""Scores a run's readings, and lays the results out as the rows of its tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracker.core.jobs import Computed, Job, verdict_rows
from tracker.core.rows import Row
from tracker.engine.instruments import scoring
from tracker.engine.instruments.audit import asks_opposites, audit
from tracker.engine.instruments.calibration import calibrate
from tracker.engine.instruments.frames import possible_poll_frames
from tracker.engine.instruments.instrument import Instrument, Item
from tracker.engine.instruments.readings import Key, Reading
from tracker.engine.polls import answers
from tracker.engine.polls import audit as poll_audit
from tracker.engine.verdict import Verdict
from tracker.history.derived_runs import ROLE
from tracker.kinds.instrument.spec.columns import run_row
from tracker.kinds.instrument.spec.resolved import ResolvedInstrument
from tracker.kinds.instrument.store.readings import vector_file_rows

_KEY = ("item_id", "frame", "sample")
_Scored = tuple[list[Verdict], float, dict[str, list[Row]]]  # with the mean answer mass


def score(
    spec: ResolvedInstrument, instrument: Instrument, readings: Sequence[Reading], job: Job
) -> Computed:
    """Score and audit a run's readings, and return its rows."""
    whole, instrument = instrument, instrument.part(spec.items)
    by_key = {reading.key: reading for reading in readings}
    ordered = [
        by_key[item.id, frame, sample]
        for item in instrument.items
        for frame in _frames_read(item, spec.frames, by_key)
        for sample in range(spec.reader.samples)
    ]
    scored = _poll if instrument.is_poll else _profile
    verdicts, mean_pmass, results = scored(spec, instrument, ordered)
    served = sorted({reading.served for reading in ordered if any(reading.served)}, key=repr)
    head = run_row(spec, whole, job.hints, served) | {
        "mean_pmass": mean_pmass,
        "chance_of_passing": next(
            (each.evidence["chance"] for each in verdicts if "chance" in each.evidence), None
        ),
        "opposites_asked": asks_opposites(instrument, spec.frames) if instrument.ordinal else None,
    }
    source = head["source_run_id"]
    rows = {
        "instrument_run": [head],
        "verdict": verdict_rows(verdicts),
        **reading_rows(ordered),
        **results,
        "run_file": vector_file_rows(job.hints) if spec.reader.steering else [],
        "run_link": [{"role": ROLE, "position": 0, "linked_id": source}] * bool(source),
    }
    return Computed(all(verdict.ok for verdict in verdicts), rows)


def _frames_read(item: Item, frames: list[str], readings: Mapping[Key, Reading]) -> list[str]:
    """A poll's questions differ in their frames, and recorded answers may have any of them."""
    if not item.shares:
        return frames
    own = possible_poll_frames(item)
    return [frame for frame in frames if frame in own and (item.id, frame, 0) in readings]


def _poll(spec: ResolvedInstrument, instrument: Instrument, readings: list[Reading]) -> _Scored:
    blocks = answers.blocks_of(instrument, readings, spec.reader.draws_replies)
    scores = answers.scores(instrument, blocks)
    rows = {"poll_score": [{"population": name} | own for name, own in scores.items()]}
    for block in blocks:
        for table, own in item_rows(block.part, block.readouts).items():
            rows.setdefault(table, []).extend(own)
    return poll_audit.audit(blocks, spec.thresholds), poll_audit.mean_pmass(blocks), rows


def _profile(spec: ResolvedInstrument, instrument: Instrument, readings: list[Reading]) -> _Scored:
    frames, samples, drawn = spec.frames, spec.reader.samples, spec.reader.draws_replies
    readouts = scoring.readouts_of(readings, frames, samples, drawn)
    dimensions = scoring.profile(instrument, readouts)
    if drawn:
        dimensions = scoring.with_sampling_noise(dimensions, instrument, readouts, samples)
    calibration = calibrate(readouts.p, scoring.human_shares(instrument), instrument.ordinal)
    rows = {
        **item_rows(instrument, readouts),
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
        "calibration": [calibration._asdict()] if calibration else [],
    }
    return audit(readouts, instrument, spec.thresholds), float(readouts.pmass.mean()), rows


def reading_rows(readings: Sequence[Reading]) -> dict[str, list[Row]]:
    """The rows that store each reading, with a row for each of its allowed answers."""
    masses = np.nansum(np.exp(scoring.padded(readings)), axis=1).tolist()
    calls, outputs = [], []
    for reading, pmass in zip(readings, masses, strict=True):
        key = dict(zip(_KEY, reading.key, strict=True))
        calls.append(reading._asdict() | {"pmass": pmass})
        for position, (answer, lp) in enumerate(zip(reading.answers, reading.lp, strict=True), 1):
            outputs.append(key | {"position": position, "answer": answer, "logprob": lp})
    return {"reader_call": calls, "reader_output": outputs}


def item_rows(instrument: Instrument, readouts: scoring.Readouts) -> dict[str, list[Row]]:
    """The rows of each item's averages over frames, with a row for each of its options."""
    ids, offered = [item.id for item in instrument.items], readouts.offered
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
        "item_id": [ids[n] for n in offered.nonzero()[0]],
        "position": offered.nonzero()[1] + 1,
        "p": readouts.p[offered],
        "logprob": readouts.lp[offered],
        "contrast": readouts.centred_lp[offered],
    }
    return {"item_readout": _transposed(by_item), "item_distribution": _transposed(by_answer)}


def _transposed(columns: Mapping[str, Any]) -> list[Row]:
    lists = (c if isinstance(c, list) else c.ravel().tolist() for c in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]
