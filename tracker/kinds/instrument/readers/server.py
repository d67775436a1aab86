"""The reader type `openai`: a model behind any server that has OpenAI's chat API."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import Field

from tracker.core import extras
from tracker.core.backlog import Plan
from tracker.core.rows import Row
from tracker.core.text import count, plain
from tracker.engine.instruments.instrument import Instrument
from tracker.engine.instruments.readings import Reader
from tracker.errors import InputError, TrackerError
from tracker.kinds.instrument.kind import OPENAI
from tracker.kinds.instrument.readers.base import ModelReader, Resolved
from tracker.models.server import Server
from tracker.specs.planning import Planning
from tracker.specs.validation import AnyCase, Name, Real, Whole

# The reader sets these itself, and another value would change what a reading is.
_OWN_REQUEST_KEYS = """model messages stream n seed temperature top_p logprobs top_logprobs
    max_tokens max_completion_tokens continue_final_message add_generation_prompt api_key"""
_TOKENS_A_SECOND = 50  # for the estimate, beside a second for each request


class OpenAIReader(ModelReader):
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

    prefills = False  # not every server can continue one, so only an instrument's own is sent
    may_change = True
    unnamed = (*ModelReader.unnamed, "base_url", "continues", "revision")

    def draws_replies(self) -> bool:
        return self.read == "replies"

    def resolve(self, planning: Planning, instrument: Instrument, frames: list[str]) -> Resolved:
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
        for key in self.extra_body.keys() & _OWN_REQUEST_KEYS.split():
            raise InputError(f"reader.extra_body cannot set {key!r}, which the reader sets itself")

        continues = not official if self.continues is None else self.continues
        idle = {} if continues else {"prefill": "the server does not continue a begun reply"}
        planning.usage.keys(["prefill"] * bool(instrument.prefill), idle, instrument.name)
        settings = self.shared(planning.usage) | {"base_url": url, "continues": continues}
        settings |= self.model_dump(include={"revision"}, exclude_defaults=True) | self._how(
            planning
        )
        settings |= {"extra_body": plain(self.extra_body)} if self.extra_body else {}
        hints = self.model_dump(include={"concurrency", "timeout", "retries", "revision"})
        seconds = (1 + self.think_tokens / _TOKENS_A_SECOND) / self.concurrency
        return Resolved(settings, hints | {"api_key_env": variable}, seconds)

    def _how(self, planning: Planning) -> Row:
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
    def make(cls, settings: Row, hints: Mapping[str, Any], kept: dict[Any, Any]) -> Reader:
        from tracker.models.remote import Remote
        from tracker.models.replies import Replies

        given = {**settings, **hints}
        server = Server(**{f.name: given[f.name] for f in fields(Server) if f.name in given})
        reader = Replies if "read" in settings else Remote
        return reader(server, os.environ.get(hints.get("api_key_env") or "", "").strip())

    @classmethod
    def at_hand(cls, settings: Row, options: Row, kept: dict[Any, Any]) -> Row:
        """The key goes to the one server that the user named, and to no other."""
        if "read" in settings:
            raise TrackerError("its replies were drawn at random, and would differ if drawn again")
        variable = options["api_key_env"]
        if variable and not os.environ.get(variable):
            raise InputError("--api-key-env: that environment variable is not set")
        if not extras.installed("openai"):
            raise TrackerError("the extra 'openai' is not installed")
        named = options["base_url"].rstrip("/") == settings["base_url"]
        return {"api_key_env": variable if named else None, "retries": 1, "timeout": 60}

    @classmethod
    def is_exact(cls, settings: Row) -> bool:
        return False


def requests_of(plan: Plan) -> Iterator[str]:
    """Say how many requests a plan's missing runs will send to servers."""
    requests, exact = 0, True
    for job in plan.jobs.missing():
        spec = json.loads(job.spec)
        if (reader := spec["reader"])["type"] == "openai" and job.action == "compute":
            items = spec.get("items") or plan.inputs[spec["instrument"]["id"]].items
            each = reader.get("samples", 1) * (2 if "think_tokens" in reader else 1)
            requests, exact = (
                requests + len(items) * len(spec["frames"]) * each,
                exact and "read" in reader,
            )
    if requests:
        yield (
            f"That takes {'' if exact else 'at least '}{count(requests, 'request')}, less any "
            "whose replies were saved."
        )
