"""The interface of a type of model that can be retrained.

A type is a pydantic model of the `[model]` table's keys. The least that a new one needs is `make`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from tracker.core.registry import Registry
from tracker.core.rows import Row
from tracker.kinds.landscape.spec.groups import Groups
from tracker.specs.planning import Planning
from tracker.specs.validation import Strict

if TYPE_CHECKING:
    from tracker.engine.retraining.learner import Learner

_HERE = "tracker.kinds.retraining.learners"
LEARNERS: Registry[type["LearnerType"]] = Registry(
    "model.type",
    "tracker.learners",
    f"{__name__}:LearnerType",
    {
        **dict.fromkeys(("table", "quadratic", "plateau"), f"{_HERE}.table:OnALandscape"),
        "gaussian_mixture": f"{_HERE}.mixture:Mixture",
        "transformers": f"{_HERE}.text:LanguageModel",
        "recorded": f"{_HERE}.recorded:Recorded",
    },
)


class ModelRequest(NamedTuple):
    """What the rest of a spec asks of its model."""

    groups: Groups[Any]
    spec: Any  # the checked top-level keys


class ResolvedModel(NamedTuple):
    """A model's keys as they are hashed, and all else that planning needs to know of it."""

    keys: Row
    label: str
    hints: Mapping[str, Any] = {}  # they change no result
    group_keys: Sequence[Row] = ()  # what each group adds to the resolved spec
    top: Mapping[str, Any] = {}  # further keys of the resolved spec; None takes one out
    seconds_each_round: float = 0.01
    job: Mapping[str, Any] = {}  # further fields of the run's Job


class Setting(NamedTuple):
    """What a learner is made from. `saved` is a folder that its `save` wrote, to go on from."""

    spec: Row
    hints: Mapping[str, Any]
    inputs: Mapping[str, Any]
    seed: int
    saved: Path | None = None

    @property
    def keys(self) -> Row:
        return self.spec["model"]


class LearnerType(Strict):
    """One value of `model.type`: its keys, and how to make the learner that they describe."""

    type: str

    result_version: ClassVar[int] = 1  # a plug-in raises it when a correction changes results
    # The key of a group that gives its reward. With "reward", the learner draws texts, which the
    # tracker scores and stores. With "", each batch that it draws has its own rewards.
    group_key: ClassVar[str] = "reward"
    repeats: ClassVar[bool] = False  # whether any machine gives the same samples for one seed
    saves: ClassVar[bool] = False  # whether its learner has `save(folder)`, so that it can resume

    def reward_key(self) -> str:
        """`group_key`, for a type in which that depends on its keys."""
        return self.group_key

    def resolve(self, planning: Planning, request: ModelRequest) -> ResolvedModel:
        return ResolvedModel(self.model_dump(mode="json"), self.type)

    @classmethod
    def make(cls, setting: Setting) -> "Learner":
        """The learner at its start, or as it was `saved`."""
        raise NotImplementedError

    @classmethod
    def prompts_of(cls, keys: Row, inputs: Mapping[str, Any]) -> Sequence[str]:
        """The prompts that its batches number, if it has any."""
        return ()

    @classmethod
    def columns_of(cls, keys: Row, inputs: Mapping[str, Any]) -> Mapping[str, Sequence[Any]]:
        """Further values of each prompt, which a reward function may ask for."""
        return {}


def tables_in(spec: Row) -> list[str]:
    """The ids of the stored tables that a resolved spec's model needs."""
    keys = spec["model"]
    if keys["type"] == "transformers":
        return [keys[key]["data"] for key in ("prompts", "real") if key in keys]
    return [keys["data"]] if keys["type"] in ("table", "recorded") else []
