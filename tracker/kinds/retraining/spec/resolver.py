"""Checking each point of a retraining spec, and resolving it to what decides its result."""

import json
import math
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from tracker import settings
from tracker.core.address import Address
from tracker.core.jobs import Job, make_job, with_keys
from tracker.core.resolver import Resolver
from tracker.core.rows import Row
from tracker.core.secrets import masked
from tracker.core.text import count, listing
from tracker.engine.groups.params import TOP
from tracker.engine.retraining.params import MOST_STEPS, PILOT, STEPS
from tracker.errors import InputError
from tracker.kinds import RETRAINING
from tracker.kinds.instrument.questionnaire import Questionnaire
from tracker.kinds.instrument.questionnaire import plan as plan_questionnaire
from tracker.kinds.landscape.spec.groups import (
    Groups,
    GroupSpec,
    point_keys,
    read_groups,
    role,
)
from tracker.kinds.landscape.spec.rules import step_seconds
from tracker.kinds.retraining.learners.base import (
    LEARNERS,
    LearnerType,
    LoopSpec,
    ModelRequest,
    ResolvedModel,
    learner_type,
)
from tracker.kinds.retraining.learners.dpo import refuse_guesses
from tracker.kinds.retraining.rewards.base import REWARDS
from tracker.kinds.retraining.spec.changed_inputs import pinned
from tracker.kinds.retraining.spec.fingerprints import equivalent_sources, with_fingerprints
from tracker.kinds.retraining.spec.lineage import find_lineage
from tracker.kinds.retraining.spec.resolved import QUESTIONNAIRE_KEYS, ResolvedRetraining
from tracker.kinds.retraining.store.checkpoints import Checkpoints
from tracker.specs.planning import Planning
from tracker.specs.validation import AnyCase, Whole, refuse_misplaced, validate, validate_by_type

_MODEL_KEYS = ("type", "model", "revision", "dtype", "device")
_REWARD_KEYS = {
    "column": "only a table has columns",
    "optimum": "only a quadratic landscape or a mixture has optima",
    "reward": "only a model that writes texts is scored by a reward",
}
_STORED_BYTES_OF_A_ROW, _STORED_BYTES_OF_A_TEXT = 100, 300


class RetrainedGroup(GroupSpec):
    """A group of a retraining run, which may score texts by a `reward`."""

    reward: Any = None

    def own_keys(self) -> Row:
        return {
            key: value for key, value in super().own_keys().items() if (key, value) != ("top", TOP)
        }


