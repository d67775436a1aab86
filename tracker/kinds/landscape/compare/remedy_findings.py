"""Which setting helps the worst-off group, and what that costs the others, in sentences."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tracker.analysis.audience import Note, Preface, advice
from tracker.core.text import count, listing
from tracker.engine.remedies import FEWEST_SEEDS, Interval
from tracker.kinds.landscape.compare.settings import ComparedSettings, Setting
from tracker.kinds.landscape.summary import wording

_MOST_NAMED = 4
_TIE = 5e-4  # gains this close are printed alike
_SIMILAR_KL = 0.02  # as a share of the larger
_RULES = {
    "own": "lets each group pick by itself",
    "mean": "averages their rewards",
    "pooled": "fits one reward to everyone's choices, as RLHF and DPO do",
    "maxmin": "raises the lowest gain",
    "nash": "seeks what most often beats the current model",
}


class Help(NamedTuple):
    """A setting's difference for the worst-off group, at the common step and at equal KL."""

    setting: Setting
    difference: Interval
    at_equal_kl: Interval | None


def unit(compared: ComparedSettings) -> str:
    """What the gains are measured in."""
    if compared.head["evidence"] != "raters":
        return "standard deviations"
    return "chances of winning" if compared.head["is_pairs"] else "the votes' units"


def number(x: float) -> str:
    """A gain with its sign, and with more decimals if three would hide it."""
    return f"{x:+.1e}" if 1e-9 < abs(x) < 1e-4 else f"{x:+z.{4 if 1e-9 < abs(x) < 1e-3 else 3}f}"


def with_interval(own: Interval) -> str:
    """A gain or a difference, with its interval unless it is exact or has none."""
    if own.high - own.low < 1e-9 or (math.isinf(own.low) and math.isinf(own.high)):
        return number(own.value)
    return f"{number(own.value)} ({number(own.low)} to {number(own.high)})"


def findings(compared: ComparedSettings) -> Iterator[str]:
    """Word the comparison of one family."""
    title, settings = compared.family.title, compared.settings
    at = f"{compared.source.step_name} {compared.step:,}"
    if not settings[1:]:
        yield Note(f"On {title}, fewer than two settings have gains at {at}, so none are compared.")
    else:
        baseline = settings[0]
        gains = "Held-out gains" if compared.head["evidence"] == "raters" else "Gains"
        best = max(range(len(compared.names)), key=lambda n: baseline.gains[n].value)
        highest = f", and its highest {with_interval(baseline.gains[best])}, for "
        yield Preface(
            f"On {title}, the baseline is {compared.label(baseline)}. At {at}, its lowest gain is "
            f"{with_interval(baseline.worst_off)}, for {compared.names[baseline.worst_place]}"
            + (highest + compared.names[best]) * (best != baseline.worst_place)
            + f". {gains} are in {unit(compared)}."
        )
        yield from _verdicts(compared)
    yield from map(Note, _caveats(compared, at))


def _verdicts(compared: ComparedSettings) -> Iterator[str]:
    def difference(setting: Setting) -> Interval:
        return compared.differences[setting.run.id].worst_off

    def those(verdict: str) -> list[Setting]:
        return [each for each in ranked if compared.verdict(difference(each)) == verdict]

    def named(settings: list[Setting]) -> str:
        form = "({})" if compared.family.varying[1:] else "{}"
        return listing([form.format(compared.label(each)) for each in settings], _MOST_NAMED)

    def unclear(setting: Setting) -> str:
        own = zip(compared.names, compared.differences[setting.run.id].groups, strict=True)
        costs = [
            f"{with_interval(x)} for {name}" for name, x in own if compared.verdict(x) == "worse"
        ]
        words = f"{with_interval(difference(setting))}, with {compared.label(setting)}."
        return words + f" That setting has a clear cost: {wording.some(costs)}." * bool(costs)

    ranked = sorted(compared.settings[1:], key=lambda each: -difference(each).value)
    slight = those("slightly better")
    much = " more than slightly" * bool(slight)
    if better := those("better"):
        helps = (Help(s, difference(s), compared.at_equal_divergence(s)) for s in better)
        best = next(helps)
        yield from _help(compared, best, "The largest clear help for the worst-off group is from")
        if best.at_equal_kl and not _remains(compared, best):
            others = (each for _, each in zip(range(_MOST_NAMED), helps, strict=False))
            if other := next((each for each in others if _remains(compared, each)), None):
                yield from _help(compared, other, "Help that remains at equal KL comes from")
        if better[1:]:
            yield f"The worst-off group is also better off with {named(better[1:])}."
        if ranked[0] is not best.setting:
            yield f"Another estimate is larger, but could be chance: {unclear(ranked[0])}"
    elif untold := those("cannot tell"):
        yield (
            f"The data cannot tell whether any setting helps the worst-off group{much}. The "
            f"largest estimate is {unclear(untold[0])}"
        )
    else:
        yield f"No setting helps the worst-off group{much}."
    if slight:
        yield (
            f"The help is clear but slight with {named(slight)}: up to "
            f"{with_interval(difference(slight[0]))}."
        )
    if worse := those("worse"):
        words = f"The worst-off group does worse than at the baseline with {named(worse[::-1])}."
        if equal := compared.at_equal_divergence(worse[-1]):
            words += (
                f" For {named(worse[-1:])} the change is {with_interval(difference(worse[-1]))}, "
                f"and at equal KL about {with_interval(equal)}."
            )
        yield words


