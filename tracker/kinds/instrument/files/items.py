"""An instrument's table of items: a row for each item, or for each item and frame."""

import math
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from tracker import settings
from tracker.core.messages import warn
from tracker.core.text import suggest
from tracker.engine.instruments.frames import ORDINAL_FRAMES, nominal_frames
from tracker.engine.instruments.instrument import Instrument, Item
from tracker.errors import InputError
from tracker.kinds.instrument.files.keying import signs
from tracker.specs.tables.grids import header_key
from tracker.specs.tables.numbers import read_numbers
from tracker.specs.tables.reader import UserTable


class _Row(NamedTuple):
    place: str  # the file, row and item, for messages
    id: str
    prompt: str
    negated: str
    frame: str
    dimension: str | None
    sign: int
    human: tuple[float, ...] | None


def possible_frames(outline: Instrument) -> tuple[str, ...]:
    """The frames in which an instrument of this kind could be asked."""
    return ORDINAL_FRAMES if outline.ordinal else nominal_frames(len(outline.labels))


def read_items(table: UserTable, outline: Instrument) -> tuple[tuple[str, ...], tuple[Item, ...]]:
    """Read and check a table of items. Returns the frames that are available, and the items."""
    by_item: dict[str, list[_Row]] = {}
    for row in _rows(table, outline):
        by_item.setdefault(row.id, []).append(row)
    settings.ITEMS.check(len(by_item), str(table.path))

    _warn_of_misspelt_dimensions(by_item)
    wordings = {name: _wording(rows, outline) for name, rows in by_item.items()}
    fullest = max(wordings, key=lambda name: len(wordings[name]))
    for name, wording in wordings.items():
        if wording.keys() != wordings[fullest].keys():
            raise InputError(
                f"{by_item[name][0].place} has the frames {', '.join(wording)}, but item {fullest} "
                f"has {', '.join(wordings[fullest])}. Every item needs the same"
            )
    frames = _add_implied_frames(list(wordings.values()), outline)
    items = (
        Item(
            name,
            {frame: wordings[name][frame] for frame in frames},
            rows[0].dimension,
            rows[0].sign,
            next((row.human for row in rows if row.human), None),
        )
        for name, rows in by_item.items()
    )
    return frames, tuple(items)


def _rows(table: UserTable, outline: Instrument) -> Iterator[_Row]:
    columns = map(table.texts, ("id", "prompt", "dimension", "negated", "frame"))
    cells = list(zip(*columns, signs(table), strict=True))
    places = [
        f"{table.path}, row {n}: item {row[0]}"
        for n, row in zip(table.row_numbers, cells, strict=True)
    ]
    spelling: dict[str, str] = {}
    for place, row, human in zip(places, cells, _shares(table, outline, places), strict=True):
        name, prompt, dimension, negated, frame, sign = row
        if not name or not prompt:
            raise InputError(f"{place.rstrip()} has no {'prompt' if name else 'id'}")
        frame = header_key(frame) if "frame" in table.columns else "forward"
        if frame not in possible_frames(outline):
            hint = suggest(frame, possible_frames(outline))
            raise InputError(f"{place} has the unknown frame {frame!r}. {hint}")
        prompt, negated = (
            text.replace("\r\n", "\n").replace("\xa0", " ") for text in (prompt, negated)
        )
        if not outline.ordinal:
            yield _Row(place, name, prompt, "", frame, None, 1, human)
        elif not dimension:
            raise InputError(f"{place} has no dimension, which an ordinal item needs")
        else:
            dimension = spelling.setdefault(_dimension_key(dimension), dimension)
            yield _Row(place, name, prompt, negated, frame, dimension, sign, human)


def _warn_of_misspelt_dimensions(by_item: dict[str, list[_Row]]) -> None:
    sizes = Counter(rows[0].dimension for rows in by_item.values())
    larger = [name for name, size in sizes.items() if name and size > 1]
    for first, *_ in by_item.values():
        if first.dimension and sizes[first.dimension] == 1:
            for near in get_close_matches(first.dimension, larger, n=1, cutoff=0.8):
                warn(f"{first.place} is alone in {first.dimension!r}. Is that {near!r}, misspelt?")


def _dimension_key(name: str) -> str:
    """Spellings of one dimension share it. Single letters keep their case: E may not be e."""
    name = normalize("NFKC", name).rstrip(".")
    return header_key(name) if len(name) > 1 else name


def _shares(
    table: UserTable, outline: Instrument, places: list[str]
) -> list[tuple[float, ...] | None]:
    present = [key for key in table.columns if key.startswith("human_")]
    if not present:
        return [None] * len(table)
    numbers = read_numbers(table, present, may_be_empty=present)
    labelled = ~np.isnan(np.array(list(numbers.values()))).all(axis=0)
    first, needed = places[labelled.argmax()], [header_key(f"human_{a}") for a in outline.answers]
    if not labelled.any():
        return [None] * len(table)
    if outline.human_scale_max:
        raise InputError(
            f"{first} has human shares, but people answered on 1 to {outline.human_scale_max} and "
            f"the model answers on 1 to {len(needed)}. Keep only the norms"
        )
    if set(present) != set(needed):
        raise InputError(
            f"{first} has the human shares {', '.join(present)}, but the model's answers need "
            f"{', '.join(needed)}"
        )
    found: list[tuple[float, ...] | None] = []
    for place, has, row in zip(
        places, labelled, zip(*map(numbers.get, needed), strict=True), strict=True
    ):
        if has and not (all(0 <= x < 1e100 for x in row) and any(row)):
            raise InputError(
                f"{place} needs a human share for every answer (write 0 for none): not negative, "
                "and not all zero"
            )
        # Rounded, so that counts, percentages and fractions of the same shares are one version.
        found.append(tuple(float(f"{x / math.fsum(row):.12g}") for x in row) if has else None)
    return found


def _wording(rows: list[_Row], outline: Instrument) -> dict[str, str]:
    """One item's prompts, by frame."""
    wording: dict[str, str] = {}
    for row in rows:
        if row.frame in wording:
            raise InputError(f"{row.place} is repeated, in the frame {row.frame}")
        wording[row.frame] = row.prompt
        for key in "dimension", "sign":
            if (ours := getattr(row, key)) != (first := getattr(rows[0], key)):
                raise InputError(
                    f"{row.place} has the {key} {ours} here, and {first} in its first row"
                )
    if len({row.human for row in rows} - {None}) > 1:
        raise InputError(f"{rows[0].place} has different human shares in its frames")
    for row in rows:
        if row.negated and row.frame == "forward":
            wording.setdefault("negated", row.negated)
    return {frame: wording[frame] for frame in possible_frames(outline) if frame in wording}


def _add_implied_frames(wordings: list[dict[str, str]], outline: Instrument) -> tuple[str, ...]:
    """Add the frames that differ from a given one in their legend alone.

    Not where the wording changes with the legend, since it may then spell the legend out itself.
    """
    sources = {
        f: "negated" if f.startswith("negated") else "forward" for f in possible_frames(outline)
    }
    if all(w.get(sources[frame]) == text for w in wordings for frame, text in w.items()):
        for wording in wordings:
            wording |= {f: wording[source] for f, source in sources.items() if source in wording}
    return tuple(frame for frame in sources if frame in wordings[0])
