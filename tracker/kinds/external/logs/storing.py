"""Storing a log once, in the place of any earlier state of the same log.

An imported run's spec has a table `log`, by which later imports know it. A log continues a stored
run if they begin alike, their settings agree, and the log has every point of that run. So neither
a path nor a first entry alone makes two trainings one.
"""

import hashlib
import uuid
from array import array
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from tracker.core import provenance
from tracker.core.jobs import Computed, Record, make_job
from tracker.core.rows import Row
from tracker.core.status import Status
from tracker.core.summary import stored_value, value_rows
from tracker.core.text import digest, scrub, stored_json, to_json
from tracker.history import replacing
from tracker.kinds import EXTERNAL
from tracker.kinds.external.logs.log import RESUMING, Log, conflicts, same
from tracker.store import annotations, bulk, experiments, runs
from tracker.store.schema import annotation, run, run_metric, run_result
from tracker.store.schema import provenance as provenance_table
from tracker.version import __version__

SOURCE, INCOMPLETE = "imported_from", "incomplete"  # tags
NEW, KNOWN, OLDER, GROWN = "imported", "already stored", "outdated", "updated"
RECORDED = "already recorded"


class Outcome(NamedTuple):
    """What became of a log. `key` and `run_id` are those of the run that now stands for it."""

    action: str
    key: int
    run_id: str
    name: str
    void: bool
    replaced: Mapping[int, str] = {}  # ids by keys


class _Stored(NamedTuple):
    key: int
    params: Row  # the log's own, without those that were given or taken from its path
    log: Row
    added: Row  # those others


class Importer:
    """Stores the logs of one import. Each call needs a write transaction."""

    def __init__(self, wants_curves: bool) -> None:
        self._wants_curves = wants_curves
        self._by_origin: dict[str, dict[int, _Stored]] = {}
        self._last_key = 0

    def store(self, connection: sa.Connection, log: Log, implied: Row, given: Row) -> Outcome:
        """Store a log. Its parameters override `implied` ones, and `given` ones override both."""
        recorded = sa.select(run.c.run_key).filter_by(run_id=str(log.recorded_as), void=False)
        recorded = recorded.where(run.c.status.in_([Status.FINISHED.value, Status.RUNNING.value]))
        if log.recorded_as and (key := connection.scalar(recorded)):
            return _outcome(connection, RECORDED, key)
        self._read_new_runs(connection)
        found = {k: x for each in log.origins for k, x in self._by_origin.get(each, {}).items()}
        content = _content(log)
        equal = [each for each in found.values() if each.log["content"] == content]
        current = [
            each
            for each in found.values()
            if _is_current(connection, each.key)
            and (each in equal or not _is_told_apart(connection, log, implied, given, each))
        ]
        known = [e.key for e in equal if e in current and given.items() <= e.log["given"].items()]
        # A history may hold both a log and its earlier state, as after a merge.
        earlier = [
            each
            for each in current
            if each.key not in known
            and (each in equal or _has(connection, log, each) or _rescores(connection, log, each))
        ]
        if not known and not earlier:
            later = [_successor(connection, each.key) for each in equal]
            if later := later or [e.key for e in current if _is_within(connection, log, e)]:
                return _outcome(connection, OLDER, later[-1])
        if known:
            key = known[-1]
        else:
            inherited = {k: x for each in earlier for k, x in each.log["given"].items()}
            # Giving other parameters, and then the first ones again, must make a new identity.
            about = {"content": content} | ({"copy": len(equal)} if equal else {})
            key = _insert(connection, log, about, implied, inherited | given)
        if not earlier:
            return _outcome(connection, KNOWN if known else NEW, key)
        replaced = self._replace(connection, [each.key for each in earlier], key)
        return _outcome(connection, GROWN, key)._replace(replaced=replaced)

    def _read_new_runs(self, connection: sa.Connection) -> None:
        spec = sa.cast(run.c.spec, sa.Text)
        query = sa.select(run.c.run_key, spec).filter_by(kind=EXTERNAL.name)
        query = query.where(run.c.run_key > self._last_key, spec.contains('"origins"'))
        for key, text in connection.execute(query.order_by(run.c.run_key)):
            parsed, self._last_key = stored_json(text), key
            if about := parsed.get("log"):
                own = {k: x for k, x in parsed["params"].items() if k not in about["added"]}
                added = {k: x for k, x in parsed["params"].items() if k not in own}
                for origin in about["origins"]:
                    self._by_origin.setdefault(origin, {})[key] = _Stored(key, own, about, added)

    def _replace(self, connection: sa.Connection, earlier: list[int], key: int) -> dict[int, str]:
        """Hand the earlier runs' experiments, tags, notes and voids on to the new run."""
        query = sa.select(annotation).where(annotation.c.run_key.in_(earlier))
        for row in connection.execute(query.order_by(annotation.c.created_at)).all():
            if row.kind == "note":
                annotations.add_note(connection, [key], row.value)
            elif row.kind == "tag" and row.key not in (SOURCE, INCOMPLETE, replacing.TAG):
                annotations.set_tags(connection, [key], {row.key: row.value})
        for name in experiments.names(connection, earlier):
            experiments.join(connection, name, [key], self._wants_curves)
            experiments.leave(connection, name, earlier)
        before = [_outcome(connection, "", each) for each in earlier]
        if void := next((each.run_id for each in before if each.void), None):
            annotations.void(connection, [key], f"it continues run {void[:8]}, which is void")
        new_id = _outcome(connection, "", key).run_id
        annotations.set_tags(connection, earlier, {replacing.TAG: f"by {new_id}"})
        return {each.key: each.run_id for each in before}


