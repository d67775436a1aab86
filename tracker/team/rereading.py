"""Putting some of a stored run's questions to its model again, if the model is at hand."""

import math
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from tracker import extras
from tracker.engine.errors import InputError, TrackerError
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.prompts import PROMPT_VERSION
from tracker.engine.readers import loading
from tracker.engine.readers.base import Reading
from tracker.instruments.readers import Readers
from tracker.instruments.reading import asking_of, questions_of
from tracker.jobs import Row
from tracker.team.agreement import reading_tolerance


class Rereader:
    def __init__(self, folders: Sequence[str], download: bool, api_key_env: str | None) -> None:
        try:
            self._folders = {loading.folder_revision(Path(path)): path for path in folders}
        except TrackerError as error:
            raise InputError(f"--model: {error}") from None
        if api_key_env and not os.environ.get(api_key_env):
            raise InputError("--api-key-env: that environment variable is not set")
        self._download, self._key, self._readers = download, api_key_env, Readers()

    def compare(
        self, spec: Row, instrument: Instrument, items: Collection[str], stored: Sequence[Reading]
    ) -> str | None:
        """The first difference, if any. A TrackerError says why the model is not at hand."""
        hints = self._hints(spec)
        asked = [
            question for question in questions_of(spec, instrument) if question.item_id in items
        ]
        before, tolerance = {r.key: r for r in stored}, reading_tolerance(spec["reader"])
        for arrived in self._readers.make(spec["reader"], hints).read(asked, asking_of(spec)):
            for new in arrived:
                old, place = before[new.key], f"item {new.item_id}, frame {new.frame}"
                if (old.context, list(old.answers)) != (new.context, list(new.answers)):
                    return (
                        f"{place}: another {'context' if old.thought == new.thought else 'thought'}"
                    )
                for answer, x, y in zip(new.answers, old.lp, new.lp, strict=True):
                    if x != y and (
                        x is None or y is None or not math.isclose(x, y, abs_tol=tolerance)
                    ):
                        return f"{place}, answer {answer!r}: logprob {x!r} against {y!r}"
        return None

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
            return {"api_key_env": self._key, "retries": 1, "timeout": 60}
        if reader["revision"] in self._folders:
            return {"folder": self._folders[reader["revision"]]}
        if reader["revision"].startswith("sha256:"):
            raise TrackerError("the model was a folder, which --model can name")
        if not (self._download or loading.is_cached(reader["model"], reader["revision"])):
            raise TrackerError("the model is not on this machine; --download fetches it")
        return {}
