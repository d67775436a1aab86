"""The types of landscape that a spec's `[landscape]` table can name.

A type is a pydantic model of that table's keys. The least that a new one needs is those keys and a
method `atoms`; the built-in types also describe themselves without building their atoms.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import Field

from tracker.core.registry import Registry
from tracker.core.rows import Row
from tracker.engine.landscapes.params import EPS, GRID, Samples, Shape
from tracker.engine.landscapes.shapes import Atoms, Plateau, Quadratic, Scored
from tracker.errors import InputError
from tracker.specs.files import locate
from tracker.specs.usage import Usage
from tracker.specs.validation import Real, Strict, Text, Whole

# Squares of rewards, and their sums over many steps, must stay finite.
LARGEST_REWARD = 1e100

Size = Annotated[Real, Field(ge=0, le=LARGEST_REWARD)]
Scale = Annotated[Real, Field(gt=0), Field(ge=1e-20, le=1e20)]

LANDSCAPE_TYPES: Registry[type["LandscapeType"]] = Registry(
    "landscape.type",
    {name: f"{__name__}:{name.title()}Type" for name in ("plateau", "quadratic", "table")},
)


@dataclass
class SpecFiles:
    """What the points of one spec share: its folder, the tables read, and what was used of them."""

    folder: Path
    inputs: dict[str, Any]
    usage: Usage
    kept: dict[Any, Any] = field(default_factory=dict)  # for a type's own use


class Description(NamedTuple):
    """What planning needs to know of a landscape. `keys` decide the result, and are hashed."""

    keys: Row
    label: str
    n_atoms: int
    largest_reward: float  # in size, among the finite ones
    has_own_start: bool
    has_coordinates: bool
    origin: Row | None = None  # where in a file it was found


class LandscapeType(Strict):
    """The base of all landscape types. A subclass's fields are the keys of `[landscape]`."""

    type: str
    refines: ClassVar[bool] = False  # whether its shape has other grids to be checked on

    def atoms(self) -> Atoms:
        """Build the atoms and their rewards. A new type implements this."""
        raise NotImplementedError

    def other_grids(self) -> tuple[Shape, Shape] | None:
        """For a type that `refines`: itself on a coarser and a finer grid."""
        return None

    def describe(self, files: SpecFiles) -> Description:
        """Tell planning about this landscape. By default its atoms are built once and measured."""
        if self not in files.kept:
            files.kept[self] = _measured(self.model_dump(), self.type, self.atoms())
        return files.kept[self]

    @classmethod
    def shape(cls, keys: Row, inputs: Any) -> Shape:
        """The landscape for the engine, from the `keys` of its description."""
        return cls.model_construct(**keys)


class PlateauType(LandscapeType):
    """Three atoms: each group's favourite, and a compromise outside both basins."""

    delta1: Size
    delta2: Size
    delta_outside: Size
    eps: Size = EPS

    def describe(self, files: SpecFiles) -> Description:
        largest = max(self.delta1, self.delta2, self.delta_outside)
        return Description(dict(vars(self)), self.type, 3, largest, True, False)

    @classmethod
    def shape(cls, keys: Row, inputs: Any) -> Shape:
        return Plateau(**_without_type(keys))


class QuadraticType(LandscapeType):
    """A grid on which each reward falls with the squared distance from its optimum."""

    d: Size
    eps: Size = EPS
    n: Annotated[Whole, Field(ge=2)] = GRID["n"]
    half_width: Scale = GRID["half_width"]
    dim: Annotated[Whole, Field(ge=1, le=2)] = GRID["dim"]
    refines = True

    def describe(self, files: SpecFiles) -> Description:
        if self.d / 2 > self.half_width:
            raise InputError(
                f"landscape.d = {self.d:g} puts the optima off the grid, which ends at "
                f"half_width = {self.half_width:g}. Raise landscape.half_width"
            )
        largest = 5 * self.half_width**2
        return Description(dict(vars(self)), self.type, self.n**self.dim, largest, False, True)

    @classmethod
    def shape(cls, keys: Row, inputs: Any) -> Shape:
        return Quadratic(**_without_type(keys))


class TableType(LandscapeType):
    """A user's file of samples, each scored by both rewards."""

    path: Annotated[Text, Field(min_length=1)]
    eps: Size = EPS
    r1_column: Annotated[Text, Field(min_length=1)] = "r1"
    r2_column: Annotated[Text, Field(min_length=1)] = "r2"
    p0_column: Text | None = None
    x_column: Text | None = None
    volume_column: Text | None = None
    sheet: Text | None = None
    quotes: bool | None = None

    def describe(self, files: SpecFiles) -> Description:
        """Describe the table in the file, which is read once however many points use it."""
        if (key := tuple((vars(self) | {"eps": None}).values())) not in files.kept:
            files.kept[key] = self._read(files)
        found = files.kept[key]
        return found._replace(keys=found.keys | {"eps": self.eps})

    @classmethod
    def shape(cls, keys: Row, inputs: Any) -> Shape:
        return Scored(inputs[keys["data"]], keys["eps"])

    def _read(self, files: SpecFiles) -> Description:
        from tracker.kinds.landscape.samples import read_samples
        from tracker.specs.tables.reader import Format

        path = locate(files.folder, self.path)
        named = {role: getattr(self, f"{role}_column") for role in Samples.ROLES}
        samples, columns = read_samples(path, named, Format(self.sheet, self.quotes), files.usage)
        files.inputs[samples.digest] = samples
        # Files of one name in several folders are told apart by their paths.
        name = path.name if files.kept.setdefault(path.name, self.path) == self.path else self.path
        unusual = {"sheet": self.sheet} | {r: c for r, c in columns.items() if c.lower() != r}
        label = " ".join([name, *(f"{key}={value}" for key, value in unusual.items() if value)])
        origin = {"file_name": name, "sheet": self.sheet}
        origin |= {f"{role}_column": columns.get(role) for role in named}
        keys = {"type": self.type, "data": samples.digest}
        return _measured(keys, label, Scored(samples).atoms())._replace(origin=origin)


def _measured(keys: Row, label: str, atoms: Atoms) -> Description:
    import numpy as np

    largest = max(float(np.abs(r[np.isfinite(r)]).max(initial=0)) for r in (atoms.r1, atoms.r2))
    return Description(
        keys, label, atoms.r1.size, largest, atoms.p0 is not None, bool(atoms.coordinates)
    )


def _without_type(keys: Row) -> Row:
    return {key: value for key, value in keys.items() if key != "type"}
