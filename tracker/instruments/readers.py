"""The `[reader]` table of a spec: its keys, which of them decide a result, and the reader itself.

`resolve` gives what is part of the identity, and hints that are not: paths, devices, batch sizes.
"""

import os
from dataclasses import fields
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import Field

from tracker import extras
from tracker.engine.errors import InputError, TrackerError
from tracker.engine.readers import loading
from tracker.engine.readers.base import Asking, Reader
from tracker.engine.readers.sources import Source
from tracker.inputs.validation import AnyCase, Real, Strict, Text, Whole
from tracker.instruments.local_models import LocalModels
from tracker.progress import warn
from tracker.rows import Row
from tracker.settings import OPENAI
from tracker.text import plain

# The reader sets these itself, and another value would change what a reading is.
_OWN_REQUEST_KEYS = """model messages stream n seed temperature top_p logprobs top_logprobs
    max_tokens max_completion_tokens continue_final_message add_generation_prompt api_key"""

Name = Annotated[Text, Field(min_length=1, max_length=1000)]


class ModelSpec(Strict):
    type: str
    model: Name
    answer_style: Annotated[Literal["digits", "labels"], AnyCase] = "digits"
    system: Text | None = None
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

    def idle(self, resolved: Row) -> dict[str, str]:
        """Why each key that has no effect on this run has none."""
        why = "the temperature is 0" if self.think_tokens else "think_tokens is 0"
        reason = f"such keys say how thoughts are drawn, and {why}"
        return {
            key: reason
            for key in ("samples", "temperature", "top_p", "seed")
            if key not in resolved
        }


class TransformersSpec(ModelSpec):
    revision: Name | None = None
    dtype: Annotated[Literal["float32", "bfloat16", "float16"], AnyCase] = "float32"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$"), AnyCase] = "auto"
    batch_size: Annotated[Whole, Field(ge=1)] | None = None
    base_model: Name | None = None

    def resolve(self, models: LocalModels) -> tuple[Row, Row]:
        extras.require("hf", "The transformers reader")
        asking = Asking(self.system, self.think_tokens)
        model, hints = models.resolve(
            self.model, self.revision, self.base_model, self.dtype, asking
        )
        hints |= {"device": self.device, "batch_size": self.batch_size}
        hints["load"] = repr((self.model, self.revision, self.base_model, self.dtype, self.device))
        return self.shared() | {"dtype": self.dtype} | model, hints

    def idle(self, resolved: Row) -> dict[str, str]:
        idle = super().idle(resolved)
        if str(resolved["revision"]).startswith("sha256:"):
            idle["revision"] = "a model in a folder is known by its content"
        if resolved["revision"] and "base_model" not in resolved:
            idle["base_model"] = "the model is no adapter"
        return idle


class OpenAISpec(ModelSpec):
    base_url: Name = OPENAI
    api_key_env: Name | None = None
    continues: bool | None = None
    revision: Name | None = None
    concurrency: Annotated[Whole, Field(ge=1, le=256)] = 4
    timeout: Annotated[Real, Field(gt=0, le=86400)] = 120.0
    retries: Annotated[Whole, Field(ge=0, le=100)] = 6
    top_logprobs: Annotated[Whole, Field(ge=1, le=1000)] = 20
    extra_body: dict[str, Any] = Field(default_factory=dict)

    def resolve(self, models: LocalModels) -> tuple[Row, Row]:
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
        for key in self.extra_body.keys() & _OWN_REQUEST_KEYS.split():
            raise InputError(f"reader.extra_body cannot set {key!r}, which the reader sets itself")
        chosen = self.model_dump(include={"revision", "top_logprobs"}, exclude_defaults=True)
        resolved |= chosen | ({"extra_body": plain(self.extra_body)} if self.extra_body else {})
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
            from tracker.engine.readers.chat_api import Server
            from tracker.engine.readers.remote import Remote

            given = resolved | hints
            server = Server(**{f.name: given[f.name] for f in fields(Server) if f.name in given})
            return Remote(server, os.environ.get(hints.get("api_key_env") or "", "").strip(), warn)
        from tracker.engine.readers.local import Local

        def source(prefix: str) -> Source:
            if folder := hints.get(f"{prefix}folder"):
                return Source(folder)
            return Source(resolved[f"{prefix}model"], resolved[f"{prefix}revision"])

        model, adapter = (
            (source("base_"), source("")) if "base_model" in resolved else (source(""), None)
        )
        which: Any = (*model, resolved["dtype"], hints.get("device", "auto"), adapter)
        if which not in self._last:
            self._last.clear()  # two models may not fit in memory
            try:
                self._last[which] = loading.load(*which)
            except TrackerError as error:
                self._last[which] = str(error)
        if isinstance(found := self._last[which], str):
            raise TrackerError(found)
        return Local(*found, hints.get("batch_size"))
