"""Checks what a poll's table says of each question, and makes the poll's items of it."""

import math
import re
from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any, NamedTuple
from unicodedata import normalize

from tracker import settings
from tracker.core.messages import warn
from tracker.core.text import digest, listing
from tracker.engine.instruments.instrument import Item
from tracker.errors import InputError

MOST_OPTIONS = 101
_FEW_PEOPLE = 90  # below 100, which a table of whole percentages would seem to count
# How surveys usually word an answer that is no opinion. It serves where a table marks none.
_REFUSAL = re.compile(
    r"((i )?(don'?t|do not) know|dk|refused?|refusal|no answer|no opinion|not sure|unsure"
    r"|prefer not to (say|answer)|not asked( in survey)?|not applicable|(other )?missing)"
    r"( ?[/;,].*| or .*| ?[(\[].*|\.)?"
)
_TOTAL = re.compile(r"((grand )?total|sum|base|n)( ?[(%:].*)?", re.IGNORECASE)


class Cell(NamedTuple):
    """One population's answers to one question, as a table gives them.

    `place` is the file and row, for messages. `ordinal` and `refusal` are None if the table does
    not say.
    """

    place: str
    id: str
    prompt: str
    population: str
    options: Sequence[str]
    values: Sequence[float]
    n: float | None = None
    ordinal: Sequence[float | None] | None = None
    refusal: Sequence[bool | None] | None = None

    def error(self, fault: str) -> InputError:
        return InputError(f"{self.place}: {question_name(self.id, self.prompt)} {fault}")


def question_name(item_id: str, prompt: str) -> str:
    """A question as messages name it. Its words are given too, since its id may be a hash."""
    words = " ".join(prompt.split())
    shown = words if len(words) <= 90 else f"{words[:45]}...{words[-42:]}"
    return " ".join(filter(None, ["question", item_id, shown and f'("{shown}")']))


def text_key(text: str) -> str:
    """Spellings of one text that differ in case, spacing or apostrophes share it."""
    return " ".join(normalize("NFC", text).replace("\u2019", "'").casefold().split())


def made_id(prompt: str, options: Iterable[str]) -> str:
    """The id of a question whose table gives none. It is the same in every file and sample."""
    return f"q{digest([text_key(prompt), sorted(map(text_key, options))])[:10]}"


def poll_items(cells: Sequence[Cell], source: str, normalise: bool) -> tuple[Item, ...]:
    """Check a poll's cells, and join those of each question.

    With `normalise`, numbers are divided by their sum, whatever that is.
    """
    if not cells:
        raise InputError(f"{source}: no population has answered any question")
    by_id: dict[str, list[Cell]] = {}
    spelling: dict[str, str] = {}
    for cell in cells:
        _check_cell(cell)
        population = spelling.setdefault(text_key(cell.population), _plain(cell.population))
        by_id.setdefault(cell.id, []).append(cell._replace(population=population))
    settings.ITEMS.check(len(by_id), source)
    items = tuple(map(_item, by_id.values()))
    if not normalise:
        _check_sums(cells)
    _warn_of_small_samples([cell for own in by_id.values() for cell in own], source)
    if flat := [own[0] for own in by_id.values() if _is_flat(own[0].ordinal)]:
        warn(
            f"{source}: `ordinal` gives no two options different places in {len(flat):,} of the "
            f"questions, such as {question_name(flat[0].id, flat[0].prompt)}. Their options count "
            "as unordered."
        )
    return items


def _check_cell(cell: Cell) -> None:
    if not (cell.id and cell.prompt and cell.population):
        lacking = "id" if not cell.id else "prompt" if not cell.prompt else "population"
        raise cell.error(f"has no {lacking}")
    if not 2 <= len(cell.options) <= MOST_OPTIONS:
        raise cell.error(
            f"needs 2 to {MOST_OPTIONS} options, and has {len(cell.options)} for {cell.population}"
        )
    for name, own in ("shares", cell.values), ("ordinal", cell.ordinal), ("refusal", cell.refusal):
        if own is not None and len(own) != len(cell.options):
            raise cell.error(
                f"has {len(cell.options)} options, and {len(own)} values in `{name}` for "
                f"{cell.population}"
            )
    if not (all(0 <= x < 1e100 for x in cell.values) and any(cell.values)):
        raise cell.error(
            f"has the shares {_shown(cell.values)} for {cell.population}. Each option needs a "
            "number (write 0 for none), which is not negative, and not all may be zero"
        )
    for option, value in zip(cell.options, cell.values, strict=True):
        if _TOTAL.fullmatch(option) and _adds_up(cell, 2 * value or math.inf):
            raise cell.error(f"has {option!r}, which is the sum of its other options. Remove it")
    if cell.n is not None and not (1 <= cell.n < 2**31 and cell.n == int(cell.n)):
        raise cell.error(f"has n = {cell.n:g} for {cell.population}, which is no number of people")
    if not all(x is None or math.isfinite(x) for x in cell.ordinal or ()):
        raise cell.error("has an `ordinal` value that is not a finite number")


