"""The model type `recorded`: the scored samples of every round of someone's own training loop."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from numpy.random import Generator
from pydantic import Field

from tracker.core.rows import Row
from tracker.core.text import listing
from tracker.engine.groups.params import ScoredTable
from tracker.engine.numerics import Floats
from tracker.engine.retraining.learner import Batch, Learner
from tracker.errors import InputError
from tracker.kinds.landscape.spec.groups import LARGEST_REWARD, role
from tracker.kinds.landscape.spec.table_type import path_origin
from tracker.kinds.landscape.store import datasets
from tracker.kinds.retraining.learners import logged_steps
from tracker.kinds.retraining.learners.base import (
    Count,
    LearnerType,
    ModelRequest,
    ResolvedModel,
    Setting,
)
from tracker.specs.files import locate
from tracker.specs.planning import Planning
from tracker.specs.usage import Usage
from tracker.specs.validation import TableOrText, Text

_OPTIONAL = ("text", "prompt", "times_picked")
_USUAL_ROUNDS = ("round", "step", "global_step")
_NO_FORECAST = "If a trainer such as TRL's logged it, set model.forecast = false"
# How the tracker's own loop curates, with the resolved defaults. None is left out of a spec.
_CURATION = {"temperature": 1.0, "data": "replace", "rule": "own", "k": None}
_CURATION |= dict.fromkeys(("choice", "real_share", "rule_version", "steps", "pilot"))


class Recorded(LearnerType):
    """A table with a row for each sample. An optional column is used if it has its usual name.

    With `forecast`, each round is one of curating and fitting, which the theory describes. Without
    it, the rounds are logged steps of a training by any method, and only gains are measured.
    """

    path: Annotated[Text, Field(min_length=1)] | None = None
    data: TableOrText | None = None
    forecast: bool | None = None
    pool_steps: Count = 1
    last_step: Count | None = None
    round_column: Annotated[Text, Field(min_length=1)] | None = None
    text_column: Text | None = None
    prompt_column: Text | None = None
    times_picked_column: Text | None = None
    sheet: Text | None = None
    quotes: bool | None = None

    group_key = "column"
    repeats = is_recorded = True

    def resolve(self, planning: Planning, request: ModelRequest) -> ResolvedModel:
        if (key := (*vars(self).values(), *request.groups.columns())) not in planning.cache:
            table, forecast = self._table(planning, request)
            _check_values(table)
            if forecast:
                _check_loop(table, planning)
            else:
                for remark in logged_steps.remarks(table, self.pool_steps, [*request.groups.specs]):
                    planning.usage.remark(remark)
            planning.cache[key] = table, forecast
        table, forecast = planning.cache[key]
        planning.inputs.setdefault(table.digest, table)
        idle = dict.fromkeys(
            ("rounds", "samples", "picks"), "a recorded run's table says how many it had"
        )
        top = dict.fromkeys(idle) | {"seed": 0}
        idle["seed"] = "a recorded table is one training run, and has nothing left to draw"
        planning.usage.keys(request.spec.model_fields_set & idle.keys(), idle)
        keys: Row = {"type": self.type, "data": table.digest}
        label, hints = table.origin["file_name"], {"origin": dict(table.origin)}
        of_steps = self.model_dump(include={"pool_steps", "last_step"}, exclude_defaults=True)
        if not forecast:
            _note_curation(request, planning)
            keys |= {"forecast": False} | of_steps
            return ResolvedModel(keys, label, hints, top=top | _CURATION)
        for name in of_steps:
            raise InputError(f"model.{name} needs model.forecast = false")
        scales = [group.default_scale() for group in request.groups.specs.values()]
        if any(scales):
            uptake = "" if "times_picked" in table.numbers else ", and there is no uptake"
            planning.usage.remark(
                f"A recorded table does not say how hard its curators selected, so the forecasts "
                f'assume temperature = "sd"{uptake}. Give each group the `temperature` that your '
                "loop used, which is 1 for raw rewards."
            )
        return ResolvedModel(keys, label, hints, scales, top)

    def _table(self, planning: Planning, request: ModelRequest) -> tuple[ScoredTable, bool]:
        """Read the samples, and say whether they get a forecast."""
        # These import pyarrow, which only reading a table needs.
        from tracker.kinds.landscape.spec import samples
        from tracker.kinds.retraining.learners import recorded_files as files
        from tracker.specs.tables.reader import Format

        if (self.path is None) == (self.data is None):
            raise InputError(
                "a recorded run needs either model.path, which names a file or a folder, or "
                "model.data"
            )
        columns, usage = request.groups.columns(), planning.usage
        if isinstance(self.data, str):
            stored = datasets.find_samples(planning.address, self.data, "model.data")
            if "round" not in stored.numbers:
                raise InputError(f"model.data = {self.data!r} names a table that has no rounds")
            return samples.with_rewards(stored, columns, usage), self.forecast is not False
        source: Any = self.data or locate(planning.folder, str(self.path))
        name, (first, *others) = files.files_at(source, usage) if self.path else ("", [source])
        format = Format(self.sheet, self.quotes)
        rounds = [self.round_column] if self.round_column else _USUAL_ROUNDS
        header = files.header_of(first, columns, rounds, format)

        named: dict[str, str | None] = {role(n): column for n, column in enumerate(columns)}
        keys = {
            own: f"groups.{g}.column" for own, g in zip(named, request.groups.specs, strict=True)
        }
        may_be_empty = [*named, *logged_steps.SAMPLE_COLUMNS]
        for own in "round", *_OPTIONAL:
            named[own], keys[own] = getattr(self, f"{own}_column"), f"model.{own}_column"
        named["round"] = by = self.round_column or files.first_of(header, *rounds) or "round"
        forecast = "step" not in by.lower() if self.forecast is None else self.forecast
        if forecast:
            may_be_empty = ["times_picked"]
        else:
            usual = {own: [own] for own in ("text", "prompt", *logged_steps.SAMPLE_COLUMNS)}
            usual["text"].append("completion")
            free = [column for column in header if column not in columns]
            for own, names in usual.items():
                if named.get(own) is None and (column := files.first_of(free, *names)):
                    named[own] = column
            del named["times_picked"]

        def read(file: Any, usage: Usage) -> ScoredTable:
            by_name = _OPTIONAL if forecast else ["prompt"]
            return samples.read_samples(file, named, keys, format, usage, by_name, may_be_empty)

        parts = {first: read(first, usage if forecast else Usage())}
        named = {own: parts[first].origin.get(f"{own}_column", "") for own in named}
        if not forecast:
            unused = [column for column in header if column not in {*named.values(), "advantage"}]
            usage.columns(name or str(source), header, unused, "No group names it.")
        table = files.joined(parts | {file: read(file, Usage()) for file in others})
        name = name or f"table-{table.digest[:8]}"
        origin = {"file_name": name, **path_origin(source, planning.folder), **table.origin}
        return replace(table, origin=origin), forecast

    @classmethod
    def make(cls, setting: Setting) -> Learner:
        return RecordedRounds(*_rounds(setting.inputs[setting.keys["data"]]))

    @classmethod
    def table_ids(cls, keys: Row) -> list[str]:
        return [keys["data"]]

    @classmethod
    def prompts_of(cls, keys: Row, inputs: Mapping[str, Any]) -> Sequence[str]:
        return inputs[keys["data"]].texts.get("prompt", ())

    @classmethod
    def prompt_sizes(cls, keys: Row, inputs: Mapping[str, Any], samples: int) -> Sequence[float]:
        """Those of its largest round."""
        numbers = inputs[keys["data"]].numbers
        rounds, sizes = np.unique(numbers["round"], return_counts=True)
        prompt = numbers.get("prompt", np.zeros(sizes.sum()))
        return list(np.bincount(prompt[numbers["round"] == rounds[sizes.argmax()]].astype(int)))


class RecordedRounds(Learner):
    """A model whose rounds have all been drawn.

    `picked` has each sample's picks, if they are known.
    """

    def __init__(self, done: Sequence[Batch], picked: Sequence[Any] = ()) -> None:
        self.done, self.picked = done, picked

    def draw(self, n: int, rng: Generator) -> Batch:
        raise AssertionError("every round is done")

    def fit(self, picks: Batch, rng: Generator) -> None:
        raise AssertionError("every round is done")


def _check_values(table: ScoredTable) -> None:
    name, numbers = table.origin["file_name"], table.numbers
    for own in {"round", "times_picked"} & numbers.keys():
        values = numbers[own]
        if own == "times_picked":  # nobody picks from the last round, so its cells may be empty
            values = values[~np.isnan(values) | (numbers["round"] < numbers["round"].max())]
        if (wrong := (values < 0) | (values > 1e9) | (values != np.floor(values))).any():
            cell = "an empty cell" if np.isnan(values[wrong][0]) else f"{values[wrong][0]:g}"
            raise InputError(f"{name}, column {own}: {cell} is not a whole number from 0 to 10^9")
    if any(np.abs(r[np.isfinite(r)]).max(initial=0) > LARGEST_REWARD for r in table.rewards):
        raise InputError(f"{name}: a reward exceeds {LARGEST_REWARD:g}")


def _note_curation(request: ModelRequest, planning: Planning) -> None:
    """Warn of the keys that describe a curation, in a run that assumes none."""
    given = list(request.spec.model_dump(include={*_CURATION}, exclude_defaults=True))
    for name, group in request.groups.specs.items():
        own = group.model_dump(include={"temperature", "schedule", "top"}, exclude_defaults=True)
        given += [f"groups.{name}.{key}" for key in own]
    if given:
        planning.usage.remark(
            f"Without a forecast, nothing depends on {listing(given)}. If each round was one of "
            "curating and fitting, set model.forecast = true."
        )


def _check_loop(table: ScoredTable, planning: Planning) -> None:
    """Check what the forecasts need: every round, and the first round's prompts."""
    name, numbers = table.origin["file_name"], table.numbers
    rounds = np.unique(numbers["round"])
    if (gaps := np.flatnonzero(np.diff(rounds) > 1)).size:
        raise InputError(
            f"{name} has no samples of round {rounds[gaps[0]] + 1:.0f}. Each forecast is from the "
            f"round before, so every round is needed. {_NO_FORECAST}"
        )
    if rounds[0]:
        planning.usage.remark(
            f"{name} begins with round {rounds[0]:.0f}, which is taken as the start and numbered 0."
        )
    if "prompt" in numbers:
        new = np.setdiff1d(numbers["prompt"], numbers["prompt"][numbers["round"] == rounds[0]])
        if new.size:
            raise InputError(
                f"{name}: the prompt {table.texts['prompt'][int(new[0])]!r:.60} is not in the "
                "first round, which fixes each prompt's basins. To pool the prompts, set "
                f'model.prompt_column = "". {_NO_FORECAST}'
            )
        _note_absent_prompts(numbers["round"], numbers["prompt"], name, planning)


