"""The model type `votes`: a mass on each item, with rewards that are fitted to people's votes."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from pydantic import ConfigDict

from tracker.core.rows import Row
from tracker.engine.groups.params import Scores
from tracker.engine.retraining.learner import Learner
from tracker.engine.retraining.table import TableLearner
from tracker.kinds.landscape.spec.rules import step_seconds
from tracker.kinds.landscape.spec.types import Description
from tracker.kinds.landscape.store.vote_table import VoteTable
from tracker.kinds.landscape.votes.keys import VoteGroup, read_vote_groups
from tracker.kinds.landscape.votes.type import VotesType
from tracker.kinds.retraining.learners.base import (
    KeyClass,
    LearnerType,
    ModelRequest,
    ResolvedModel,
    Setting,
)
from tracker.kinds.retraining.learners.table import on_atoms
from tracker.specs.planning import Planning

_OF_A_RETRAINED_GROUP = {"schedule", "good", "top", "eps"}
_CLUSTERS = " (clusters of these same votes, which inflates their gap)"


class Votes(LearnerType):
    """Its keys are those of a landscape of votes. The votes give the groups and temperature."""

    model_config = ConfigDict(extra="allow")
    repeats = is_table = True
    group_key = ""
    caveat = (
        "These results are on rewards fitted to all the votes, and are not held out, so they "
        "flatter the larger group: take gains and gaps from a landscape run on the votes"
    )

    @classmethod
    def whole_keys(cls, grid: Row) -> Iterable[str]:
        return VotesType.whole_keys(grid, "model")

    @classmethod
    def key_class(cls, name: str) -> KeyClass:
        return LearnerType  # the label has the keys that matter

    @classmethod
    def table_ids(cls, keys: Row) -> list[str]:
        return [keys["data"]]

    @classmethod
    def completed(cls, point: Row, planning: Planning) -> Row:
        """Read the votes, and give the point their id, their groups and their temperature."""
        # These import PyArrow.
        from tracker.kinds.landscape.votes.grouping import shares_of
        from tracker.kinds.landscape.votes.source import resolved_keys, votes_for

        keys = VotesType.read(point["model"], planning.table)
        given = point.get("groups")
        groups = read_vote_groups(given, _OF_A_RETRAINED_GROUP)
        table = votes_for(keys, groups, planning)
        own = {
            name: {key: x for key, x in each.items() if key not in VoteGroup.model_fields}
            for name, each in (given or {}).items()
        }
        shares = zip(table.group_names, shares_of(table, groups), strict=True)
        return (
            {"temperature": _temperature(table)}
            | point
            | {"model": resolved_keys(keys, table)}
            | {"groups": {name: own.get(name, {}) | {"share": x} for name, x in shares}}
        )

    def resolve(self, planning: Planning, request: ModelRequest) -> ResolvedModel:
        from tracker.kinds.landscape.votes.source import label_of

        keys = {"type": self.type, **(self.model_extra or {})}
        table: VoteTable = planning.inputs[keys["data"]]
        label = label_of(table) + _CLUSTERS * keys.get("clustered", False)
        n_items, n_prompts = len(table.item_ids), len(table.prompts)
        found = Description(keys, label, n_items, 0.0, False, False, n_prompts=n_prompts)
        more = step_seconds(request.spec.rule, table.prompt_sizes, len(table.group_names))
        return on_atoms(found, planning, request, more)

    @classmethod
    def make(cls, setting: Setting) -> Learner:
        return TableLearner(_fitted(setting.inputs[setting.keys["data"]]))


def _temperature(table: VoteTable) -> float:
    """The votes' standard deviation, or 1 for pairs. It is rounded, as part of an identity."""
    sd = table.recorded.value.std() if table.recorded.other is None else 1.0
    return float(f"{sd:.6g}") or 1.0


@lru_cache(1)
def _fitted(table: VoteTable) -> Scores:
    from tracker.engine.votes.study import fit_rewards  # it imports Numba

    n = len(table.item_ids)
    prompt = table.recorded.prompt if table.prompts else None
    return Scores(fit_rewards(table.votes), np.full(n, -np.log(n)), prompt)
