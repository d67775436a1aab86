"""Importing files and folders: storing each log safely, and saying what was done."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker import settings
from tracker.core import labels
from tracker.core.address import Address
from tracker.core.arguments import LaunchOptions
from tracker.core.messages import say, warn
from tracker.core.rows import Row, Rows
from tracker.core.secrets import masked
from tracker.core.text import count, listing, scrub, suggest
from tracker.errors import InputError
from tracker.kinds import LOG_FORMATS
from tracker.kinds.external.logs import storing
from tracker.kinds.external.logs.finding import KNOWN, Search
from tracker.kinds.external.logs.log import Log
from tracker.kinds.external.logs.storing import Importer, Outcome
from tracker.kinds.external.logs.trainer import training_folder
from tracker.kinds.external.seeds import is_seed
from tracker.kinds.external.values import as_table, check_name, flattened
from tracker.mirror import sync
from tracker.store import annotations, experiments
from tracker.store.database import Database
from tracker.store.migrate import open_database

REFUSED = "refused"
COLUMNS = (
    "run_id",
    "name",
    "outcome",
    "format",
    "series",
    "points",
    "results",
    "source",
    "remarks",
)

_SEED_IN_PATH = re.compile(r"(?i)((?<![a-z])seed[-_=]?)(\d+)(?![a-z\d]|\.\d)")


class Imported(NamedTuple):
    """A row for each log that was found, and for each file that was refused."""

    experiment: str
    rows: list[Row]

    def table(self) -> Rows:
        return Rows(COLUMNS, [[row.get(name) for name in COLUMNS] for row in self.rows])


def import_logs(
    address: Address,
    given_paths: Sequence[str | os.PathLike[str]],
    experiment: str | None,
    params: Any,
    only: str | None,
    options: LaunchOptions,
) -> Imported:
    """Store each log under these paths as a run. It is an error if none can be read."""
    paths = _checked(given_paths)
    if only not in (None, *LOG_FORMATS):
        raise InputError(f"there is no format {only!r}. {suggest(str(only), LOG_FORMATS)}")
    root = Path(os.path.commonpath([p if p.is_dir() else training_folder(p) for p in paths]))
    name = labels.check_experiment(root.name or "imported" if experiment is None else experiment)
    given = flattened(as_table({} if params is None else params, "the parameters", described=True))
    search, batch = Search(paths, only), _Batch(address, name, root, given, options)
    try:
        for log in search.logs():
            try:
                batch.add(log)
            except InputError as error:
                if not batch.is_open:
                    raise
                search.refused.append((log.place, f"{log.place}: {error}"))
        for clause, names in batch.notes.items():
            say(f"{f'Each of {len(names):,} logs' if names[1:] else names[0]}: {clause}.")
        _report_unread(search, root, paths, found_any=bool(batch.rows))
        batch.mirror()
    finally:
        batch.close()
    refused = [{"outcome": REFUSED, "source": str(p), "remarks": why} for p, why in search.refused]
    return Imported(name, batch.rows + refused)


def _checked(paths: Sequence[Any]) -> list[Path]:
    if not paths or not all(isinstance(p, str | os.PathLike) and str(p).strip() for p in paths):
        raise InputError(f"give the path of a log or of a folder, not {list(paths)!r:.80}")
    for path in paths:
        if not os.path.exists(os.path.expanduser(path)):
            raise InputError(f"{path}: no such file or folder")
    return [Path(os.path.abspath(os.path.expanduser(path))) for path in paths]


def _report_unread(search: Search, root: Path, paths: list[Path], found_any: bool) -> None:
    messages = [scrub(message) for _, message in search.refused]
    for message in messages if found_any else messages[:-1]:
        warn(f"Not imported: {message}.")
    skipped = listing([scrub(os.path.relpath(path, root)) for path in search.skipped], 8)
    if not found_any:
        there = f" It has {skipped}." if skipped else ""
        nothing = f"{listing(list(map(str, paths)))}: no log was found.{there} Logs are {KNOWN}"
        raise InputError(messages[-1] if messages else nothing)
    if skipped:
        say(f"Skipped, as no log to import: {skipped}.")


class _Batch:
    """The logs of one import. The history is opened only when there is a log to store."""

    def __init__(
        self, address: Address, experiment: str, root: Path, given: Row, options: LaunchOptions
    ) -> None:
        self.rows: list[Row] = []
        self.notes: dict[str, list[str]] = {}  # by clause, the runs of which it is said
        self._address, self._experiment, self._root = address, experiment, root
        self._given, self._options = given, options
        self._importer = Importer(options.mlflow != "summary")
        self._db: Database | None = None
        self._outcomes: list[Outcome] = []
        self._by_first_losses: dict[tuple[Any, ...], Row] = {}

    @property
    def is_open(self) -> bool:
        return self._db is not None

    def add(self, log: Log) -> None:
        self._db = self._db or open_database(self._address, write=True)
        settings.POINTS.check(log.n_points, "its series")
        implied = {} if any(map(is_seed, self._given)) else _implied_by_path(log)
        _make_storable(log, self._root)
        outcome = self._db.write(partial(self._store, log, implied))
        self._outcomes.append(outcome)
        row: Row = {"run_id": outcome.run_id, "name": outcome.name, "outcome": outcome.action}
        row |= {"format": log.format, "series": len(log.series), "points": log.n_points}
        row |= {"results": len(log.results), "source": storing.source(log)}
        warnings = [*_warnings(log, outcome), *self._logged_twice(log, row)]
        notes = [f"it replaces run {each[:8]}" for each in outcome.replaced.values()]
        if outcome.action in (storing.NEW, storing.GROWN):
            notes += [f"its seed, {implied['seed']}, is taken from its path"] if implied else []
            notes += log.remarks
        elif twin := next((each for each in self.rows if each["run_id"] == row["run_id"]), None):
            notes.append(f"{row['source']} has nothing that {twin['source']} lacks")
        if warnings:
            warn(f"{outcome.name}: {scrub('; '.join(warnings))}.")
        for clause in notes:
            self.notes.setdefault(scrub(clause), []).append(outcome.name)
        self.rows.append(row | {"remarks": scrub("; ".join(warnings + notes)) or None})

    def _store(self, log: Log, implied: Row, connection: sa.Connection) -> Outcome:
        outcome = self._importer.store(connection, log, implied, self._given)
        keys, options = [outcome.key], self._options
        experiments.join(connection, self._experiment, keys, options.mlflow != "summary")
        annotations.set_tags(connection, keys, options.tags)
        if options.note:
            annotations.add_note(connection, keys, options.note)
        return outcome

    def _logged_twice(self, log: Log, row: Row) -> list[str]:
        """A Trainer may write both its state and event files, which give two runs."""
        losses = log.series.get("loss" if log.format == "trainer" else "train/loss", {})
        start = tuple((step, f"{loss:.4g}") for step, loss in islice(losses.items(), 3))
        if not start or (other := self._by_first_losses.setdefault(start, row)) is row:
            return []
        return [
            f"it seems to be the same training as run {other['run_id'][:8]}, in another format. "
            "Void one of them, or import one format with --only"
        ] * (other["format"] != log.format)

    def mirror(self) -> None:
        if self._db and self._options.mlflow != "off":
            replaced = {key for each in self._outcomes for key in each.replaced}
            keys = {each.key for each in self._outcomes} - replaced
            sync.after_launch(self._db, self._experiment, keys, self._options.mlflow)
            if replaced:
                sync.refresh(self._db, replaced)

    def close(self) -> None:
        if self._db:
            self._db.close()


def _warnings(log: Log, outcome: Outcome) -> list[str]:
    found = ["its run is void, and `tracker unvoid` brings it back"] * outcome.void
    if outcome.action == storing.RECORDED:
        return ["TrackerCallback recorded this training, so its log is not stored again"]
    if outcome.action == storing.OLDER:
        return [*found, f"run {outcome.run_id[:8]} holds a later state of this log, and stays"]
    if log.recorded_as:
        found.append(
            f"TrackerCallback also recorded it, as run {log.recorded_as:.8}, which is no finished "
            "run of this history. If it becomes one, void one of the two"
        )
    if log.error:
        found.append(f"{log.error:.300}, so it is stored as failed, and enters no comparison")
    elif log.incomplete:
        found.append(f"{log.incomplete}, so the run has the tag `{storing.INCOMPLETE}`")
    if log.superseded:
        names = listing(list(dict.fromkeys(name for name, _, _ in log.superseded)), 4)
        found.append(
            f"a restart or a repeated step superseded {count(len(log.superseded), 'point')} of "
            f"{names}, and only the later values are stored"
        )
    return found


def _implied_by_path(log: Log) -> Row:
    """The seed in a path such as runs/dpo/seed1, for a log that names none.

    Such a log may lack other settings too. So the rest of the path becomes a parameter, and only
    folders that differ in the seed alone are averaged.
    """
    path = storing.source(log)
    if any(map(is_seed, log.params)) or not (found := list(_SEED_IN_PATH.finditer(path))):
        return {}
    seed = found[-1]
    return {"seed": int(seed[2]), "folder": f"{path[: seed.start(2)]}*{path[seed.end() :]}"}


def _make_storable(log: Log, root: Path) -> None:
    """Mask a log's secrets, name it, and leave out, with a remark, what cannot be stored."""
    # A Trainer writes placeholders such as "<HUB_TOKEN>", whether or not it has a token.
    params = {key: x for key, x in log.params.items() if x != f"<{key.upper()}>"}
    log.params, log.results = _safe(log, params, "parameters"), _safe(log, log.results, "results")
    series, unnamed = {}, []
    for name, points in log.series.items():
        try:
            if (safe := masked(check_name(name, "a series"))) in series:
                raise InputError(safe)
            series[safe] = points
        except InputError:
            unnamed.append(ascii(name))
    log.series = {name: points for name, points in series.items() if points}
    log.leave_out("series whose names are too long or not printable", unnamed)
    inside = log.place != root and log.place.is_relative_to(root)
    place = str(log.place.relative_to(root)) if inside else log.place.name
    log.name = scrub((log.name or "{}").replace("{}", place, 1))[:200] or log.format
    log.error = log.error and scrub(log.error[:100_000])[:5000]
    log.incomplete = log.incomplete and scrub(log.incomplete)
    log.versions = {scrub(str(key)): scrub(str(x)) for key, x in log.versions.items()}
    if not (log.started and 0 < log.started < 2**33):
        log.started = None
    if not (log.seconds and 0 < log.seconds < math.inf):
        log.seconds = None


def _safe(log: Log, values: Mapping[str, Any], what: str) -> Row:
    safe: Row = {}
    unfit = []
    for name, value in values.items():
        try:
            safe |= flattened(as_table({name: value}, f"the {what}", described=True))
        except InputError:
            unfit.append(name)
    log.leave_out(f"{what} that are too long or hold unstorable characters", unfit)
    return safe
