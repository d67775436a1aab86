"""Finding the retraining runs of an experiment that a launch replaces, since an input changed."""

from collections.abc import Iterator, Mapping

import sqlalchemy as sa

from tracker.core.plan import Plan
from tracker.core.rows import Row
from tracker.core.text import digest, stored_json
from tracker.engine.groups.params import ScoredTable
from tracker.kinds.landscape import outdated as of_tables
from tracker.kinds.landscape.spec.groups import role
from tracker.kinds.landscape.store.group_schema import dataset
from tracker.kinds.retraining.learners.base import NamedInput
from tracker.kinds.retraining.spec.resolved import ResolvedRetraining
from tracker.kinds.retraining.store.schema import retraining_run
from tracker.store import experiments
from tracker.store.schema import run

_CONTENT_KEYS = ("source", "revision", "base_revision", "fingerprint", "result_version")


def outdated_runs(connection: sa.Connection, plan: Plan) -> Iterator[int]:
    """Yield the runs whose table, prompts, real examples, model or reward has since changed.

    It also yields those that differ from the plan's in their groups' names, whatever their seed.
    If a reward's source has changed and its scores have not, a run stays until it is repeated.
    """
    yield from of_tables.outdated_runs(connection, plan, retraining_run.c.model, "model")
    query = experiments.members(plan.experiment, retraining_run)
    query = query.add_columns(retraining_run.c.model, sa.cast(run.c.spec, sa.Text))
    own = set(plan.jobs.keys)
    if not (others := [row for row in connection.execute(query) if row[0] not in own]):
        return
    files = _paths_of_tables(connection, plan)
    contents: dict[tuple[str | None, ...], set[str]] = {}
    names: dict[str, list[Mapping[str, str]]] = {}
    successors: set[str] = set()
    for job in (job for job in plan.jobs if plan.jobs.keys[job.place]):
        spec = ResolvedRetraining.requested(job)
        if spec.names not in (known := names.setdefault(_setting(spec), [])):
            known.append(spec.names)
        for each in _inputs(spec, job.hints["label"], files):
            if each.key not in job.hints["pinned"]:
                equivalent = job.hints["equivalent"].get(each.key, ())
                contents.setdefault(each.name, set()).update([each.content, *equivalent])
        if any(job.hints["equivalent"].values()):
            successors.add(_without_sources(spec))
    for run_key, label, text in others:
        spec = ResolvedRetraining.model_validate(stored_json(text))
        renamed = spec.names and spec.names not in names.get(_setting(spec), [spec.names])
        inputs = _inputs(spec, label, files)
        changed = any(own not in contents.get(name, [own]) for _, name, own in inputs)
        if renamed or changed or (successors and _without_sources(spec) in successors):
            yield run_key


def pinned(model: Row, rewards: Mapping[str, Row]) -> list[str]:
    """The inputs whose content the spec itself gives. Choosing one is no correction of another."""
    tables = [key for key in ("prompts", "real") if not isinstance(model.get(key), str)]
    given = [own for own, keys in rewards.items() if keys.keys() & {"source", "revision"}]
    return [*tables, *given, *["model"] * ("revision" in model)]


def _paths_of_tables(connection: sa.Connection, plan: Plan) -> dict[str, str]:
    """The path of each table's file, by the table's id. Earlier releases stored only its name."""
    stored = connection.execute(sa.select(*dataset.c["dataset_id", "file_name", "origin"]))
    paths = {own: stored_json(origin or "{}").get("path", name) for own, name, origin in stored}
    tables = (each for each in plan.inputs.values() if isinstance(each, ScoredTable))
    return paths | {t.digest: t.origin.get("path", t.origin["file_name"]) for t in tables}


def _setting(spec: ResolvedRetraining) -> str:
    keys = spec.to_json()
    return digest({key: v for key, v in keys.items() if key not in ("names", "seed", "draws")})


def _inputs(spec: ResolvedRetraining, label: str, files: Mapping[str, str]) -> Iterator[NamedInput]:
    """Each input that a run read by name."""
    yield from spec.learner.named_inputs(spec.model, label, files)
    for n, keys in enumerate(spec.rewards):
        yield NamedInput(role(n), ("reward", reward_name(keys)), reward_content(keys))


def reward_name(keys: Row) -> str:
    """A hash of the keys by which a user names a reward, whatever its files hold."""
    return digest({key: v for key, v in keys.items() if key not in (*_CONTENT_KEYS, "dtype")})


def reward_content(keys: Row) -> str:
    """A hash of the keys that tell apart the versions of a reward with one name."""
    return digest([keys.get(key) for key in _CONTENT_KEYS])


def _without_sources(spec: ResolvedRetraining) -> str:
    """A hash that runs share if they differ only in the versions of their rewards."""
    keys: Row = spec.to_json() | {"draws": None}
    for n, reward in enumerate(spec.rewards):
        keys["groups"][role(n)]["reward"] = reward_name(reward), reward.get("dtype")
    return digest(keys)
