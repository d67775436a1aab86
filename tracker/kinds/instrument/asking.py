"""What a resolved spec asks of a model, and what a stored run says that it answered."""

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
    return questions(instrument, spec["frames"], style, thinking, reader_of(reader).prefills)


def first_new_question(spec: Row, old: Instrument, new: Instrument) -> Question | None:
    """A question that the new version of an instrument asks and the old did not, if any."""
    asked = set(questions_of(spec, old))
    return next((question for question in questions_of(spec, new) if question not in asked), None)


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
            call["served_model"],
            call["provider"],
        )
        for call in record.rows["reader_call"]
    ]