def _outcome(connection: sa.Connection, action: str, key: int) -> Outcome:
    query = sa.select(*run.c["run_id", "name", "void"]).filter_by(run_key=key)
    return Outcome(action, key, *connection.execute(query).one())


def _tag(connection: sa.Connection, key: int, name: str) -> str | None:
    query = sa.select(annotation.c.value).filter_by(run_key=key, kind="tag", key=name)
    return connection.scalar(query.order_by(annotation.c.created_at.desc()))


def _is_current(connection: sa.Connection, key: int) -> bool:
    alias = connection.scalar(sa.select(run.c.alias).filter_by(run_key=key))
    return not alias and not _tag(connection, key, replacing.TAG)


def _successor(connection: sa.Connection, key: int) -> int:
    """The run that replaced one, in the end. It may be missing after a merge of one experiment."""
    seen = set()
    while key not in seen and (tag := _tag(connection, key, replacing.TAG)):
        seen.add(key)
        query = sa.select(run.c.run_key).filter_by(run_id=tag.removeprefix("by "))
        key = connection.scalar(query) or key
    return key


def _content(log: Log) -> str:
    """A hash of all that a log says, which is the same wherever its files are."""
    points = hashlib.sha256()
    for name, series in sorted(log.series.items()):
        values = np.fromiter(series.values(), float, len(series))
        values[np.isnan(values)] = np.nan  # which has many bit patterns
        points.update(name.encode() + array("q", series).tobytes() + values.tobytes())
    return digest([log.origins, log.params, log.results, log.error, points.hexdigest()])


def _settings_agree(connection: sa.Connection, log: Log, stored: _Stored) -> bool:
    """A training may have been given more steps, but only in its own folder."""
    differing = conflicts(stored_json(to_json(log.params)), stored.params)
    return not differing or (
        differing <= RESUMING and _tag(connection, stored.key, SOURCE) == source(log)
    )


def _is_told_apart(
    connection: sa.Connection, log: Log, implied: Row, given: Row, stored: _Stored
) -> bool:
    """Whether a log lies elsewhere, with another seed in its path or other given parameters."""
    own = {name: x for name, x in implied.items() if name == "seed"} | given
    differ = bool(conflicts(stored_json(to_json(own)), stored.added))
    return differ and _tag(connection, stored.key, SOURCE) != source(log)