class RetrainingSpec(LoopSpec):
    """The top-level keys of one point of a retraining spec."""

    model: Any
    groups: Any
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0
    steps: Annotated[Whole, Field(ge=1, le=MOST_STEPS)] | None = None
    pilot: Annotated[Whole, Field(ge=0, lt=MOST_STEPS)] = PILOT
    keep: Annotated[Literal["last", "all", "none"], AnyCase] = "last"
    instrument: Any = None
    read_every: Annotated[Whole, Field(ge=1)] = 1
    reader: Any = None
    frames: Any = None
    dimensions: Any = None
    items: Any = None
    max_options: Any = None
    sample_questions: Any = None
    sample_seed: Any = None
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
        self._questionnaires: list[tuple[Row, Questionnaire]] = []
        self._lacking_weights: set[str] = set()  # the identities of stored runs

    def order(self, keys: Iterable[str]) -> list[str]:
        """The seed varies fastest, so that neighbours share their forecast."""
        return sorted(keys, key=lambda key: key == "seed")

    def whole_keys(self, grid: Row) -> Collection[str]:
        def has_points(model: Any) -> bool:
            if not isinstance(model, dict):
                return False
            return model.get("dim", learner_type(_type_name(model)).default_dim) not in (
                1,
                [1],
            )

        models = model if isinstance(model := grid.get("model"), list) else [model]
        types = (learner_type(_type_name(each)) for each in models if isinstance(each, dict))
        own = [key for each in types for key in each.whole_keys(grid)]
        return [*self.whole, *own, *(point_keys(grid) if all(map(has_points, models)) else ())]

    def warnings(self) -> Iterable[str]:
        yield from self._usage.warnings()
        if self._lacking_weights:
            yield (
                f"For {count(len(self._lacking_weights), 'stored run')} that this launch reuses, "
                "not every round's weights are on this machine. To keep them all, void those runs "
                "and launch again."
            )

    def resolve(self, point: Row) -> Job:
        self._planning.allow_code = self.allow_code
        if "q" in point:
            raise InputError("a retraining run has [groups] in place of q")
        refuse_guesses(point)
        model = point.get("model")
        if isinstance(model, dict) and (known := LEARNERS.get(_type_name(model))):
            point = known.completed(point, self._planning)
            model = point["model"]
            own = {key: value for key, value in point.items() if key != "model"}
            refuse_misplaced(
                own | {"model": {k: v for k, v in model.items() if k != "data"}},
                RetrainingSpec,
                {"model": [known]},
            )
        spec = validate(RetrainingSpec, point)
        settings.STEPS.check(spec.rounds, "rounds")
        groups, extensions = read_groups(spec.groups, RetrainedGroup), spec.extensions()
        learner = validate_by_type(LEARNERS, spec.model, "model", self._usage)
        if spec.kl and not learner.has_likelihoods:
            raise InputError(
                f"kl = {spec.kl:g} needs each sample's likelihood now and at the start, which "
                f'model.type = "{learner.type}" does not give. To hold this model near its start, '
                "use real_share"
            )
        found = learner.resolve(self._planning, ModelRequest(groups, spec))
        if not learner.is_table:  # a table counts its own rows
            sizes = partial(learner.prompt_sizes, found.keys, self.inputs, spec.samples)
            rule = found.top.get("rule", spec.rule)
            seconds = 2 * step_seconds(rule, sizes, len(groups.specs))  # with the forecast
            found = found._replace(seconds_each_round=found.seconds_each_round + seconds)
        if stamp := LEARNERS.stamp(learner.type):
            stored, secrets = _split_secrets(found.keys)
            found = found._replace(keys=stored | stamp, hints={**found.hints, **secrets})
        own_keys, rewards = self._group_keys(groups, learner, found)
        groups.note_usage(
            self._usage,
            {k: why for k, why in _REWARD_KEYS.items() if k != learner.group_key_for(learner.type)},
            math.inf
            if learner.is_recorded
            else max(spec.rounds, spec.steps or STEPS * (not spec.rounds)),
            "round",
        )
        keys: Row = {
            "kind": RETRAINING.name,
            "model": found.keys,
            "groups": groups.resolved(own_keys),
            **groups.names(),
            "temperature": spec.temperature,
            "k": spec.k,
            **extensions,
            "rounds": spec.rounds,
            "samples": spec.samples,
            "picks": spec.picks or spec.samples,
            "data": spec.data,
            **_forecast_keys(spec, learner),
            "seed": spec.seed,
        } | dict(found.top)
        keys = {key: value for key, value in keys.items() if value is not None}
        hints = {**found.hints, "groups": groups.labels(), "label": found.label, "keep": spec.keep}
        hints |= {"rewards": rewards} if rewards else {}
        given = [group.reward for group in groups.specs.values()] if rewards else []
        hints["pinned"] = pinned(spec.model, {role(n): own for n, own in enumerate(given)})
        if spec.instrument is not None:
            asked, hints["questionnaire"] = self._questionnaire(point, spec, learner)
            keys |= asked
        resolved = with_fingerprints(ResolvedRetraining.model_validate(keys), hints, self._planning)
        hints["equivalent"] = equivalent_sources(resolved, hints, self._planning)
        self._note_unused(spec, learner)
        self.takes_every_core |= learner.takes_every_core
        job = make_job(
            keys | resolved.to_json(),  # in the order in which users write them
            RETRAINING.result_version,
            _name(keys, found, groups, learner),
            hints=hints,
            **_cost(resolved, found, hints.get("questionnaire")),
        )
        return job if learner.repeats and not learner.saves else self._in_lineage(job, resolved)

    def _group_keys(
        self, groups: Groups[RetrainedGroup], learner: LearnerType, found: ResolvedModel
    ) -> tuple[list[Row], list[Row]]:
        """Give the keys that each group adds to the resolved spec, and its reward's hints."""
        own, hints = [dict(keys) for keys in found.group_keys or [{}] * len(groups.specs)], []
        for keys, (name, group) in zip(own, groups.specs.items(), strict=True):
            if group.eps is not None:
                raise InputError(
                    f"groups.{name}.eps: a retraining run fixes its basins at the start, by "
                    "`good` or `top`"
                )
            if learner.group_key_for(learner.type) != "reward":
                continue
            if group.reward is None:
                raise InputError(
                    f"the key 'groups.{name}.reward' is missing. An example: "
                    'reward = { type = "length", target = 4 }'
                )
            reward = validate_by_type(REWARDS, group.reward, f"groups.{name}.reward", self._usage)
            resolved, hint = reward.resolve(self._planning)
            if stamp := REWARDS.stamp(reward.type):
                stored, secrets = _split_secrets(resolved)
                resolved, hint = stored | stamp, hint | secrets
            keys["reward"] = resolved
            keys |= {} if reward.has_unit else group.default_scale()
            hints.append(hint)
        return own, hints

    def _questionnaire(
        self, point: Row, spec: RetrainingSpec, learner: LearnerType
    ) -> tuple[Row, Questionnaire]:
        """Give the questionnaire's resolved keys, and the object that reads and scores it."""
        if not learner.takes_questionnaire:
            raise InputError(
                "only a language model can take a questionnaire, so `instrument` needs "
                'model.type = "transformers"'
            )
        asking = spec.reader or {}
        if not isinstance(asking, dict) or asking.keys() & {*_MODEL_KEYS, "adapter", "base_model"}:
            raise InputError(
                "[reader] says how the questionnaire is asked, as in answer_style. The model is "
                "that of [model]"
            )
        model = {key: spec.model[key] for key in _MODEL_KEYS if key in spec.model}
        keys = {key: point[key] for key in QUESTIONNAIRE_KEYS if key in point} | {
            "reader": model | asking
        }
        if not (same := [each for given, each in self._questionnaires if given == keys]):
            self._questionnaires.append((keys, plan_questionnaire(keys, self)))
        planned = same[0] if same else self._questionnaires[-1][1]
        own = json.loads(planned.job.spec)
        asked = {key: own[key] for key in QUESTIONNAIRE_KEYS if key in own}
        how = {
            key: value
            for key, value in own["reader"].items()
            if key not in (*_MODEL_KEYS, "begun_reply", "quantization")
        }
        read_every = min(spec.read_every, max(spec.rounds, 1))
        return asked | {"reader": how, "read_every": read_every}, planned

    def _note_unused(self, spec: RetrainingSpec, learner: LearnerType) -> None:
        idle = (
            {}
            if learner.is_table
            else {"init": "only a table or a landscape has a start to choose"}
        )
        idle |= {} if learner.saves else {"keep": "this type of model has no weights to keep"}
        idle |= {"pilot": "a table's learner has nothing to estimate"} if learner.is_table else {}
        if spec.instrument is None:
            asking = "read_every", "reader", *QUESTIONNAIRE_KEYS
            idle |= dict.fromkeys(asking, "no instrument is named")
        self._usage.keys(spec.model_fields_set - {"rounds", "samples", "picks", "seed"}, idle)

    def _in_lineage(self, job: Job, resolved: ResolvedRetraining) -> Job:
        """Choose the checkpoint folder, and reuse a finished run of this spec."""
        found = find_lineage(self.address, job.identity, resolved.lineage_id())
        keeps_all = found.is_stored and resolved.learner.saves and job.hints["keep"] == "all"
        if keeps_all and not Checkpoints(found.weights_id).has_every_round(resolved.rounds or 0):
            self._lacking_weights.add(job.identity)
        job = job._replace(hints={**job.hints, "weights_id": found.weights_id})
        return with_keys(job, {"draws": found.draws}) if found.draws else job


