"""The settings that `compare remedies` sets side by side, and their differences from a baseline."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tracker.engine import remedies
from tracker.engine.numerics import Floats
from tracker.engine.paired import Gains
from tracker.engine.remedies import Differences, Interval
from tracker.kinds.landscape.compare.families import Family, Run, sortable
from tracker.kinds.landscape.compare.gain_sources import GainSource, Measured

# The keys that say what the data are, and those that say how the groups curate. No other key
# changes a gain at a given step.
_OF_DATA = re.compile(
    r"(?!model\.beta$)(landscape|init|model)\.(?!eps$).+|groups\..+\.(optimum|reward\..+)"
)
_OF_CURATION = re.compile(
    r"rule|kl|real_share|k|choice|temperature|samples|picks|data|model\.beta"
    r"|groups\..+\.(share|temperature|schedule\.\d+)"
)
_PLAIN_RULES = {"own": 0, "pooled": 1, "mean": 2}  # in their order as baselines, before any other
_PLAIN: Mapping[str, Any] = {
    "k": "inf",
    "choice": "bradley_terry",
    "data": "replace",
}
_STEPS_OF_A_PATH = 16
_SLIGHT_OF_ERROR, _SLIGHT_OF_GAIN = 0.2, 0.05
_LEAST_EXACT, _ROUNDING = 5e-4, 1e-9  # smaller differences count as none


def is_of_data(key: str, run: Run) -> bool:
    """Whether runs must agree in a key to be compared. On votes, the seed deals the raters."""
    return bool(_OF_DATA.fullmatch(key)) or (key, run.groups[0]["evidence"]) == ("seed", "raters")


class Setting(NamedTuple):
    """One setting at the common step, with each gain's own interval."""

    run: Run
    measured: Measured
    gains: list[Interval]
    worst_off: Interval
    shares: Floats

    @property
    def weighted_gain(self) -> float:
        return float(self.shares @ self.measured.gains.estimate.value)

    @property
    def worst_place(self) -> int:
        return int(self.measured.gains.estimate.value.argmin())


