"""The model types `table`, `quadratic` and `plateau`: masses on the atoms of a landscape."""

from pydantic import ConfigDict

from tracker.engine.groups.scores import scores_of
from tracker.engine.retraining.learner import Learner
from tracker.engine.retraining.table import TableLearner
from tracker.kinds.landscape.spec import atoms
from tracker.kinds.landscape.spec.types import LANDSCAPE_TYPES
from tracker.kinds.retraining.learners.base import LearnerType, ModelRequest, ResolvedModel, Setting
from tracker.specs.planning import Planning

_IDLE = {
    "eps": "a retraining run's basins are given by each group's good or top",
    "sample": "the table is the model itself, so its forecast is exact",
    "text_column": "the samples of a table are not stored one by one",
}


class OnALandscape(LearnerType):
    """Its keys are those of the landscape type of the same name."""

    model_config = ConfigDict(extra="allow")
    repeats = True

    def reward_key(self) -> str:
        return LANDSCAPE_TYPES[self.type].group_key

    def resolve(self, planning: Planning, request: ModelRequest) -> ResolvedModel:
        given, (groups, spec) = {"type": self.type, **(self.model_extra or {})}, request
        planning.usage.keys(given.keys() & _IDLE.keys(), _IDLE, "model")
        given = {key: value for key, value in given.items() if key not in _IDLE}
        _, found = atoms.described(given, groups, spec.temperature, planning)
        if found.sds and spec.choice != "best":
            atoms.warn_of_scales(found, groups, planning.usage)
        keys = {key: value for key, value in found.keys.items() if key != "eps"}
        slow = bool(spec.k or found.n_prompts)
        seconds = (
            5e-4 * max(found.n_prompts * bool(spec.k), 1) + 3e-8 * found.n_atoms if slow else 1e-5
        )
        top = {"init": atoms.resolved_start(spec.init, found, planning.usage)}
        # Only the compiled loop forgets each round's samples.
        kept = slow * (spec.rounds + 1) * min(spec.samples, found.n_atoms)
        job = {"memory": 8 * (kept + 4 * found.n_atoms) * (2 * len(groups.specs) + 5)}
        return ResolvedModel(
            keys, found.label, {"origin": found.origin}, found.group_keys, top, seconds, job
        )

    @classmethod
    def make(cls, setting: Setting) -> Learner:
        site = atoms.site_of({"eps": 0.0} | setting.keys, setting.spec, setting.inputs)
        return TableLearner(scores_of(*site))
