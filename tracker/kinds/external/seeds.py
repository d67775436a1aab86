"""Sorting recorded runs into settings: runs of one experiment that differ only in their seed."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from typing import Any, NamedTuple

from tracker.core.rows import Row
from tracker.core.text import cell

_SEED = re.compile(r"(?i)(^|[._/-])(seed|random_state)$")
# These say where a run was written, which usually differs between seeds.
_PLACES = frozenset(
    {"output_dir", "out_dir", "outdir", "save_dir", "run_dir", "run_name", "hub_model_id"}
)
# These say nothing at all of what a run computed.
_BOOKKEEPING = frozenset(
    {"logging_dir", "log_dir", "logdir", "resume_from_checkpoint", "overwrite_output_dir"}
    | {"local_rank", "run_id", "job_id", "timestamp"}
)
_TIME = re.compile(
    r"(\d{4}-?\d\d-?\d\d|[A-Z][a-z]{2}\d\d)[T_/ -]\d\d[-:]?\d\d([-:]?\d\d)?|(?<!\d)1\d{9}(?!\d)"
)
_NAME = "run name"  # a key that a run's own name gets where it tells settings apart


class Run(NamedTuple):
    """What sorting needs to know of a run."""

    run_id: str
    name: str
    experiment: str
    params: Row
    failed: bool = False
    audit_ok: bool | None = None

    @property
    def is_named(self) -> bool:
        """Whether it has a name of its own. By default, a name spells out the parameters."""
        return self.name.partition("=")[0] not in self.params


@dataclass
class Setting:
    """The runs that share their parameters. One of them counts for each seed."""

    experiment: str
    params: Row
    seeded: bool = True  # a run without a seed is a setting of its own
    runs: dict[str, Run] = field(default_factory=dict)  # by seed, its newest finished run
    repeats: dict[str, list[Run]] = field(default_factory=dict)  # by seed, its older ones
    failed: set[str] = field(default_factory=set)  # the seeds whose every run failed
    set_apart: bool = False  # whether only a folder or a name parts it from runs of other seeds
    label: str = ""


def is_seed(name: str) -> bool:
    return bool(_SEED.search(name))


def settings_of(oldest_first: Iterable[Run], over: str | None = None) -> list[Setting]:
    """Sort runs into settings, and label each. `over` names a parameter to take as the seed."""
    groups: dict[Any, list[Run]] = defaultdict(list)
    roles = _Roles(over)
    for run in oldest_first:
        seeded = bool(roles.seeds(run))
        groups[run.experiment, _key(roles.setting(run)), seeded or run.run_id].append(run)
    found: dict[frozenset[str], Setting] = {}  # a run may be in several experiments
    for runs in groups.values():
        for setting in _split(runs, roles):
            if setting.runs:
                found.setdefault(frozenset(run.run_id for run in setting.runs.values()), setting)
    _label(settings := list(found.values()))
    return settings


class _Roles:
    """Tells a run's seeds from its settings and from its bookkeeping."""

    def __init__(self, over: str | None) -> None:
        self.over = over
        self._is_seed: Callable[[str], bool] = cache(lambda name: name == over or is_seed(name))
        self._is_setting: Callable[[str], bool] = cache(
            lambda name: name.rpartition(".")[2] not in _PLACES | _BOOKKEEPING
        )

    def seeds(self, run: Run) -> dict[str, str]:
        return {
            name: str(value)
            for name, value in run.params.items()
            if self._is_seed(name) and not isinstance(value, bool | None)
        }

    def setting(self, run: Run) -> Row:
        seeds = self.seeds(run)
        return {
            name: value
            for name, value in run.params.items()
            if value is not None and name not in seeds and self._is_setting(name)
        }


def _key(params: Row) -> str:
    return repr(sorted(params.items()))


