"""The reader type `openai`: a model behind any server that has OpenAI's chat API."""

import os
import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, Literal

from pydantic import Field

from tracker.core import extras
from tracker.core.rows import Row
from tracker.core.secrets import MASK, masked
from tracker.core.text import plain, to_json
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.readings import Reader
from tracker.errors import InputError, TrackerError
from tracker.kinds import OPENAI
from tracker.kinds.instrument.files.poll_questions import question_name
from tracker.kinds.instrument.readers.base import ModelReader, ResolvedReader
from tracker.models.server import Server, is_openai
from tracker.specs.planning import Planning
from tracker.specs.validation import AnyCase, Name, Real, Text, Whole

# The reader sets these itself, and another value would change what a reading is.
_OWN_REQUEST_KEYS = """model messages stream n seed temperature top_p logprobs top_logprobs
    max_tokens max_completion_tokens continue_final_message add_generation_prompt api_key"""
_TOKENS_A_SECOND = 50  # for the estimate, beside a second for each request


class OpenAIReader(ModelReader):
    """The keys of `[reader]` for a model on a server."""

    base_url: Name = OPENAI
    api_key_env: Name | None = None
    continues: bool | None = None
    revision: Name | None = None
    concurrency: Annotated[Whole, Field(ge=1, le=256)] = Server.concurrency
    timeout: Annotated[Real, Field(gt=0, le=86400)] = Server.timeout
    retries: Annotated[Whole, Field(ge=0, le=100)] = Server.retries
    top_logprobs: Annotated[Whole, Field(ge=1, le=1000)] = Server.top_logprobs
    extra_body: dict[str, Any] = Field(default_factory=dict)
    read: Annotated[Literal["logprobs", "replies"], AnyCase] = "logprobs"
    reply_tokens: Annotated[Whole, Field(ge=1, le=1_000_000)] = Server.reply_tokens
    headers: dict[str, Text] = Field(default_factory=dict)
    truncation: Annotated[Literal["off", "server"], AnyCase] = "off"

    prefills = False  # not every server can continue one, so only an instrument's own is sent
    may_change = True
    unnamed = (*ModelReader.unnamed, "base_url", "continues", "revision")

    def draws_replies(self) -> bool:
        return self.read == "replies"

    def items(self, planning: Planning, instrument: Instrument, asked: Instrument) -> list[str]:
        """A poll's shares would be wrong without the options that the server cannot list."""
        long = [item for item in asked.items if len(item.labels) > self.top_logprobs]
        if long and not self.draws_replies():
            first = question_name(long[0].id, long[0].prompts["forward"])
            raise InputError(
                f"{first} has {len(long[0].labels)} options, and the server is to return only "
                f"{self.top_logprobs} (reader.top_logprobs). {len(long):,} of the questions have "
                f"too many. Raise top_logprobs to {max(len(item.labels) for item in long)}, set "
                f'read = "replies", or leave them out with max_options = {self.top_logprobs}'
            )
        return super().items(planning, instrument, asked)

    def resolve(
        self, planning: Planning, instrument: Instrument, frames: list[str]
    ) -> ResolvedReader:
        extras.require("openai", "The openai reader")
        url = self.base_url.strip().rstrip("/")
        if not url.startswith(("http://", "https://")) or {"@", "?"} & set(url):
            raise InputError(
                "reader.base_url must be an http or https address with no password or query. "
                "A key goes in the variable that reader.api_key_env names"
            )
        # OpenAI's key is not sent to another server unless the spec says so.
        official = is_openai(url)
        variable = self.api_key_env or ("OPENAI_API_KEY" if official else None)
        if variable and not os.environ.get(variable):
            # Not repeated unless it looks like a name: it may be the key itself.
            shown = f" {variable}" if variable.isupper() and variable.isidentifier() else ""
            raise InputError(f"reader.api_key_env: the environment variable{shown} is not set")
        sent = self._sent(planning, url)

        continues = not official if self.continues is None else self.continues
        idle = {} if continues else {"prefill": "the server does not continue a begun reply"}
        planning.usage.keys(["prefill"] * bool(instrument.prefill), idle, instrument.name)
        settings = self.shared(planning.usage) | masked(sent) | {"continues": continues}
        settings |= self.model_dump(include={"revision"}, exclude_defaults=True)
        settings |= self._read_settings(planning)
        samples = "seed" in settings and not official
        idle = {} if samples else {"truncation": "nothing is sampled, or the server is OpenAI's"}
        planning.usage.keys(self.model_fields_set & {"truncation"}, idle, "reader")
        settings |= {"truncation": "off"} if samples and self.truncation == "off" else {}

        # Hints are not stored, so the secrets travel there.
        hints: Row = self.model_dump(include={"concurrency", "timeout", "retries", "revision"})
        hints |= sent | {"api_key_env": variable, "headers": self.headers}
        seconds = (1 + self.think_tokens / _TOKENS_A_SECOND) / self.concurrency
        return ResolvedReader(settings, hints, seconds)

    def _sent(self, planning: Planning, url: str) -> Row:
        """The settings that may hold secrets, as the server is sent them."""
        for key in self.extra_body.keys() & _OWN_REQUEST_KEYS.split():
            raise InputError(f"reader.extra_body cannot set {key!r}, which the reader sets itself")
        for name, value in self.headers.items():
            if not re.fullmatch(r"[\w.-]+:[!-~]([ -~]*[!-~])?", f"{name}:{value}", re.ASCII):
                raise InputError(
                    "reader.headers: a header is a name and one line of ASCII text, with no space "
                    "at either end"
                )
        sent: Row = {"base_url": url}
        sent |= {"extra_body": plain(self.extra_body)} if self.extra_body else {}
        if setting := _masked_key(sent):
            raise InputError(
                f"reader.{setting} has {MASK} where a secret was masked. Give its whole value again"
            )
        shown = masked(sent)["base_url"]
        if planning.cache.setdefault(("base_url", shown, self.model, self.revision), url) != url:
            raise InputError(
                f"two addresses would both be stored as {shown}, without the part that looks like "
                "a key. If they are different servers, give each its own reader.revision"
            )
        return sent

    def _read_settings(self, planning: Planning) -> Row:
        """The settings of reading by log-probabilities or by replies."""
        own, other = "top_logprobs", "reply_tokens"
        if self.draws_replies():
            own, other = other, own
        planning.usage.keys(
            self.model_fields_set & {own, other}, {other: f'read is "{self.read}"'}, "reader"
        )
        if self.draws_replies() and "samples" not in self.model_fields_set:
            raise InputError(
                'read = "replies" needs reader.samples: how many replies to draw, and pay for, '
                "for each prompt"
            )
        if self.draws_replies() and self.think_tokens:
            raise InputError(
                'with read = "replies" a model thinks within its reply, so give '
                "reader.reply_tokens in place of think_tokens"
            )
        return self.model_dump(include={"read", own}, exclude_defaults=True)

    @classmethod
    def make(cls, settings: Row, hints: Mapping[str, Any], cache: dict[Any, Any]) -> Reader:
        from tracker.models.remote import ServerReader
        from tracker.models.replies import ReplyReader

        given = {**settings, **hints, "model": settings["model"]}  # a hint of that name is a label
        if key := _masked_key(given):
            raise TrackerError(f"its {key} had a secret, which is not stored")
        server = Server(**{f.name: given[f.name] for f in fields(Server) if f.name in given})
        reader = ReplyReader if "read" in settings else ServerReader
        return reader(server, os.environ.get(hints.get("api_key_env") or "", "").strip())

    @classmethod
    def locate_model(cls, settings: Row, options: Row, cache: dict[Any, Any]) -> Row:
        """The key goes to the one server that the user named, and to no other."""
        if "read" in settings:
            raise TrackerError("its replies were drawn at random, and would differ if drawn again")
        variable = options["api_key_env"]
        if variable and not os.environ.get(variable):
            raise InputError("--api-key-env: that environment variable is not set")
        if not extras.installed("openai"):
            raise TrackerError("the extra 'openai' is not installed")
        named = {"base_url": options["base_url"].rstrip("/")}
        is_named = settings["base_url"] in (named["base_url"], masked(named)["base_url"])
        return {"retries": 1, "timeout": 60} | (
            named | {"api_key_env": variable} if is_named else {}
        )

    @classmethod
    def recheck_hints(cls, settings: Row) -> Row:
        if not extras.installed("openai"):
            raise TrackerError("the extra 'openai' is not installed")
        variable = "OPENAI_API_KEY" if is_openai(settings["base_url"]) else None
        return {"api_key_env": variable, "retries": 0, "timeout": 30}

    @classmethod
    def endpoint(cls, settings: Row) -> Row:
        return {key: settings.get(key) for key in ("base_url", "model", "revision", "extra_body")}

    @classmethod
    def requests_per_reading(cls, settings: Row) -> int:
        return 2 if settings.get("think_tokens") else 1

    @classmethod
    def is_exact(cls, settings: Row) -> bool:
        return False


def _masked_key(settings: Row) -> str | None:
    """The setting, if any, that has `MASK` in place of a secret."""
    if MASK in settings["base_url"]:
        return "base_url"
    body = {**settings.get("extra_body", {}), "stop": None}  # three stars may well be a stop text
    return "extra_body" if MASK in to_json(body) else None
