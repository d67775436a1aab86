"""The method of `engine/votes` in plain NumPy and pandas: its baseline for speed, and its oracle.

It is written as the formulas read: one function fits a set of training votes, and loops call it for
each fold, block and shuffle. Sums by group use `bincount`, which is faster than pandas' `groupby`.
Only the draws of folds, blocks and shuffles are the engine's, so that both see the same replicates.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from tracker.engine.votes.design import Design
from tracker.engine.votes.params import FOLDS, Method, Votes

PROBIT = 8 / np.pi


class Plain(NamedTuple):
    """Gains by step from 1 and group, with their replicates; and the tests' statistics.

    Those have a row for the real labels, and then one for each shuffle.
    """

    gains: np.ndarray
    replicates: np.ndarray
    skill: float
    gaps: np.ndarray
    largest_divisions: np.ndarray


def read(path: str) -> Votes:
    """A clean file's votes on items that two raters have seen, with repeated ones averaged."""
    table = pd.read_csv(path)
    sides = [name for name in ("item", "other") if name in table]
    if "other" in table:
        table["vote"] = ((table.vote == "a") == (table.item < table.other)).astype(float)
        table[sides] = np.sort(table[sides].to_numpy(), axis=1)
    else:
        table["prompt"] = 0
    table = table.groupby(["group", "rater", "prompt", *sides], as_index=False).vote.mean()
    raters = table.melt("rater", sides, value_name="seen").groupby("seen").rater.nunique()
    table = table[table[sides].isin(raters.index[raters > 1]).all(axis=1)]
    rater = pd.factorize(table.rater)[0]
    codes, ids = pd.factorize(table[sides].to_numpy().ravel("F"))
    item, *other = codes.reshape(len(sides), -1)
    group, prompt = np.zeros(rater.max() + 1, int), np.zeros(ids.size, int)
    group[rater] = pd.factorize(table.group, sort=True)[0]
    prompt[codes] = np.tile(pd.factorize(table.prompt)[0], len(sides))
    return Votes(rater, item, table.vote.to_numpy(), group, prompt, *other)


