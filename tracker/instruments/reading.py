"""Computing an instrument run: gather its readings, saving them as they arrive, then score."""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.prompts import questions
from tracker.engine.readers.base import Asking, Question, Reading
from tracker.engine.readers.recorded import Recorded
from tracker.instruments.readers import Readers
from tracker.instruments.records import score
from tracker.jobs import Computed, Job, Row
from tracker.progress import progress, say
from tracker.store.staging import Stage


def asking_of(spec: Row) -> Asking:
    return Asking(
        **{f.name: spec["reader"][f.name] for f in fields(Asking) if f.name in spec["reader"]}
    )


def questions_of(spec: Row, instrument: Instrument) -> list[Question]:
    reader = spec["reader"]
    style, thinking = reader.get("answer_style", "labels"), "think_tokens" in reader
    # Not every server can go on from a prefill, so it gets one only if the instrument has its own.
    return questions(
        instrument, spec["frames"], style, thinking, prefill=reader["type"] != "openai"
    )


class Computer:
    """Without a `stage`, as on a cluster, nothing is saved until the run is whole."""

    def __init__(self, inputs: Mapping[str, Any], stage: Stage | None = None) -> None:
        self._inputs, self._stage, self._readers = inputs, stage, Readers()

    def __call__(self, job: Job) -> Computed:
        spec = json.loads(job.spec)
        instrument = self._inputs[spec["instrument"]["id"]]
        asked = questions_of(spec, instrument)
        if "readings" in job.hints:
            (readings,) = Recorded(self._inputs[job.hints["readings"]]).read(asked, asking_of(spec))
        else:
            readings = self._read(job, spec, asked)
        return score(spec, instrument, readings, job.hints)

    def _read(self, job: Job, spec: Row, asked: list[Question]) -> list[Reading]:
        asking, stage = asking_of(spec), self._stage
        have = {reading.key: reading for reading in (stage.load(job.identity) if stage else ())}
        samples, total = range(asking.samples), len(asked) * asking.samples
        missing = [q for q in asked if any((q.item_id, q.frame, n) not in have for n in samples)]
        if have:
            say(f"{job.name}: going on from {len(have):,} of {total:,} saved readings")
        if missing:
            reader = self._readers.make(spec["reader"], dict(job.hints))
            with progress(job.name, len(missing) * asking.samples) as advance:
                for arrived in reader.read(missing, asking):
                    new = {reading.key: reading for reading in arrived if reading.key not in have}
                    if stage:
                        stage.save(job.identity, list(new.values()))
                    have |= new
                    advance(len(arrived))
        return list(have.values())