def _forecast_keys(spec: RetrainingSpec, learner: LearnerType) -> Row:
    """The resolved `steps` and `pilot`. Either one asks a cheap learner for bands."""
    given, steps = spec.model_fields_set, spec.steps
    if steps and "rounds" not in given and not learner.is_recorded:
        raise InputError(
            "a retraining run has `rounds` in place of steps, which here says only how far to "
            "forecast. Give `rounds` too: 0 makes a forecast with no training"
        )
    if "pilot" not in given:
        return {"steps": steps}
    reach = steps or min(max(STEPS, spec.rounds), MOST_STEPS)
    if spec.pilot >= reach:
        raise InputError(
            f"pilot = {spec.pilot} leaves no round to forecast, since the forecast ends at round "
            f"{reach}. Raise `steps`"
        )
    is_cheap = learner.repeats and not learner.saves
    pilot = None if learner.is_table or spec.pilot == PILOT else spec.pilot
    return {"steps": reach if is_cheap else steps, "pilot": pilot}


def _type_name(model: Row) -> str:
    return str(model.get("type")).strip().lower()


def _split_secrets(keys: Row) -> tuple[Row, Row]:
    """Give a plug-in's keys with any secrets masked, and the hints that hold their real values."""
    stored = masked(keys)
    secrets = {key: value for key, value in keys.items() if stored.get(key) != value}
    return stored, {"secrets": secrets} if secrets else {}


def _cost(
    resolved: ResolvedRetraining, found: ResolvedModel, questionnaire: Questionnaire | None
) -> Row:
    """Estimate a run's seconds, disk and memory, as fields of its job."""
    rounds = (10 if resolved.rounds is None else resolved.rounds) + 1
    seconds = 1e-3 + found.seconds_each_round * rounds
    disk = 3000 + rounds * (len(resolved.groups) + 1) * _STORED_BYTES_OF_A_ROW
    if resolved.rewards:
        disk += rounds * (resolved.samples or 0) * _STORED_BYTES_OF_A_TEXT
    if questionnaire:
        readings = len(resolved.questionnaire_rounds)
        seconds += readings * questionnaire.job.seconds
        disk += readings * questionnaire.job.disk
    return {"seconds": seconds, "disk": disk, **found.job}


def _name(resolved: Row, found: ResolvedModel, groups: Groups[Any], learner: LearnerType) -> str:
    """Name a run by its model, its shares, each key that is not at its default, and its seed."""
    if learner.is_recorded and found.keys.get("forecast") is False:  # it has no shares and no seed
        pooled = [f"pool_steps={n}" for n in [found.keys.get("pool_steps")] if n]
        return " ".join([found.label, f"({listing(list(groups.specs), 6)})", *pooled])
    usual = {key: field.default for key, field in RetrainingSpec.model_fields.items()}
    usual |= {"picks": resolved.get("samples"), "seed": None}
    chosen = [
        (key, value) for key, value in resolved.items() if key in usual and value != usual[key]
    ]
    fields = learner.key_class(learner.type).model_fields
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
