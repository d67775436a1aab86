"""The paper's three claims, each judged from one run's own numbers.

A margin is the distance from the claim's boundary: positive inside, negative when violated.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tracker.engine.landscapes.geometry import Leakage
from tracker.engine.landscapes.limit import Limit
from tracker.engine.landscapes.trajectory import Masses

RISE_TOLERANCE = 1e-10
LIMIT_TOLERANCE = 1e-9


class Claim(NamedTuple):
    """The status of one claim in one run, with its margin and the reason in words."""

    status: str
    margin: float | None
    reason: str


class Facts(NamedTuple):
    """The numbers of one run from which the claims are judged.

    `limit` is None for finite K. `rise` is the trajectory's `largest_rise`, or None if no mass
    starts outside the basins.
    """

    q: float
    eps: float
    leakage: Leakage
    steps: int
    limit: Limit | None
    rise: tuple[float, int] | None


def judge(facts: Facts, failed_clauses: Sequence[str] = ()) -> dict[str, Claim]:
    """Judge each claim. If any clause of the audit failed, all of them are refused."""
    if failed_clauses:
        same = Claim("refused", None, f"the audit failed: {', '.join(failed_clauses)}")
    elif facts.limit is None:
        same = _not_applicable("the limit is not known for finite K")
    elif facts.limit.masses is None:
        same = _not_applicable("the limit depends on the path")
    elif facts.steps == 0:
        same = _not_applicable("no step was run")
    else:
        return {name: check(facts, facts.limit.masses) for name, check in _CHECKS.items()}
    return dict.fromkeys(CLAIMS, same)


def _outside_decay(facts: Facts, limit: Masses) -> Claim:
    """m rises at no computed step, and m_limit = 0."""
    if facts.rise is None:
        return _not_applicable("the start has no mass outside the basins")
    rise, t = facts.rise
    rose = rise > RISE_TOLERANCE
    reason = (
        f"m rises within {facts.steps} steps, most at step {t} (log odds by {rise:.3g})"
        if rose
        else f"m rises at none of {facts.steps} steps"
    )
    margin = min(-rise, -limit.m) if limit.m > 0 else -rise
    return _verdict(not rose and limit.m == 0, margin, f"{reason}; m_limit = {limit.m:.6g}")


def _non_collapse(facts: Facts, limit: Masses) -> Claim:
    """max(0, (q - kappa1) / (1 - kappa1)) <= a_limit <= min(1, q / (1 - kappa2))."""
    if limit.m > 0:
        return _mass_stays_outside(limit)
    q, leak = facts.q, facts.leakage
    low, high = max(0.0, (q - leak.kappa1) / (1 - leak.kappa1)), min(1.0, q / (1 - leak.kappa2))
    margin = min(limit.a - low, high - limit.a)
    reason = f"a_limit = {limit.a:.9g} against [{low:.9g}, {high:.9g}]"
    return _verdict(margin >= -LIMIT_TOLERANCE, margin, reason)


def _variance_floor(facts: Facts, limit: Masses) -> Claim:
    """In the limit, Var[r_i] >= a (1 - a) max(Delta_i - 2 eps, 0)^2 for both rewards."""
    if limit.m > 0:
        return _mass_stays_outside(limit)
    if limit.a == 0 or limit.b == 0:
        return _not_applicable(f"one basin ends empty (a_limit = {limit.a:.6g})")
    assert facts.limit and facts.limit.variances
    var1, var2 = facts.limit.variances
    floor1, floor2 = (
        limit.a * limit.b * max(Delta - 2 * facts.eps, 0.0) ** 2
        for Delta in (facts.leakage.Delta1, facts.leakage.Delta2)
    )
    # With eps = 0 the two sides are equal, so above 1 the tolerance has to be relative.
    holds = all(
        var >= floor - LIMIT_TOLERANCE * max(1.0, floor)
        for var, floor in ((var1, floor1), (var2, floor2))
    )
    reason = f"Var[r1] = {var1:.6g} against {floor1:.6g}, Var[r2] = {var2:.6g} against {floor2:.6g}"
    return _verdict(holds, min(var1 - floor1, var2 - floor2), reason)


def _verdict(holds: bool, margin: float, reason: str) -> Claim:
    return Claim("holds" if holds else "violated", margin, reason)


def _not_applicable(reason: str) -> Claim:
    return Claim("not_applicable", None, reason)


def _mass_stays_outside(limit: Masses) -> Claim:
    return _not_applicable(f"mass stays outside the basins (m_limit = {limit.m:.6g})")


_CHECKS: dict[str, Callable[[Facts, Masses], Claim]] = {
    "outside_decay": _outside_decay,
    "non_collapse": _non_collapse,
    "variance_floor": _variance_floor,
}
CLAIMS = tuple(_CHECKS)