def _split(runs: Sequence[Run], roles: _Roles) -> Iterator[Setting]:
    """Split runs whose other parameters are equal, so that each part has independent seeds."""
    shared, seeds = roles.setting(runs[0]), [roles.seeds(run) for run in runs]
    if not (names := sorted({name for own in seeds for name in own})):
        alone = Setting(runs[0].experiment, shared, seeded=False)
        alone.runs = {} if runs[0].failed else {"": runs[0]}
        yield alone
        return
    # Runs that share a seed are not independent. So of several kinds of seed, the one with the most
    # values counts, and one that is crossed with it is a part of the setting.
    main = max(names, key=lambda n: (n == roles.over, len({s.get(n) for s in seeds}), n == "seed"))
    values = [own.get(main, "none") for own in seeds]
    # One seed in two places, such as out/dpo and out/ipo, shows settings that no parameter names.
    extras = [
        {name: own.get(name) for name in names if name != main} | _places(run, seed, roles.over)
        for run, own, seed in zip(runs, seeds, values, strict=True)
    ]
    crossed = [
        name
        for name in dict.fromkeys(name for own in extras for name in own)
        if len({(seed, own.get(name)) for seed, own in zip(values, extras, strict=True)})
        > len(set(values))
    ]
    parts: dict[str, Setting] = {}
    for run, seed, own in zip(runs, values, extras, strict=True):
        params = shared | {name: own[name] for name in crossed if own.get(name) is not None}
        setting = parts.setdefault(_key(params), Setting(run.experiment, params))
        if run.failed:
            setting.failed.add(seed)
        else:
            if seed in setting.runs:
                setting.repeats.setdefault(seed, []).append(setting.runs[seed])
            setting.runs[seed] = run
    for setting in parts.values():
        setting.failed -= setting.runs.keys()
        setting.set_apart = len(setting.runs) == 1 < len(set(values)) and bool(
            {*crossed} - {*names}
        )
        yield setting


def _places(run: Run, seed: str, over: str | None) -> dict[str, str]:
    """A run's folders and its name, without the seed and the time in them."""
    found = {k: str(x) for k, x in run.params.items() if k.rpartition(".")[2] in _PLACES and x}
    if run.is_named:
        found[_NAME] = run.name
    named, bare = (
        rf"(?i)(seed[-_= ]?){re.escape(seed)}(?!\d)",
        rf"(.*(?<!\d)){re.escape(seed)}(?!\d)",
    )
    for name, text in found.items():
        text = _TIME.sub("*", text)
        found[name] = re.sub(named if re.search(named, text) else bare, r"\1*", text, count=1)
    found.pop(over or "", None)
    return found


def _label(settings: Sequence[Setting]) -> None:
    """Label each setting with its runs' name, or with the parameters that tell it apart."""
    several = len({each.experiment for each in settings}) > 1
    by_experiment: dict[str, list[Setting]] = defaultdict(list)
    for each in settings:
        by_experiment[each.experiment].append(each)
    for experiment, own in by_experiment.items():
        shown, names = _telling(own), [_given_name(each) for each in own]
        uses = Counter(names)
        all_named = len(uses) > 1 and None not in uses
        for n, (each, name) in enumerate(zip(own, names, strict=True)):
            words = " ".join(f"{key}={values[n]}" for key, values in shown.items() if values[n])
            if name and (all_named or not each.seeded):
                words = name if uses[name] == 1 else f"{name * all_named} {words}".strip() or name
            each.label = words or ("default" if own[1:] else experiment)
            if several and each.label != experiment:
                each.label = f"{experiment}: {each.label}"
    taken = Counter(each.label for each in settings)
    for each in (each for each in settings if taken[each.label] > 1):
        each.label += f" ({next(iter(each.runs.values())).run_id[:8]})"


def _given_name(setting: Setting) -> str | None:
    """The name that all of a setting's runs were given, if they have one."""
    first, *others = setting.runs.values()
    return first.name if first.is_named and all(run.name == first.name for run in others) else None


def _telling(settings: Sequence[Setting]) -> dict[str, list[str]]:
    """The parameters that differ, each with its value in every setting, as text."""
    columns = {
        name: _shortened([each.params.get(name) for each in settings])
        for name in sorted({name for each in settings for name in each.params})
    }
    differing = {name: values for name, values in columns.items() if len(set(values)) > 1}
    if len(differing) <= 3:
        return differing
    chosen: dict[str, list[str]] = {}
    n_apart = 1
    for name in sorted(differing, key=lambda name: ("" in columns[name], -len(set(columns[name])))):
        if (n := len(set(zip(*chosen.values(), columns[name], strict=True)))) > n_apart:
            chosen[name], n_apart = columns[name], n
    return chosen


def _shortened(values: list[Any]) -> list[str]:
    """Values as text, and paths without the folders that they share."""
    texts = ["" if value is None else cell(value) for value in values]
    folders = zip(*(text.split("/")[:-1] for text in texts if text), strict=False)
    shared = "".join(f"{own[0]}/" for own in takewhile(lambda own: len(set(own)) == 1, folders))
    return [text.removeprefix(shared) for text in texts]
