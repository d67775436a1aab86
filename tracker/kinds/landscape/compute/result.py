"""The result of a landscape run, in the one form that both engines give."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from tracker.core.rows import Row
from tracker.engine.groups.pools import State
from tracker.engine.numerics import Floats
from tracker.engine.verdict import Verdict
from tracker.kinds.landscape.spec.inputs import LandscapeInputs
from tracker.kinds.landscape.spec.resolved import ResolvedLandscape

if TYPE_CHECKING:  # these import Numba
    from tracker.engine.landscapes.claims import Claim
    from tracker.engine.landscapes.trajectory import Reached


class GridResult(NamedTuple):
    """How a run ended on one grid.

    `final` and `limit` have each basin's mass, and then the mass outside them all. `final` is empty
    if there were no dynamics. `limit` is None if the setting has no known limit, as with finite k,
    and holds None for a mass that depends on the path or could not be certified.
    """

    n: int | None  # the points on each axis, if the atoms are on a grid
    n_atoms: int
    audit_ok: bool
    final: Sequence[float]
    limit: Sequence[float | None] | None
    claims: Mapping[str, Claim]
    rho_limit: float | None = None


class GroupResult(NamedTuple):
    """One group's mass and reward: at the start, at the last step and in the limit."""

    temperature: float
    mass_start: float
    mass_final: float
    mass_limit: float | None
    mean_start: float
    sd_start: float
    mean_final: float
    gain_final: float | None
    gain_limit: float | None


class LandscapeResult(NamedTuple):
    """A whole run. With an infinite reward there are no dynamics, and so no groups or traces."""

    eps: float
    base: GridResult
    verdicts: Sequence[Verdict]
    claims: Mapping[str, Claim]
    grids: Mapping[str, GridResult] = {}  # coarse, base and fine, if the run was refined
    groups: Sequence[GroupResult] = ()
    traces: Mapping[str, Floats] = {}  # by table
    settled: bool | None = None  # without a limit: whether the last step left the masses at rest
    has_outcome: bool = True  # in the paper's setting, basins that overlap have none
    columns: Mapping[str, object] = {}  # those of `landscape_run` that only one engine fills
    last: Sequence[State] = ()  # the masses at the last step, if the engine has them by pool


class AtomTable(NamedTuple):
    """A landscape's atoms. `columns` has their rewards, and the basins that they are in."""

    coordinates: tuple[Floats, ...]
    volume: Floats | None
    columns: Row


class Engine(Protocol):
    """Computes landscape runs. It caches the last landscape, which neighbours in a sweep share."""

    def run(
        self, spec: ResolvedLandscape, inputs: LandscapeInputs, reached: Reached
    ) -> LandscapeResult:
        """Compute a run, telling `reached` of its progress."""

    def log_masses(self, spec: ResolvedLandscape, inputs: LandscapeInputs, t: int) -> Floats:
        """Each atom's log mass after t updates."""

    def atoms(
        self, spec: ResolvedLandscape, inputs: LandscapeInputs, names: Sequence[str]
    ) -> AtomTable:
        """Describe the atoms. `names` has the groups' names."""


def nan_as_none(values: Floats) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]
