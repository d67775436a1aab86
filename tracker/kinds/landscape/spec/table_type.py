"""The landscape type `table`: a user's samples, from a file, from Python or from the history."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from tracker.core.rows import Row
from tracker.engine.groups.params import ScoredTable
from tracker.engine.groups.scores import reward_sds
from tracker.engine.landscapes.params import EPS, Shape
from tracker.engine.landscapes.shapes import Scored
from tracker.errors import InputError
from tracker.kinds.landscape.spec.groups import Groups, Size, role
from tracker.kinds.landscape.spec.types import Description, LandscapeType, type_of
from tracker.kinds.landscape.store.datasets import find_samples
from tracker.specs.files import locate
from tracker.specs.planning import Planning
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.validation import TableOrText, Text

OTHER_ROLES = ("p0", "x", "volume", "prompt", "text")  # the columns beside the rewards
FEWEST_IN_A_SAMPLE = 20


class TableType(LandscapeType):
    """A user's table of samples, each scored by every group."""

    path: Annotated[Text, Field(min_length=1)] | None = None
    data: TableOrText | None = None
    eps: Size = EPS
    r1_column: Annotated[Text, Field(min_length=1)] = "r1"
    r2_column: Annotated[Text, Field(min_length=1)] = "r2"
    p0_column: Text | None = None
    x_column: Text | None = None
    volume_column: Text | None = None
    prompt_column: Text | None = None
    text_column: Text | None = None
    sample: bool | None = None
    sheet: Text | None = None
    quotes: bool | None = None
    group_key = "column"
    analysis_path = "tracker.kinds.landscape.compute.table_analysis:analyse"

    def describe(self, planning: Planning) -> Description:
        keys = [f"{planning.table}.{own}_column" for own in ("r1", "r2")]
        return self._describe(
            dict(zip(keys, (self.r1_column, self.r2_column), strict=True)), planning, True
        )

    def describe_for(self, groups: Groups[Any], planning: Planning) -> Description:
        idle = dict.fromkeys(("r1_column", "r2_column"), "with [groups], each has its own `column`")
        planning.usage.keys(self.model_fields_set & idle.keys(), idle, planning.table)
        keys = [f"groups.{name}.column" for name in groups.specs]
        return self._describe(dict(zip(keys, groups.columns(), strict=True)), planning, False)

    @classmethod
    def shape(cls, keys: Row, inputs: Any) -> Shape:
        return Scored(inputs[keys["data"]].as_pair(), keys["eps"])

    @classmethod
    def scored_table(cls, keys: Row, inputs: Any) -> ScoredTable | None:
        table: ScoredTable = inputs[keys["data"]]
        return table

    @classmethod
    def is_a_sample(cls, keys: Row, inputs: Any) -> bool:
        return is_sample(inputs[keys["data"]], keys)

    def _describe(
        self, rewards: Mapping[str, str], planning: Planning, with_q: bool
    ) -> Description:
        """Describe the table, which is read once however many points use it.

        `rewards` has each group's column, under the key of the spec that names it.
        """
        key = (*(vars(self) | {"eps": None, "sample": None}).values(), *rewards.values(), with_q)
        if key not in planning.cache:
            planning.cache[key] = self._describe_once(rewards, planning, with_q)
        found = planning.cache[key]
        keys = found.keys | {"eps": self.eps}
        if self.sample in (None, found.is_sample):
            return found._replace(keys=keys)
        return found._replace(keys=keys | {"sample": self.sample}, is_sample=self.sample)

    def _describe_once(
        self, rewards: Mapping[str, str], planning: Planning, with_q: bool
    ) -> Description:
        if (self.path is None) == (self.data is None):
            raise InputError(
                f"a table needs either {planning.table}.path, which names a file, or "
                f"{planning.table}.data, which takes a DataFrame, a dict of arrays or a stored "
                "table's id"
            )
        if isinstance(self.data, str):
            table = self._stored(list(rewards.values()), planning, with_q)
        else:
            table = self._read(rewards, planning)
        planning.inputs.setdefault(table.digest, table)
        origin = dict(table.origin)
        shown = ("r1", "r2") * with_q + OTHER_ROLES[:-1]
        columns = {own: origin.get(f"{own}_column") for own in shown}
        unusual = {own: name for own, name in columns.items() if name and name.lower() != own}
        words = [f"{key}={v}" for key, v in ({"sheet": origin.get("sheet")} | unusual).items() if v]
        words += ["by prompt"] * ("prompt" in table.numbers and "prompt" not in unusual)
        return Description(
            {"type": self.type, "data": table.digest},
            " ".join([origin["file_name"], *words]),
            table.n_rows,
            max(float(np.abs(r[np.isfinite(r)]).max(initial=0)) for r in table.rewards),
            "p0" in table.numbers,
            "x" in table.numbers,
            origin,
            n_prompts=len(table.texts.get("prompt", ())),
            is_sample=is_sample(table, {}),
            sds=reward_sds(table),
        )

    def _stored(self, rewards: Sequence[str], planning: Planning, with_q: bool) -> ScoredTable:
        from tracker.kinds.landscape.spec.samples import with_rewards  # it imports PyArrow

        if chosen := sorted(self.model_fields_set - {"type", "data", "eps", "sample"}):
            raise InputError(
                f"{planning.table}.{chosen[0]} cannot be set for a stored table, which keeps only "
                f"the columns that were used. Give the file as {planning.table}.path"
            )
        table = find_samples(planning.address, str(self.data), f"{planning.table}.data")
        if not table.rewards or "round" in table.numbers:
            raise InputError(
                f"{planning.table}.data names a table of prompts or of recorded rounds"
            )
        if with_q and len(table.rewards) != 2:
            raise InputError(
                f"q is for two groups, and the stored table has rewards for {len(table.rewards)}. "
                "Give [groups] in its place"
            )
        return with_rewards(table, rewards, planning.usage)

    def _read(self, rewards: Mapping[str, str], planning: Planning) -> ScoredTable:
        from tracker.kinds.landscape.spec.samples import read_samples  # it imports PyArrow
        from tracker.specs.tables.reader import Format

        source: Any = self.data or locate(planning.folder, str(self.path))
        named: dict[str, str | None] = {role(n): name for n, name in enumerate(rewards.values())}
        named |= {own: getattr(self, f"{own}_column") for own in OTHER_ROLES}
        keys = [*rewards, *(f"{planning.table}.{own}_column" for own in OTHER_ROLES)]
        format = Format(self.sheet, self.quotes)
        table = read_samples(
            source, named, dict(zip(named, keys, strict=True)), format, planning.usage
        )
        if isinstance(source, MemoryTable):
            name = f"table-{table.digest[:8]}"
        elif planning.cache.setdefault(source.name, self.path) == self.path:
            name = source.name
        else:  # files of one name in several folders are told apart by their paths
            name = str(self.path)
        origin = {"file_name": name, "sheet": self.sheet, **path_origin(source, planning.folder)}
        return replace(table, origin={**origin, **table.origin})


