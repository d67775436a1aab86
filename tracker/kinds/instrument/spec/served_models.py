"""Detects that a server has another model under the same name, before stored runs are reused.

Runs of the first such model have no `reader.served`. When the server stops answering as the stored
runs of every known model did, new runs get a new `reader.served`, and so identities of their own.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker.core.address import Address, resolve_address
from tracker.core.secrets import masked
from tracker.core.text import digest
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.prompts import PROMPT_VERSION
from tracker.engine.instruments.readings import Reading
from tracker.errors import TrackerError
from tracker.kinds.instrument.readers.base import ModelReader, ResolvedReader
from tracker.kinds.instrument.readers.rechecking import has_changed
from tracker.kinds.instrument.schema import instrument_run
from tracker.kinds.instrument.spec.resolved import ReaderSettings, ResolvedInstrument
from tracker.kinds.instrument.store import instruments
from tracker.kinds.instrument.store.readings import stored_readings
from tracker.specs.planning import Planning
from tracker.store import runs
from tracker.store.migrate import open_database
from tracker.store.schema import REUSABLE, run


def identify(
    planning: Planning, reader: ModelReader, found: ResolvedReader, instrument: str
) -> ResolvedReader:
    """Add `served` to the settings of a reader whose model may change.

    If the model cannot be asked and the user allows it, the last known one is assumed. The hint
    `unchecked` then says why, and no new readings are made.
    """
    settings = ReaderSettings.model_validate(found.settings)
    if (key := (ServedModels, settings.endpoint)) not in planning.cache:
        planning.cache[key] = ServedModels(planning.address, settings)
    models: ServedModels = planning.cache[key]
    try:
        served = models.current(settings, instrument, found.hints)
    except TrackerError as error:
        doubt = f"it cannot be told whether {reader.model} still answers as its stored runs did"
        if not reader.reuse_unchecked:
            raise TrackerError(
                f"{doubt}: {error}. To reuse them all the same, set reader.reuse_unchecked = true"
            ) from None
        planning.usage.remark(f"{doubt}, and they are reused unchecked: {error}.")
        served, found = (
            models.latest,
            found._replace(hints={**found.hints, "unchecked": str(error)}),
        )
    if models.is_new(served):
        where = f" at {settings.base_url}" if settings.base_url else ""
        planning.usage.remark(
            f"{reader.model}{where} no longer answers as its stored runs did. It is read again, "
            f"as {served}, and its new runs are not compared with those as one model."
        )
    return found._replace(settings=found.settings | {"served": served}) if served else found


def answers_differently(
    spec: ResolvedInstrument,
    hints: Mapping[str, Any],
    instrument: Instrument,
    stored: Sequence[Reading],
) -> bool:
    """Whether a reader with a stored run's settings no longer gives that run's readings."""
    settings, asked = spec.reader, spec.questions(instrument)
    try:
        reader = settings.reader_type.make(settings.to_json() | hints.get("secrets", {}), hints, {})
        return has_changed(reader, settings.asking, asked, stored, hints.get("concurrency", 1))
    except OSError as error:  # as a plug-in's client raises when its server is down
        raise TrackerError(masked(f"{type(error).__name__}: {error}")) from None


class _StoredRun(NamedTuple):
    key: int
    run_id: str
    spec: ResolvedInstrument


class ServedModels:
    """The stored runs of one endpoint, by the model that gave them. Each is checked only once."""

    def __init__(self, address: Address, settings: ReaderSettings) -> None:
        self._address = address
        self._changed: dict[int, bool] = {}
        self._failure: TrackerError | None = None  # a server that is down is tried only once
        self._models: dict[str | None, list[_StoredRun]] = {}  # each with its newest run first
        if isinstance(file := resolve_address(address), Path) and not file.exists():
            return
        query = sa.select(*run.c["run_key", "run_id", "spec"]).join(instrument_run).where(REUSABLE)
        query = query.where(instrument_run.c.model == settings.model)
        query = query.where(instrument_run.c.reader_type == settings.type)
        query = query.where(instrument_run.c.prompt_version == PROMPT_VERSION)
        with open_database(address, may_be_absent=True) as db, db.reading() as connection:
            for key, run_id, stored in connection.execute(query.order_by(run.c.created_at.desc())):
                spec = ResolvedInstrument.model_validate(stored)
                if spec.reader.endpoint == settings.endpoint:
                    own = self._models.setdefault(spec.reader.served, [])
                    own.append(_StoredRun(key, run_id, spec))

    @property
    def latest(self) -> str | None:
        """The `served` of the newest run."""
        return next(iter(self._models), None)

    def is_new(self, served: str | None) -> bool:
        return bool(self._models) and served not in self._models

    def current(
        self, settings: ReaderSettings, instrument: str, hints: Mapping[str, Any]
    ) -> str | None:
        """The `served` of a run with these settings, if it were read now.

        The run that would be reused is asked again, and so are a model's oldest and newest, since
        merged histories and older releases may have put several models under one `served`.
        """
        if self._failure:
            raise self._failure
        wanted = settings.without("served")
        for served, stored in self._models.items():
            reused = (
                each
                for each in stored
                if each.spec.instrument.name == instrument
                and each.spec.reader.without("served") == wanted
            )
            chosen = next(reused, stored[0]), stored[0], stored[-1]
            try:
                if not any(self._has_changed(each, hints) for each in chosen):
                    return served
            except TrackerError as error:
                self._failure = error
                raise
        # The name depends on no noisy reading, so a launch that was stopped finds it again.
        firsts = sorted(stored[-1].run_id for stored in self._models.values())
        return f"version-{len(firsts) + 1}-{digest(firsts)[:6]}" if firsts else None

    def _has_changed(self, stored: _StoredRun, hints: Mapping[str, Any]) -> bool:
        key, _, spec = stored
        if key not in self._changed:
            with open_database(self._address) as db, db.reading() as connection:
                instrument = instruments.load(connection, spec.instrument.id)
                readings = stored_readings(runs.read_runs(connection, [key])[key])
            self._changed[key] = answers_differently(spec, hints, instrument, readings)
        return self._changed[key]
