"""How often a study of votes reports a gap that is not there, and how often its intervals cover.

    python -m studies.votes_calibration [DATA_FOLDER] [--studies N] [--parts null,planted,...]

DATA_FOLDER holds polis/, remesh/ and popquorn/. A simulated study has the same items as the others
of its row, and fresh raters: 85 and 15 unless the row says otherwise, with 3 to 5 votes an item.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from studies.public_votes import SPECS, load
from tests.support.votes import Trial, World, trials, true_gains
from tracker.engine.votes.curation import own
from tracker.engine.votes.params import Method, Votes
from tracker.engine.votes.study import analyse
from tracker.kinds.landscape.votes.grouping import shares_of

# A shuffle test has the level 5% with any multiple of 20 labellings, and a rate of false gaps
# needs no fine intervals.
TESTS_ONLY = Method(3, blocks=10, shuffles=19)
WORLDS = {
    "normal ratings": World(),
    "binary": World("binary"),
    "1 to 5, mostly 5": World("scale"),
    "log-normal": World("skewed"),
    "heavy raters": World("scale", heavy=True),
    "prompts of 4": World(replies=4),
    "groups of 90 and 10": World("binary", (90, 10)),
    "groups of 70, 20 and 10": World("scale", (70, 20, 10)),
    "pairs": World("pairs", signal=1.5),
    "pairs, ties, prompts of 4": World("pairs", signal=1.5, replies=4, ties=0.2),
    "pairs, heavy raters": World("pairs", signal=1.5, replies=8, heavy=True),
}
PROTOTYPE = {
    "POPQUORN": {"groups": {"White": {}, "Black or African American": {}}},
    "Polis Brexit": {"groups": {"0": {}, "1": {}}, "min_votes": 5},
    "Remesh agreement": {
        "min_votes": 3,
        "prompt_column": "",
        "vote_values": {"Agree": 1, "Disagree": -1},
    },
}


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def head(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def percent(hits):
    return ", ".join(f"{x:.1%}" for x in np.atleast_1d(np.mean(hits, axis=0)))


def numbers(values):
    return ", ".join(f"{x:.3f}" for x in values)


def false_findings(studies):
    return (
        percent([any(gap.found for gap in study.gaps) for study in studies]),
        percent([study.n_dividing > 0 for study in studies]),
    )


def null(n):
    head("Equal tastes", "a gap", "a dividing item")
    for seed, (name, world) in enumerate(
        (WORLDS | {"the minority twice as noisy": World(last_noise=2)}).items()
    ):
        row(name, *false_findings([each.study for each in trials(world, n, TESTS_ONLY, seed)]))
    head("Items that do not differ", "rewards said to predict", "a gain's interval excludes 0")
    for name in "binary", "pairs":
        found = list(trials(WORLDS[name]._replace(signal=0), n // 4, Method(3, shuffles=0)))
        predicts = percent([each.study.audit[1].ok for each in found])
        row(name, predicts, percent([~each.covers(0)[-1] for each in found]))


def planted(n):
    head(
        "Unrelated tastes",
        "true gains",
        "mean estimates",
        "covered (worst step)",
        "mean gain over studies covered",
        "standard error over spread",
        "gap found",
    )
    for seed, (name, world) in enumerate(WORLDS.items()):
        found = list(trials(world._replace(agreement=0), n, Method(3, shuffles=19), seed))
        truth = np.mean([each.truth for each in found], axis=0)
        gains = np.array([each.study.gains.value[-1] for each in found])
        errors = np.mean([each.study.gains.standard_error()[0][-1] for each in found], axis=0)
        own_truth = np.mean([each.covers(each.truth) for each in found], axis=0)
        mean_truth = np.mean([each.covers(truth) for each in found], axis=0)
        row(
            name,
            numbers(truth[-1]),
            numbers(gains.mean(axis=0)),
            percent([own_truth.min(axis=0)]),
            percent([mean_truth.min(axis=0)]),
            ", ".join(f"{x:.1f}" for x in errors / gains.std(axis=0)),
            percent([any(gap.found for gap in each.study.gaps) for each in found]),
        )


def differing(n):
    """Gaps that are 0 although some tastes differ, which shuffled labels do not imitate exactly."""
    head("Some tastes differ", "that gap reported")
    three = trials(World("scale", (60, 15, 25), agreement=0), n, TESTS_ONLY)
    row("two groups alike, beside a third", percent([x.study.gaps[0].found for x in three]))
    world, rng = World("scale", (50, 50), agreement=0), np.random.default_rng(0)
    tastes = world.tastes(rng)[0]
    mirrored = (world.votes(np.stack([tastes, tastes[::-1]]), rng) for _ in range(n))
    found = [analyse(votes, own((1, 1)), TESTS_ONLY).gaps[0].found for votes in mirrored]
    row("equal groups with mirrored tastes", percent(found))


def thinned(folder, n):
    """Real votes with a known truth: four of each item's votes, against the mean of them all."""
    head("Four votes an item", "true gains", "mean estimates", "covered (worst step)")
    rng, method = np.random.default_rng(0), Method(3, shuffles=0)
    votes = load("Polis Brexit", folder).votes
    cell = votes.group[votes.rater] * votes.prompt.size + votes.item
    means = (np.bincount(cell, votes.value) / np.bincount(cell)).reshape(2, -1)
    by_item, found = [np.flatnonzero(votes.item == i) for i in range(votes.prompt.size)], []
    for _ in range(n):
        kept = np.concatenate([rng.choice(each, 4, replace=False) for each in by_item])
        raters, rater = np.unique(votes.rater[kept], return_inverse=True)
        few = Votes(rater, votes.item[kept], votes.value[kept], votes.group[raters], votes.prompt)
        study = analyse(few, own((0.85, 0.15)), method)
        found.append(Trial(study, true_gains(means, (0.85, 0.15), few, method)))
    row(
        "Polis Brexit",
        numbers(np.mean([each.truth[-1] for each in found], axis=0)),
        numbers(np.mean([each.study.gains.value[-1] for each in found], axis=0)),
        percent([np.mean([each.covers(each.truth) for each in found], axis=0).min(axis=0)]),
    )


