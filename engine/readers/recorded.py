"""Readings that were made elsewhere, or earlier."""

from collections.abc import Iterable, Iterator, Sequence

from tracker.engine.readers.base import Asking, Question, Reading


class Recorded:
    def __init__(self, readings: Iterable[Reading]) -> None:
        self._readings = {reading.key: reading for reading in readings}

    def read(self, questions: Sequence[Question], asking: Asking) -> Iterator[list[Reading]]:
        samples = range(asking.samples)
        yield [self._readings[q.item_id, q.frame, n] for q in questions for n in samples]
