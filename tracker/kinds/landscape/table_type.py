"""The landscape type `table`: a user's samples, from a file, from Python or from the history."""

from typing import Annotated, Any

from pydantic import Field

from tracker.core.rows import Row
from tracker.engine.landscapes.params import EPS, Samples, Shape
from tracker.engine.landscapes.shapes import Scored
from tracker.errors import InputError
from tracker.kinds.landscape.types import Description, LandscapeType, Size, measured
from tracker.specs.files import locate
from tracker.specs.planning import Planning
from tracker.specs.tables.memory import MemoryTable
from tracker.specs.validation import TableOrText, Text


class TableType(LandscapeType):
    """A user's table of samples, each scored by both rewards."""

    path: Annotated[Text, Field(min_length=1)] | None = None
    data: TableOrText | None = None
    eps: Size = EPS
    r1_column: Annotated[Text, Field(min_length=1)] = "r1"
    r2_column: Annotated[Text, Field(min_length=1)] = "r2"
    p0_column: Text | None = None
    x_column: Text | None = None
    volume_column: Text | None = None
    sheet: Text | None = None
    quotes: bool | None = None

    def describe(self, planning: Planning) -> Description:
        """Describe the table, which is read once however many points use it."""
        if (key := tuple((vars(self) | {"eps": None}).values())) not in planning.kept:
            planning.kept[key] = self._describe_once(planning)
        found = planning.kept[key]
        return found._replace(keys=found.keys | {"eps": self.eps})

    @classmethod
    def shape(cls, keys: Row, inputs: Any) -> Shape:
        return Scored(inputs[keys["data"]], keys["eps"])

    def _describe_once(self, planning: Planning) -> Description:
        if (self.path is None) == (self.data is None):
            raise InputError(
                "a table needs either landscape.path, which names a file, or landscape.data, which "
                "takes a DataFrame, a dict of arrays or a stored table's id"
            )
        stored = isinstance(self.data, str)
        samples, origin = self._stored(planning) if stored else self._read(planning)
        planning.inputs[samples.digest] = samples
        columns = {role: origin[f"{role}_column"] for role in Samples.ROLES}
        unusual = {role: name for role, name in columns.items() if name and name.lower() != role}
        words = (f"{key}={v}" for key, v in ({"sheet": origin["sheet"]} | unusual).items() if v)
        keys, label = {"type": self.type, "data": samples.digest}, [origin["file_name"], *words]
        return measured(keys, " ".join(label), Scored(samples).atoms())._replace(origin=origin)

    def _stored(self, planning: Planning) -> tuple[Samples, Row]:
        from tracker.kinds.landscape.datasets import find_samples

        if chosen := sorted(self.model_fields_set - {"type", "data", "eps"}):
            raise InputError(
                f"landscape.{chosen[0]} cannot be set for a stored table, which keeps only the "
                "columns that were used. Give the file as landscape.path"
            )
        return find_samples(planning.address, str(self.data))

    def _read(self, planning: Planning) -> tuple[Samples, Row]:
        from tracker.kinds.landscape.samples import read_samples
        from tracker.specs.tables.reader import Format

        source: Any = self.data or locate(planning.folder, str(self.path))
        named = {role: getattr(self, f"{role}_column") for role in Samples.ROLES}
        format = Format(self.sheet, self.quotes)
        samples, columns = read_samples(source, named, format, planning.usage)
        if isinstance(source, MemoryTable):
            name = f"table-{samples.digest[:8]}"
        elif planning.kept.setdefault(source.name, self.path) == self.path:
            name = source.name
        else:  # files of one name in several folders are told apart by their paths
            name = str(self.path)
        origin = {"file_name": name, "sheet": self.sheet}
        return samples, origin | {f"{role}_column": columns.get(role) for role in named}
