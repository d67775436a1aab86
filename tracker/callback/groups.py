"""The groups and prompts that a user gives the callback."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from tracker import settings
from tracker.core.address import Address
from tracker.core.messages import warn
from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.engine.numerics import Floats
from tracker.errors import InputError
from tracker.kinds.retraining.learners.logged_steps import SAMPLE_COLUMNS
from tracker.kinds.retraining.learners.prompts import other_columns, table_of
from tracker.kinds.retraining.rewards.base import REWARDS, Scoring
from tracker.kinds.retraining.rewards.calling import call
from tracker.kinds.retraining.rewards.samples import Samples
from tracker.kinds.retraining.rewards.scoring import guarded, numbers_of
from tracker.models.conversations import messages_of
from tracker.specs.planning import Planning
from tracker.specs.tables.grids import header_key
from tracker.specs.tables.memory import MemoryTable, is_table
from tracker.specs.validation import Real, Strict, Text, Whole, validate, validate_by_type

_TAKEN = {"step", "prompt", "completion", "round", "text", *SAMPLE_COLUMNS}


class Sampling(Strict):
    """How replies are drawn and scored. With None, a key follows the training."""

    replies: Annotated[Whole, Field(ge=2, le=10_000)] = 4
    every: Annotated[Whole, Field(ge=1)] | None = None
    max_tokens: Annotated[Whole, Field(ge=1, le=100_000)] | None = None
    temperature: Annotated[Real, Field(ge=1e-3, le=100)] = 1.0
    stop: Annotated[
        tuple[Annotated[Text, Field(min_length=1)], ...],
        BeforeValidator(lambda given: [given] if isinstance(given, str) else list(given)),
    ] = ()
    chat: bool | None = None
    kl: bool = True
    # On the training's device, a reward model could take the memory that the next step needs.
    reward_device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "cpu"


class _Group(Strict):
    reward: Any
    good: Real | None = None


class Groups:
    """Each group's reward, and the prompts on which the model is scored. It checks them at once."""

    def __init__(self, groups: Any, prompts: Any, address: Address, device: str) -> None:
        self._device = device
        planning = Planning(Path.cwd(), address, {}, "model")
        self.keys: dict[str, Row] = {}  # each group's keys in a spec of the samples
        self._described: Row = {}
        self._makers: dict[str, Callable[[], Scoring]] = {}
        self._loaded: dict[str, Scoring] = {}
        self._reads_columns = False
        for name, given in _by_name(groups).items():
            whole = isinstance(given, Mapping) and "reward" in given
            group = validate(_Group, dict(given) if whole else {"reward": given}, f"groups.{name}")
            self.keys[name] = group.model_dump(include={"good"}, exclude_none=True)
            self._add(name, group.reward, planning)
        table = table_of(_as_table(prompts), "prompts", planning, self._reads_columns)
        self.prompts, self.columns = table.texts["prompt"], other_columns(table)
        self.has_conversations = any(map(messages_of, self.prompts))
        self.described: Row = {
            "groups": self._described,
            "prompts": {"count": len(self.prompts), "hash": table.digest[:12]},
        }
        for warning in planning.usage.warnings():
            warn(warning)

    def _add(self, name: str, reward: Any, planning: Planning) -> None:
        where = f"groups.{name}.reward"
        if hasattr(reward, "state_dict"):
            raise InputError(
                f"{where} is a loaded model. Give its name or folder, or a function that calls it"
            )
        if callable(reward):
            self._makers[name], self._described[name] = lambda: partial(call, reward), _name(reward)
            self._reads_columns = True
            return
        if isinstance(reward, str | os.PathLike):  # as in TRL's `reward_funcs`
            reward = {"type": "classifier", "model": os.fspath(reward)}
        own = validate_by_type(REWARDS, reward, where, planning.usage)
        keys, hints = own.resolve(planning)
        self._makers[name] = partial(own.scoring, keys, {"device": self._device} | hints)
        self._described[name] = {k: digest(v) if k == "source" else v for k, v in keys.items()}
        self._reads_columns |= own.is_code

    def score(self, name: str, samples: Samples) -> Floats:
        """One group's rewards, with NaN where it gives None."""
        whose = f"the reward of the group {name!r}"
        if name not in self._loaded:
            self._loaded[name] = guarded(whose, self._makers[name])
        given = guarded(whose, partial(self._loaded[name], samples))
        return numbers_of(given, name, samples, may_be_missing=True)


def _by_name(groups: Any) -> dict[str, Any]:
    """A dict of groups, or a list of rewards, which are named as TRL names them."""
    if isinstance(groups, Mapping):
        pairs = list(groups.items())
    else:
        rewards = groups if isinstance(groups, list | tuple) else [groups]
        pairs = [(_name(reward), reward) for reward in rewards]
    if not pairs:
        raise InputError('groups is empty. An example: groups={"polite": politeness}')
    settings.GROUPS.check(len(pairs), "groups")
    seen = set(_TAKEN)
    for name, _ in pairs:
        if not (isinstance(name, str) and name.strip() == name != "" and name.isprintable()):
            raise InputError(f'{name!r} cannot name a group. Write groups={{"polite": politeness}}')
        if header_key(name) in seen:
            raise InputError(
                f"the name {name!r} is taken, by another group or by a column of the samples. Name "
                'the groups in a dict, as in groups={"polite": politeness}'
            )
        seen.add(header_key(name))
    return dict(pairs)


def _name(reward: Any) -> str:
    if isinstance(reward, str | os.PathLike):
        return Path(reward).name
    reward = reward.func if isinstance(reward, partial) else reward
    return getattr(reward, "__name__", type(reward).__name__)


def _as_table(prompts: Any) -> str | MemoryTable:
    """A file's path, a table, or a list of prompts or of rows, in a form that `table_of` reads."""
    if isinstance(prompts, str | os.PathLike):
        return os.fspath(prompts)
    if not (isinstance(prompts, Mapping) or is_table(prompts)):
        if not np.iterable(prompts) or not (rows := list(prompts)):
            raise InputError("prompts must be a list of prompts, a table or a file, and not empty")
        rows = [row if isinstance(row, Mapping) else {"prompt": row} for row in rows]
        names = dict.fromkeys(name for row in rows for name in row)
        prompts = {name: [row.get(name) for row in rows] for name in names}
    return MemoryTable(prompts, "prompts")
