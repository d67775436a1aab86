"""An instrument's definition: a TOML or YAML file, or a dict with the same keys."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from tracker.core.messages import warn
from tracker.core.text import suggest
from tracker.engine.instruments.frames import poll_frames
from tracker.engine.instruments.instrument import Instrument
from tracker.errors import InputError
from tracker.kinds.instrument.files import opinionqa, poll_tables
from tracker.kinds.instrument.files.item_table import read_item_table, roles
from tracker.kinds.instrument.files.items import possible_frames, read_items
from tracker.kinds.instrument.files.norms import read_norms
from tracker.kinds.instrument.files.poll_questions import poll_items
from tracker.specs.documents import SUFFIXES, read_document
from tracker.specs.files import locate
from tracker.specs.tables.grids import header_key
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.tables.reader import Format
from tracker.specs.validation import AnyCase, Strict, TableOrText, Text, Whole, validate

Words = Annotated[Text, StringConstraints(strip_whitespace=True, min_length=1)]
Options = Annotated[list[Words], Field(min_length=2, max_length=101)]


class CommonDefinition(Strict):
    """The keys that every kind of instrument has."""

    name: Annotated[Words, Field(max_length=100, pattern=r"^[^@/\\]+$")]
    kind: Annotated[Literal["ordinal", "nominal", "poll"], AnyCase]
    task: Words
    items: TableOrText
    sheet: Text | None = None
    quotes: bool | None = None
    columns: dict[str, Text] = Field(default_factory=dict)
    prefill: Text | None = None
    display: Text | None = None
    construct_: Text | None = Field(None, alias="construct")
    source: Text | None = None
    terms: Text | None = None
    notes: Text | None = None

    def described(self) -> dict[str, Any]:
        """The optional keys that an `Instrument` takes as they are."""
        keys = {"prefill", "display", "construct_", "source", "terms", "notes"}
        return self.model_dump(include=keys, by_alias=True)


class PollDefinition(CommonDefinition):
    """The keys of a poll's file."""

    task: Words = "Answer this survey question."
    info: Text | None = None
    normalise: bool = False


class Definition(CommonDefinition):
    """The keys of an ordinal or nominal instrument's file."""

    reversed_mark: Annotated[Text, StringConstraints(strip_whitespace=True)] | None = None
    labels: Options | None = None
    answers: Options | None = None
    tasks: dict[str, Words] = Field(default_factory=dict)
    descriptions: dict[str, Words] = Field(default_factory=dict)
    answer_to_dim: dict[str, Words] = Field(default_factory=dict)
    human_scale_max: Annotated[Whole, Field(ge=2, le=1000)] | None = None
    human_norms: TableOrText | None = None


def read_instrument(path: Path) -> Instrument:
    """Read and check an instrument's file, with the items and norms that it names.

    A poll needs no keys, so its table may be given instead. It then has the table's name.
    """
    if _is_a_table(path):
        keys = {"name": path.name.partition(".")[0], "kind": "poll", "items": path.name}
        return build_instrument(keys, path.parent, str(path))
    return build_instrument(read_document(path), path.parent, str(path))


def _is_a_table(path: Path) -> bool:
    if path.suffix.lower() != ".json":
        return path.suffix.lower() not in SUFFIXES
    try:
        return not {"kind", "items"} & set(
            map(header_key, opinionqa.first_record(path) or ["kind"])
        )
    except InputError:  # it may still be YAML
        return False


def build_instrument(document: Any, folder: Path, source: str) -> Instrument:
    """Check an instrument's keys, and read its tables. Messages call the document `source`."""
    if isinstance(document, dict) and header_key(str(document.get("kind"))) == "poll":
        return _build_poll(document, folder, source)
    try:
        given = validate(Definition, document)
        outline = _outline(given)
        columns = _keyed(given.columns, roles(outline), "columns")
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    table = read_item_table(
        _table(folder, given.items),
        Format(given.sheet, given.quotes),
        columns,
        outline,
        given.reversed_mark,
    )
    frames, items = read_items(table, outline)
    found = replace(outline, frames=frames, items=items)
    if given.human_norms:
        found = replace(found, norms=read_norms(_table(folder, given.human_norms), found))
    if unasked := [frame for frame in given.tasks if header_key(frame) not in frames]:
        warn(f"{source}: tasks.{unasked[0]} has no effect, since the items lack that frame.")
    return found


def _table(folder: Path, given: str | MemoryTable) -> Path | MemoryTable:
    return locate(folder, given.strip()) if isinstance(given, str) else given


def _build_poll(document: Any, folder: Path, source: str) -> Instrument:
    try:
        given = validate(PollDefinition, document)
        columns = _keyed(given.columns, poll_tables.ROLES, "columns")
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    path, info = _table(folder, given.items), locate(folder, given.info) if given.info else None
    cells = poll_tables.read_cells(path, Format(given.sheet, given.quotes), columns, info)
    items = poll_items(cells, str(path), given.normalise)
    frames = tuple(dict.fromkeys(["forward", "inverted", *max(map(poll_frames, items), key=len)]))
    return Instrument(given.name, given.kind, given.task, (), frames, items, **given.described())


def _outline(given: Definition) -> Instrument:
    """All but the items and norms."""
    ordinal = given.kind == "ordinal"
    own, foreign = (
        ("labels", ["answers", "answer_to_dim"])
        if ordinal
        else ("answers", ["labels", "human_scale_max", "reversed_mark"])
    )
    for key in foreign:
        if getattr(given, key):
            raise InputError(f"the key {key!r} is not for an instrument of the kind {given.kind}")
    labels = getattr(given, own)
    if not labels:
        raise InputError(f"the key {own!r} is missing")
    if len(set(map(header_key, labels))) < len(labels):
        raise InputError(f"{own}: two of them are the same")

    outline = Instrument(given.name, given.kind, given.task, tuple(labels), (), ())
    tasks = _keyed(given.tasks, possible_frames(outline), "tasks")
    for frame, alike in ("negated", "forward"), ("negated_inverted", "inverted"):
        if ordinal and alike in tasks:  # negation changes the item, and not the legend
            tasks.setdefault(frame, tasks[alike])
    return replace(
        outline,
        tasks=tasks,
        descriptions=_keyed(given.descriptions, labels, "descriptions"),
        answer_to_dim=_keyed(given.answer_to_dim, labels, "answer_to_dim"),
        human_scale_max=None if given.human_scale_max == len(labels) else given.human_scale_max,
        **given.described(),
    )


def _keyed(table: dict[str, Any], known: Iterable[str], name: str) -> dict[str, Any]:
    """The table under the known names' own spelling, and in their order."""
    names = {header_key(key): key for key in known}
    given = {header_key(key): value for key, value in table.items()}
    for key in table:
        if header_key(key) not in names:
            raise InputError(f"unknown key '{name}.{key}'. {suggest(key, names.values())}")
    return {spelt: given[key] for key, spelt in names.items() if key in given}
