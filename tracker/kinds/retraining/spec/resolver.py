"""One point of a retraining spec, checked and resolved to what decides its result."""

import json
import math
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from tracker import settings
from tracker.core.address import Address
from tracker.core.jobs import Job, make_job, with_keys
from tracker.core.resolver import Resolver
from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.engine.groups.params import TOP as TOP
from tracker.errors import InputError
from tracker.kinds import RETRAINING
from tracker.kinds.instrument import questionnaire
from tracker.kinds.landscape.spec.groups import (
    CurationSpec,
    Groups,
    GroupSpec,
    point_keys,
    read_groups,
    role,
)
from tracker.kinds.landscape.spec.types import LANDSCAPE_TYPES
from tracker.kinds.retraining.learners.base import (
    LEARNERS,
    LearnerType,
    ModelRequest,
    ResolvedModel,
)
from tracker.kinds.retraining.rewards.base import REWARDS
from tracker.kinds.retraining.spec.changed_inputs import pinned
from tracker.kinds.retraining.spec.fingerprints import with_fingerprints
from tracker.kinds.retraining.spec.lineage import earlier_runs
from tracker.specs.planning import Planning
from tracker.specs.validation import AnyCase, Whole, refuse_misplaced, validate, validate_by_type

_OF_THE_QUESTIONNAIRE = ("instrument", "frames", "dimensions", "items", "audit")
_OF_THE_MODEL = ("type", "model", "revision", "dtype", "device")
_OF_ANY_SCALE = ("classifier", "function")  # rewards that have no unit
_REWARD_KEYS = {
    "column": "only a table has columns",
    "optimum": "only a quadratic landscape or a mixture has optima",
    "reward": "only a model that writes texts is scored by a reward",
}
_STORED_BYTES_OF_A_ROW, _STORED_BYTES_OF_A_TEXT = 100, 300
Count = Annotated[Whole, Field(ge=1, le=10**9)]


class RetrainedGroup(GroupSpec):
    """A group of a retraining run, which may score texts by a `reward`."""

    reward: Any = None

    def own_keys(self) -> Row:
        return {
            key: value for key, value in super().own_keys().items() if (key, value) != ("top", TOP)
        }


class RetrainingSpec(CurationSpec):
    """The top-level keys of one point of a retraining spec."""

    model: Any
    groups: Any
    init: Any = None
    rounds: Annotated[Whole, Field(ge=0)] = 10
    samples: Count = 256
    picks: Count | None = None
    data: Annotated[Literal["replace", "accumulate"], AnyCase] = "replace"
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0
    keep: Annotated[Literal["last", "all", "none"], AnyCase] = "last"
    instrument: Any = None
    read_every: Annotated[Whole, Field(ge=1)] = 1
    reader: Any = None
    frames: Any = None
    dimensions: Any = None
    items: Any = None
    audit: Any = None


