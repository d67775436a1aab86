"""The factor H by which a group's curators favour each atom, for each way of choosing."""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from tracker.engine.groups import kernels, small_prompts
from tracker.engine.groups.params import Curation, Shares
from tracker.engine.groups.pools import Pool, expected
from tracker.engine.groups.rule import Stride
from tracker.engine.landscapes.quadrature import Quadrature
from tracker.engine.numerics import Floats, logsumexps
from tracker.errors import InputError

# Factors below e^-300 are rounded up to it. That changes no digit while Z and q are above these.
_LEAST_LOGIT, _LEAST_Z, _LEAST_SHARE = -300.0, 1e-100, kernels.LEAST
# Real data that gives every atom this much keeps all masses well within the doubles' range.
_LEAST_REAL = 1e-250
_MOST_UNROLLED = 12  # groups; for more, the kernel would take too long to compile
# Among more rows than this, Bradley-Terry choice is much the same with and without replacement.
_MOST_DISTINCT = 200
_NUMBERS_AT_ONCE = 2_000_000


class Choice(ABC):
    """One way of choosing, on one pool."""

    def __init__(self, pool: Pool, k: int) -> None:
        self.pool, self.k = pool, k

    @abstractmethod
    def log_H(self, log_p: Floats) -> Floats:
        """log H, by prompt, group and atom."""

    def log_chosen(self, log_p: Floats, p: Floats, shares: Shares) -> Floats:
        """The log masses p W of what the curators choose."""
        with np.errstate(divide="ignore"):
            terms = self.log_H(log_p) + np.log(shares)[:, None]
        chosen = log_p + logsumexps(terms, axis=1)[:, 0]
        return chosen - logsumexps(chosen)

    def stride(
        self, log_p: Floats, shares: Shares, real_share: float, steps: int, measured: Pool
    ) -> Stride | None:
        """Take several steps in compiled code, or return None if that is not possible."""
        return None


class AmongAll(Choice):
    """Bradley-Terry choice among infinitely many samples: H = e^r / Z, with Z the mean of e^r."""

    _shares: Shares = ()

    def log_H(self, log_p: Floats) -> Floats:
        return self.pool.logits - logsumexps(log_p[:, None] + self.pool.logits)

    def log_chosen(self, log_p: Floats, p: Floats, shares: Shares) -> Floats:
        """Use two matrix products where doubles suffice, and logarithms otherwise."""
        if shares != self._shares:
            self._prepare(shares)
        Z = expected(self._relative, p * self._largest)
        if Z.min() > _LEAST_Z and self._q.min() > _LEAST_SHARE:
            return log_p + self._lead + np.log((self._q / Z)[:, None] @ self._relative)[:, 0]
        if logsumexps(log_p[:, None] + self.pool.logits)[:, np.array(shares) > 0].min() < -1e6:
            raise InputError(
                "so little mass lies near a group's well-rewarded atoms that the update would lose "
                "its digits (log Z < -1,000,000). Raise the temperature, or widen the start"
            )
        return super().log_chosen(log_p, p, shares)

    def stride(
        self, log_p: Floats, shares: Shares, real_share: float, steps: int, measured: Pool
    ) -> Stride | None:
        if shares != self._shares:
            self._prepare(shares)
        q, n, log_p0 = (1 - real_share) * self._q, len(measured.groups), self.pool.log_p0
        real = real_share * np.exp(log_p0) if real_share else np.empty((0, 0))
        if q.min() <= _LEAST_SHARE or n > _MOST_UNROLLED:
            return None
        if real_share and ((real < _LEAST_REAL) & (log_p0 > -np.inf)).any():
            return None
        found = Stride(np.zeros((steps, 3 * n + 1)), log_p.copy())
        succeeded = kernels.stride(
            found.log_p,
            real,
            (self._lead, self._largest, self._relative),
            q,
            (measured.weight, measured.basins, measured.gaps),
            kernels.padding(n),
            found.measures,
        )
        return found if succeeded else None

    def _prepare(self, shares: Shares) -> None:
        """Take each atom's largest factor out of its W, so that the rest cannot underflow."""
        active = np.flatnonzero(shares)
        logits = self.pool.logits.take(active, axis=1)
        self._shares, self._q, self._lead = shares, np.take(shares, active), logits.max(axis=1)
        self._largest = np.exp(self._lead)
        self._relative = np.exp(np.maximum(logits - self._lead[:, None], _LEAST_LOGIT))