def _item(cells: Sequence[Cell]) -> Item:
    """The options are in the order of the question's first population."""
    first = cells[0]
    keys = list(map(text_key, first.options))
    if "" in keys:
        raise first.error("has an empty option")
    shares: dict[str, tuple[float, ...]] = {}
    for cell in cells:
        own = keys if cell.options == first.options else list(map(text_key, cell.options))
        if cell.prompt != first.prompt and text_key(cell.prompt) != text_key(first.prompt):
            raise cell.error(f"is worded differently in {first.place}: {first.prompt!r:.100}")
        if cell.population in shares:
            raise cell.error(f"is given twice for {cell.population}")
        if len(set(own)) < len(own):
            twice = next(option for n, option in enumerate(cell.options) if own[n] in own[:n])
            raise cell.error(f"has the option {twice!r} twice for {cell.population}")
        if odd := set(own) ^ set(keys):
            has, lacks = (cell, first) if min(odd) in own else (first, cell)
            option = next(each for each in has.options if text_key(each) == min(odd))
            raise cell.error(
                f"has options that differ between populations: {has.population} has {option!r}, "
                f"and {lacks.population} has not. Write 0 if nobody chose it. If it was not "
                "offered, these are two questions, which need two ids"
            )
        places, total = [own.index(key) for key in keys], math.fsum(cell.values)
        # Rounded, so that counts, percentages and fractions of the same shares are one version.
        shares[cell.population] = tuple(float(f"{cell.values[k] / total:.12g}") for k in places)
    refusal = _marks(cells, "refusal") or [bool(_REFUSAL.fullmatch(key)) for key in keys]
    given = _marks(cells, "ordinal") or [None] * len(keys)
    if first.refusal is None:  # "Not sure" in the middle of a scale is an opinion
        pairs = list(zip(given, refusal, strict=True))
        scale = [x for x, refuses in pairs if x is not None and not refuses] or [0]
        refusal = [r and (x is None or not min(scale) < x < max(scale)) for x, r in pairs]
    ordinal = [None if refuses else x for x, refuses in zip(given, refusal, strict=True)]
    if all(refusal):
        raise first.error("has no option but refusals")
    return Item(
        first.id,
        {"forward": _plain(first.prompt)},
        labels=tuple(map(_plain, first.options)),
        ordinal=tuple(ordinal) if len(set(ordinal) - {None}) > 1 else (),
        refusal=tuple(refusal) if any(refusal) else (),
        shares=dict(sorted(shares.items())),
        n=dict(sorted((cell.population, int(cell.n)) for cell in cells if cell.n)),
    )


def _plain(text: str) -> str:
    return normalize("NFC", text).replace("\r\n", "\n").replace("\xa0", " ")


def _marks(cells: Sequence[Cell], name: str) -> list[Any] | None:
    """The options' `ordinal` or `refusal`. One population's rows may give them for all."""
    marked = [cell for cell in cells if getattr(cell, name) is not None]
    found: dict[str, Any] = {}
    for cell in marked:
        for option, mark in zip(cell.options, getattr(cell, name), strict=True):
            if mark is not None and found.setdefault(text_key(option), mark) != mark:
                raise cell.error(f"gives {option!r} another `{name}` than for another population")
    each = [found.get(text_key(option)) for option in cells[0].options]
    return None if not marked else [bool(x) for x in each] if name == "refusal" else each


def _is_flat(ordinal: Sequence[float | None] | None) -> bool:
    return len(set(ordinal or ()) - {None}) == 1


def _check_sums(cells: Sequence[Cell]) -> None:
    """Each cell must hold shares, percentages or counts. Otherwise an option may be missing."""
    in_percent = len(cells) >= 5 and sum(_adds_up(c, 100) for c in cells) >= 0.8 * len(cells)
    for cell in cells:
        if _adds_up(cell, 1) or _adds_up(cell, 100) or (cell.n and _adds_up(cell, cell.n)):
            continue
        whole = all(x == int(x) for x in cell.values)
        if whole and not in_percent and cell.n and math.fsum(cell.values) > cell.n:
            raise cell.error(
                f"has the shares {_shown(cell.values)} for {cell.population}, which add up to "
                f"{math.fsum(cell.values):g}. That is neither 1 nor 100, and more than the "
                f"{cell.n:g} people in `n`. If they are weighted counts, set normalise = true"
            )
        if in_percent or not whole:
            counts = "the rest of the table is in percent" if whole else "they are not counts"
            raise cell.error(
                f"has the shares {_shown(cell.values)} for {cell.population}, which add up to "
                f"{math.fsum(cell.values):g}. That is neither 1 nor 100, and {counts}. Correct "
                "them, or add the option that is missing. If they are weighted counts, or leave "
                "answers out on purpose, set normalise = true"
            )


def _warn_of_small_samples(cells: Sequence[Cell], source: str) -> None:
    """Name the populations of which few were asked, and far fewer than of another."""
    sizes: dict[str, list[float]] = {}
    for cell in cells:
        counted = all(x == int(x) for x in cell.values) and not _adds_up(cell, 1)
        if size := cell.n or counted * math.fsum(cell.values):
            sizes.setdefault(cell.population, []).append(size)
    usual = {name: median(own) for name, own in sizes.items()}
    least = min(_FEW_PEOPLE, max(usual.values(), default=0) / 4)
    if small := [f"{name!r} ({size:.0f})" for name, size in usual.items() if size < least]:
        warn(
            f"{source}: few people answered the typical question in {listing(small, 5)}. Sampling "
            "error alone will make any model seem further from them than from the others."
        )


def _adds_up(cell: Cell, total: float) -> bool:
    """Each share may have been rounded to a whole percent."""
    return abs(math.fsum(cell.values) / total - 1) <= 0.0101 + 0.005 * min(len(cell.values), 12)


def _shown(values: Sequence[float]) -> str:
    shown = ", ".join("(empty)" if math.isnan(x) else f"{x:g}" for x in values[:12])
    return shown + ", ..." * (len(values) > 12)
