"""Who computed a run, where and with what. The environment is recorded by allow-list."""

import getpass
import os
import platform
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from tracker import __version__
from tracker.text import digest, scrub, to_json

_PACKAGES = ("numpy", "numba", "scipy", "sqlalchemy", "torch", "transformers", "openai")


def user_name() -> str:
    try:
        return scrub(os.environ.get("TRACKER_USER") or getpass.getuser())
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


def collect(folder: Path | None = None) -> dict[str, Any]:
    """A row of `provenance`. The commit is that of the repository around `folder`, if any."""
    versions = {"tracker": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    commit = _git(folder, "rev-parse", "--verify", "HEAD")
    changes = _git(folder, "status", "--porcelain", "--untracked-files=no") if commit else None
    row = {
        "user_name": user_name(),
        "host": platform.node(),
        "platform": f"{platform.system()} {platform.machine()}",
        "git_commit": commit,
        "git_dirty": None if changes is None else bool(changes),
        "versions": to_json(versions),
    }
    return {"provenance_id": digest(row), **row}


def _git(folder: Path | None, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