def _remains(compared: ComparedSettings, own: Help) -> bool:
    """Whether at least half of the help is clearly there at equal KL."""
    equal = own.at_equal_kl
    return bool(
        equal and equal.low > compared.negligible and 2 * equal.value >= own.difference.value
    )


def _help(compared: ComparedSettings, own: Help, lead: str) -> Iterator[str]:
    setting, baseline = own.setting, compared.settings[0]
    differences = compared.differences[setting.run.id]
    by_cost = sorted(zip(differences.groups, compared.names, strict=True))
    others = [
        f"{with_interval(each)} for {name}"
        for each, name in by_cost
        if name != compared.names[baseline.worst_place]
    ]
    others = others[: wording.MOST_NAMED]
    if not others or (setting.shares == baseline.shares).all():
        others.append(f"{with_interval(differences.weighted)} in the share-weighted gain")
    helped, place = compared.names[baseline.worst_place], baseline.worst_place
    words = (
        f"{lead} {compared.label(setting)}: the lowest gain changes by "
        f"{with_interval(own.difference)}. The gain for {helped} goes from "
        f"{number(baseline.worst_off.value)} to {number(setting.gains[place].value)}"
    )
    if setting.worst_off.value < setting.gains[place].value - _TIE:
        words += (
            f", and {compared.names[setting.worst_place]} is then the worst off, at "
            f"{number(setting.worst_off.value)}"
        )
    yield f"{words}. The change is {listing(others)}."
    yield _distance(compared, own)


def _distance(compared: ComparedSettings, own: Help) -> str:
    """Whether the help comes from how far the model moves."""
    words = "It is not known here whether it helps only by moving the model less, or further."
    if own.at_equal_kl:
        kl, base = (compared.divergences[s.run.id] for s in (own.setting, compared.settings[0]))
        if abs(kl - base) <= _SIMILAR_KL * max(kl, base):
            words = f"It moves the model about as far as the baseline does (KL {kl:.3g})."
        else:
            way = "less" if kl < base else "further"
            if _remains(compared, own):
                cause = f"the help does not come from moving {way} alone"
            elif own.at_equal_kl.low > compared.negligible:
                cause = f"most of the help comes from moving {way}"
            else:
                cause = f"the help may come from moving {way} alone"
            words = (
                f"It moves the model {way} than the baseline (KL {kl:.3g} against {base:.3g}). At "
                f"equal KL the change is about {with_interval(own.at_equal_kl)}, so {cause}."
            )
    if own.setting.worst_off.value <= compared.negligible:
        words += " Its worst-off group would do as well without any retraining."
    return words


def _caveats(compared: ComparedSettings, at: str) -> Iterator[str]:
    evidence, others = compared.head["evidence"], compared.differences.values()
    used = {each.run.keys.get("rule", "own") for each in compared.settings}
    if len(used) > 1 and (rules := [f"{r} {does}" for r, does in _RULES.items() if r in used]):
        yield f"A rule says how the groups steer retraining: {'; '.join(rules)}."
    if others and evidence != "exact":
        yield (
            f"Differences are paired over the same {evidence}, and their 95% intervals allow for "
            f"looking at {count(len(others), 'setting')} beside the baseline."
        )
    if others and (caveat := compared.source.caveat(compared.head)):
        yield f"{caveat}."
    if n := sum(math.isinf(each.worst_off.low) for each in others):
        remedy = ""
        if evidence == "seeds":
            why = f"that needs {FEWEST_SEEDS} seeds in common with the baseline"
        elif all(each.measured.can_be_paired for each in compared.settings):
            why = "the scores' tails put no bound on a gain"
        else:
            why = "an earlier release stored no replicates"
            remedy = advice("Void those runs, and launch them again.")
        yield f"The difference of {count(n, 'setting')} has no interval, since {why}.{remedy}"
    yield from compared.source.notes([each.run for each in compared.settings])
    if compared.left_out:
        runs = [f"{count(n, 'run')} {why}" for why, n in compared.left_out.items() if n]
        yield f"That leaves out {listing(runs)}."
    if n := len(compared.family.runs) - len(compared.settings):
        yield (
            f"That leaves out {count(n, 'setting')} that did not reach, support or record {at}."
            + advice("--step chooses another.")
        )
    wanted = {run.id for run in compared.wanted_baseline}
    if wanted and compared.settings and compared.settings[0].run.id not in wanted:
        yield "The chosen baseline is among those, so another takes its place."
