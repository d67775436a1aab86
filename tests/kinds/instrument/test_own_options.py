"""Items with options of their own are asked, read, stored and audited, and change no older id."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from tracker.engine.instruments import scoring
from tracker.engine.instruments.audit import Thresholds, audit
from tracker.engine.instruments.frames import presented
from tracker.engine.instruments.instrument import Instrument, Item
from tracker.engine.instruments.prompts import questions
from tracker.kinds.instrument.compute.records import item_rows, reading_rows
from tracker.kinds.instrument.files.definition import read_instrument
from tracker.kinds.instrument.files.readings import check_readings
from tracker.kinds.instrument.store import instruments
from tracker.store.migrate import open_database

FRAMES = ("forward", "shift1")
ITEMS = tuple(
    Item(f"q{n}", dict.fromkeys(FRAMES, f"Question {n}"), labels=tuple("vwxyz"[: 2 + n % 4]))
    for n in range(40)
)
MIXED = Instrument("mixed", "nominal", "Choose.", ("yes", "no"), FRAMES, ITEMS)


def read(shares):
    """The readings and readouts of a model that gives `shares(item, frame)`, as presented."""
    lines = (
        {"id": item.id, "frame": frame, "lp": np.log(shares(item, frame)).tolist()}
        for item in ITEMS
        for frame in FRAMES
    )
    readings = check_readings("lines", enumerate(lines), MIXED)
    return readings, scoring.readouts_of(readings, FRAMES, 1)


def failures(shares):
    return {each.clause for each in audit(read(shares)[1], MIXED, Thresholds()) if not each.ok}


def belief(item):
    return np.random.default_rng(int(item.id[1:])).dirichlet(np.ones(len(item.labels)))


def believer(item, frame):
    return belief(item)[presented(frame, len(item.labels))]


def test_each_item_is_asked_with_its_own_options():
    first, shifted, *_, last = questions(MIXED, FRAMES, "digits")
    assert (first.labels, shifted.labels, first.answers) == (("v", "w"), ("w", "v"), ("1", "2"))
    assert "1. w\n2. x\n3. y\n4. z\n5. v\n" in last.message


def test_each_item_has_rows_for_its_own_options_alone():
    readings, readouts = read(believer)
    outputs = reading_rows(readings)["reader_output"]
    assert [row["answer"] for row in outputs if row["item_id"] == "q1"] == list("vwxwxv")
    rows = item_rows(MIXED, readouts)["item_distribution"]
    for item in ITEMS:
        own, lp = [row for row in rows if row["item_id"] == item.id], np.log(belief(item))
        assert [row["p"] for row in own] == pytest.approx(belief(item))
        assert [row["contrast"] for row in own] == pytest.approx(lp - lp.mean())


def test_the_audit_passes_a_model_that_reads_and_fails_those_that_do_not():
    assert failures(believer) == set()
    assert "frame_agreement" in failures(lambda item, _: [1 / len(item.labels)] * len(item.labels))
    assert "not_constant" in failures(lambda item, _: [0.9] + [0.01] * (len(item.labels) - 1))


def test_the_number_of_options_does_not_make_random_answers_agree():
    rng = np.random.default_rng(0)

    def at_random(item, frame):
        return rng.dirichlet(np.full(len(item.labels), 5))

    assert np.mean([not failures(at_random) for _ in range(40)]) <= 0.05


def test_own_options_are_stored_with_their_instrument(user):
    with open_database(user.url, write=True) as db, db.writing() as connection:
        instruments.save(connection, MIXED)
        assert instruments.load(connection, instruments.content_id(MIXED)) == MIXED


def test_a_new_field_of_an_item_changes_an_id_only_when_it_is_set():
    @dataclass(frozen=True)
    class Later(Item):
        weight: float = 1.0

    def id_with(**more):
        habits = read_instrument(Path("habits.toml"))
        items = tuple(Later(**vars(item), **more) for item in habits.items)
        return instruments.content_id(replace(habits, items=items))

    assert id_with() == "7a830e3ebb3a79458ba330d76d894a23" != id_with(weight=2.0)
