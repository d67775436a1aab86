"""What the points of one spec share while they are resolved."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracker.specs.usage import Usage

if TYPE_CHECKING:
    from tracker.core.address import Address


@dataclass
class Planning:
    """A spec's folder and history, the inputs read so far, and which keys and columns were used."""

    folder: Path
    address: Address
    inputs: dict[str, Any]
    table: str = "landscape"  # the table of the spec that describes a landscape, for messages
    allow_code: bool = False  # whether Python source that the spec itself holds may be run
    usage: Usage = field(default_factory=Usage)
    cache: dict[Any, Any] = field(default_factory=dict)  # for landscape types and readers