def _rescores(connection: sa.Connection, log: Log, stored: _Stored) -> bool:
    """Whether an evaluation's file has been scored again, or edited, since it was imported."""
    return log.is_editable and log.ended and _tag(connection, stored.key, SOURCE) == source(log)


def _has(connection: sa.Connection, log: Log, stored: _Stored) -> bool:
    """Whether a log has all that a stored run has, counting what a restart has superseded."""
    if log.progress < stored.log["progress"] or not _settings_agree(connection, log, stored):
        return False
    # A copy of a state that lacks the training's arguments has less than the original.
    if log.progress == stored.log["progress"] and stored.params.keys() > log.params.keys():
        return False
    results = _results(connection, stored.key) if stored.log["ended"] else {}
    if conflicts(results, log.results) or results.keys() - log.results.keys():
        return False
    gone = {(name, step, value if value == value else None) for name, step, value in log.superseded}
    return all(
        same(log.series.get(name, {}).get(step, ""), value) or (name, step, value) in gone
        for name, step, value in _points(connection, stored.key)
    )


def _is_within(connection: sa.Connection, log: Log, stored: _Stored) -> bool:
    """Whether a log is an earlier state of a stored run, or a part of it."""
    if log.progress > stored.log["progress"] or not _settings_agree(connection, log, stored):
        return False
    results = _results(connection, stored.key)
    if log.ended and (conflicts(results, log.results) or log.results.keys() - results.keys()):
        return False
    return log.n_points == sum(
        same(log.series.get(name, {}).get(step, ""), value)
        for name, step, value in _points(connection, stored.key)
    )


def _results(connection: sa.Connection, key: int) -> Row:
    rows = connection.execute(sa.select(run_result).filter_by(run_key=key)).mappings()
    return {row["key"]: stored_value(dict(row)) for row in rows}


def _points(connection: sa.Connection, key: int) -> Iterator[Any]:
    query = sa.select(*run_metric.c["key", "step", "value"]).filter_by(run_key=key)
    with connection.execute(query) as result:
        for rows in result.partitions(10_000):
            yield from rows


def source(log: Log) -> str:
    return scrub(str(log.place))


def _insert(connection: sa.Connection, log: Log, known_by: Row, implied: Row, given: Row) -> int:
    params = implied | log.params | given
    about = {
        **{key: getattr(log, key) for key in ("format", "origins", "progress", "ended")},
        **known_by,
        "given": given,
        "added": sorted((implied.keys() - log.params.keys()) | given.keys()),
    }
    spec = {"kind": EXTERNAL.name, "params": params, "log": about}
    rows = {"run_param": value_rows(params), "run_result": value_rows(log.results)}
    # This machine's commit and packages say nothing of the code that wrote the log.
    here = {"user_name": provenance.user_name(), "git_commit": None, "git_dirty": None}
    versions = to_json({"tracker": __version__} | log.versions)
    origin = provenance.row(here | provenance.this_machine(), {"versions": versions})
    runs.insert_missing(connection, provenance_table, origin)
    record = Record.of(
        make_job(stored_json(to_json(spec)), EXTERNAL.result_version, log.name or ""),
        Computed(rows=rows, error=log.error, seconds=log.seconds),
        uuid.uuid4().hex,
        datetime.fromtimestamp(log.started, UTC) if log.started else datetime.now(UTC),
        origin["provenance_id"],
    )
    (key,) = runs.insert_runs(connection, [record])
    points = (
        (key, name, *point) for name in sorted(log.series) for point in log.series[name].items()
    )
    for batch in bulk.batches(points, 50_000):
        bulk.insert(connection, run_metric, batch)
    annotations.set_tags(connection, [key], {SOURCE: source(log), INCOMPLETE: log.incomplete})
    return key
