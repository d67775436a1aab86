"""The certified limit of the rule `own` for infinite K, found without iterating the dynamics.

Without real data, p is a limit if W <= 1 on every atom that started with mass. With a share s of
real data, the limit is the one p with p (1 - (1 - s) W) = s p0. `excess` says by how much the
masses that were found miss that condition.
"""

from collections.abc import Sequence

import numpy as np

from tracker.engine.groups import dynamics, optimum
from tracker.engine.groups.params import Curation
from tracker.engine.groups.pools import Pool, expected
from tracker.engine.groups.rule import PoolLimit
from tracker.engine.numerics import Floats, Ints, logsumexp

CERTIFIED = 1e-9  # the largest excess at which a limit is given
_TIED = 1e-12
_MOST_ITERATIONS = 400
# With real data, the least slack 1 - (1 - s) W of a heavy atom that the linear algebra can bear.
_LEAST_SLACK = 1e-13


def limits_of(pools: Sequence[Pool], curation: Curation) -> list[PoolLimit] | None:
    """Each pool's limit under the rule `own`, or None if no limit is known."""
    if curation.k:
        return None
    if not curation.kl:
        return [limit_of(pool, curation) for pool in pools]
    first, *others = np.flatnonzero(curation.phases[-1][1])
    if others or curation.real_share:
        return None
    return [PoolLimit.penalised(pool, pool.logits[:, first], curation.kl) for pool in pools]


def limit_of(pool: Pool, curation: Curation) -> PoolLimit:
    """The limit under the last shares."""
    shares, s = np.array(curation.phases[-1][1]), curation.real_share
    active, p0 = np.flatnonzero(shares), np.exp(pool.log_p0)
    q, U = shares[active], np.exp(pool.logits.take(active, axis=1))
    U *= (pool.log_p0 > -np.inf)[:, None]
    if s:
        p = p0 if s == 1 else _with_real_data(U, (1 - s) * q, s * p0)
        grown = (1 - s) * _W(U, q, p) if s < 1 else np.zeros(p.shape)
        excess = max(grown.max() - 1, np.abs(p * (1 - grown) - s * p0).sum(axis=-1).max())
        return PoolLimit.at(pool, p, float(excess))

    p, dependent = optimum.maximise(U, q)
    p /= p.sum(axis=-1, keepdims=True)
    # The optimum fixes each Z, but not always p. It may not in a prompt whose heavy atoms have
    # linearly dependent rewards, or where an atom without mass ties with them at W = 1. There,
    # `free` marks the basins' masses and the mean gaps that differ between the possible limits.
    tied = _W(U, q, p) >= 1 - _TIED
    doubtful = np.flatnonzero(dependent | (tied & (p == 0)).any(axis=-1))
    log_p = _before_the_last_phase(pool, curation) if doubtful.size else pool.log_p0
    free = np.zeros((len(p), 2 * len(shares) + 1), bool)
    unique = True
    for n in doubtful:
        atoms = np.flatnonzero(tied[n] | (p[n] > 0))
        p[n, atoms], members, rivals = _settle_ties(
            pool.rewards[n][np.ix_(active, atoms)], p[n, atoms], log_p[n, atoms]
        )
        if rivals.size or dependent[n]:
            atoms = atoms[np.concatenate([members, rivals])]
            values = np.vstack([pool.basins[n][:, atoms], pool.gaps[n][:, atoms]])
            free[n] = _depends_on_path(U[n][:, atoms], values)
            unique &= not free[n].any()
    found = np.hstack([expected(pool.basins, p), expected(pool.gaps, p)])
    masses, gaps = np.hsplit(np.where(free, np.nan, found), [len(shares) + 1])
    return PoolLimit(p, masses, gaps, max(float(_W(U, q, p).max() - 1), 0.0), unique)


def _W(U: Floats, q: Floats, p: Floats) -> Floats:
    return ((q / expected(U, p))[:, None] @ U)[:, 0]