class RetrainingResolver(Resolver):
    """Turns each point of a retraining spec into a job."""

    whole = (
        "model.stop",
        "frames",
        "dimensions",
        "items",
        "instrument.labels",
        "instrument.answers",
    )

    def __init__(self, folder: Path, address: Address) -> None:
        super().__init__(folder, address)
        self._planning = Planning(folder, address, self.inputs, "model")
        self._usage = self._planning.usage
        self._questionnaires: list[tuple[Row, Any]] = []

    def order(self, keys: Iterable[str]) -> list[str]:
        """The seed varies fastest, so that neighbours share their forecast."""
        return sorted(keys, key=lambda key: key == "seed")

    def whole_keys(self, grid: Row) -> Collection[str]:
        def has_points(model: Any) -> bool:
            usual = 2 if isinstance(model, dict) and model.get("type") == "gaussian_mixture" else 1
            return isinstance(model, dict) and model.get("dim", usual) not in (1, [1])

        models = model if isinstance(model := grid.get("model"), list) else [model]
        return [*self.whole, *(point_keys(grid) if all(map(has_points, models)) else ())]

    def warnings(self) -> Iterable[str]:
        return self._usage.warnings()

    def resolve(self, point: Row) -> Job:
        self._planning.allow_code = self.allow_code
        if "q" in point or "steps" in point:
            raise InputError(
                "a retraining run has [groups] in place of q, and `rounds` in place of steps"
            )
        keys = point.get("model")
        if isinstance(keys, dict) and (known := LEARNERS.get(str(keys.get("type")))):
            own = {key: value for key, value in point.items() if key != "model"}
            refuse_misplaced(
                own | {"model": {k: v for k, v in keys.items() if k != "data"}},
                RetrainingSpec,
                {"model": [known]},
            )
        spec = validate(RetrainingSpec, point)
        settings.STEPS.check(spec.rounds, "rounds")
        groups, extensions = read_groups(spec.groups, RetrainedGroup), spec.extensions()
        learner = validate_by_type(LEARNERS, spec.model, "model", self._usage)
        found = learner.resolve(self._planning, ModelRequest(groups, spec))
        own_keys, rewards = self._of_groups(groups, learner, found)
        groups.note_usage(
            self._usage,
            {k: why for k, why in _REWARD_KEYS.items() if k != learner.reward_key()},
            math.inf if "rounds" in found.top else spec.rounds,  # then the model decides how many
            "round",
        )
        resolved: Row = {
            "kind": RETRAINING.name,
            "model": found.keys | LEARNERS.stamp(learner.type),
            "groups": groups.resolved(own_keys),
            **groups.names(),
            "temperature": spec.temperature,
            "k": spec.k,
            **extensions,
            "rounds": spec.rounds,
            "samples": spec.samples,
            "picks": spec.picks or spec.samples,
            "data": spec.data,
            "seed": spec.seed,
        }
        resolved = {
            key: value for key, value in (resolved | dict(found.top)).items() if value is not None
        }
        hints = {**found.hints, "groups": groups.labels(), "label": found.label, "keep": spec.keep}
        hints |= {"rewards": rewards} if rewards else {}
        given = [group.reward for group in groups.specs.values()] if rewards else []
        hints["pinned"] = pinned(spec.model, {role(n): own for n, own in enumerate(given)})
        if spec.instrument is not None:
            asked, hints["questionnaire"] = self._questionnaire(point, spec, found)
            resolved |= asked
        if rewards:
            resolved = with_fingerprints(resolved, hints, self._planning)
        self._note_idle(spec, learner, resolved)
        cost = _cost(resolved, found, bool(rewards), hints.get("questionnaire"))
        job = make_job(
            resolved,
            RETRAINING.result_version,
            _name(resolved, found, groups, type(learner)),
            hints=hints,
            **cost,
        )
        self.takes_every_core |= learner.type == "transformers"
        return job if learner.repeats and not learner.saves else self._in_its_lineage(job, resolved)

    def _of_groups(
        self, groups: Groups[RetrainedGroup], learner: LearnerType, found: ResolvedModel
    ) -> tuple[list[Row], list[Row]]:
        """What each group adds to the resolved spec, and the hints of its reward."""
        own, hints = [dict(keys) for keys in found.group_keys or [{}] * len(groups.specs)], []
        for keys, (name, group) in zip(own, groups.specs.items(), strict=True):
            if group.eps is not None:
                raise InputError(
                    f"groups.{name}.eps: a retraining run fixes its basins at the start, by "
                    "`good` or `top`"
                )
            if learner.reward_key() != "reward":
                continue
            if group.reward is None:
                raise InputError(
                    f"the key 'groups.{name}.reward' is missing. An example: "
                    'reward = { type = "length", target = 4 }'
                )
            reward = validate_by_type(REWARDS, group.reward, f"groups.{name}.reward", self._usage)
            resolved, hint = reward.resolve(self._planning)
            keys["reward"] = resolved | REWARDS.stamp(reward.type)
            keys |= group.default_scale() if reward.type in _OF_ANY_SCALE else {}
            hints.append(hint)
        return own, hints

    def _questionnaire(
        self, point: Row, spec: RetrainingSpec, found: ResolvedModel
    ) -> tuple[Row, Any]:
        """The resolved keys of the questionnaire, and the object that reads and scores it."""
        if found.keys["type"] != "transformers":
            raise InputError(
                "only a language model can take a questionnaire, so `instrument` needs "
                'model.type = "transformers"'
            )
        asking = spec.reader or {}
        if not isinstance(asking, dict) or asking.keys() & {
            *_OF_THE_MODEL,
            "adapter",
            "base_model",
        }:
            raise InputError(
                "[reader] says how the questionnaire is asked, as in answer_style. The model is "
                "that of [model]"
            )
        model = {key: spec.model[key] for key in _OF_THE_MODEL if key in spec.model}
        keys = {key: point[key] for key in _OF_THE_QUESTIONNAIRE if key in point} | {
            "reader": model | asking
        }
        if not (same := [each for given, each in self._questionnaires if given == keys]):
            self._questionnaires.append((keys, questionnaire.plan(keys, self)))
        planned = same[0] if same else self._questionnaires[-1][1]
        own = json.loads(planned.job.spec)
        asked = {key: own[key] for key in _OF_THE_QUESTIONNAIRE if key in own}
        how = {
            key: value
            for key, value in own["reader"].items()
            if key not in (*_OF_THE_MODEL, "begun_reply", "quantization")
        }
        return asked | {
            "reader": how,
            "read_every": min(spec.read_every, max(spec.rounds, 1)),
        }, planned

    def _note_idle(self, spec: RetrainingSpec, learner: LearnerType, resolved: Row) -> None:
        idle = (
            {}
            if "init" in resolved
            else {"init": "only a table or a landscape has a start to choose"}
        )
        idle |= {} if learner.saves else {"keep": "this type of model has no weights to keep"}
        if "instrument" not in resolved:
            idle |= dict.fromkeys(
                ("read_every", "reader", *_OF_THE_QUESTIONNAIRE), "no instrument is named"
            )
        self._usage.keys(spec.model_fields_set - {"rounds", "samples", "picks", "seed"}, idle)

    def _in_its_lineage(self, job: Job, resolved: Row) -> Job:
        """Give a job the folder of its weights, and the identity of any stored run that
        answers it.
        """
        draws, weights_id = earlier_runs(self.address, job.identity, lineage_of(resolved))
        job = job._replace(hints={**job.hints, "weights_id": weights_id})
        return with_keys(job, {"draws": draws}) if draws else job


