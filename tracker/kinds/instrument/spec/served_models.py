"""Which of the models that a server has had under one name it has now.

Runs of the first such model have no `reader.served`. When the server stops answering as the stored
runs of every known model did, new runs get a new `reader.served`, and so identities of their own.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from tracker.core.address import Address, resolve_address
from tracker.core.rows import Row
from tracker.core.text import digest
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.prompts import PROMPT_VERSION
from tracker.engine.instruments.readings import Reader, Reading
from tracker.kinds.instrument.readers.rechecking import has_changed
from tracker.kinds.instrument.schema import instrument_run
from tracker.kinds.instrument.store import instruments as storage
from tracker.kinds.instrument.store.readings import asking_of, questions_of, stored_readings
from tracker.store import runs
from tracker.store.migrate import open_database
from tracker.store.schema import REUSABLE, run

_ENDPOINT = ("type", "base_url", "model", "revision", "extra_body")


def endpoint_of(settings: Row) -> str:
    """A hash of the settings by which a server chooses a model."""
    return digest([settings.get(key) for key in _ENDPOINT])


def answers_differently(
    reader: Reader, spec: Row, instrument: Instrument, stored: Sequence[Reading], at_once: int = 1
) -> bool:
    """Whether a reader with a stored run's settings no longer gives that run's readings."""
    return has_changed(reader, asking_of(spec), questions_of(spec, instrument), stored, at_once)


class _Stored(NamedTuple):
    key: int
    run_id: str
    spec: Row


class ServedModels:
    """The stored runs of one endpoint, by the model that gave them. Each is checked only once."""

    def __init__(self, address: Address, settings: Row, at_once: int) -> None:
        self._address, self._at_once = address, at_once
        self._changed: dict[int, bool] = {}
        self._models: dict[str | None, list[_Stored]] = {}  # each with its newest run first
        if isinstance(file := resolve_address(address), Path) and not file.exists():
            return
        query = sa.select(*run.c["run_key", "run_id", "spec"]).join(instrument_run).where(REUSABLE)
        query = query.where(instrument_run.c.model == settings["model"])
        query = query.where(instrument_run.c.prompt_version == PROMPT_VERSION)
        with open_database(address, may_be_absent=True) as db, db.reading() as connection:
            for key, run_id, spec in connection.execute(query.order_by(run.c.created_at.desc())):
                if endpoint_of(spec["reader"]) == endpoint_of(settings):
                    own = self._models.setdefault(spec["reader"].get("served"), [])
                    own.append(_Stored(key, run_id, spec))

    @property
    def latest(self) -> str | None:
        """The `served` of the newest run."""
        return next(iter(self._models), None)

    def is_new(self, served: str | None) -> bool:
        return bool(self._models) and served not in self._models

    def current(self, settings: Row, instrument: str, make: Callable[[Row], Reader]) -> str | None:
        """The `served` of a run with these settings, if it were read now.

        The run that would be reused is asked again, and so are a model's oldest and newest, since
        merged histories and older releases may have put several models under one `served`.
        """
        for served, stored in self._models.items():
            reused = (
                each
                for each in stored
                if each.spec["instrument"]["name"] == instrument
                and each.spec["reader"] | {"served": None} == settings | {"served": None}
            )
            chosen = next(reused, stored[0]), stored[0], stored[-1]
            if not any(self._has_changed(each, make) for each in chosen):
                return served
        # It does not depend on a noisy reading, so a launch that was stopped finds it again.
        firsts = sorted(stored[-1].run_id for stored in self._models.values())
        return f"version-{len(firsts) + 1}-{digest(firsts)[:6]}" if firsts else None

    def _has_changed(self, stored: _Stored, make: Callable[[Row], Reader]) -> bool:
        key, _, spec = stored
        if key not in self._changed:
            with open_database(self._address) as db, db.reading() as connection:
                instrument = storage.load(connection, spec["instrument"]["id"])
                readings = stored_readings(runs.read_runs(connection, [key])[key])
            reader = make(spec["reader"])
            self._changed[key] = answers_differently(
                reader, spec, instrument, readings, self._at_once
            )
        return self._changed[key]
