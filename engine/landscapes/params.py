"""Everything that decides the result of a landscape run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

if TYPE_CHECKING:  # comparisons read the defaults here, and need no NumPy
    from tracker.engine.numerics import Floats

MAX_K = 10**9  # the quadrature is sized for this
EPS = 0.1
GRID: dict[str, Any] = {"n": 4001, "half_width": 12.0, "dim": 1}  # the paper's


@dataclass(frozen=True)
class Samples:
    """The parsed columns of a user's table. `digest` is a hash of their values."""

    ROLES: ClassVar = ("r1", "r2", "p0", "x", "volume")

    digest: str
    r1: Floats = field(compare=False)
    r2: Floats = field(compare=False)
    p0: Floats | None = field(default=None, compare=False)
    x: Floats | None = field(default=None, compare=False)
    volume: Floats | None = field(default=None, compare=False)


class Atoms(NamedTuple):
    """The outputs that a model can give, each with its reward from both groups."""

    r1: Floats
    r2: Floats
    eps: float = EPS  # a basin holds the atoms within this of the best reward
    p0: Floats | None = None  # the landscape's own start, if it has one
    coordinates: tuple[Floats, ...] = ()
    volume: Floats | None = None


class Shape(Protocol):
    """A landscape before its start and temperature are chosen."""

    def __hash__(self) -> int:
        """A shape must be hashable, since runs whose shapes are equal share one landscape."""

    def atoms(self) -> Atoms: ...

    def other_grids(self) -> tuple[Shape, Shape] | None:
        """The same shape on a coarser and a finer grid, or None if it stands for no continuum."""


@dataclass(frozen=True)
class Start:
    """The starting distribution.

    `type` is `own` (the landscape's), `uniform`, or `gaussian` with a mean and a standard
    deviation.
    """

    type: str = "uniform"
    mean: float = 0.0
    sd: float = 1.0


@dataclass(frozen=True)
class FiniteK:
    """How to compute a run in which each curator picks one of `k` samples.

    `n_mc` and `seed` are used by `monte_carlo` alone.
    """

    k: int
    method: Literal["exact", "monte_carlo"] = "exact"
    n_mc: int = 20_000
    seed: int = 0


@dataclass(frozen=True)
class Params:
    """The settings of one run. `q` is the first group's share of the curation."""

    shape: Shape
    q: float
    start: Start = Start()
    temperature: float = 1.0
    steps: int = 200
    record_every: int = 1
    audit_form: Literal["main", "appendix"] = "main"
    refine: bool = False
    finite_k: FiniteK | None = None
