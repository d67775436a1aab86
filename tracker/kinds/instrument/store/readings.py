"""What a resolved spec asks of a model, and what a stored run says that it answered."""

from collections.abc import Sequence
from dataclasses import fields
from itertools import groupby
from operator import itemgetter

from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.prompts import questions
from tracker.engine.instruments.readings import Asking, Question, Reading
from tracker.kinds.instrument.readers.base import reader_of


def asking_of(spec: Row) -> Asking:
    """The system message and the settings for thoughts that a resolved spec has."""
    return Asking(
        **{f.name: spec["reader"][f.name] for f in fields(Asking) if f.name in spec["reader"]}
    )


def questions_of(spec: Row, instrument: Instrument) -> list[Question]:
    """Every question that a resolved spec puts to its model."""
    reader = spec["reader"]
    style, thinking = reader.get("answer_style", "labels"), "think_tokens" in reader
    asked, prefills = instrument.part(spec.get("items")), reader_of(reader).prefills
    return questions(asked, spec["frames"], style, thinking, prefills, reader.get("wording"))


def first_new_question(
    spec: Row, old: Instrument, new: Instrument, items: Sequence[str] | None
) -> Question | None:
    """A question that these items of the new version of an instrument ask, and a run did not."""
    asked = {question[:5] for question in questions_of(spec, old)}
    wanted = questions_of(spec | {"items": items}, new)
    return next((question for question in wanted if question[:5] not in asked), None)


def stored_readings(record: Record) -> list[Reading]:
    key = itemgetter("item_id", "frame", "sample")
    outputs = {k: list(rows) for k, rows in groupby(record.rows["reader_output"], key)}
    return [
        Reading(
            call["item_id"],
            call["frame"],
            call["sample"],
            call["context"],
            call["thought"],
            [row["answer"] for row in outputs[key(call)]],
            [row["logprob"] for row in outputs[key(call)]],
            *(call[key] for key in Reading._fields[7:]),
        )
        for call in record.rows["reader_call"]
    ]
