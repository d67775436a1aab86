"""The types of landscape that a spec's `[landscape]` table can name.

A type is a pydantic model of that table's keys. The least that a new one needs is those keys and a
method `atoms`; the built-in types also describe themselves without building their atoms.
"""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from tracker.core.registry import Registry
from tracker.core.rows import Row
from tracker.engine.groups.params import ScoredTable
from tracker.engine.landscapes.params import EPS, GRID, Atoms, Shape
from tracker.engine.landscapes.shapes import Plateau, Quadratic
from tracker.errors import InputError
from tracker.kinds.landscape.spec.groups import Groups, Scale, Size
from tracker.specs.planning import Planning
from tracker.specs.validation import Strict, Whole

LANDSCAPE_TYPES: Registry[type["LandscapeType"]] = Registry(
    "landscape.type",
    "tracker.landscape_types",
    f"{__name__}:LandscapeType",
    {
        "plateau": f"{__name__}:PlateauType",
        "quadratic": f"{__name__}:QuadraticType",
        "table": "tracker.kinds.landscape.spec.table_type:TableType",
        "votes": "tracker.kinds.landscape.votes.type:VotesType",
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
    group_keys: Sequence[Row] = ()  # what each group adds to the resolved spec: optimum or scale
    n_prompts: int = 0
    is_sample: bool = False
    sds: Sequence[float] = ()  # of a table's rewards


class LandscapeType(Strict):
    """The base of all landscape types. A subclass's fields are the keys of `[landscape]`."""

    type: str
    result_version: ClassVar[int] = 1  # a plug-in raises it when a correction changes results
    refines: ClassVar[bool] = False  # whether its shape has other grids to be checked on
    group_key: ClassVar[str] = ""  # the key of a group that tells this landscape its reward
    # The `compute.computer.Analysis` that adds to each of its runs, as "module:name".
    analysis_path: ClassVar[str | None] = None
    # For a type with a method of its own in place of atoms: the functions that make a point's job
    # and compute that job, as "module:name".
    resolver_path: ClassVar[str | None] = None
    computer_path: ClassVar[str | None] = None

    @classmethod
    def whole_keys(cls, grid: Row, table: str) -> Iterable[str]:
        """The dotted keys of a spec whose one value is a list or a table, and so is not swept."""
        return ()

    def atoms(self) -> Atoms:
        """Build the atoms and their rewards. A new type implements this."""
        raise NotImplementedError

    def other_grids(self) -> tuple[Shape, Shape] | None:
        """For a type that `refines`: itself on a coarser and a finer grid."""
        return None

    def describe(self, planning: Planning) -> Description:
        """Describe this landscape for planning. By default, its atoms are built and measured."""
        if self not in planning.cache:
            planning.cache[self] = _described_by_atoms(self.model_dump(), self.type, self.atoms())
        return planning.cache[self]

    def describe_for(self, groups: Groups[Any], planning: Planning) -> Description:
        """Describe it for a spec with `[groups]`. By default it has two rewards, and no more."""
        if len(groups.specs) != 2:
            raise InputError(
                f"a {self.type} landscape has two rewards, and [groups] has {len(groups.specs)}. "
                "A table or a quadratic landscape takes any number of groups"
            )
        return self.describe(planning)

    @classmethod
    def shape(cls, keys: Row, inputs: Any) -> Shape:
        """The landscape for the engine, from the `keys` of its description."""
        return cls.model_construct(**keys)

    @classmethod
    def scored_table(cls, keys: Row, inputs: Any) -> ScoredTable | None:
        """The table with its rewards, prompts and texts, if it has one beside its `shape`."""
        return None

    @classmethod
    def is_a_sample(cls, keys: Row, inputs: Any) -> bool:
        """Whether its atoms are draws from a larger population."""
        return False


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

    d: Size | None = None
    eps: Size = EPS
    n: Annotated[Whole, Field(ge=2)] = GRID["n"]
    half_width: Scale = GRID["half_width"]
    dim: Annotated[Whole, Field(ge=1, le=2)] = GRID["dim"]
    refines = True
    group_key = "optimum"

    def describe(self, planning: Planning) -> Description:
        if self.d is None:
            raise InputError(f"the key '{planning.table}.d' is missing")
        self._refuse_off_grid(
            f"{planning.table}.d = {self.d:g} puts the optima", self.d / 2, planning
        )
        largest = 5 * self.half_width**2
        return Description(dict(vars(self)), self.type, self.n**self.dim, largest, False, True)

    def describe_for(self, groups: Groups[Any], planning: Planning) -> Description:
        """Describe it with each group's `optimum`.

        Two optima at -d/2 and d/2 resolve to the landscape with that d.
        """
        given = {name: spec.optimum for name, spec in groups.specs.items()}
        if self.d is not None and len(given) == 2 and not any(given.values()):
            return self.describe(planning)
        optima = []
        for name, optimum in given.items():
            key = f"groups.{name}.optimum"
            if not optimum:
                raise InputError(
                    f"the key {key!r} is missing: it is where the group's reward peaks"
                )
            if len(optimum) > self.dim:
                raise InputError(f"{key} has {len(optimum)} coordinates, and dim is {self.dim}")
            self._refuse_off_grid(f"{key} lies", max(map(abs, optimum)), planning)
            optima.append([*optimum, 0.0][: self.dim])
        if self.d is not None:
            raise InputError(f"give {planning.table}.d or each group's optimum, not both")
        left, *rest = optima
        found = self.model_copy(update={"d": 2 * abs(left[0])}).describe(planning)
        if rest == [[-left[0], *left[1:]]] and left[0] <= 0 and not any(left[1:]):
            return found
        return found._replace(
            keys={key: value for key, value in found.keys.items() if key != "d"},
            largest_reward=8 * self.half_width**2,
            group_keys=[{"optimum": at if at[1:] else at[0]} for at in optima],
        )

    @classmethod
    def shape(cls, keys: Row, inputs: Any) -> Shape:
        return Quadratic(**_without_type({"d": 0.0} | keys))

    def _refuse_off_grid(self, what: str, distance: float, planning: Planning) -> None:
        if distance > self.half_width:
            raise InputError(
                f"{what} off the grid, which ends at half_width = {self.half_width:g}. Raise "
                f"{planning.table}.half_width"
            )


def type_of(keys: Any) -> type[LandscapeType]:
    """The type that a spec's table names or implies. The base class stands in for any other."""
    if not isinstance(keys, dict):
        return LandscapeType
    name = keys.get("type", "votes" if "rater_column" in keys else "")
    return LANDSCAPE_TYPES.get(str(name).strip().lower()) or LandscapeType


def _described_by_atoms(keys: Row, label: str, atoms: Atoms) -> Description:
    """Describe a landscape from its atoms."""
    largest = max(float(np.abs(r[np.isfinite(r)]).max(initial=0)) for r in (atoms.r1, atoms.r2))
    return Description(
        keys, label, atoms.r1.size, largest, atoms.p0 is not None, bool(atoms.coordinates)
    )


def _without_type(keys: Row) -> Row:
    return {key: value for key, value in keys.items() if key != "type"}
