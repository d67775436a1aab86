"""Telling apart, while a launch is planned, rewards that have the same keys and other scores.

The first reward with some keys has no fingerprint. If it stops giving the stored scores, as when a
file that it reads is edited, it gets one. That makes every run with it a new run, whatever its
seed, and keeps the two from being pooled. If the edit is undone, the old runs are reused.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker.core.address import resolve_address
from tracker.core.messages import say
from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.errors import InputError, TrackerError
from tracker.kinds.landscape.spec.groups import role
from tracker.kinds.landscape.store.datasets import load_samples
from tracker.kinds.retraining.rewards.base import FINGERPRINT, reward_type
from tracker.kinds.retraining.rewards.rescoring import Change, change_of
from tracker.kinds.retraining.rewards.samples import stored_rounds
from tracker.kinds.retraining.rewards.scoring import Scorer
from tracker.kinds.retraining.spec.changed_inputs import reward_content, reward_name
from tracker.kinds.retraining.spec.resolved import ResolvedRetraining
from tracker.kinds.retraining.store.schema import retraining_run
from tracker.specs.planning import Planning
from tracker.store import runs
from tracker.store.migrate import open_database
from tracker.store.schema import MEMBER, REUSABLE, membership, run

# Beside the runs that a launch may reuse, so many others are checked, and more while that is quick.
_FEWEST_OTHERS, _SECONDS_FOR_OTHERS = 2, 2.0


class _Stored(NamedTuple):
    key: int
    run_id: str
    spec: ResolvedRetraining
    in_an_experiment: bool


@dataclass
class _Reward:
    """The stored runs of one reward by fingerprint, the newest first, and what checks found."""

    runs: dict[str | None, list[_Stored]]
    checked: set[int] = field(default_factory=set)
    changes: dict[str | None, tuple[str, Change]] = field(default_factory=dict)
    new: str | None = None


def with_fingerprints(
    resolved: ResolvedRetraining, hints: Mapping[str, Any], planning: Planning
) -> ResolvedRetraining:
    """Add its fingerprint to each reward of a resolved spec that needs one.

    The code that runs is the spec's own, and never that of a stored run.
    """
    if all(reward_type(keys).is_fixed for keys in resolved.rewards):
        return resolved
    score = _scorer(resolved, hints, planning)
    spec = resolved.to_json()
    for n, keys in enumerate(score.rewards):
        if not reward_type(keys).is_fixed and (own := _fingerprint(resolved, score, n, planning)):
            spec["groups"][role(n)]["reward"][FINGERPRINT] = own
    return ResolvedRetraining.model_validate(spec)


def equivalent_sources(
    resolved: ResolvedRetraining, hints: Mapping[str, Any], planning: Planning
) -> dict[str, list[str]]:
    """By group, the earlier versions of its reward's source that gave the scores that it gives now.

    An edit elsewhere in a reward's file makes new runs, but does not make the old ones wrong. Each
    version that some experiment still holds is checked on its newest run.
    """
    found = {}
    for n, keys in enumerate(resolved.rewards):
        if "source" not in keys or role(n) in hints["pinned"]:
            continue
        if (key := (equivalent_sources, digest([keys, hints["rewards"][n]]))) not in planning.cache:
            score, same = _scorer(resolved, hints, planning), []
            for content, (stored, place) in _other_sources(resolved, keys, planning).items():
                with suppress(InputError):  # it cannot score those samples, so it has changed
                    same += [] if _change_since(stored, place, score, n, planning) else [content]
            planning.cache[key] = same
        found[role(n)] = planning.cache[key]
    return found


def _other_sources(
    resolved: ResolvedRetraining, keys: Row, planning: Planning
) -> dict[str, tuple[_Stored, int]]:
    """For each other version of a reward's source, its newest run and its group's place there."""
    found: dict[str, tuple[_Stored, int]] = {}
    for stored in _runs_of(resolved.model["type"], planning):
        for place, old in enumerate(stored.spec.rewards if stored.in_an_experiment else ()):
            if reward_name(old) == reward_name(keys) and old.get("source") != keys["source"]:
                found.setdefault(reward_content(old), (stored, place))
    return found


def _scorer(resolved: ResolvedRetraining, hints: Mapping[str, Any], planning: Planning) -> Scorer:
    names = [label["group_name"] for label in hints["groups"]]
    return resolved.scorer(hints, planning.inputs, names, planning.cache.setdefault(Scorer, {}))


def _fingerprint(
    resolved: ResolvedRetraining, score: Scorer, n: int, planning: Planning
) -> str | None:
    reward = _stored_with(resolved, score, n, planning)
    for fingerprint, stored in reward.runs.items():
        if fingerprint not in reward.changes:
            if not (found := _first_change(resolved, score, n, stored, reward.checked, planning)):
                return fingerprint
            reward.changes[fingerprint] = found
    if reward.changes and not reward.new:
        reward.new = digest([[old, own.scores] for old, (_, own) in reward.changes.items()])[:12]
        run_id, change = next(iter(reward.changes.values()))
        say(
            f"The reward of the group {score.names[n]!r} has changed since run {run_id[:8]}: "
            f"{change}. Runs with it are new runs."
        )
    return reward.new


def _first_change(
    resolved: ResolvedRetraining,
    score: Scorer,
    n: int,
    stored: list[_Stored],
    checked: set[int],
    planning: Planning,
) -> tuple[str, Change] | None:
    is_first = not any(each.key in checked for each in stored)
    deadline = time.perf_counter() + _SECONDS_FOR_OTHERS
    for place, each in enumerate(stored):
        may_be_reused = (each.spec.seed, each.spec.model) == (resolved.seed, resolved.model)
        in_time = is_first and (place < _FEWEST_OTHERS or time.perf_counter() < deadline)
        if each.key not in checked and (may_be_reused or in_time):
            checked.add(each.key)
            if change := _change_since(each, n, score, n, planning):
                return each.run_id, change
    return None


def _change_since(
    stored: _Stored, place: int, score: Scorer, n: int, planning: Planning
) -> Change | None:
    """Check the scorer's reward n against those that a stored run's group at `place` gave."""
    with open_database(planning.address) as db, db.reading() as connection:
        record = runs.read_runs(connection, [stored.key], ["detail"])[stored.key]
        if "retraining_sample" not in record.rows:
            return None
        tables = {own: load_samples(connection, own) for own in stored.spec.table_ids}
    score = score.for_run(stored.spec.prompts(tables), stored.spec.rounds or 0)
    rounds = [
        (score.samples(t, batch, tokens), batch.rewards[:, place])
        for t, batch, tokens in stored_rounds(record, score.prompts)
        if batch.rewards is not None
    ]
    try:
        return change_of(score, n, rounds)
    except TrackerError as error:
        raise InputError(
            f"the samples of run {stored.run_id[:8]} cannot be scored again, to check that its "
            f"reward is unchanged: {error}"
        ) from None


def _stored_with(
    resolved: ResolvedRetraining, score: Scorer, n: int, planning: Planning
) -> _Reward:
    """The stored runs whose group at place n had these keys, for replies to these prompts."""

    def what_is_scored(spec: ResolvedRetraining) -> Any:
        keys = [{k: v for k, v in own.items() if k != FINGERPRINT} for own in spec.rewards]
        return [n, keys[n : n + 1], *map(spec.model.get, ("type", "prompt", "prompts"))]

    wanted = what_is_scored(resolved)
    if (key := (_Reward, digest([wanted, score.hints[n]]))) not in planning.cache:
        found: dict[str | None, list[_Stored]] = {}
        for each in _runs_of(resolved.model["type"], planning):
            if what_is_scored(each.spec) == wanted:
                found.setdefault(each.spec.rewards[n].get(FINGERPRINT), []).append(each)
        planning.cache[key] = _Reward(found)
    return planning.cache[key]


def _runs_of(model_type: str, planning: Planning) -> list[_Stored]:
    if isinstance(file := resolve_address(planning.address), Path) and not file.exists():
        return []
    if (key := (_Stored, model_type)) not in planning.cache:
        is_member = run.c.run_key.in_(sa.select(membership.c.run_key).where(MEMBER))
        query = sa.select(run.c.run_key, run.c.run_id, run.c.spec, is_member).join(retraining_run)
        query = query.where(REUSABLE, retraining_run.c.model_type == model_type)
        query = query.order_by(run.c.created_at.desc(), run.c.run_id)
        with open_database(planning.address, may_be_absent=True) as db, db.reading() as connection:
            planning.cache[key] = [
                _Stored(own, run_id, ResolvedRetraining.model_validate(spec), member)
                for own, run_id, spec, member in connection.execute(query)
            ]
    return planning.cache[key]
