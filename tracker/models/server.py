"""The settings of a model's server. They can be read without the `openai` package."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Server:
    """Where a model is served, and how requests to it are made."""

    base_url: str
    model: str
    continues: bool  # it goes on from a reply that is begun for it, as vLLM and llama.cpp do
    top_logprobs: int = 20
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    concurrency: int = 4
    timeout: float = 120.0
    retries: int = 6
    reply_tokens: int = 32  # the most that a drawn reply may have
