"""What the settings' means show, and which seeds they lack, in sentences."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tracker.analysis.audience import Note, advice
from tracker.core.text import count, listing
from tracker.engine import seeds as over
from tracker.kinds.external.compare.over_seeds import Average
from tracker.kinds.external.seeds import Setting

_MOST_FINDINGS, _MOST_NAMED = 3, 4


def of_means(measures: Sequence[Sequence[Average]]) -> Iterator[str]:
    """Describe the first measures, each within one experiment where that has several settings."""
    found: list[list[Average]] = []
    for averages in measures:
        by_experiment: dict[str, list[Average]] = defaultdict(list)
        for each in (each for each in averages if each.values):
            by_experiment[each.setting.experiment].append(each)
        found += by_experiment.values()
    # A single run is described only if there is nothing to compare or to average.
    found = [own for own in found if own[1:] or len(own[0].values) > 1] or found[:1]
    for n, own in enumerate(found[:_MOST_FINDINGS]):
        lowest, *others = sorted(own, key=lambda each: each.mean)
        if not others:
            yield f"In {lowest.setting.label}, {lowest.name} is {_value(lowest)}."
        elif (highest := others[-1]).mean == lowest.mean:
            yield f"In all {len(own):,} settings, {lowest.name} is {lowest.mean:z.4g}."
        else:
            # Only the first gap is tested, so that more measures bring no more false alarms.
            caveat = _caveat(own, highest, lowest) or ("" if n else _verdict(own, highest, lowest))
            yield (
                f"Of {len(own):,} settings, {lowest.name} is highest in {highest.setting.label}, "
                f"at {_value(highest)}, and lowest in {lowest.setting.label}, at "
                f"{_value(lowest)}. {caveat}"
            ).strip()


def _value(average: Average) -> str:
    parts = [f"step {average.step:,}"] if average.step is not None else []
    if (n := len(average.values)) > 1:
        parts.append(f"mean of {n:,} seeds, 95% interval {average.low:z.3g} to {average.high:z.3g}")
    else:
        parts.append("one run")
    if lost := len(average.diverged) + len(average.setting.failed):
        parts.append(f"without {count(lost, 'seed')} that diverged or failed")
    return f"{average.mean:z.3g} ({'; '.join(parts)})"


def _caveat(every: Sequence[Average], *both: Average) -> str:
    if len({each.step for each in every}) > 1:
        return "The settings end at different steps."
    if any(len(each.values) < 2 for each in both):
        return "One run cannot show whether that is more than chance."
    if any(each.diverged or each.setting.failed for each in both):
        return "The seeds that were lost could change that."
    return ""


def _verdict(every: Sequence[Average], *both: Average) -> str:
    if any(each.is_share or not each.sd for each in both):  # Welch's test does not fit these
        return ""
    first, second = (np.array(list(each.values.values())) for each in both)
    if over.differ(first, second, len(every) * (len(every) - 1) // 2):
        return "The gap is larger than the seeds' spread explains."
    return "These seeds are too few to rule out chance."


def of_seeds(settings: Sequence[Setting], averages: Sequence[Average]) -> Iterator[str]:
    """Say which seeds were lost, repeated, missing or cut short."""
    lost: dict[str, list[str]] = defaultdict(list)
    for each in averages:
        for seed in each.diverged if each.setting.seeded else ():
            lost[f"seed {seed} of {each.setting.label}"].append(each.name)
    if diverged := [f"{seed} ({listing(names, 3)})" for seed, names in lost.items()]:
        yield f"Left out of a mean, where the value is NaN or infinite: {_some(diverged)}."
    if failed := [f"seed {seed} of {own.label}" for own in settings for seed in sorted(own.failed)]:
        yield f"Left out of the means, since it died or ended in an error: {_some(failed)}."
    if repeated := [
        f"seed {seed} of {own.label} ({len(older) + 1:,} runs)"
        for own in settings
        for seed, older in own.repeats.items()
    ]:
        yield Note(f"Only the newest complete run of a repeated seed counts: {_some(repeated)}.")
    if lacking := list(_lacking(settings)):
        yield Note(f"Not every setting has the same seeds: {_some(lacking)}.")
    if uneven := {
        f"{each.setting.label} (steps {each.step:,} to {each.longest:,})": None
        for each in _first_of_each([e for e in averages if e.step not in (None, e.longest)])
    }:
        yield Note(
            "Seeds that end at different steps are averaged at the last step that all of them "
            f"reached: {_some(list(uneven))}."
        )
    if apart := [each.label for each in settings if each.set_apart]:
        yield Note(
            "One seed was run under several names or folders, so these count as different "
            f"settings: {_some(apart)}." + advice("If those were repeats, void the older runs.")
        )
    if (alone := sum(not each.seeded for each in settings)) > 1:
        yield Note(
            f"{count(alone, 'run')} have no seed among their parameters, so each stands alone."
            + advice("Give them a parameter `seed`, or name another with --over.")
        )


def _first_of_each(averages: Sequence[Average]) -> Iterator[Average]:
    return iter({each.setting.label: each for each in reversed(averages)}.values())


def _lacking(settings: Sequence[Setting]) -> Iterator[str]:
    """The settings that have only some of the seeds of their experiment's fullest setting."""
    fullest: dict[str, set[str]] = {}
    tried = [(each, {*each.runs, *each.failed}) for each in settings if each.seeded]
    for each, seeds in tried:
        fullest[each.experiment] = max(fullest.get(each.experiment, seeds), seeds, key=len)
    for each, seeds in tried:
        if seeds < (every := fullest[each.experiment]):
            missing = sorted(every - seeds, key=lambda seed: (len(seed), seed))
            yield f"{each.label} lacks seed{'s' * bool(missing[1:])} {listing(missing, 5)}"


def _some(items: Sequence[str]) -> str:
    more = f"; and {len(items) - _MOST_NAMED:,} more" if items[_MOST_NAMED:] else ""
    return "; ".join(items[:_MOST_NAMED]) + more