def _before_the_last_phase(pool: Pool, curation: Curation) -> Floats:
    """The log masses in whose ratio atoms that the last shares cannot tell apart will stay."""
    first, last = curation.phases[-1]
    gone = any(
        old and not new
        for _, shares in curation.phases
        for old, new in zip(shares, last, strict=True)
    )
    return dynamics.after([pool], curation, first)[0].log_p if gone else pool.log_p0


def _settle_ties(rewards: Floats, p: Floats, log_start: Floats) -> tuple[Floats, Ints, Ints]:
    """Share the mass among atoms with W = 1. Returns it, its atoms, and others that may gain.

    An atom that another beats for some groups and equals for the rest loses its mass, even if W
    cannot show so small a lead. Atoms with equal rewards keep the ratio of their masses.
    """
    shared, accounted = np.zeros(p.size), np.zeros(p.size, bool)
    for atom in np.flatnonzero(p):
        better = np.flatnonzero((rewards >= rewards[:, [atom]]).all(axis=0))
        best = rewards[:, [better[(rewards[:, better] - rewards[:, [atom]]).sum(axis=0).argmax()]]]
        equal = (rewards == best).all(axis=0)
        shared[equal] += p[atom] * np.exp(log_start[equal] - logsumexp(log_start[equal]))
        accounted |= (rewards <= best).all(axis=0)
    return shared, np.flatnonzero(shared), np.flatnonzero(~accounted)


def _depends_on_path(U: Floats, values: Floats) -> Floats:
    """For each row of values, whether its mean differs between masses that give the same Z."""
    fitted = np.linalg.lstsq(U.T, values.T, rcond=1e-10)[0].T @ U
    return np.abs(fitted - values).max(axis=1) > 1e-9 * np.abs(values).max(axis=1)


def _with_real_data(U: Floats, q: Floats, anchor: Floats) -> Floats:
    """Solve p z = anchor, z = 1 - U'w and w Z = q, by a primal-dual interior-point method.

    The slack z is a variable of its own, so it keeps its digits when it is tiny. The anchor starts
    out raised to a floor, which is lowered whenever a long step has been possible.
    """
    prompts, groups, atoms = U.shape
    p, floor = np.full((prompts, atoms), 1 / atoms), np.full((prompts, 1), 1 / atoms)
    w = np.tile(q / 2, (prompts, 1))
    z = 1 - (w[:, None] @ U)[:, 0]
    for _ in range(_MOST_ITERATIONS):
        lowest = floor < _LEAST_SLACK / 10
        target = np.maximum(anchor, np.where(lowest, _LEAST_SLACK * p**2 + 1e-200, floor))
        Z, gap = expected(U, p), 1 - (w[:, None] @ U)[:, 0] - z
        system = (U * (p / z)[:, None]) @ U.swapaxes(1, 2) + (Z / w)[:, None] * np.eye(groups)
        wanted = q / w - expected(U, (target - p * gap) / z)
        dw = np.linalg.solve(system, wanted[..., None])[..., 0]
        dz = gap - (dw[:, None] @ U)[:, 0]
        dp = (target - p * dz) / z - p
        falls = np.max([(-d / x).max(axis=-1) for d, x in ((dp, p), (dz, z), (dw, w))], axis=0)
        length = np.minimum(1.0, 0.99 / np.maximum(falls, 0.5))[:, None]  # all stay positive
        p, z, w = p + length * dp, z + length * dz, w + length * dw
        arrived = lowest | (floor <= anchor.min(axis=-1, keepdims=True))
        if arrived.all() and np.abs(dp).sum(axis=-1).max() < 1e-12 and length.min() == 1:
            break
        floor = np.where(length > 0.8, floor / 5, floor)
    p = np.where(z > 1e-4, anchor / z, p)  # where z is not tiny, this gives small masses exactly
    return p / p.sum(axis=-1, keepdims=True)
