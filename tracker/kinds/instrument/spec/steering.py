"""A spec's `[steering]`: its keys, and the vector that they name."""

from pathlib import PurePath
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from tracker import settings
from tracker.core.rows import Row
from tracker.core.text import digest, suggest
from tracker.engine.instruments.instrument import Instrument
from tracker.errors import InputError
from tracker.kinds.instrument.store.readings import stored_hints
from tracker.models import vectors
from tracker.specs.files import locate, opening
from tracker.specs.planning import Planning
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.tables.reader import Format, read_table
from tracker.specs.validation import Real, Strict, TableOrText, Text, Whole
from tracker.store import runs
from tracker.store.migrate import open_database

OF_A_RUN = "run:"  # begins a `steering.vector` that names a stored run


class SteeringSpec(Strict):
    """The keys of `[steering]`. A launch turns `controls` into a run for each number `control`."""

    pairs: TableOrText | None = None
    vector: Annotated[Text, Field(min_length=1)] | None = None
    layers: Annotated[
        Annotated[tuple[Whole, ...], Field(min_length=1)] | None,
        BeforeValidator(lambda given: given if isinstance(given, list | None) else [given]),
    ] = None
    dose: Annotated[Real, Field(ge=-1000, le=1000)] = 1.0
    kl: Annotated[Real, Field(ge=1e-6, le=100)] = 1.0
    targets: dict[str, Real] = Field(default_factory=dict)
    controls: Annotated[Whole, Field(ge=0, le=100_000)] = 0
    control: Annotated[Whole, Field(ge=1, le=100_000)] | None = None

    def resolve(self, planning: Planning, reader: Row, shape: tuple[int, int]) -> tuple[Row, Row]:
        """The reader's setting `steering`, and the hints with which to apply it."""
        depth, width = shape
        layers = sorted(set(self.layers or ()))
        _check_layers(layers, depth, "steering.layers")
        model = digest([reader.get(key) for key in ("revision", "base_revision", "dtype")])
        if (key := ("steering", self.pairs, self.vector, *layers, model)) not in planning.cache:
            planning.cache[key] = self._source(planning, layers, depth, width, reader)
        source, hints = planning.cache[key]
        if self.control:  # a control is the same run, whichever vector it is set against
            source, hints = {"layers": source["layers"], "control": self.control}, {}
        elif "control" in source:
            raise InputError(
                f"steering.vector = {self.vector!r} names a control, which has no vector of its own"
            )
        return source | {"dose": self.dose, "kl": self.kl}, hints

    def resolved_targets(self, instrument: Instrument) -> Row:
        """The sign in which each target is meant to move."""
        names = {name.casefold(): name for name in instrument.dimensions}
        for name, sign in self.targets.items():
            if name.casefold() not in names:
                raise InputError(
                    f"steering.targets: {name!r} is not among the dimensions asked. "
                    f"{suggest(name, instrument.dimensions)}"
                )
            if sign not in (1, -1):
                raise InputError(
                    f"steering.targets.{name} is 1 if a positive dose should raise it, and -1 if "
                    "it should lower it"
                )
        if self.targets and len(names) < 2:
            raise InputError(
                "steering.targets needs at least two dimensions, since selectivity sets a target "
                "against the others"
            )
        if self.controls and not self.targets:
            raise InputError(
                "steering.controls needs steering.targets, by which the vector and its controls "
                "are scored"
            )
        return {names[name.casefold()]: int(sign) for name, sign in sorted(self.targets.items())}

    def _source(
        self, planning: Planning, layers: list[int], depth: int, width: int, reader: Row
    ) -> tuple[Row, Row]:
        if (self.pairs is None) == (self.vector is None):
            raise InputError(
                "[steering] needs either pairs, a table with the columns positive and negative, "
                "or vector, a file"
            )
        if self.pairs is not None:
            pairs = _read_pairs(self.pairs, planning)
            layers = layers or [n for n in range(depth) if depth <= 5 * n <= 4 * depth] or [0]
            name = PurePath(self.pairs).stem if isinstance(self.pairs, str) else "pairs"
            return {"pairs": digest(pairs), "layers": layers}, {"pairs": pairs, "vector_name": name}
        if (given := str(self.vector)).startswith(OF_A_RUN):
            source, vector, name = _of_a_run(given.removeprefix(OF_A_RUN), planning, layers, reader)
        else:
            with opening(path := locate(planning.folder, given), settings.TABLE_BYTES):
                source, vector, name = {}, vectors.read_vector(path, layers, depth), path.stem
        _check_layers(list(vector), depth, given)
        for layer, direction in vector.items():
            if direction.size != width:
                raise InputError(
                    f"{given}: the vector's width is {direction.size:,}, and this model's is "
                    f"{width:,}. It is for another model"
                )
            if not np.isfinite(direction).all():
                raise InputError(f"{given}: the direction of layer {layer} is not finite")
        if vector and not any(direction.any() for direction in vector.values()):
            raise InputError(f"{given}: the vector is zero")
        hints = {"vector": vectors.to_bytes(vector), "vector_name": name}
        return source or {"vector": vectors.digest_of(vector), "layers": list(vector)}, hints


def _check_layers(layers: list[int], depth: int, where: str) -> None:
    if absent := [layer for layer in layers if not 0 <= layer < depth]:
        raise InputError(
            f"{where}: there is no layer {absent[0]}. This model has the layers 0 to {depth - 1}"
        )


def _read_pairs(given: Any, planning: Planning) -> list[list[str]]:
    source = given if isinstance(given, MemoryTable) else locate(planning.folder, given)
    table = read_table(source, sides := ("positive", "negative"), lambda name: False, Format())
    planning.usage.columns(
        str(source), table.header, table.others(sides), "Only the pairs are read from it."
    )
    columns = [table.texts(side) for side in sides]
    for side, texts in zip(sides, columns, strict=True):
        if "" in texts:
            raise InputError(
                f"{table.place(texts.index(''), side)} is empty, and a pair needs both sides"
            )
    return [list(pair) for pair in zip(*columns, strict=True)]


def _of_a_run(
    prefix: str, planning: Planning, layers: list[int], reader: Row
) -> tuple[Row, vectors.Vector, str]:
    """A stored run's vector.

    On the same model and layers it keeps that run's source, and so its identity.
    """
    with open_database(planning.address, may_be_absent=True) as db, db.reading() as connection:
        record = runs.find_record(connection, prefix)
    theirs = record.spec.get("reader", {})
    if "steering" not in theirs or not record.finished:
        raise InputError(
            f"steering.vector: run {record.run['run_id'][:8]} is no finished run of a steered model"
        )
    source = {key: value for key, value in theirs["steering"].items() if key not in ("dose", "kl")}
    stored = stored_hints(record)
    vector = vectors.from_bytes(stored["vector"]) if "vector" in stored else {}
    if absent := set(layers) - set(source["layers"]):
        raise InputError(
            f"steering.layers: the vector of run {record.run['run_id'][:8]} has no layer "
            f"{min(absent)}"
        )
    alike = all(
        theirs.get(key) == reader.get(key) for key in ("revision", "base_revision", "dtype")
    )
    name = stored.get("vector_name") or "vector"
    if not vector:  # a control, which is made again from its number
        return source, {}, name
    unchanged = alike and layers in ([], source["layers"])
    return source if unchanged else {}, {n: vector[n] for n in layers or vector}, name
