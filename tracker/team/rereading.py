"""Putting some of a stored run's questions to its model again, if the model is at hand."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from tracker import extras
from tracker.engine.errors import InputError, TrackerError
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.prompts import PROMPT_VERSION
from tracker.engine.readers import sources
from tracker.engine.readers.base import Question, Reading
from tracker.instruments.asking import asking_of, questions_of
from tracker.instruments.readers import Readers
from tracker.instruments.tolerance import difference, is_exact
from tracker.rows import Row


class Rereader:
    def __init__(
        self, folders: Sequence[str], download: bool, api_key_env: str | None, base_url: str
    ) -> None:
        try:
            self._folders = {sources.folder_revision(Path(path)): str(path) for path in folders}
        except TrackerError as error:
            raise InputError(f"--model: {error}") from None
        if api_key_env and not os.environ.get(api_key_env):
            raise InputError("--api-key-env: that environment variable is not set")
        self._download, self._readers = download, Readers()
        self._keys = {base_url.rstrip("/"): api_key_env}  # no other server is sent the key

    def compare(
        self, spec: Row, instrument: Instrument, items: Collection[str], stored: Sequence[Reading]
    ) -> str | None:
        """The first difference, if any. A TrackerError says why the model is not at hand."""
        reader, every = spec["reader"], questions_of(spec, instrument)
        model = self._readers.make(reader, self._hints(spec))
        chosen = [question for question in every if question.item_id in items]
        before = {reading.key: reading for reading in stored}

        def first_difference(asked: Sequence[Question]) -> str | None:
            read = (new for part in model.read(asked, asking_of(spec)) for new in part)
            each = (difference(before[r.key], r, reader) for r in read if r.item_id in items)
            return next(filter(None, each), None)

        found = first_difference(chosen)
        if found and len(chosen) < len(every) and _depends_on_company(reader):
            return first_difference(every)
        return found

    def _hints(self, spec: Row) -> Row:
        reader = spec["reader"]
        if reader["type"] == "recorded":
            raise TrackerError("its readings were recorded elsewhere")
        if spec["prompt_version"] != PROMPT_VERSION:
            raise TrackerError("this tracker words its prompts differently")
        extra = "openai" if reader["type"] == "openai" else "hf"
        if not extras.installed(extra):
            raise TrackerError(f"the extra {extra!r} is not installed")
        if reader["type"] == "openai":
            return {"api_key_env": self._keys.get(reader["base_url"]), "retries": 1, "timeout": 60}
        hints = {}
        for part in "", *["base_"] * ("base_model" in reader):
            name, revision = reader[f"{part}model"], reader[f"{part}revision"]
            if revision in self._folders:
                hints[f"{part}folder"] = self._folders[revision]
            elif revision.startswith("sha256:"):
                raise TrackerError(f"the model {name} was a folder, which --model can name")
            elif not (self._download or sources.is_cached(name, revision)):
                raise TrackerError(
                    f"the model {name} is not on this machine; --download fetches it"
                )
        return hints


def _depends_on_company(reader: Row) -> bool:
    """16-bit rounding changes with the prompts in a pass. With thoughts, an item is alone."""
    return reader["type"] == "transformers" and not (is_exact(reader) or reader.get("think_tokens"))
