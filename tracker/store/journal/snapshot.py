"""A journal's parts, frozen in a file that belongs to a checkpoint.

A checkpoint outlives its run, and must agree with the weights beside it. So its parts are kept in
its own folder. The file has its hash on the first line, and then a line of JSON for each part.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tracker.errors import TrackerError


class Damaged(TrackerError):
    """A checkpoint is not as it was saved."""


def write(file: Path, parts: Mapping[str, Any]) -> None:
    body = "".join(f"{json.dumps(each)}\n" for each in parts.items()).encode()
    file.write_bytes(_checksum(body) + b"\n" + body)


def read(file: Path) -> dict[str, Any]:
    """Read the parts in the order in which they were written, or raise Damaged."""
    if not file.is_file():
        raise Damaged(f"{file.name} is missing")
    checksum, _, body = file.read_bytes().partition(b"\n")
    if checksum != _checksum(body):
        raise Damaged(f"{file.name} has changed")
    return dict(map(json.loads, body.splitlines()))


def _checksum(body: bytes) -> bytes:
    return json.dumps({"parts_sha256": hashlib.sha256(body).hexdigest()}).encode()
