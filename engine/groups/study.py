"""Computing one run with any number of groups: its audit, dynamics, limit and claims."""

import math
from typing import NamedTuple

import numpy as np

from tracker.engine.groups import dynamics
from tracker.engine.groups.limit import CERTIFIED
from tracker.engine.groups.params import Curation, Scores
from tracker.engine.groups.pools import Population
from tracker.engine.groups.rule import rule_for, rule_type, solver_verdicts
from tracker.engine.landscapes.claims import CLAIMS, LIMIT_TOLERANCE, Claim
from tracker.engine.landscapes.trajectory import Reached, ignore_progress
from tracker.engine.numerics import Floats
from tracker.engine.verdict import Verdict

FORM = "groups"
CLAUSES = ("A1_i_bounded_rewards", "A1_ii_nontrivial_init", "limit_certified")


class Limit(NamedTuple):
    """The limit's masses (the basins, then the outside) and gains. NaN stands for unknown."""

    masses: Floats
    gains: Floats


class GroupsResult(NamedTuple):
    """A whole run. It has no `limit` if its rule knows none, as with finite K."""

    evolution: dynamics.Evolution
    limit: Limit | None
    excess: float | None
    verdicts: list[Verdict]
    claims: dict[str, Claim]


def bounded(scores: Scores) -> Verdict:
    """The clause that every reward is finite. Without it there are no dynamics."""
    ranges = [[float(r.min()), float(r.max())] for r in scores.rewards]
    return Verdict(FORM, CLAUSES[0], bool(np.isfinite(ranges).all()), {"ranges": ranges})


def run(
    population: Population,
    curation: Curation,
    steps: int,
    record_every: int = 1,
    reached: Reached = ignore_progress,
) -> GroupsResult:
    """Compute one run, telling `reached` of its progress."""
    pools, needs_kl = population.pools, near_start_bound(curation) is not None
    evolution = dynamics.evolve(population, curation, steps, record_every, reached, needs_kl)
    started = np.any(
        [
            (pool.basins[:, :-1] * (pool.log_p0[:, None] > -np.inf)).any(axis=(0, 2))
            for pool in pools
        ],
        axis=0,
    )
    evidence = {"masses": evolution.recorded[0].masses[:-1].tolist()}
    verdicts = [
        bounded(population.scores),
        Verdict(FORM, CLAUSES[1], bool(started.all()), evidence),
        *solver_verdicts(FORM, evolution.solver_error),
    ]
    found = excess = None
    if limits := rule_for(pools, curation).limits():
        excess = float(np.max([limit.excess for limit in limits]))
        verdicts.append(
            Verdict(FORM, CLAUSES[2], excess <= CERTIFIED, {"allowed_excess": CERTIFIED})
        )
        if excess <= CERTIFIED:
            masses = np.minimum(population.total(limit.masses for limit in limits), 1.0)
            gains = population.gain(population.total(limit.gaps for limit in limits))
            found = Limit(masses, gains)
        else:
            n = len(population.groups)
            found = Limit(np.full(n + 1, np.nan), np.full(n, np.nan))
    return GroupsResult(evolution, found, excess, verdicts, judge(curation, evolution.divergence))


def near_start_bound(curation: Curation) -> float | None:
    """log(s / (1 - (1 - s) K)), which bounds KL(p_t || p0) if (1 - s) K < 1, where W <= K."""
    s, most = curation.real_share, rule_type(curation).largest_weight(curation)
    room = 1 - (1 - s) * most if most and not curation.kl else 0.0
    return math.log(s / room) if room > 1e-12 else None


def judge(curation: Curation, divergence: float | None) -> dict[str, Claim]:
    """Judge the claims, given the largest KL(p_t || p0). That is None if there are no dynamics."""
    beyond = Claim(
        "not_applicable", None, "the paper covers two groups, with none of the extensions"
    )
    if divergence is None:
        own = Claim("refused", None, f"the audit failed: {CLAUSES[0]}")
    elif (bound := near_start_bound(curation)) is None:
        needs = "kl = 0" if curation.kl else "a finite k with (1 - real_share) k < 1"
        own = Claim("not_applicable", None, f"it needs {needs}")
    else:
        status = "holds" if divergence <= bound + LIMIT_TOLERANCE else "violated"
        own = Claim(
            status, bound - divergence, f"the largest KL is {divergence:.6g}, against {bound:.6g}"
        )
    return dict.fromkeys(CLAIMS, beyond) | {"stays_near_start": own}
