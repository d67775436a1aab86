"""The types of landscape that a spec's `[landscape]` table can name.

A type is a pydantic model of that table's keys. The least that a new one needs is those keys and a
method `atoms`; the built-in types also describe themselves without building their atoms.
"""

from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import Field

from tracker.core.registry import Registry
from tracker.core.rows import Row
from tracker.engine.landscapes.params import EPS, GRID, Shape
from tracker.engine.landscapes.shapes import Atoms, Plateau, Quadratic
from tracker.errors import InputError
from tracker.specs.planning import Planning
from tracker.specs.validation import Real, Strict, Whole

# Squares of rewards, and their sums over many steps, must stay finite.
LARGEST_REWARD = 1e100

Size = Annotated[Real, Field(ge=0, le=LARGEST_REWARD)]
Scale = Annotated[Real, Field(gt=0), Field(ge=1e-20, le=1e20)]

LANDSCAPE_TYPES: Registry[type["LandscapeType"]] = Registry(
    "landscape.type",
    "tracker.landscape_types",
    f"{__name__}:LandscapeType",
    {
        "plateau": f"{__name__}:PlateauType",
        "quadratic": f"{__name__}:QuadraticType",
        "table": "tracker.kinds.landscape.table_type:TableType",
    },
)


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
    result_version: ClassVar[int] = 1  # a plug-in raises it when a correction changes results
    refines: ClassVar[bool] = False  # whether its shape has other grids to be checked on

    def atoms(self) -> Atoms:
        """Build the atoms and their rewards. A new type implements this."""
        raise NotImplementedError

    def other_grids(self) -> tuple[Shape, Shape] | None:
        """For a type that `refines`: itself on a coarser and a finer grid."""
        return None

    def describe(self, planning: Planning) -> Description:
        """Tell planning about this landscape. By default its atoms are built once and measured."""
        if self not in planning.kept:
            planning.kept[self] = measured(self.model_dump(), self.type, self.atoms())
        return planning.kept[self]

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

    def describe(self, planning: Planning) -> Description:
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

    def describe(self, planning: Planning) -> Description:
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


def measured(keys: Row, label: str, atoms: Atoms) -> Description:
    """Describe a landscape from its atoms."""
    import numpy as np

    largest = max(float(np.abs(r[np.isfinite(r)]).max(initial=0)) for r in (atoms.r1, atoms.r2))
    return Description(
        keys, label, atoms.r1.size, largest, atoms.p0 is not None, bool(atoms.coordinates)
    )


def _without_type(keys: Row) -> Row:
    return {key: value for key, value in keys.items() if key != "type"}
