"""One point of a spec with votes, checked and resolved to what decides its result."""

from typing import Annotated, Any

from pydantic import Field

from tracker.core.jobs import Job, make_job
from tracker.core.rows import Row
from tracker.engine.votes.params import FOLDS, Method
from tracker.errors import InputError
from tracker.kinds import LANDSCAPE
from tracker.kinds.landscape.spec.groups import LARGEST_REWARD, CurationSpec, resolved_names, role
from tracker.kinds.landscape.spec.rules import step_seconds
from tracker.kinds.landscape.store.vote_table import VoteTable
from tracker.kinds.landscape.votes.grouping import shares_of
from tracker.kinds.landscape.votes.keys import read_vote_groups
from tracker.kinds.landscape.votes.source import label_of, resolved_keys, votes_for
from tracker.kinds.landscape.votes.type import VotesType
from tracker.specs.planning import Planning
from tracker.specs.validation import Whole, validate

_MOST_STEPS = 1000  # each is repeated for every fold, replicate and shuffle
_REFUSED = {
    "q": "give a group of raters its share in a table, such as [groups.young] with share = 0.3",
    "group_names": "name a group in a table, such as [groups.young] with values = [...]",
    "init": "the model starts with equal mass on all items",
    "samples": "to study finite samples, retrain on them: put the votes' keys under [model]",
}
_IDLE = dict.fromkeys(("audit_form", "refine", "k_method", "n_mc"), "votes have their own method")
_FINITE_K = (
    "a finite k has no held-out gains. To study finite samples on votes, retrain on them: put the "
    "votes' keys under [model]"
)

# Rough costs, for a launch's estimate. Seconds are for one fit and its steps.
_SECONDS_FOR_A_VOTE = {"ratings": 1.5e-7, "pairs": 5e-7}
_BYTES_FOR_A_VOTE = {"ratings": 250, "pairs": 500}
_SECONDS_FOR_A_REWARD, _BYTES_FOR_A_REWARD = 1e-8, 200
_STORED_BYTES_OF_A_VOTE, _STORED_BYTES_OF_A_GAIN = 30, 1200


class VotesSpec(CurationSpec):
    """The top-level keys of one point of a spec with votes."""

    landscape: Any
    steps: Annotated[Whole, Field(ge=1, le=_MOST_STEPS)] = 3
    record_every: Annotated[Whole, Field(ge=1)] = 1
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = Method.seed


def resolve(point: Row, planning: Planning) -> Job:
    """Check a point whose landscape is votes, and make its job."""
    for key in (key for key in _REFUSED if key in point):
        raise InputError(f"the key {key!r} has no meaning with votes: {_REFUSED[key]}")
    planning.usage.keys(point, _IDLE)
    spec = validate(VotesSpec, {key: x for key, x in point.items() if key not in _IDLE})
    if spec.k or spec.choice == "best":
        raise InputError(f"the key {'k' if spec.k else 'choice'!r} cannot be used: {_FINITE_K}")
    extensions = spec.extensions()
    keys = VotesType.read(spec.landscape, planning.table)
    groups = read_vote_groups(spec.groups)
    table = votes_for(keys, groups, planning)

    chosen = {"temperature": spec.temperature} if "temperature" in point else {}
    if chosen and abs(table.recorded.value).max() / spec.temperature > LARGEST_REWARD:
        raise InputError(f"a vote over the temperature exceeds {LARGEST_REWARD:g}")
    chosen |= extensions | {"steps": spec.steps, "record_every": min(spec.record_every, spec.steps)}
    chosen["seed"] = spec.seed
    resolved = {
        "kind": LANDSCAPE.name,
        "landscape": resolved_keys(keys, table),
        "init": {"type": "uniform"},
        "groups": {role(n): {"share": x} for n, x in enumerate(shares_of(table, groups))},
        **resolved_names(table.group_names),
        **chosen,
    }
    given = {name: own.share for name, own in groups.items() if own.share is not None}
    labels = [
        {"group_name": name, "written": {"share": given[name]} if name in given else {}}
        for name in table.group_names
    ]
    name = " ".join([label_of(table), *_words(given, chosen)])
    cost = _cost(table, spec, is_new=planning.cache.setdefault(table.digest, point) is point)
    return make_job(resolved, LANDSCAPE.result_version, name, hints={"groups": labels}, **cost)


def _words(shares: Row, chosen: Row) -> list[str]:
    """The shares that were given, and each key that is not at its default."""
    usual = {key: field.default for key, field in VotesSpec.model_fields.items()}
    usual["temperature"] = None
    unusual = [(key, x) for key, x in chosen.items() if x != usual.get(key, x)]
    pairs = *shares.items(), *unusual
    return [f"{key}={x:.12g}" if isinstance(x, float) else f"{key}={x}" for key, x in pairs]


def _cost(table: VoteTable, spec: VotesSpec, is_new: bool) -> Row:
    """A job's rough seconds, memory and disk. The first job on some votes stores them."""
    votes, n_groups = table.recorded, len(table.group_names)
    shape, rewards = "ratings" if votes.other is None else "pairs", n_groups * votes.prompt.size
    fits = 2 + Method.blocks + Method.shuffles * (n_groups > 1)
    is_plain = spec.rule == "own" and not spec.kl  # that has a compiled loop of its own
    step = rewards * _SECONDS_FOR_A_REWARD * (1 if is_plain else 4)
    step = FOLDS * (step + step_seconds(spec.rule, table.prompt_sizes, n_groups))
    fit = 1e-3 + votes.value.size * _SECONDS_FOR_A_VOTE[shape] + spec.steps * step
    gains = n_groups * (spec.steps // spec.record_every + 2)
    return {
        "seconds": fits * fit,
        "memory": votes.value.size * _BYTES_FOR_A_VOTE[shape] + rewards * _BYTES_FOR_A_REWARD,
        "disk": gains * _STORED_BYTES_OF_A_GAIN
        + is_new * votes.value.size * _STORED_BYTES_OF_A_VOTE,
    }
