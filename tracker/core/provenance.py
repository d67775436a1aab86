"""A run's provenance: its user, machine, git commit and package versions.

Of the environment, only the fields and packages that are named here are recorded.
"""

import getpass
import os
import platform
import re
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from tracker.core.rows import Row
from tracker.core.text import digest, scrub, to_json
from tracker.version import __version__

_PACKAGES = ("numpy", "numba", "scipy", "sqlalchemy", "torch", "transformers", "peft", "openai")


def user_name() -> str:
    try:
        return scrub(os.environ.get("TRACKER_USER") or getpass.getuser())
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


def of_launch(spec_file: Path | None) -> Row:
    """Return the user, the machine, and the commit of the repository that holds the spec.

    With no spec file, the repository is the one around the current folder.
    """
    folder = spec_file and spec_file.parent
    commit = _git(folder, "rev-parse", "--verify", "HEAD")
    changes = _git(folder, "status", "--porcelain", "--untracked-files=no") if commit else None
    dirty = None if changes is None else bool(changes)
    if dirty is False and spec_file:  # the commit does not hold a spec that git does not track
        dirty = not _git(folder, "ls-files", "--", f":(literal){spec_file.name}")
    return {"user_name": user_name(), "git_commit": commit, "git_dirty": dirty} | this_machine()


@cache
def this_machine() -> Row:
    """The columns of `provenance` that describe this machine and its packages."""
    versions = {"tracker": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "host": platform.node(),
        "platform": f"{platform.system()} {platform.machine()}",
        "versions": to_json(versions),
        "device": None,
    }


def row(launch: Row, machine: Row) -> Row:
    """A row of `provenance`, for a run of this launch that was computed on that machine."""
    return {"provenance_id": digest(launch | machine), **launch, **machine}


def own_names() -> list[str]:
    """The names by which this user, this machine and the current folder's repository are known."""
    settings = _git(None, "config", "--get-regexp", r"^(user\.(name|email)|remote\..*\.url)$") or ""
    names = [line.partition(" ")[2] for line in settings.splitlines()]
    # From an address such as git@host:owner/repository.git, take "owner/repository" and "owner".
    paths = (re.search(r"[:/](([^:/]+)/[^:/]+?)(\.git)?/?$", name) for name in names)
    names += [part for found in paths if found for part in found.group(1, 2)]
    # Take the repository too, unless it is a plain word such as "values", and the user's surname.
    names += re.findall(r"^remote\..*/([^/\n]*?[-_\d][^/\n]*?)(?:\.git)?/?$", settings, re.M)
    names += re.findall(r"^user\.name .* (\S+)$", settings, re.M)
    with suppress(KeyError, OSError):
        names.append(getpass.getuser())
    return [*names, user_name(), platform.node(), platform.node().partition(".")[0]]


def _git(folder: Path | None, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