def public(folder, n):
    head("Source", "raters", "gains", "gaps' p", "shuffled: a gap", "a dividing item", "mean gap")
    rng = np.random.default_rng(0)
    for name in SPECS:
        table = load(name, folder)
        votes, rule = table.votes, own(shares_of(table, {}))
        study = analyse(votes, rule, Method(3))
        labellings = (replace(votes, group=rng.permutation(votes.group)) for _ in range(n))
        shuffled = [analyse(each, rule, TESTS_ONLY) for each in labellings]
        row(
            name,
            dict(zip(table.group_names, np.bincount(votes.group).tolist(), strict=True)),
            numbers(study.gains.value[-1]),
            numbers(gap.p_value for gap in study.gaps),
            *false_findings(shuffled),
            numbers([np.mean([each.gaps[0].gap for each in shuffled])]),
        )
    head("Shares 0.85 and 0.15, prompts pooled", "gains", "from", "to", "gap's p")
    for name, changes in PROTOTYPE.items():
        study = analyse(load(name, folder, **changes).votes, own((0.85, 0.15)), Method(3))
        ends = (numbers(each[-1]) for each in (study.gains.value, study.ci_low, study.ci_high))
        row(name, *ends, study.gaps[0].p_value)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--studies", type=int, default=400)
    parser.add_argument("--parts", default="null,planted,differing,public,thinned")
    arguments = parser.parse_args()
    for part in null, planted, differing:
        if part.__name__ in arguments.parts:
            part(arguments.studies)
    for part in public, thinned:
        if part.__name__ in arguments.parts and arguments.folder:
            part(arguments.folder, arguments.studies)


if __name__ == "__main__":
    main()