def _note_absent_prompts(rounds: Floats, prompt: Floats, name: str, planning: Planning) -> None:
    """Say so if a round lacks some of the first one's prompts, since its measures assume more."""
    counts = {t: np.unique(prompt[rounds == t]).size for t in np.unique(rounds)}
    if counts[t := min(counts, key=counts.__getitem__)] < (every := max(counts.values())):
        planning.usage.remark(
            f"{name}: round {t:.0f} has {counts[t]:,} of the first round's {every:,} prompts. Its "
            "masses and mean rewards assume that the others changed as these did."
        )


def _rounds(table: ScoredTable) -> tuple[list[Batch], list[Any]]:
    numbers, rewards = table.numbers, np.stack(table.rewards, axis=1)
    parts = logged_steps.rows_by_round(numbers["round"])
    texts = np.array(table.texts["text"], object) if "text" in table.texts else None
    prompt = numbers["prompt"].astype(int) if "prompt" in numbers else None
    batches = [
        Batch(
            rows,
            None,
            None if prompt is None else prompt[rows],
            None if texts is None else texts[rows],
            None,
            rewards[rows],
        )
        for rows in parts
    ]
    picked = (
        [np.nan_to_num(numbers["times_picked"][rows]).astype(int) for rows in parts]
        if "times_picked" in numbers
        else []
    )
    return batches, picked
