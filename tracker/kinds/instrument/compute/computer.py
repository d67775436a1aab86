"""Computes an instrument run: collects its readings, saves them as they arrive, and scores them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import starmap
from math import exp
from statistics import fmean
from typing import Any

from tracker.core.jobs import Computed, Context, Job
from tracker.core.messages import say
from tracker.engine.instruments.prompts import PROMPT_VERSION
from tracker.engine.instruments.readings import Question, Reader, Reading
from tracker.errors import TrackerError
from tracker.kinds.instrument.compute.records import score
from tracker.kinds.instrument.readers import steering
from tracker.kinds.instrument.readers.base import READERS
from tracker.kinds.instrument.readers.rechecking import has_changed
from tracker.kinds.instrument.spec.resolved import ReaderSettings, ResolvedInstrument


class InstrumentComputer:
    """Computes instrument runs, and keeps the last model loaded between them.

    A job with the hint `readings` is scored from that input. Any other is put to its model.
    """

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        self._inputs = inputs
        self._cache: dict[Any, Any] = {}
        self._checks: dict[str, Callable[[], bool]] = {}  # by endpoint: whether its model changed

    def __call__(self, job: Job, context: Context) -> Computed:
        spec = ResolvedInstrument.of_job(job)
        instrument = self._inputs[spec.instrument.id]
        if "readings" in job.hints:
            return score(spec, instrument, self._inputs[job.hints["readings"]], job)
        if spec.prompt_version != PROMPT_VERSION:
            raise TrackerError("this machine's tracker words its prompts differently. Upgrade it")
        if reason := job.hints.get("unchecked"):  # it may be another model than `served` says
            raise TrackerError(reason)
        settings, asked = spec.reader, spec.questions(instrument)
        keys = settings.to_json() | job.hints.get("secrets", {})
        reader = READERS[settings.type].make(keys, job.hints, self._cache)
        readings = _read(reader, settings, asked, context)
        if settings.reader_type.may_change and not settings.draws_replies:
            # A server can be restarted with other weights during a launch, between two retries.
            first = partial(has_changed, reader, settings.asking, asked, readings[:1])
            if self._checks.setdefault(settings.endpoint, first)():
                raise TrackerError(
                    f"{settings.model} no longer answers as it did when this launch "
                    "began. Launch again, to read the model that the server has now"
                )
        machine = {"device": getattr(reader, "device", None)}
        job = job._replace(hints={**job.hints, **steering.found_hints(reader, keys)})
        return replace(score(spec, instrument, readings, job), machine=machine)


def _read(
    reader: Reader, settings: ReaderSettings, asked: list[Question], context: Context
) -> list[Reading]:
    """Every reading of these questions, resuming from those that a stopped launch saved."""
    asking, name = settings.asking, context.job.name
    have = {reading.key: reading for reading in starmap(Reading, context.load().values())}
    may_change = settings.reader_type.may_change
    concurrency = context.job.hints.get("concurrency", 1)
    if have and may_change and has_changed(reader, asking, asked, have.values(), concurrency):
        say(f"{name}: the server now answers differently, so it is read from the start")
        context.discard()
        have = {}
    if resume := getattr(reader, "resume", None):
        resume(have)
    samples, total = range(asking.samples), len(asked) * asking.samples
    missing = [q for q in asked if any((q.item_id, q.frame, n) not in have for n in samples)]
    if have:
        say(f"{name}: going on from {len(have):,} of {total:,} saved readings")
    expected = total - len(have) if resume else len(missing) * asking.samples
    with context.progress(expected) as advance:
        for arrived in reader.read(missing, asking) if missing else ():
            new = {reading.key: reading for reading in arrived if reading.key not in have}
            context.save({f"{r.frame} {r.sample} {r.item_id}": r for r in new.values()})
            have |= new
            if new:
                context.log(len(have), {"pmass_of_batch": fmean(map(_pmass, new.values()))})
            advance(len(arrived))
    return list(have.values())


def _pmass(reading: Reading) -> float:
    """The probability of the allowed answers, which shows early whether a model is answering."""
    return sum(exp(min(lp, 0)) for lp in reading.lp if lp is not None)
