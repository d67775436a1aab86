"""Computing an instrument run: gather its readings, saving them as they arrive, then score them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import Any

from tracker.core.jobs import Computed, Context, Job
from tracker.core.messages import say
from tracker.core.rows import Row
from tracker.engine.instruments.prompts import PROMPT_VERSION
from tracker.engine.instruments.readings import Question, Reader, Reading
from tracker.errors import TrackerError
from tracker.kinds.instrument.compute.records import score
from tracker.kinds.instrument.readers.base import READERS
from tracker.kinds.instrument.readers.rechecking import has_changed
from tracker.kinds.instrument.spec import steering
from tracker.kinds.instrument.spec.served_models import endpoint_of
from tracker.kinds.instrument.store.readings import asking_of, questions_of


class InstrumentComputer:
    """Computes instrument runs, and keeps the last model loaded between them.

    A job with the hint `readings` is scored from that input. Any other is put to its model.
    """

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        self._inputs = inputs
        self._kept: dict[Any, Any] = {}
        self._checks: dict[str, Callable[[], bool]] = {}  # by endpoint: whether its model changed

    def __call__(self, job: Job, context: Context) -> Computed:
        spec = json.loads(job.spec)
        instrument = self._inputs[spec["instrument"]["id"]]
        if "readings" in job.hints:
            return score(spec, instrument, self._inputs[job.hints["readings"]], job)
        if spec["prompt_version"] != PROMPT_VERSION:
            raise TrackerError("this machine's tracker words its prompts differently. Upgrade it")
        settings = spec["reader"] | job.hints.get("secrets", {})
        reader = READERS[settings["type"]].make(settings, job.hints, self._kept)
        readings = _read(reader, spec, asked := questions_of(spec, instrument), context)
        if READERS[spec["reader"]["type"]].may_change and "read" not in spec["reader"]:
            # A server can be restarted with other weights during a launch, between two retries.
            first = partial(has_changed, reader, asking_of(spec), asked, readings[:1])
            if self._checks.setdefault(endpoint_of(spec["reader"]), first)():
                raise TrackerError(
                    f"{spec['reader']['model']} no longer answers as it did when this launch "
                    "began. Launch again, to read the model that the server has now"
                )
        machine = {"device": getattr(reader, "device", None)}
        job = job._replace(hints={**job.hints, **steering.found_hints(reader, spec["reader"])})
        return replace(score(spec, instrument, readings, job), machine=machine)


def _read(reader: Reader, spec: Row, asked: list[Question], context: Context) -> list[Reading]:
    asking, name = asking_of(spec), context.job.name
    have = {reading.key: reading for reading in starmap(Reading, context.load().values())}
    may_change, at_once = (
        READERS[spec["reader"]["type"]].may_change,
        context.job.hints.get("concurrency", 1),
    )
    if have and may_change and has_changed(reader, asking, asked, have.values(), at_once):
        say(f"{name}: the server now answers differently, so it is read from the start")
        context.discard()
        have = {}
    if resume := getattr(reader, "resume", None):
        resume(have)
    samples, total = range(asking.samples), len(asked) * asking.samples
    missing = [q for q in asked if any((q.item_id, q.frame, n) not in have for n in samples)]
    if have:
        say(f"{name}: going on from {len(have):,} of {total:,} saved readings")
    with context.progress(
        total - len(have) if resume else len(missing) * asking.samples
    ) as advance:
        for arrived in reader.read(missing, asking) if missing else ():
            new = {reading.key: reading for reading in arrived if reading.key not in have}
            context.save({f"{r.frame} {r.sample} {r.item_id}": r for r in new.values()})
            have |= new
            advance(len(arrived))
    return list(have.values())