class AmongK(Choice):
    """Bradley-Terry choice among K samples, by quadrature."""

    @cached_property
    def _rules(self) -> list[list[Quadrature]]:
        return [[Quadrature(r) for r in prompt] for prompt in self.pool.logits]

    def log_H(self, log_p: Floats) -> Floats:
        if small_prompts.suits(logits := self.pool.logits, self.k):
            return np.log(small_prompts.factors_among(np.exp(logits), np.exp(log_p), self.k))
        prompts = zip(self._rules, log_p, strict=True)
        return np.array([[rule.log_H(own, self.k) for rule in rules] for rules, own in prompts])


class BestOfK(Choice):
    """The best of K samples, with ties split evenly: H = (F^K - G^K) / (F - G).

    F is the mass with at most the atom's reward, and G the mass with less. With x = 1 - G / F it is
    computed as F^(K-1) (1 - (1 - x)^K) / x, which keeps its digits for tiny masses and large K.
    """

    def log_H(self, log_p: Floats) -> Floats:
        level, log_F, above = self.pool.ranks.log_masses(log_p)
        with np.errstate(divide="ignore", invalid="ignore"):
            x = np.fmin(np.fmax(np.exp(level - log_F), 1e-280), 1.0)
            log_F = np.where(above < -1, np.log1p(-np.exp(above)), log_F)
            return (self.k - 1) * log_F + np.log(-np.expm1(self.k * np.log1p(-x)) / x)


class BestOfDistinct(Choice):
    """The best of K different rows of equal mass, with ties split evenly."""

    def log_H(self, log_p: Floats) -> Floats:
        n = log_p.shape[-1]
        tied, up_to, _ = (
            np.rint(n * np.exp(x)).astype(int) for x in self.pool.ranks.log_masses(log_p)
        )
        # C(m, K) / C(n, K), the chance that all K rows are among some m, for each m up to n.
        ratios = np.maximum(1 - self.k / np.arange(n, 0, -1), 0)
        among = np.append(np.cumprod(ratios)[::-1], 1.0)
        with np.errstate(divide="ignore"):
            return np.log((among[up_to] - among[up_to - tied]) * n / tied)


class AmongDistinct(Choice):
    """Bradley-Terry choice among K different rows of equal mass.

    With u = e^r and v = e^(-t u), H is K times the integral over t of u v times the mean product of
    v over K - 1 other rows. The trapezoid rule in log t gives it to about 1e-9.
    """

    def log_H(self, log_p: Floats) -> Floats:
        n, step = log_p.shape[-1], 0.4
        order = np.argsort(-self.pool.logits, axis=-1)
        falling = np.take_along_axis(self.pool.logits, order, -1)
        # A lead of 30 already decides a choice, and longer ones would only add nodes.
        logits = np.maximum(np.diff(falling, prepend=0.0), -30).cumsum(axis=-1).reshape(-1, n)
        nodes = np.arange(-25 - math.log(self.k), 4 - logits.min(), step)
        total, n_pairs = np.zeros(logits.shape), len(logits) * nodes.size
        size = max(1, _NUMBERS_AT_ONCE // (n * self.k))
        for first in range(0, n_pairs, size):
            row, node = np.divmod(np.arange(first, min(first + size, n_pairs)), nodes.size)
            tu = np.exp(np.minimum(logits[row].T + nodes[node], 7))
            v = np.exp(-tu)
            before, after = self._products(v), self._products(v[::-1])[::-1, ::-1]
            np.add.at(total, row, (tu * v * (before * after).sum(axis=1)).T)
        H = (total * (step * self.k / math.comb(n - 1, self.k - 1))).reshape(falling.shape)
        with np.errstate(divide="ignore"):
            return np.log(np.take_along_axis(H, np.argsort(order, axis=-1), -1))

    def _products(self, v: Floats) -> Floats:
        """For each row and each j below K, the sum of the products of j of the rows before it."""
        sums = np.zeros((len(v), self.k, v.shape[1]))
        sums[:, 0] = 1.0
        for x in range(1, len(v)):
            sums[x, 1:] = sums[x - 1, 1:] + v[x - 1] * sums[x - 1, :-1]
        return sums


def first_choice_on(pool: Pool, curation: Curation) -> Choice | None:
    """The choice among different rows of a sample in its first step, if that applies.

    Drawing with replacement would show a curator one reply twice, which the model behind the
    sample would not do. A prompt with fewer than K rows shows them all.
    """
    n = pool.log_p0.shape[-1]
    if not (curation.distinct and curation.k) or np.ptp(pool.log_p0, axis=-1).any():
        return None
    if curation.choice == "best":
        return BestOfDistinct(pool, min(curation.k, n))
    return AmongDistinct(pool, min(curation.k, n)) if n <= _MOST_DISTINCT else None


def choice_on(pool: Pool, curation: Curation) -> Choice:
    if curation.k is None:
        return AmongAll(pool, 0)
    return (BestOfK if curation.choice == "best" else AmongK)(pool, curation.k)
