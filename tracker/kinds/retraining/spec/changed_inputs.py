"""Finding the retraining runs of an experiment that a launch takes the place of."""

from collections.abc import Iterator, Mapping

import sqlalchemy as sa

from tracker.core.plan import Plan
from tracker.core.rows import Row
from tracker.core.text import digest, stored_json
from tracker.engine.groups.params import ScoredTable
from tracker.kinds.landscape import outdated as of_tables
from tracker.kinds.landscape.spec.groups import role
from tracker.kinds.landscape.store.group_schema import dataset
from tracker.kinds.retraining.store.schema import retraining_run
from tracker.store import experiments
from tracker.store.schema import run

Name = tuple[str | None, ...]  # what an input is for, and what the user calls it

_OF_ITS_CONTENT = ("source", "revision", "base_revision", "fingerprint", "result_version")


def outdated_runs(connection: sa.Connection, plan: Plan) -> Iterator[int]:
    """Yield the runs whose table, prompts, real examples, model or reward has since changed.

    It also yields those that differ from the plan's in their groups' names, whatever their seed.
    """
    yield from of_tables.outdated_runs(connection, plan, retraining_run.c.model, "model")
    query = experiments.members(plan.experiment, retraining_run)
    query = query.add_columns(retraining_run.c.model, sa.cast(run.c.spec, sa.Text))
    own = set(plan.jobs.keys)
    if not (others := [row for row in connection.execute(query) if row[0] not in own]):
        return
    stored = connection.execute(sa.select(dataset.c.dataset_id, dataset.c.file_name))
    files: dict[str, str] = {row.dataset_id: row.file_name for row in stored}
    tables = [each for each in plan.inputs.values() if isinstance(each, ScoredTable)]
    files |= {table.digest: table.origin["file_name"] for table in tables}
    contents: dict[Name, set[str]] = {}
    names: dict[str, list[Row | None]] = {}
    for job in (job for job in plan.jobs if plan.jobs.keys[job.place]):
        spec = stored_json(job.spec)
        if (mine := spec.get("names")) not in (known := names.setdefault(_setting(spec), [])):
            known.append(mine)
        for key, name, content in _inputs(spec, job.hints["label"], files):
            if key not in job.hints["pinned"]:
                contents.setdefault(name, set()).add(content)
    for run_key, label, text in others:
        spec = stored_json(text)
        renamed = "names" in spec and spec["names"] not in names.get(
            _setting(spec), [spec["names"]]
        )
        inputs = _inputs(spec, label, files)
        if renamed or any(own not in contents.get(name, [own]) for _, name, own in inputs):
            yield run_key


def pinned(model: Row, rewards: Mapping[str, Row]) -> list[str]:
    """The inputs whose content a spec gives itself. A choice of content corrects nothing."""
    tables = [key for key in ("prompts", "real") if not isinstance(model.get(key), str)]
    given = [own for own, keys in rewards.items() if keys.keys() & {"source", "revision"}]
    return [*tables, *given, *["model"] * ("revision" in model)]


def _setting(spec: Row) -> str:
    return digest({key: v for key, v in spec.items() if key not in ("names", "seed", "draws")})


def _inputs(spec: Row, label: str, files: Mapping[str, str]) -> Iterator[tuple[str, Name, str]]:
    """Each input that a run read by name: its key in `pinned`, its name, and its content."""
    model = spec["model"]
    if model["type"] == "transformers":
        yield "model", ("model", label), model["revision"]
        for key in model.keys() & {"prompts", "real"}:
            yield key, (key, files.get(model[key]["data"])), model[key]["data"]
    for n in range(len(spec["groups"])):
        if keys := spec["groups"][role(n)].get("reward"):
            others = {key: v for key, v in keys.items() if key not in (*_OF_ITS_CONTENT, "dtype")}
            yield (
                role(n),
                ("reward", digest(others)),
                digest([keys.get(k) for k in _OF_ITS_CONTENT]),
            )