def with_pointer_to_votes(error: InputError, keys: Any, planning: Planning) -> InputError:
    """The error of a spec, with advice if the table that these keys name looks like votes."""
    if not isinstance(keys, dict) or type_of(keys) not in (TableType, LandscapeType):
        return error
    from tracker.kinds.landscape.spec.vote_signs import pointer_to_votes  # it imports PyArrow
    from tracker.specs.tables.reader import Format

    words, source = None, keys.get("data") or keys.get("path")
    if "rater_column" in keys:
        words = 'The key rater_column belongs to type = "votes"'
    elif isinstance(source, MemoryTable | str):
        file = source if isinstance(source, MemoryTable) else locate(planning.folder, source)
        sheet = keys.get("sheet")
        words = pointer_to_votes(file, Format(None if sheet is None else str(sheet)))
    return InputError(f"{str(error).rstrip('.')}. {words}") if words else error


def path_origin(source: Path | MemoryTable, folder: Path) -> Row:
    """The `path` in a table's origin, relative to the spec. A corrected file is known by it."""
    return {"path": os.path.relpath(source, folder)} if isinstance(source, Path) else {}


def is_sample(table: ScoredTable, keys: Row) -> bool:
    """Whether a table's rows are draws from a population, given its landscape's keys."""
    usually = table.n_rows >= FEWEST_IN_A_SAMPLE and not {"p0", "x", "volume"} & {*table.numbers}
    return keys.get("sample", usually)