def lineage_of(spec: Row) -> str:
    """The hash of all that decides a run's weights after any one round."""
    others = ("names", "rounds", "draws", "read_every", "reader", *_OF_THE_QUESTIONNAIRE)
    return digest(
        [
            RETRAINING.result_version,
            {key: value for key, value in spec.items() if key not in others},
        ]
    )


def _cost(resolved: Row, found: ResolvedModel, has_texts: bool, questionnaire: Any) -> Row:
    rounds, groups = resolved.get("rounds", 10) + 1, len(resolved["groups"])
    seconds = 1e-3 + found.seconds_each_round * rounds
    disk = 3000 + rounds * (groups + 1) * _STORED_BYTES_OF_A_ROW
    disk += has_texts * rounds * resolved.get("samples", 0) * _STORED_BYTES_OF_A_TEXT
    if questionnaire:
        readings = rounds // resolved["read_every"] + 1
        seconds, disk = (
            seconds + readings * questionnaire.job.seconds,
            disk + readings * questionnaire.job.disk,
        )
    return {"seconds": seconds, "disk": disk, **found.job}


def _name(
    resolved: Row, found: ResolvedModel, groups: Groups[Any], learner: type[LearnerType]
) -> str:
    """Name a run by its model and shares, each number or choice that is not at its
    default, and its seed.
    """
    usual = {key: field.default for key, field in RetrainingSpec.model_fields.items()}
    usual |= {"picks": resolved.get("samples"), "seed": None}
    chosen = [
        (key, value) for key, value in resolved.items() if key in usual and value != usual[key]
    ]
    fields = (LANDSCAPE_TYPES[found.keys["type"]] if "init" in resolved else learner).model_fields
    unnamed = ("type", "model", "revision", "data", "chat", "prompt", "system", "dim")
    own = [
        (key, value)
        for key, value in found.keys.items()
        if key in fields and key not in unnamed and value != fields[key].default
    ]
    words = (
        f"{key}={value:.12g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in [*own, *chosen]
        if isinstance(value, str | int | float)
    )
    return " ".join([found.label, *groups.words(), *words])
