"""Computing an instrument run: gather its readings, saving them as they arrive, then score."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tracker.engine.errors import TrackerError
from tracker.engine.instruments.prompts import PROMPT_VERSION
from tracker.engine.readers.base import Key, Question, Reader, Reading
from tracker.engine.readers.recorded import Recorded
from tracker.instruments.asking import asking_of, questions_of
from tracker.instruments.readers import Readers
from tracker.instruments.records import score
from tracker.instruments.tolerance import difference
from tracker.jobs import Computed, Job
from tracker.progress import progress, say
from tracker.rows import Row
from tracker.store.staging import Stage


class Computer:
    """Without a `stage`, as on a cluster, nothing is saved until the run is whole."""

    def __init__(self, inputs: Mapping[str, Any], stage: Stage | None = None) -> None:
        self._inputs, self._stage, self._readers = inputs, stage, Readers()
        self._machine: Row = {}  # the device that the job under way is read on

    def __call__(self, job: Job) -> Computed:
        spec = json.loads(job.spec)
        instrument = self._inputs[spec["instrument"]["id"]]
        asked = questions_of(spec, instrument)
        self._machine = {}
        if "readings" in job.hints:
            (readings,) = Recorded(self._inputs[job.hints["readings"]]).read(asked, asking_of(spec))
        else:
            readings = self._read(job, spec, asked)
        return replace(score(spec, instrument, readings, job), machine=self._machine)

    def _read(self, job: Job, spec: Row, asked: list[Question]) -> list[Reading]:
        if spec["prompt_version"] != PROMPT_VERSION:
            raise TrackerError("this machine's tracker words its prompts differently. Upgrade it")
        asking, stage = asking_of(spec), self._stage
        have = {reading.key: reading for reading in (stage.load(job.identity) if stage else ())}
        reader = self._readers.make(spec["reader"], dict(job.hints))
        self._machine = {"device": getattr(reader, "device", None)}
        if (
            have
            and spec["reader"]["type"] == "openai"
            and self._has_changed(reader, job, spec, asked, have)
        ):
            say(f"{job.name}: the server now answers differently, so it is read from the start")
            have = {}
        samples, total = range(asking.samples), len(asked) * asking.samples
        missing = [q for q in asked if any((q.item_id, q.frame, n) not in have for n in samples)]
        if have:
            say(f"{job.name}: going on from {len(have):,} of {total:,} saved readings")
        if missing:
            with progress(job.name, len(missing) * asking.samples) as advance:
                for arrived in reader.read(missing, asking):
                    new = {reading.key: reading for reading in arrived if reading.key not in have}
                    if stage:
                        stage.save(job.identity, list(new.values()))
                    have |= new
                    advance(len(arrived))
        return list(have.values())

    def _has_changed(
        self, reader: Reader, job: Job, spec: Row, asked: list[Question], saved: dict[Key, Reading]
    ) -> bool:
        """Other weights may stand behind a server's name by now. If so, the saved readings go."""
        assert self._stage
        items = {key[:2] for key in saved}
        question = next(q for q in asked if (q.item_id, q.frame) in items)
        fresh = [new for part in reader.read([question], asking_of(spec)) for new in part]
        # A server need not repeat a seeded thought, so another thought proves nothing.
        pairs = [(saved[new.key], new) for new in fresh if new.key in saved]
        changed = any(a.thought == b.thought and difference(a, b, spec["reader"]) for a, b in pairs)
        changed = changed or any(a.served != b.served for a, b in pairs)
        if changed:
            self._stage.discard(job.identity)
        return changed
