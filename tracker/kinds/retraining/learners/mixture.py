"""The model type `gaussian_mixture`: points in any dimension, and a group for each optimum."""

from typing import Annotated

from pydantic import Field

from tracker import settings
from tracker.engine.retraining.learner import Learner
from tracker.errors import InputError
from tracker.kinds.landscape.spec.groups import Scale
from tracker.kinds.retraining.learners.base import (
    LearnerType,
    LoopSpec,
    ModelRequest,
    ResolvedModel,
    Setting,
)
from tracker.specs.planning import Planning
from tracker.specs.validation import Whole


class Mixture(LearnerType):
    """`sd` is the standard deviation of the start. `dim` defaults to that of the optima."""

    components: Annotated[Whole, Field(ge=1, le=1000)] = 8
    dim: Annotated[Whole, Field(ge=1, le=1000)] | None = None
    sd: Scale = 3.0

    group_key = "optimum"
    default_dim = 2
    repeats = has_likelihoods = True

    def resolve(self, planning: Planning, request: ModelRequest) -> ResolvedModel:
        optima = {name: group.optimum for name, group in request.groups.specs.items()}
        dim = self.dim or max(len(optimum or ()) for optimum in optima.values())
        for name, optimum in optima.items():
            if not optimum:
                raise InputError(
                    f"the key 'groups.{name}.optimum' is missing: it is where the group's reward "
                    "peaks"
                )
            if len(optimum) != dim:
                raise InputError(
                    f"groups.{name}.optimum needs {dim} coordinates, and has {len(optimum)}"
                )
            if max(map(abs, optimum)) > 1e20:
                raise InputError(f"groups.{name}.optimum is too far from the origin")
        spec = request.spec
        points = max(spec.samples, spec.picks or 0)
        settings.SAMPLES.check(points * (spec.rounds + 1), "samples times rounds")
        group_keys = [{"optimum": list(at) if dim > 1 else at[0]} for at in optima.values()]
        seconds = 3e-3 + 2e-6 * points * self.components * dim
        job = {"memory": self._memory(spec, dim, len(optima))}
        return ResolvedModel(
            self.model_dump() | {"dim": dim}, self.type, {}, group_keys, {}, seconds, job
        )

    def _memory(self, spec: LoopSpec, dim: int, groups: int) -> int:
        """The bytes of every round's samples, of one fit's working copies, and of the model."""
        kept = spec.samples * (spec.rounds + 1) * (dim + 2 * groups + 2)
        fitted = (spec.picks or spec.samples) * (spec.rounds if spec.data == "accumulate" else 1)
        working = max(fitted, spec.samples) * (4 * dim + 4 * self.components + 4 * groups)
        return int(8 * (kept + working + 4 * self.components * dim**2))

    @classmethod
    def make(cls, setting: Setting) -> Learner:
        from tracker.engine.retraining.mixture import MixtureLearner

        return MixtureLearner(setting.spec.optima(), setting.keys["components"], setting.keys["sd"])
