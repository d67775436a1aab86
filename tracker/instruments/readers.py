"""The `[reader]` table of a spec: its keys, which of them decide a result, and the reader itself.

`resolve` gives what is part of the identity, and hints that are not: paths, devices, batch sizes.
"""

import gc
import os
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import Field

from tracker import extras
from tracker.engine.errors import InputError, TrackerError
from tracker.engine.readers import loading
from tracker.engine.readers.base import Reader
from tracker.inputs.files import locate
from tracker.inputs.validation import AnyCase, Real, Strict, Text, Whole
from tracker.rows import Row
from tracker.settings import OPENAI

Name = Annotated[Text, Field(min_length=1, max_length=1000)]


class ModelSpec(Strict):
    type: str
    model: Name
    answer_style: Annotated[Literal["digits", "labels"], AnyCase] = "digits"
    system: str | None = None
    think_tokens: Annotated[Whole, Field(ge=0, le=1_000_000)] = 0
    samples: Annotated[Whole, Field(ge=1)] = 1
    temperature: Annotated[Real, Field(ge=0, le=100)] = 1.0
    top_p: Annotated[Real, Field(gt=0, le=1)] = 1.0
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0

    def shared(self) -> Row:
        resolved = {
            "type": self.type,
            "model": self.model,
            "answer_style": self.answer_style,
        }
        used = ["system"] if self.system is not None else []
        if self.think_tokens:
            used += [
                "think_tokens",
                "temperature",
                *(["samples", "top_p", "seed"] if self.temperature else []),
            ]
        return resolved | {key: getattr(self, key) for key in used}


class TransformersSpec(ModelSpec):
    revision: Name | None = None
    dtype: Annotated[Literal["float32", "bfloat16", "float16"], AnyCase] = "float32"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$"), AnyCase] = "auto"
    batch_size: Annotated[Whole, Field(ge=1)] | None = None

    def resolve(self, folder: Path, revisions: dict[Any, Row]) -> tuple[Row, Row]:
        extras.require("hf", "The transformers reader")
        resolved = self.shared() | {"dtype": self.dtype}
        hints: Row = {"device": self.device, "batch_size": self.batch_size}
        hints["load"] = repr((self.model, self.revision, self.dtype, self.device))
        path = locate(folder, self.model)
        if is_folder := path.is_dir() or self.model.startswith(("/", ".", "~")):
            resolved["model"], hints["folder"] = path.resolve().name, str(path.resolve())
        if (key := (self.model, self.revision)) not in revisions:
            try:
                found = loading.folder_revision(path) if is_folder else loading.hub_revision(*key)
                revisions[key] = {"revision": found}
            except TrackerError as error:  # this model's runs fail, and the others go on
                revisions[key] = {"revision": None, "error": str(error)}
        return resolved | {"revision": revisions[key]["revision"]}, hints | revisions[key]


class OpenAISpec(ModelSpec):
    base_url: Name = OPENAI
    api_key_env: Name | None = None
    continues: bool | None = None
    revision: Name | None = None
    concurrency: Annotated[Whole, Field(ge=1, le=256)] = 4
    timeout: Annotated[Real, Field(gt=0, le=86400)] = 120.0
    retries: Annotated[Whole, Field(ge=0, le=100)] = 6

    def resolve(self, folder: Path, revisions: dict[Any, Row]) -> tuple[Row, Row]:
        extras.require("openai", "The openai reader")
        url = self.base_url.strip().rstrip("/")
        if not url.startswith(("http://", "https://")) or {"@", "?"} & set(url):
            raise InputError(
                "reader.base_url must be an http or https address with no password or query. "
                "A key goes in the variable that reader.api_key_env names"
            )
        # OpenAI's key is not sent to another server unless the spec says so.
        official = urlsplit(url).hostname == urlsplit(OPENAI).hostname
        variable = self.api_key_env or ("OPENAI_API_KEY" if official else None)
        if variable and not os.environ.get(variable):
            # Not repeated unless it looks like a name: it may be the key itself.
            shown = f" {variable}" if variable.isupper() and variable.isidentifier() else ""
            raise InputError(f"reader.api_key_env: the environment variable{shown} is not set")
        continues = not official if self.continues is None else self.continues
        resolved = self.shared() | {"base_url": url, "continues": continues}
        if self.revision:
            resolved["revision"] = self.revision
        hints = {key: getattr(self, key) for key in ("concurrency", "timeout", "retries")}
        return resolved, hints | {"api_key_env": variable}


class RecordedSpec(Strict):
    type: str
    path: Name
    model: Name | None = None


READERS: dict[str, type[TransformersSpec | OpenAISpec | RecordedSpec]] = {
    "transformers": TransformersSpec,
    "openai": OpenAISpec,
    "recorded": RecordedSpec,
}


class Readers:
    """Makes readers, keeping the last model loaded, or the reason why it could not be."""

    def __init__(self) -> None:
        self._last: dict[tuple[Any, ...], tuple[Any, Any] | str] = {}

    def make(self, resolved: Row, hints: Row) -> Reader:
        if "error" in hints:
            raise TrackerError(hints["error"])
        if resolved["type"] == "openai":
            from tracker.engine.readers.remote import Remote, Server

            pace = {
                key: hints[key] for key in ("concurrency", "timeout", "retries") if key in hints
            }
            server = Server(resolved["base_url"], resolved["model"], resolved["continues"], **pace)
            return Remote(server, os.environ.get(hints.get("api_key_env") or "", "").strip())
        from tracker.engine.readers.local import Local

        source = (
            (hints["folder"], None)
            if "folder" in hints
            else (resolved["model"], resolved["revision"])
        )
        which: Any = (*source, resolved["dtype"], hints.get("device", "auto"))
        if which not in self._last:
            self._last.clear()
            gc.collect()  # two models may not fit in memory
            try:
                self._last[which] = loading.load(*which)
            except TrackerError as error:
                self._last[which] = str(error)
        if isinstance(found := self._last[which], str):
            raise TrackerError(found)
        return Local(*found, hints.get("batch_size"))
