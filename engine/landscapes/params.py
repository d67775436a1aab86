"""Everything that decides the result of a landscape run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # comparisons read the defaults here, and need no NumPy
    from tracker.engine.numerics import Floats


@dataclass(frozen=True)
class Samples:
    """The parsed columns of a user's table. `digest` is a hash of their values."""

    digest: str
    r1: Floats = field(compare=False)
    r2: Floats = field(compare=False)
    p0: Floats | None = field(default=None, compare=False)
    x: Floats | None = field(default=None, compare=False)
    volume: Floats | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Plateau:
    delta1: float
    delta2: float
    delta_outside: float
    eps: float = 0.1


@dataclass(frozen=True)
class Quadratic:
    d: float
    eps: float = 0.1
    n: int = 4001
    half_width: float = 12.0
    dim: int = 1


@dataclass(frozen=True)
class Table:
    samples: Samples
    eps: float = 0.1


Shape = Plateau | Quadratic | Table


@dataclass(frozen=True)
class Start:
    """`own` (the landscape's), `uniform`, or `gaussian` with a mean and a standard deviation."""

    type: str = "uniform"
    mean: float = 0.0
    sd: float = 1.0


@dataclass(frozen=True)
class FiniteK:
    """Each curator picks one of `k` samples. `n_mc` and `seed` serve `monte_carlo` alone."""

    k: int
    method: str = "exact"
    n_mc: int = 20_000
    seed: int = 0


@dataclass(frozen=True)
class Params:
    shape: Shape
    q: float
    start: Start = Start()
    temperature: float = 1.0
    steps: int = 200
    record_every: int = 1
    audit_form: str = "main"
    refine: bool = False
    finite_k: FiniteK | None = None
