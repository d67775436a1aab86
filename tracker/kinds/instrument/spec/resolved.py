"""The names under which a run's results are shown, which are part of its identity.

They are the table `names` of a resolved spec. So exchanged or changed names give a new run, which
is scored from the stored readings, and no result is shown under a name from another launch.
"""

from collections.abc import Mapping
from typing import Any

from tracker.core.jobs import Record
from tracker.core.rows import Row
from tracker.kinds.instrument.readers.base import short
from tracker.specs.validation import Strict, Text, Whole

NO_PERSONA = "none"  # the usual name of the empty persona, which is no treatment


class Names(Strict):
    """The keys of `names`. `training` tells apart the series of checkpoints of one folder."""

    persona: Text | None = None
    model: Text | None = None
    path: Text | None = None
    step: Whole | None = None
    series: Text | None = None
    training: Text | None = None
    vector_name: Text | None = None


def named(spec: Row, given: Mapping[str, Any]) -> Row:
    """A resolved spec with those of the given names that apply to it."""
    reader = spec["reader"]
    applies = {
        "persona": "system" in reader,
        "model": "model" not in reader,
        "vector_name": "control" not in reader.get("steering", {"control": None}),
    }
    names = {
        key: given[key]
        for key in Names.model_fields
        if given.get(key) is not None and applies.get(key, "retrained" not in reader)
    }
    rest = {key: value for key, value in spec.items() if key != "names"}
    return rest | {"names": names} if names else rest


def as_hints(spec: Row, hints: Mapping[str, Any]) -> Row:
    """A job's hints with its spec's names, and none from the run that lends its readings."""
    reader, own = spec["reader"], dict(spec.get("names", {}))
    if "retrained" in reader:
        own["series"] = hints.get("series")
    if "system" not in reader and hints.get("persona") == NO_PERSONA:
        own["persona"] = NO_PERSONA
    return {key: x for key, x in hints.items() if key not in Names.model_fields} | own


def stored_spec(record: Record) -> Row:
    """A finished run's spec with its names, which earlier releases kept only in its columns.

    They did not record which checkpoints were launched together, so each is a training of its own.
    """
    spec, (row,) = record.spec, record.rows["instrument_run"]
    if "names" in spec:
        return spec
    given, reader = dict(row), spec["reader"]
    if "system" in reader and row["persona"] == short("system", reader["system"]).strip("'"):
        given["persona"] = None
    if row["path"] and row["series"]:
        given["training"] = reader["revision"]
    return named(spec, given)
