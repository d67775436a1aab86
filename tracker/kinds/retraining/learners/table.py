"""The model types `table`, `quadratic` and `plateau`: masses on the atoms of a landscape."""

from collections.abc import Iterable

from pydantic import ConfigDict

from tracker.core.rows import Row
from tracker.engine.retraining.learner import Learner
from tracker.engine.retraining.table import TableLearner
from tracker.errors import InputError
from tracker.kinds.landscape.spec import atoms
from tracker.kinds.landscape.spec.inputs import landscape_inputs
from tracker.kinds.landscape.spec.table_type import with_pointer_to_votes
from tracker.kinds.landscape.spec.types import LANDSCAPE_TYPES, Description
from tracker.kinds.retraining.learners.base import (
    LEARNERS,
    KeyClass,
    LearnerType,
    ModelRequest,
    ResolvedModel,
    Setting,
)
from tracker.specs.planning import Planning

_IDLE = {
    "eps": "a retraining run's basins are given by each group's good or top",
    "sample": "the table is the model itself, so its forecast is exact",
    "text_column": "the samples of a table are not stored one by one",
}


class Table(LearnerType):
    """Its keys are those of the landscape type of the same name."""

    model_config = ConfigDict(extra="allow")
    repeats = is_table = has_likelihoods = True

    @classmethod
    def group_key_for(cls, name: str) -> str:
        return LANDSCAPE_TYPES[name].group_key

    @classmethod
    def key_class(cls, name: str) -> KeyClass:
        return LANDSCAPE_TYPES[name]

    @classmethod
    def table_ids(cls, keys: Row) -> list[str]:
        return [keys["data"]] if "data" in keys else []

    @classmethod
    def whole_keys(cls, grid: Row) -> Iterable[str]:
        return LEARNERS["votes"].whole_keys(grid)

    @classmethod
    def completed(cls, point: Row, planning: Planning) -> Row:
        """A table with the keys of votes is a model of the type `votes`."""
        has_raters = "rater_column" in point["model"]
        return LEARNERS["votes"].completed(point, planning) if has_raters else point

    def resolve(self, planning: Planning, request: ModelRequest) -> ResolvedModel:
        given, (groups, spec) = {"type": self.type, **(self.model_extra or {})}, request
        planning.usage.keys(given.keys() & _IDLE.keys(), _IDLE, "model")
        given = {key: value for key, value in given.items() if key not in _IDLE}
        try:
            _, found = atoms.described(given, groups, spec.temperature, planning)
        except InputError as error:
            raise with_pointer_to_votes(error, given, planning) from None
        if found.sds and (spec.choice != "best" or spec.rule != "own"):
            atoms.warn_of_scales(found, groups, planning.usage)
        more = atoms.rule_seconds(spec.rule, found, groups, spec.temperature, planning)
        return on_atoms(found, planning, request, more)

    @classmethod
    def make(cls, setting: Setting) -> Learner:
        assert setting.init
        keys = {"eps": 0.0} | setting.keys
        inputs = landscape_inputs(keys, setting.init, setting.spec, setting.inputs)
        return TableLearner(inputs.scores())


def on_atoms(
    found: Description, planning: Planning, request: ModelRequest, rule_seconds: float
) -> ResolvedModel:
    """Resolve a model that has a mass on each atom. Its rule adds `rule_seconds` to a round."""
    groups, spec = request
    keys = {key: value for key, value in found.keys.items() if key != "eps"}
    slow = bool(spec.k or found.n_prompts or spec.kl or spec.rule != "own")
    seconds = 5e-4 * max(found.n_prompts * bool(spec.k), 1) + 3e-8 * found.n_atoms if slow else 1e-5
    seconds += rule_seconds
    top = {"init": atoms.resolved_start(spec.init, found, planning.usage)}
    # Only the compiled loop forgets each round's samples.
    kept = slow * (spec.rounds + 1) * min(spec.samples, found.n_atoms)
    job = {"memory": 8 * (kept + 4 * found.n_atoms) * (2 * len(groups.specs) + 5)}
    return ResolvedModel(
        keys, found.label, {"origin": found.origin}, found.group_keys, top, seconds, job
    )
