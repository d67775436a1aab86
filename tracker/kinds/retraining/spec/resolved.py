"""The resolved spec of a retraining run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from pydantic import Field

from tracker.core.jobs import Inputs, Job, Record
from tracker.core.resolved import flat_params
from tracker.core.rows import Row
from tracker.core.text import digest, stored_json
from tracker.engine.groups.params import TOP, Curation
from tracker.engine.retraining.params import MOST_STEPS, PILOT, STEPS, Loop
from tracker.kinds import RETRAINING
from tracker.kinds.landscape.spec.groups import role
from tracker.kinds.landscape.spec.resolved import ResolvedCuration, ResolvedGroup, ResolvedInit
from tracker.kinds.landscape.spec.rules import unavailable_rule
from tracker.kinds.retraining.learners.base import LEARNERS, LearnerType, Setting, learner_type
from tracker.kinds.retraining.rewards.base import REWARDS, Scoring
from tracker.kinds.retraining.rewards.functions import with_sources
from tracker.kinds.retraining.rewards.scoring import Prompts, Scorer

QUESTIONNAIRE_KEYS = (
    "instrument",
    "frames",
    "dimensions",
    "items",
    "max_options",
    "sample_questions",
    "sample_seed",
    "audit",
)
_NOT_IN_A_LINEAGE = (
    "names",
    "rounds",
    "steps",
    "pilot",
    "draws",
    "read_every",
    "reader",
    *QUESTIONNAIRE_KEYS,
)


class ResolvedRetrainedGroup(ResolvedGroup):
    """A group of a retraining run. If it scores texts, `reward` has the keys of a `RewardType`."""

    reward: Row | None = None


class ResolvedRetraining(ResolvedCuration):
    """The resolved spec of a retraining run. `model` has the keys of a `LearnerType`.

    With a questionnaire it also has the `QUESTIONNAIRE_KEYS` and `reader` of an instrument run.
    """

    model: Row
    groups: Mapping[str, ResolvedRetrainedGroup] = Field(default_factory=dict)
    init: ResolvedInit | None = None  # only a table has a start to choose
    rounds: int | None = None  # a recorded run's table gives these three
    samples: int | None = None
    picks: int | None = None
    data: str
    seed: int
    draws: str | None = None  # a hash of the samples and picks, where training does not repeat
    read_every: int | None = None
    steps: int | None = None
    pilot: int = PILOT

    dependent_keys: ClassVar = {
        "model.path": ["model.data"],
        "model.model": ["model.revision", "model.chat"],
        "model.prompt": ["model.prompts"],
        "model.prompts": ["model.prompt"],
        "groups.*.reward.function": ["groups.*.reward.source"],
        "groups.*.reward.model": [
            f"groups.*.reward.{key}"
            for key in ("revision", "with_prompt", "base_model", "base_revision")
        ],
        "groups.*.reward.base_model": ["groups.*.reward.base_revision"],
        "groups.*.good": ["groups.*.top"],
        "groups.*.top": ["groups.*.good"],
        "instrument": ["frames", "items"],
        "dimensions": ["items"],
        "max_options": ["items"],
        "sample_questions": ["items"],
    }

    @classmethod
    def requested(cls, job: Job) -> "ResolvedRetraining":
        """A job's spec as a launch asks for it, before its `draws` are known."""
        keys = stored_json(job.spec)
        return cls.model_validate({key: x for key, x in keys.items() if key != "draws"})

    @property
    def learner(self) -> type[LearnerType]:
        """The type of its model, which declares what that can do."""
        return learner_type(self.model["type"])

    @property
    def rewards(self) -> list[Row]:
        """The keys of each group's reward, in the groups' order, if they score texts."""
        return [own for n in range(len(self.groups)) if (own := self.groups[role(n)].reward)]

    @property
    def table_ids(self) -> list[str]:
        """The ids of the stored tables that its model needs."""
        return self.learner.table_ids(self.model)

    @property
    def questionnaire_rounds(self) -> list[int]:
        """The rounds after which the model takes the questionnaire."""
        last = self.rounds or 0
        return [*range(0, last, self.read_every), last] if self.read_every else []

    def lineage_id(self) -> str:
        """The hash of all that decides its weights after any one round."""
        keys = {key: x for key, x in self.to_json().items() if key not in _NOT_IN_A_LINEAGE}
        return digest([RETRAINING.result_version, keys])

    def unavailable_reason(self) -> str | None:
        """Why it cannot be computed here, as when its model or a reward needs a missing plug-in."""
        reasons = (
            LEARNERS.unavailable_reason(self.model),
            *map(REWARDS.unavailable_reason, self.rewards),
            unavailable_rule(self.to_json()),
        )
        return next(filter(None, reasons), None)

    def curation(self) -> Curation:
        return replace(super().curation(), beta=self.learner.dpo_beta(self.model))

    def loop(self, recorded_rounds: int = 0) -> Loop:
        """The spec as the engine takes it. A recorded run has no `rounds` of its own."""
        groups = tuple(
            group if group.good is not None or group.top else group._replace(top=TOP)
            for group in self.measured_groups(0.0)
        )
        rounds = recorded_rounds if self.rounds is None else self.rounds
        # Bands would cost more than the rounds of a cheap learner, so those get them on request.
        has_bands = self.rounds == 0 or self.learner.saves or not self.learner.repeats
        return Loop(
            self.curation(),
            groups,
            rounds,
            self.samples or 0,
            self.picks or 0,
            self.temperature,
            self.data == "accumulate",
            self.seed,
            self.steps or (min(max(STEPS, rounds), MOST_STEPS) if has_bands else 0),
            self.pilot,
            self.learner.effort(self.model, self.picks or 0),
        )

    def make_setting(self, hints: Mapping[str, Any], inputs: Inputs, seed: int = 0) -> Setting:
        """Gather what its learner is made from."""
        return Setting(self.model | hints.get("secrets", {}), self, self.init, hints, inputs, seed)

    def prompts(self, inputs: Inputs) -> Prompts:
        learner = self.learner
        return Prompts(
            learner.prompts_of(self.model, inputs), learner.columns_of(self.model, inputs)
        )

    def scorer(
        self,
        hints: Mapping[str, Any],
        inputs: Inputs,
        names: Sequence[str],
        cache: dict[str, Scoring],
    ) -> Scorer:
        """Make the scorer of its texts. `names` are the groups' names, for messages."""
        given = hints.get("rewards") or [{}] * len(self.rewards)
        own = [{"device": hints.get("device", "auto")} | each for each in given]
        return Scorer(self.rewards, own, names, self.prompts(inputs), self.rounds or 0, cache)

    def written(self, record: Record) -> Row:
        has_columns = self.learner.group_key_for(self.model["type"]) == "column"
        spec = self.with_written_groups(record, has_columns and bool(self.table_ids))
        # Without `picks`, they follow `samples` when the run is launched with another number.
        implied = {"draws", "picks"} if self.picks == self.samples else {"draws"}
        return with_sources({key: value for key, value in spec.items() if key not in implied})

    def params(self) -> Row:
        flat = flat_params(self.to_json())
        return {key: value for key, value in flat.items() if not key.endswith("_source")}

    def n_rows(self) -> int:
        texts = (self.samples or 1000) if self.draws or self.learner.is_recorded else 1
        return (20 if self.rounds is None else self.rounds) * (len(self.groups) + 1) * texts


def stored_tables(record: Record) -> list[str]:
    """The ids of the tables that must be stored with a run. A failed run needs none."""
    if "retraining_run" not in record.rows:
        return []
    return ResolvedRetraining.model_validate(record.spec).table_ids
