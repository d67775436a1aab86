"""Verifying an instrument run: score its readings again, and ask its model if it is at hand."""

import random
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tracker.core.checker import Check
from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.prompts import PROMPT_VERSION
from tracker.engine.instruments.readings import Question, Reading
from tracker.errors import InputError, TrackerError
from tracker.kinds.instrument.check.tolerance import between_readings, scored_again
from tracker.kinds.instrument.compute.columns import stored_hints
from tracker.kinds.instrument.compute.computer import InstrumentComputer
from tracker.kinds.instrument.readers.base import READERS
from tracker.kinds.instrument.store.readings import asking_of, questions_of, stored_readings


class InstrumentVerifier:
    """Checks stored instrument runs, and keeps the last model loaded between them."""

    def __init__(self, inputs: Mapping[str, Any], options: Row) -> None:
        self._inputs, self._options = inputs, options
        self._kept: dict[Any, Any] = {}

    def __call__(self, record: Record) -> Check:
        spec, stored = record.spec, stored_readings(record)
        computer = InstrumentComputer({**self._inputs, "stored": stored})
        hints = stored_hints(record)
        scored, misscored = scored_again(computer, record.job(readings="stored", **hints), record)
        instrument = self._inputs[spec["instrument"]["id"]]
        ids = [item.id for item in instrument.part(spec.get("items")).items]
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
        spec: Row,
        instrument: Instrument,
        items: Collection[str],
        stored: Sequence[Reading],
        hints: Row,
    ) -> str | None:
        """The first difference, if any. A TrackerError says why the model is not at hand."""
        settings, type_ = spec["reader"], READERS[spec["reader"]["type"]]
        if type_.asks and spec["prompt_version"] != PROMPT_VERSION:
            raise TrackerError("this tracker words its prompts differently")
        reader = type_.make(
            settings, hints | type_.locate_model(settings, self._options, self._kept), self._kept
        )
        every, before = questions_of(spec, instrument), {reading.key: reading for reading in stored}
        chosen = [question for question in every if question.item_id in items]

        def first_difference(asked: Sequence[Question]) -> str | None:
            read = (new for part in reader.read(asked, asking_of(spec)) for new in part)
            each = (
                between_readings(before[r.key], r, settings) for r in read if r.item_id in items
            )
            return next(filter(None, each), None)

        found = first_difference(chosen)
        if found and len(chosen) < len(every) and type_.depends_on_company(settings):
            return first_difference(every)  # among all the others, as the launch read them
        return found
