"""The part of an instrument that a spec asks: its items, its frames, and a poll's sample."""

from collections.abc import Sequence

from tracker.core.rows import Row
from tracker.core.text import digest, suggest
from tracker.engine.instruments.instrument import Instrument
from tracker.errors import InputError
from tracker.kinds.instrument.spec.keys import InstrumentSpec
from tracker.specs.usage import Usage


def chosen_items(spec: InstrumentSpec, instrument: Instrument, usage: Usage) -> Row:
    """The resolved `items`, unless the spec asks for all.

    With both keys, an item must pass both. A sample is drawn from those that do.
    """
    idle = {} if spec.sample_questions else {"sample_seed": "sample_questions is not set"}
    usage.keys(spec.model_fields_set & {"sample_seed"}, idle)
    for key in "max_options", "sample_questions":
        if getattr(spec, key) and not instrument.is_poll:
            raise InputError(f"{key} is for polls. Choose a part of {instrument.name} with `items`")
    if spec.dimensions and instrument.kind == "nominal":
        raise InputError(
            f"every item of {instrument.name} counts for every dimension, so choose a part of it "
            "with `items`"
        )
    items = list(instrument.items)
    known = {"dimensions": instrument.dimensions, "items": [item.id for item in items]}
    for key, wanted in ("dimensions", spec.dimensions), ("items", spec.items):
        names = {name.casefold(): name for name in known[key]} | {name: name for name in known[key]}
        for name in wanted or ():
            if name not in names and name.casefold() not in names:
                hint = suggest(name, known[key])
                raise InputError(f"{key}: {instrument.name} has no {key[:-1]} {name!r}. {hint}")
        chosen = {names.get(name) or names[name.casefold()] for name in wanted or known[key]}
        if key == "items" and wanted and (outside := chosen - {item.id for item in items}):
            raise InputError(f"items: {min(outside)} belongs to none of the chosen dimensions")
        if wanted and key == "items":
            items = [item for item in items if item.id in chosen]
        elif wanted:
            items = [item for item in items if chosen & {item.dimension, *item.shares}]
    if spec.max_options and not (items := [i for i in items if len(i.labels) <= spec.max_options]):
        raise InputError(f"max_options: every question has more than {spec.max_options} options")
    if spec.sample_questions:
        # By a hash of each id, so that a smaller sample lies within a larger, on any machine.
        ranked = sorted((item.id for item in items), key=lambda x: digest([spec.sample_seed, x]))
        drawn = set(ranked[: spec.sample_questions])
        items = [item for item in items if item.id in drawn]
    return {"items": [item.id for item in items]} if len(items) < len(instrument.items) else {}


def chosen_frames(
    wanted: list[str] | None, instrument: Instrument, available: Sequence[str], owner: str
) -> list[str]:
    """The resolved `frames`. Messages call whatever has the `available` ones their `owner`."""
    if instrument.is_poll and wanted and "forward" not in wanted:
        raise InputError("frames: a poll needs forward, the one frame that all its questions have")
    for frame in wanted or ():
        if frame not in available:
            raise InputError(
                f"frames: {owner} has no frame {frame!r}. Choose from: {', '.join(available)}"
            )
    return [frame for frame in available if not wanted or frame in wanted]