class Baseline:
    def __init__(self, votes: Votes, shares, real_share=0.0, tolerance=1e-3):
        self.votes, self.shares, self.real_share = votes, shares, real_share
        self.tolerance, self.is_pairs = tolerance, votes.other is not None
        self.n_items, self.n_groups = votes.prompt.size, votes.n_groups
        self.prompt, self.size = votes.prompt, np.bincount(votes.prompt)[votes.prompt]
        table = pd.DataFrame({"rater": votes.rater, "item": votes.item, "y": votes.value})
        if self.is_pairs:  # each comparison from both sides, as 1/2 for a win and -1/2 for a loss
            table = table.assign(other=votes.other, y=table.y - 0.5)
            turned = table.assign(item=table.other, other=table.item, y=-table.y)
            table = pd.concat([table, turned], ignore_index=True)
        self.unit = 1.0 if self.is_pairs else table.y.std(ddof=0)
        means = table.groupby(["item", "rater"], as_index=False).y.mean()
        self.means = [means[name].to_numpy() for name in ("rater", "item", "y")]
        if self.is_pairs:
            self.sides = [table[name].to_numpy() for name in ("rater", "item", "y", "other")]
            n = table.groupby("item").y.transform("size")
            same, own = (table.groupby(["item", x]).y.transform("size") for x in ("other", "rater"))
            self.same_opponent = min(((same - 1) / n).sum() / max(((n - own) / n).sum(), 1), 1)

    def analyse(self, method: Method) -> Plain:
        design = Design(self.votes, method)
        back = np.argsort(design.raters)
        self.fold, block = design.panel.fold[back], design.block[back]
        self.temperature, self.steps = method.temperature or self.unit, method.steps
        group, everyone = self.votes.group, np.ones(block.size, bool)
        gains, _, skill = self.held_out(group, everyone)
        predicted, replicates, forecasts = self.predicted.mean(axis=0), [], []
        for b in range(design.n_blocks):
            replicates.append(self.held_out(group, block != b)[0])
            forecasts.append(predicted @ (self.lift.mean(axis=0) - 1) / self.n_items)
        gaps, largest = [], []
        a, b = np.triu_indices(self.n_groups, 1)
        forecasts = np.array(forecasts)
        luck = (design.n_blocks - 1) * (forecasts[:, a] - forecasts[:, b]).var(axis=0)
        for panel in design.panel, *design.shuffled(method.shuffles):
            labels = panel.group[back].astype(int)
            last, variance, _ = self.held_out(labels, everyone, last_only=True)
            error = np.sqrt(variance[a] + variance[b] + luck * (panel is design.panel) + 1e-24)
            gaps.append((last[-1, a] - last[-1, b]) / error)
            largest.append(self.divisions(labels).max())
        return Plain(gains, np.array(replicates), skill, np.array(gaps), np.array(largest))

    def cells(self, g, item, weights=None):
        sums = np.bincount(g * self.n_items + item, weights, self.n_groups * self.n_items)
        return sums.reshape(self.n_groups, -1)

    def by_prompt(self, x):
        return np.bincount(self.prompt, x)[self.prompt]

    def variances(self, item, y, S, N):
        """The variances of prompts, items and groups' tastes, and of all the votes."""
        s, n, q = S.sum(0), N.sum(0), np.bincount(item, y * y, self.n_items)
        ss, nn, w = (S * S).sum(0), (N * N).sum(0), 1 / np.maximum(n, 1)
        within, across = (w @ (ss - q), w @ (nn - n)), (w @ (s * s - ss), w @ (n * n - nn))
        m = s * w
        c = np.maximum(np.bincount(self.prompt, n > 0), 1)
        products = (np.bincount(self.prompt, m) ** 2 - np.bincount(self.prompt, m * m)) / c
        prompt, total = max(products.sum() / max((c - 1).sum(), 1), 0), q.sum() / n.sum()
        shared = across[0] / across[1] if across[1] else prompt
        both = within[0] / within[1] if within[1] else shared
        if both < shared and across[1]:
            shared = both = (within[0] + across[0]) / (within[1] + across[1])
        both = np.clip(both, 0, total)
        shared = np.clip(shared, 0, both)
        return min(prompt, shared), shared - min(prompt, shared), both - shared, total

    def leniency(self, rater, item, y):
        y = y - y.mean()
        n = np.bincount(item, minlength=self.n_items)
        m = np.bincount(rater, minlength=self.fold.size)

        def covariance(index, k):
            products = np.bincount(index, y, k.size) ** 2 - np.bincount(index, y * y, k.size)
            return max((products / np.maximum(k, 1)).sum() / max(np.maximum(k - 1, 0).sum(), 1), 0)

        items, raters, total = covariance(item, n), covariance(rater, m), y.var()
        noise, b = max(total - items - raters, 0.01 * total), np.zeros(m.size)
        for _ in range(4):
            a = np.bincount(item, y - b[rater], n.size) * items / (noise + items * n)
            b = np.bincount(rater, y - a[item], m.size) * raters / (noise + raters * m)
        return b

    def fit_ratings(self, group, training):
        kept = training[self.means[0]]
        rater, item, y = (column[kept] for column in self.means)
        g = group[rater]
        size = np.bincount(g)
        level = np.bincount(g, y) / size
        y = y - self.leniency(rater, item, y)[rater]
        y = y - (np.bincount(g, y) / size)[g]
        S, N = self.cells(g, item, y), self.cells(g, item)
        *parts, total = self.variances(item, y, S, N)
        of_prompt, of_item, of_group = np.array(parts) / max(total - sum(parts), 0.01 * total)
        f = 1 / (1 + of_group * N)
        s, n = (S * f).sum(0), (N * f).sum(0)
        h = 1 / (1 + of_item * n)
        c = of_prompt * self.by_prompt(s * h) / (1 + of_prompt * self.by_prompt(n * h))
        rewards = level[:, None] + ((c + of_item * s) * h + of_group * S) * f
        return rewards, rewards

    def fit_pairs(self, group, training):
        kept = training[self.means[0]]
        rater, item, y = (column[kept] for column in self.means)
        g = group[rater]
        prompt, shared, own, _ = self.variances(
            item, y, self.cells(g, item, y), self.cells(g, item)
        )
        both = prompt + shared + own
        s = np.sin(2 * np.pi * min(both / (1 + self.same_opponent), 1 / 12))
        variance = min(PROBIT * s / max(1 - 2 * s, 1e-9), 9)
        of_item = variance * (prompt + shared) / max(both, 1e-300)
        of_group = variance - of_item

        votes = self.votes
        kept = training[votes.rater]
        start = group[votes.rater[kept]] * self.n_items
        a, b, won = start + votes.item[kept], start + votes.other[kept], votes.value[kept]
        r = np.zeros((self.n_groups, self.n_items))
        for _ in range(5000):  # Newton steps for all items at once, damped so that they converge
            chance = expit(r.ravel()[a] - r.ravel()[b])
            error, weight = won - chance, chance * (1 - chance)
            slope = np.bincount(a, error, r.size) - np.bincount(b, error, r.size)
            N = (np.bincount(a, weight, r.size) + np.bincount(b, weight, r.size)).reshape(r.shape)
            S, f = slope.reshape(r.shape) + N * r, 1 / (1 + of_group * N)
            item_effect = of_item * (S * f).sum(0) / (1 + of_item * (N * f).sum(0))
            step = (item_effect + of_group * S) * f - r
            r += 0.8 * step
            if np.sqrt((step**2).mean()) <= self.tolerance:
                break
        return r, expit(r / np.sqrt(1 + 1.5 * variance / PROBIT)) - 0.5

    def curate(self, rewards):
        """Each step's masses over the start's."""
        factors, p = np.exp(rewards / self.temperature), 1 / self.size
        total = self.by_prompt if self.prompt.any() else np.sum
        for _ in range(self.steps):
            W = sum(q * u / total(p * u) for q, u in zip(self.shares, factors, strict=True))
            p = self.real_share / self.size + (1 - self.real_share) * p * W
            yield p * self.size

    def held_out(self, group, present, last_only=False):
        """The gains by step and group, the last step's variances, and the skill of prediction."""
        fit = self.fit_pairs if self.is_pairs else self.fit_ratings
        fits = [fit(group, present & (self.fold != k)) for k in range(FOLDS)]
        predicted = np.array([each for _, each in fits])
        columns = self.sides if self.is_pairs else self.means
        kept = present[columns[0]]
        rater, item, y, *other = (column[kept] for column in columns)
        g, k = group[rater], self.fold[rater]
        shown, guess = self.cells(g, item), predicted[k, g, item]
        w = 1 / shown[g, item]
        if self.is_pairs:
            guess, w = guess - predicted[k, g, other[0]], w / shown[g, other[0]]
            cell = self.prompt[item] * self.n_groups + g
            w *= self.size[item] / np.bincount(cell, w)[cell]
        errors = (y - guess) * (1 - self.is_pairs / self.size[item])

        def mean_and_influence(w):
            total = np.bincount(g, w)
            mean = np.bincount(g, w * errors) / total
            return mean, np.bincount(rater, w * (errors - mean[g]), group.size) / total[group]

        before, influence_before = mean_and_influence(w)
        steps = list(zip(*(self.curate(rewards) for rewards, _ in fits), strict=True))
        gains = []
        for lift in map(np.array, steps[-1:] if last_only else steps):
            after, influence = mean_and_influence(w * lift[k, item])
            expected = np.einsum("ki,kgi->g", lift - 1, predicted) / lift.size
            gains.append(expected + after - before)
        variance = np.bincount(group, (influence - influence_before) ** 2)
        self.predicted, self.lift = predicted, lift
        if last_only:
            return np.array(gains), variance, None
        if self.is_pairs:
            guess, constant = guess.clip(-0.5, 0.5), 0
        else:
            constant = np.array([[self.by_prompt(x) / self.size for x in p] for p in predicted])
            constant = constant[k, g, item]
        skill = 1 - ((y - guess) ** 2).sum() / ((y - constant) ** 2).sum()
        return np.array(gains), variance, skill

    def divisions(self, group):
        rater, item, y = self.means
        g = group[rater]
        S, N = self.cells(g, item, y), self.cells(g, item)
        n = N.sum(0)
        squares, freedom = (y - (S.sum(0) / np.maximum(n, 1))[item]) ** 2, np.maximum(n - 1, 0)
        prior = 10 * squares.sum() / freedom.sum()
        of_item = (np.bincount(item, squares, n.size) + prior) / (freedom + 10)
        level, of_group = S.sum(1) / N.sum(1), np.bincount(g, squares / of_item[item]) / N.sum(1)
        mean, variance = S / np.maximum(N, 1), of_group[:, None] / np.maximum(N, 1e-300)
        sizes = np.zeros(n.size)
        for a, b in zip(*np.nonzero(1 - np.eye(self.n_groups)), strict=True):
            gap = mean[a] - mean[b] - max(level[a] - level[b], 0)
            sizes = np.maximum(sizes, gap / np.sqrt(of_item * (variance[a] + variance[b])))
        return sizes
