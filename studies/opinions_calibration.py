"""The error rates of `compare opinions`, as studies/opinions.md reports them.

python -m studies.opinions_calibration QUESTIONS reads GlobalOpinionQA from the file QUESTIONS.
"""

import sys
from pathlib import Path

import numpy as np

from tests.support.opinions import World, closest, design, error_rates, published, surveys
from tracker.engine.polls.measures import normalised
from tracker.engine.polls.ranking import rank


def main(path: Path, studies: int = 100) -> None:
    real, rng = published(path), np.random.default_rng(7)
    print("intervals that miss, and studies with a closer or further, a closest, and a move:")
    print("  GlobalOpinionQA's layout", error_rates(real, rng, 3 * studies))
    print("  20 populations", error_rates(surveys(), rng, 10 * studies))

    relative = rank(real, real.uniform).relative
    ranked = np.flatnonzero(relative.ranked)
    worlds = ((World(real, rng), n) for n in ranked)
    hits = sum(closest(w.poll, w.noisy(w.views[n], 0.1)) == n for w, n in worlds)
    print(f"found, with simulated shares: {hits} of {ranked.size}")

    tied = np.argsort(-relative.n_shared)[[2, 3]]
    some = (World(real, rng) for _ in range(3 * studies))
    named = [closest(w.poll, w.answers(np.log(w.views[tied]).mean(axis=0))) for w in some]
    print("a closest, midway between two:", np.mean([n is not None for n in named]))
    two = design([range(2)] * 40)
    named = [closest(w.poll, w.stranger()) for w in (World(two, rng) for _ in range(20 * studies))]
    print("a closest, of two populations:", np.mean([n is not None for n in named]))

    mean, hits = normalised(np.bincount(real.option, real.shares), real.n_options), 0
    for n in ranked:
        own, answers = real.only(real.population == n), mean.copy()
        answers[own.option] = own.shares
        answers = (answers + 1e-3) * np.exp(0.1 * rng.normal(size=answers.size))
        hits += closest(real, normalised(answers, real.n_options)) == n
    print(f"found, with real shares: {hits} of {ranked.size}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
