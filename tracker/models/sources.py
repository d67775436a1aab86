"""Where a Hugging Face model's files are, on a hub or in a folder, and which version they are."""

import hashlib
import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from tracker import settings
from tracker.core.messages import quiet
from tracker.errors import TrackerError

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
_WEIGHTS = (".safetensors", ".bin")
_MODEL_FILES = (*_WEIGHTS, ".json", ".txt", ".model", ".jinja", ".tiktoken", ".codes", ".spm")
_TRAINING_FILES = ("training_args.bin", "trainer_state.json", "optimizer.bin")
_READ_BY_TRANSFORMERS = re.compile(
    r"((adapter_|generation_|(pre)?processor_|quantiz(e|ation)_)?config|.*\.index(\..*)?|tekken"
    r"|special_tokens_map|added_tokens|chat_template|hf_quant_config)\.json|(tokenizer|vocab|merges).*"
    r"|.*\.(model|tiktoken|jinja|codes|spm)"
    r"|(?!optimizer|scheduler|rng_state|scaler).*\.(safetensors|bin)"
)


class Source(NamedTuple):
    """A hub's name with a commit, or a folder's path."""

    name: str
    commit: str | None = None

    @property
    def folder(self) -> Path | None:
        return Path(self.name) if Path(self.name).is_dir() and not self.commit else None

    @property
    def load_options(self) -> dict[str, Any]:
        """The keywords of `from_pretrained` that pin the version, and refuse a model's own code."""
        return {"revision": self.commit, "trust_remote_code": False}

    def json(self, file: str) -> dict[str, Any] | None:
        """One of its JSON files, or None if it has none of that name."""
        path = self.folder / file if self.folder else _download(self.name, file, self.commit)
        try:
            return dict(json.loads(path.read_bytes())) if path and path.is_file() else None
        except (ValueError, TypeError):
            raise TrackerError(f"the model {self.name} has a damaged {file}") from None


def hub_revision(name: str, revision: str | None) -> str:
    """Resolve a branch or tag to its commit; offline, to the one in the cache."""
    refuse_shadowed(name)
    for file in CONFIG, ADAPTER_CONFIG:
        if found := _download(name, file, revision):
            return found.parent.name
    raise _unavailable(name, f"no {CONFIG} was found")


def refuse_shadowed(name: str) -> None:
    """Refuse a hub's name for which `transformers` would load a folder of the working directory."""
    if Path(name).is_dir():
        raise TrackerError(
            f"{name} names both a model on the hub and the folder {Path(name).resolve()}, which "
            "would be loaded in its place. To use the folder, give its path, relative to the spec. "
            "To use the hub's model, work from another directory"
        )


def folder_revision(folder: Path) -> str:
    """Hash a folder's weights, configuration and tokenizer, which identify its model."""
    if not any((folder / file).is_file() for file in (CONFIG, ADAPTER_CONFIG)):
        inner = sorted(path.parent.name for path in folder.glob(f"*/*{CONFIG}"))
        cause = f"there is no {CONFIG} in it" if folder.is_dir() else "there is no such folder"
        hint = f". Did you mean {folder / inner[-1]}?" if inner else ""
        raise TrackerError(f"the model {folder} is not available: {cause}{hint}")
    files = (path for path in folder.iterdir() if _is_read(path))
    whole = hashlib.sha256()
    for path in [*sorted(files), *sorted(folder.glob("additional_chat_templates/*.jinja"))]:
        stat = path.stat()
        part = _file_hash(path.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        whole.update(path.relative_to(folder).as_posix().encode() + part)
    return f"sha256:{whole.hexdigest()[:32]}"


def _is_read(path: Path) -> bool:
    """Whether `transformers` reads this file. It reads no logs, results or state of a trainer."""
    fits = path.suffix in _MODEL_FILES and _READ_BY_TRANSFORMERS.fullmatch(path.name)
    return bool(fits) and path.name not in _TRAINING_FILES and path.is_file()


@lru_cache(maxsize=4096)
def _file_hash(path: Path, *size_and_times: int) -> bytes:
    """A file is read again only if its size or its times have changed."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def check_unchanged(folder: str | None, revision: str) -> None:
    """Refuse a folder that no longer holds the model for which its run was planned."""
    if folder and revision != folder_revision(Path(folder)):
        raise TrackerError(
            f"the model in {folder} has changed since the launch was planned, perhaps because it "
            "is still being trained. Launch again to read it as it is now"
        )


def round_folder(weights_id: str, t: int) -> Path:
    """The folder of a retraining run's checkpoint after t fits."""
    return settings.weights() / re.sub("[^0-9a-f-]", "", weights_id) / f"round-{int(t)}"


def checkpoint_by_revision(weights_id: str, t: int) -> dict[str, str]:
    """Map a checkpoint's revision to its folder. It is empty if the checkpoint is gone."""
    folder = round_folder(weights_id, t)
    return {folder_revision(folder): str(folder)} if any(folder.glob(f"*{CONFIG}")) else {}


def weight_files(folder: Path, adapter: bool = False) -> list[Path]:
    """The weight files in a folder: those of the whole model, or those of an adapter beside it."""
    found = (path for path in folder.iterdir() if path.suffix in _WEIGHTS)
    found = (path for path in found if path.name not in _TRAINING_FILES)
    return sorted(path for path in found if path.name.startswith("adapter_") == adapter)


def is_cached(name: str, revision: str) -> bool:
    """Whether this revision of a hub's model is on this machine, with its weights."""
    from huggingface_hub import try_to_load_from_cache

    configs = (try_to_load_from_cache(name, f, revision=revision) for f in (CONFIG, ADAPTER_CONFIG))
    folders = {Path(config).parent for config in configs if isinstance(config, str)}
    return any(path.suffix in _WEIGHTS for folder in folders for path in folder.iterdir())


def cause_of(error: BaseException) -> str:
    """The first line of a library's error."""
    return (str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__)[:300]


def _download(name: str, file: str, revision: str | None) -> Path | None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        with quiet("huggingface_hub"):
            return Path(hf_hub_download(name, file, revision=revision))
    except EntryNotFoundError:  # offline, a file that is not in the cache counts as absent
        return None
    except Exception as error:
        raise _unavailable(name, cause_of(error)) from None


def _unavailable(name: str, cause: str) -> TrackerError:
    return TrackerError(
        f"the model {name!r} is not available ({cause}). Check its name, its revision and the "
        "network; a gated model needs HF_TOKEN; a folder's path is relative to the spec"
    )
