"""The settings of a model's server. They can be read without the `openai` package."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from tracker.core.secrets import masked


@dataclass(frozen=True)
class Server:
    """Where a model is served, and how requests to it are made."""

    base_url: str
    model: str
    continues: bool  # whether it continues a prefilled reply, as vLLM and llama.cpp do
    top_logprobs: int = 20
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    concurrency: int = 4
    timeout: float = 120.0
    retries: int = 6
    reply_tokens: int = 32  # the most that a drawn reply may have
    headers: Mapping[str, str] = field(default_factory=dict)
    truncation: str = "server"  # "off" overrides a known server's default top_k and min_p

    @property
    def address(self) -> str:
        """The URL as it is stored and shown, with any key in it masked."""
        return masked({"base_url": self.base_url})["base_url"]


def is_openai(url: str) -> bool:
    """Whether a URL is OpenAI's own, and so may be sent what the `OPENAI_*` variables hold."""
    parts = urlsplit(url)
    return parts.scheme == "https" and f".{parts.hostname}".endswith(".api.openai.com")
