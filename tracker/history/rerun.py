"""Launching a stored run again, as it was or with some keys changed. It needs no original file."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import product
from typing import Any

from tracker.analysis.one_run import resolved_spec
from tracker.core.address import Address
from tracker.core.catalog import kind_of
from tracker.core.jobs import Record
from tracker.core.kind import Uncomputable
from tracker.core.messages import say, warn
from tracker.core.plan import Plan
from tracker.core.rows import Row
from tracker.core.text import listing
from tracker.errors import InputError
from tracker.history.replacing import TAG
from tracker.specs.plan import make_plan
from tracker.store import experiments, runs
from tracker.store.database import Database
from tracker.store.migrate import open_database
from tracker.store.readonly import fetch, literal


def spec_of(db: Database, prefix: str) -> Row:
    """The spec that launches as this run, under the name of the first of its experiments."""
    record, names = _stored(db, prefix)
    if replaced := _replacement(db, record, names):
        warn(f"{replaced}. Launching this spec brings its outdated input back into comparisons.")
    return ({"name": names[0]} if names else {}) | _written(record)


def plan_from(
    address: Address,
    prefix: str,
    overrides: Mapping[str, Any] | None,
    allow_code: bool = False,
) -> Plan:
    """Plan a stored run's spec with these dotted keys set. It joins that run's experiment."""
    with open_database(address, may_be_absent=True) as db:
        record, names = _stored(db, prefix)
        replaced = _replacement(db, record, names)
    spec, short, overrides = _written(record), record.run["run_id"][:8], overrides or {}
    if replaced and "name" not in overrides:
        raise InputError(
            f"{replaced}. Launch from its replacement instead. To compare with the old run all "
            "the same, choose an experiment for it with --set name=NAME"
        )
    if replaced:
        warn(f"{replaced}. This launch counts in comparisons of the whole history too.")
    for key in _dependent_keys(kind_of(record.run["kind"]).spec_type.dependent_keys, overrides):
        *tables, name = key.split(".")
        reduce(lambda table, own: table.get(own, {}), tables, spec).pop(name, None)
    spec["name"] = names[0] if names else "unnamed"
    plan = make_plan(spec, overrides, address, f"run {short}", allow_code)
    if names[1:] and "name" not in overrides:
        say(
            f"Run {short} is in {listing([repr(name) for name in names])}. This launch goes to the "
            "first; --set name=NAME chooses another."
        )
    if not names and "name" not in overrides:
        say(f"Run {short} is in no experiment, so this launch goes to 'unnamed'.")
    if record.run["result_version"] != kind_of(plan.kind).result_version:
        warn(f"Another version of its kind computed run {short}, so the results may differ.")
    return plan


def _dependent_keys(
    dependants: Mapping[str, Sequence[str]], changed: Iterable[str]
) -> Iterator[str]:
    """Yield the stored keys that depend on the changed ones, and so must be dropped."""
    for pattern, key in product(dependants, changed):
        if found := re.fullmatch(re.escape(pattern).replace(r"\*", "([^.]+)"), key):
            yield from (each.replace("*", "".join(found.groups())) for each in dependants[pattern])


def _replacement(db: Database, record: Record, names: Sequence[str]) -> str | None:
    """Say where a run was replaced, if it was and no experiment holds it any more."""
    run_id = record.run["run_id"]
    query = f"""SELECT value FROM annotations WHERE run_id = {literal(run_id)} AND kind = 'tag'
        AND key = {literal(TAG)} AND value IS NOT NULL ORDER BY created_at DESC"""
    for (where,) in () if names else fetch(db, query).rows:
        return f"Run {run_id[:8]} is outdated, and a later launch {where} replaced it"
    return None


def _written(record: Record) -> Row:
    return resolved_spec(record).written(record)


def _stored(db: Database, prefix: str) -> tuple[Record, list[str]]:
    with db.reading() as connection:
        record = runs.find_record(connection, prefix, ["summary"])
        names = experiments.names(connection, [record.run["run_key"]])
    if isinstance(kind := kind_of(record.run["kind"]), Uncomputable):
        raise InputError(f"run {record.run['run_id'][:8]} cannot be launched: {kind.reason}")
    return record, names
