"""The interface of a type of model that can be retrained.

A type is a pydantic model of the `[model]` table's keys. The least that a new one needs is `make`.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, Field

from tracker.core.jobs import Inputs
from tracker.core.registry import Registry
from tracker.core.rows import Row
from tracker.engine.retraining.learner import Batch, Learner
from tracker.kinds.landscape.spec.groups import CurationSpec, Groups
from tracker.kinds.landscape.spec.resolved import ResolvedCuration, ResolvedInit
from tracker.specs.planning import Planning
from tracker.specs.validation import AnyCase, Strict, Whole

Count = Annotated[Whole, Field(ge=1, le=10**9)]

_HERE = "tracker.kinds.retraining.learners"
LEARNERS: Registry[type["LearnerType"]] = Registry(
    "model.type",
    "tracker.learners",
    f"{__name__}:LearnerType",
    {
        **dict.fromkeys(("table", "quadratic", "plateau"), f"{_HERE}.table:Table"),
        "votes": f"{_HERE}.votes:Votes",
        "gaussian_mixture": f"{_HERE}.mixture:Mixture",
        "transformers": f"{_HERE}.text:LanguageModel",
        "recorded": f"{_HERE}.recorded:Recorded",
    },
)


class LoopSpec(CurationSpec):
    """The top-level keys of a retraining spec that a type of model may need."""

    init: Any = None
    rounds: Annotated[Whole, Field(ge=0)] = 10
    samples: Count = 256
    picks: Count | None = None
    data: Annotated[Literal["replace", "accumulate"], AnyCase] = "replace"


class ModelRequest(NamedTuple):
    """What the rest of a spec asks of its model."""

    groups: Groups[Any]
    spec: LoopSpec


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
    """What a learner is made from.

    `keys` are the model's resolved keys. `saved` is a folder that its `save` wrote, to resume from.
    """

    keys: Row
    spec: ResolvedCuration
    init: ResolvedInit | None
    hints: Mapping[str, Any]
    inputs: Inputs
    seed: int
    saved: Path | None = None


class NamedInput(NamedTuple):
    """An input that a run read by name, so that a later launch may correct its content."""

    key: str  # the key of `[model]`, or the group's role, that gave it
    name: tuple[str | None, ...]  # what it is for, and what the user calls it
    content: str  # a hash


class LearnerType(Strict):
    """One value of `model.type`: its keys, what it can do, and how to make its learner."""

    type: str

    result_version: ClassVar[int] = 1  # a plug-in raises it when a correction changes results
    # The key of a group that gives its reward. With "reward", the learner draws texts, which the
    # tracker scores and stores. With "", each batch that it draws has its own rewards.
    group_key: ClassVar[str] = "reward"
    default_dim: ClassVar[int] = 1  # the coordinates of an optimum, unless `model.dim` is given
    repeats: ClassVar[bool] = False  # whether any machine gives the same samples for one seed
    saves: ClassVar[bool] = False  # whether its learner has `save(folder)`, so that it can resume
    is_table: ClassVar[bool] = False  # whether it is a mass on each atom of a known landscape
    is_recorded: ClassVar[bool] = False  # whether someone else drew its rounds, so it has no seeds
    # Whether its learner has the `model` and `tokenizer` to which a questionnaire is put.
    takes_questionnaire: ClassVar[bool] = False
    has_likelihoods: ClassVar[bool] = False  # whether its learner has `log_ratios`, as `kl` needs
    takes_every_core: ClassVar[bool] = False
    caveat: ClassVar[str] = ""  # a sentence that every finding on this type of model must end with

    @classmethod
    def whole_keys(cls, grid: Row) -> Iterable[str]:
        """The dotted keys of a spec whose one value is a list or a table, and so is not swept."""
        return ()

    @classmethod
    def completed(cls, point: Row, planning: Planning) -> Row:
        """One point of a spec, with what its model's input supplies, such as the groups."""
        return point

    def resolve(self, planning: Planning, request: ModelRequest) -> ResolvedModel:
        """Check its keys against the rest of the spec, and read its inputs."""
        return ResolvedModel(self.model_dump(mode="json"), self.type)

    @classmethod
    def make(cls, setting: Setting) -> Learner:
        """Make the learner at its start, or as it was `saved`."""
        raise NotImplementedError

    @classmethod
    def group_key_for(cls, name: str) -> str:
        """`group_key`, for a class that serves several values of `model.type`."""
        return cls.group_key

    @classmethod
    def key_class(cls, name: str) -> "KeyClass":
        """The class that declares its keys. A run's name leaves out those at their defaults."""
        return cls

    @classmethod
    def table_ids(cls, keys: Row) -> list[str]:
        """The ids of the stored tables that it needs."""
        return []

    @classmethod
    def named_inputs(cls, keys: Row, label: str, files: Mapping[str, str]) -> Iterable[NamedInput]:
        """Its inputs, apart from a table of scores. `files` has the path of each stored table."""
        return ()

    @classmethod
    def run_columns(cls, keys: Row) -> Row:
        """Its own columns of `retraining_run`."""
        return {}

    @classmethod
    def dpo_beta(cls, keys: Row) -> float:
        """DPO's beta if its learner trains on pairs, and 0 if it is fitted to picks."""
        return 0.0

    @classmethod
    def effort(cls, keys: Row, picks: int) -> float | None:
        """How hard a round trains, as a multiple of the usual, for the prior of its bands."""
        return None

    @classmethod
    def prompts_of(cls, keys: Row, inputs: Inputs) -> Sequence[str]:
        """The prompts that its batches number, if it has any."""
        return ()

    @classmethod
    def prompt_sizes(cls, keys: Row, inputs: Inputs, samples: int) -> Sequence[float]:
        """About how many samples each prompt has in a round."""
        prompts = max(len(cls.prompts_of(keys, inputs)), 1)
        return [samples / prompts] * prompts

    @classmethod
    def columns_of(cls, keys: Row, inputs: Inputs) -> Mapping[str, Sequence[Any]]:
        """Further values of each prompt, which a reward function may ask for."""
        return {}

    @classmethod
    def spacing(cls, keys: Row, learner: Any, batch: Batch) -> list[str] | None:
        """If a batch's items are token ids: the white space between each prompt and its text."""
        return None


KeyClass = type[BaseModel]


def learner_type(name: str) -> type[LearnerType]:
    """The type of model of this name. If its plug-in is missing, the base class stands in."""
    return LEARNERS.get(name) or LearnerType