class ComparedSettings:
    """The settings of one family, on the same data and groups, at one step.

    Groups with a constant reward are left out. Gains are read when they are first needed.
    """

    def __init__(self, source: GainSource, family: Family, step: int | None) -> None:
        self.source, self.head = source, family.runs[0].groups[0]
        self.left_out: Counter[str] = Counter()
        longest: dict[str, Run] = {}
        for run in sorted(family.runs, key=lambda run: run.groups[0]["last_step"]):
            self.left_out.update(source.left_out(run.groups[0]))
            keys = {key: x for key, x in run.keys.items() if _OF_CURATION.fullmatch(key)}
            if not run.groups[0]["left_out"] and run.groups[0]["last_step"]:
                longest[str(sorted(keys.items()))] = Run(run.groups, keys)
        self.family = replace(family, runs=list(longest.values()))
        self.n_launched = len(longest) + sum(bool(r.groups[0]["left_out"]) for r in family.runs)
        last = min((run.groups[0]["last_step"] for run in self.family.runs), default=1)
        self.step: int = step or last
        varied = {g["group_name"] for run in family.runs for g in run.groups if g["sd_start"] != 0}
        self.names = [name for name in family.names if name in varied]
        self.negligible = _LEAST_EXACT if self.head["evidence"] == "exact" else _ROUNDING
        self.wanted_baseline: Sequence[Run] = ()
        self._paths: dict[str, list[tuple[float, Gains]]] = {}

    def label(self, setting: Setting) -> str:
        keys = sorted(self.family.varying, key=lambda key: key != "rule")
        return setting.run.label(keys) or "the only setting"

    def matching(self, typed: str) -> list[Run]:
        """The settings that a user means by a run's id, or by values as in "own,kl=0"."""
        terms = [term.rpartition("=") for term in typed.split(",")]

        def fits(run: Run, key: str, value: str) -> bool:
            key = self.family.shares[0] if key == "q" else key
            keys = [k for k in run.keys if f".{k}".endswith(f".{key}")] if key else []
            return any(_is(run.keys.get(k), value) for k in (keys if key else self.family.varying))

        return [
            run
            for run in self.family.runs
            if (len(typed) >= 4 and run.id.startswith(typed.lower()))
            or all(fits(run, key.strip(), value.strip()) for key, _, value in terms)
        ]

    @cached_property
    def settings(self) -> list[Setting]:
        """The settings that have gains at the step, with the baseline first.

        That is the one which does least about the groups, so the results play no part in it.
        """
        runs = self.family.in_order()
        found = self.source.gains(runs, self.names, [self.step]) if runs else {}
        every = []
        for run in runs:
            if own := found.get((run.id, self.step)):
                shares = np.array([g["share"] for g in run.groups if g["group_name"] in self.names])
                gains = remedies.intervals(own.gains), remedies.worst_off(own.gains)
                every.append(Setting(run, own, *gains, shares))
        wanted = {run.id for run in self.wanted_baseline}

        def unusual(setting: Setting) -> list[Any]:
            keys = setting.run.keys
            changed = [_PLAIN_RULES.get(keys.get("rule", "own"), len(_PLAIN_RULES))]
            changed += [keys.get(key, plain) != plain for key, plain in _PLAIN.items()]
            changed += [keys["kl"], keys["real_share"], keys.get("temperature", 1) != 1]
            values = (sortable(keys.get(key, 0)) for key in self.family.varying)
            return [setting.run.id not in wanted, *changed, *values]

        first = sorted(every, key=unusual)[:1]
        return first + [each for each in every if each is not first[0]]

    @cached_property
    def differences(self) -> dict[str, Differences]:
        """By run, each other setting's differences from the baseline."""
        return {
            each.run.id: self._differences(each, *_paired(each.measured, self.settings[0].measured))
            for each in self.settings[1:]
        }

    def _differences(self, setting: Setting, gains: Gains, baseline: Gains) -> Differences:
        shares = setting.shares, self.settings[0].shares
        return remedies.differences(gains, baseline, shares, len(self.settings) - 1)

    @cached_property
    def _slight(self) -> float:
        """Pairing can make a difference clear that is tiny beside the gains and their error."""
        baseline = self.settings[0]
        lowest, largest = baseline.worst_off, max(abs(each.value) for each in baseline.gains)
        return min(_SLIGHT_OF_ERROR * (lowest.value - lowest.low), _SLIGHT_OF_GAIN * largest)

    def verdict(self, difference: Interval) -> str:
        """Whether a difference is better, worse, the same, or one of which the data cannot tell."""
        if difference.low > self.negligible or difference.high < -self.negligible:
            slightly = "slightly " * (abs(difference.value) < self._slight)
            return slightly + ("better" if difference.value > 0 else "worse")
        return "same" if max(difference.high, -difference.low) <= self.negligible else "cannot tell"

    @cached_property
    def divergences(self) -> dict[str, float]:
        """By run, the KL from the start at the step, where it is known."""
        runs = [each.run for each in self.settings]
        found = self.source.divergences(runs, [self.step]) if runs else {}
        return {run_id: kl for (run_id, _), kl in found.items()}

    def path(self, setting: Setting) -> list[tuple[float, Gains]]:
        """A setting's KL and gains at some steps up to the common one. It is empty without a KL."""
        if (run := setting.run).id not in self._paths:
            steps = sorted({round(t) for t in np.geomspace(1, self.step, _STEPS_OF_A_PATH)})
            kl = self.source.divergences([run], steps) if run.id in self.divergences else {}
            found = self.source.gains([run], self.names, steps) if kl else {}
            self._paths[run.id] = [(kl[at], own.gains) for at, own in found.items() if at in kl]
        return self._paths[run.id]

    def at_equal_divergence(self, setting: Setting) -> Interval | None:
        """The worst-off group's difference, if the one that moves further stops at equal KL."""
        pair = setting, self.settings[0]
        if not all(each.run.id in self.divergences for each in pair):
            return None
        if setting.measured.by_seed.keys() != pair[1].measured.by_seed.keys():
            return None  # their paths are means over other seeds, and cannot be paired
        nearer, further = sorted(pair, key=lambda each: self.divergences[each.run.id])
        if not (path := self.path(further)):
            return None
        stopped = remedies.at_divergence(path, self.divergences[nearer.run.id])
        gains, baseline = (stopped if each is further else each.measured.gains for each in pair)
        return self._differences(setting, gains, baseline).worst_off


def _paired(first: Measured, second: Measured) -> tuple[Gains, Gains]:
    """Two settings' gains over the same seeds, rows or raters, or else without intervals."""
    if seeds := sorted(first.by_seed.keys() & second.by_seed.keys()):
        a, b = (np.array([each.by_seed[seed] for seed in seeds]) for each in (first, second))
        return remedies.over_seeds(a), remedies.over_seeds(b)
    own, other = first.gains.estimate, second.gains.estimate
    alike = own.replicates.shape == other.replicates.shape and not first.by_seed
    if alike and first.can_be_paired and second.can_be_paired:
        return first.gains, second.gains
    return remedies.without_interval(own.value), remedies.without_interval(other.value)


def _is(value: Any, typed: str) -> bool:
    with suppress(TypeError, ValueError):
        return float(value) == float(typed) or f"{float(value):.4g}" == typed
    return str(value).lower() == typed.lower()
