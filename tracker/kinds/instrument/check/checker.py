"""Verifies an instrument run: scores its readings again, and asks its model if available."""

import random
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tracker.core.checker import Check, Checker, Verifier
from tracker.core.jobs import Computer, Inputs, Record
from tracker.core.rows import Row
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.prompts import PROMPT_VERSION
from tracker.engine.instruments.readings import Question, Reading
from tracker.errors import InputError, TrackerError
from tracker.history.identifiers import is_anonymised
from tracker.kinds.instrument.check.tolerance import between_readings, between_runs, scored_again
from tracker.kinds.instrument.compute.computer import InstrumentComputer
from tracker.kinds.instrument.spec.resolved import ResolvedInstrument
from tracker.kinds.instrument.store.readings import stored_hints, stored_readings


class InstrumentChecker(Checker):
    """Allows for the rounding and sampling by which two readings of one model differ."""

    def disagreement(self, first: Record, second: Record) -> str | None:
        return between_runs(first, second)

    def verifier(self, computer: Computer, inputs: Inputs, options: Row) -> Verifier:
        return InstrumentVerifier(inputs, options)


class InstrumentVerifier:
    """Checks stored instrument runs, and keeps the last model loaded between them."""

    def __init__(self, inputs: Mapping[str, Any], options: Row) -> None:
        self._inputs, self._options = inputs, options
        self._cache: dict[Any, Any] = {}

    def __call__(self, record: Record) -> Check:
        spec, stored = ResolvedInstrument.model_validate(record.spec), stored_readings(record)
        computer = InstrumentComputer({**self._inputs, "stored": stored})
        hints = stored_hints(record)
        scored, misscored = scored_again(computer, record.job(readings="stored", **hints), record)
        instrument = self._inputs[spec.instrument.id]
        ids = [item.id for item in instrument.part(spec.items).items]
        chosen = random.sample(ids, min(self._options["items"], len(ids)))
        try:
            misread = self._read_again(spec, instrument, chosen, stored, hints)
        except InputError:
            raise
        except TrackerError as error:
            return Check(f"{scored} only ({error})", misscored)
        how = f"{scored}, and read {len(chosen)} of {len(ids):,} items again"
        return Check(how, misread or misscored)

    def _read_again(
        self,
        spec: ResolvedInstrument,
        instrument: Instrument,
        items: Collection[str],
        stored: Sequence[Reading],
        hints: Row,
    ) -> str | None:
        """The first difference, if any. A TrackerError says why the model is unavailable."""
        settings, type_ = spec.reader.to_json(), spec.reader.reader_type
        if type_.asks and spec.prompt_version != PROMPT_VERSION:
            raise TrackerError("this tracker words its prompts differently")
        if is_anonymised(spec.reader.base_url or ""):
            raise TrackerError("the server's address was removed for review")
        reader = type_.make(
            settings, hints | type_.locate_model(settings, self._options, self._cache), self._cache
        )
        every, before = spec.questions(instrument), {reading.key: reading for reading in stored}
        exact = spec.reader.is_exact
        chosen = [question for question in every if question.item_id in items]

        def first_difference(asked: Sequence[Question]) -> str | None:
            read = (new for part in reader.read(asked, spec.reader.asking) for new in part)
            each = (between_readings(before[r.key], r, exact) for r in read if r.item_id in items)
            return next(filter(None, each), None)

        found = first_difference(chosen)
        if found and len(chosen) < len(every) and type_.depends_on_batch(settings):
            return first_difference(every)  # among all the others, as the launch read them
        return found
