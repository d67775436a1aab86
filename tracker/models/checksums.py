"""Checksums of the files in a checkpoint, by which a later change to them is noticed."""

import hashlib
from pathlib import Path

from tracker.errors import TrackerError

FILE = "tracker.sha256"  # in the format of sha256sum
_MODEL_PATTERNS = ("*.safetensors", "*config.json", "*.jinja")


def write(folder: Path) -> str:
    """List the hash of every file that is in the folder now. Returns the hash of that list."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    lines = (f"{_hash(path)}  {path.relative_to(folder).as_posix()}\n" for path in files)
    (folder / FILE).write_bytes("".join(lines).encode())
    return _hash(folder / FILE)


def written(folder: Path) -> str | None:
    """What `write` returned for this folder, if its list is still as it was."""
    return _hash(folder / FILE) if (folder / FILE).is_file() else None


def change_in(folder: Path, expected: str | None = None) -> str | None:
    """Name the first file that is not as it was saved. `expected` is what `write` returned."""
    if not (folder / FILE).is_file():
        return f"{FILE} is missing"
    if expected and written(folder) != expected:
        return f"{FILE} has changed"
    lines = (folder / FILE).read_text(encoding="utf-8", errors="replace").splitlines()
    saved = {name: own for own, _, name in (line.partition("  ") for line in lines)}
    for name, own in saved.items():
        if not (folder / name).is_file():
            return f"{name} is missing"
        if _hash(folder / name) != own:
            return f"{name} has changed"
    added = {path.name for pattern in _MODEL_PATTERNS for path in folder.glob(pattern)} - {*saved}
    return f"{min(added)} was added" if added else None


def refuse_changed(folder: Path) -> None:
    """Refuse a retraining run's checkpoint that has changed. Any other folder passes."""
    if (folder / FILE).is_file() and (change := change_in(folder)):
        raise TrackerError(
            f"the checkpoint {folder} is not as its retraining run saved it: {change}. Restore "
            f"it, or delete its file {FILE} if you changed it on purpose"
        )


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
