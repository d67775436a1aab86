"""Finding the logs in files and folders, and telling their formats by their content."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tracker import settings
from tracker.core.rows import Row
from tracker.errors import InputError
from tracker.kinds.external.logs import events, inspect_ai, lm_eval, tensorboard, trainer
from tracker.kinds.external.logs.log import Log, read_json
from tracker.specs.files import opening

KNOWN = (
    "a Trainer's trainer_state.json, TensorBoard's event files, Inspect's .eval and .json logs, "
    "and lm-evaluation-harness's results_*.json"
)
_JSON_READERS = (trainer, inspect_ai, lm_eval)
# A folder may hold large JSON files of other kinds. They are parsed only if one of these matches.
_LIKELY_NAME = re.compile(r"(?i)trainer_state|^results_\d{4}-|^\d{4}-\d\d-\d\dT")
_LIKELY_START = re.compile(rb'"(log_history|eval|results|configs|group_subtasks)"\s*:')


class Search:
    """Reads the logs under some paths, one training at a time, and keeps what it could not read."""

    def __init__(self, paths: Sequence[Path], only: str | None) -> None:
        self.refused: list[tuple[Path, str]] = []  # each with the message that says why
        self.skipped: list[Path] = []  # files of a folder that are no logs, or of another format
        self._named, self._only = {path for path in paths if not path.is_dir()}, only
        self._files = list(dict.fromkeys(file for path in paths for file in self._walk(path)))

    def logs(self) -> Iterator[Log]:
        json_files: dict[Path, list[Path]] = {}
        event_files: dict[Path, list[tensorboard.Part]] = {}
        for path in self._files:
            with self._reading(path):
                form = self._form(path)
                if form == "events" and self._wanted(tensorboard.FORMAT, path):
                    part = tensorboard.part_of(path)
                    event_files.setdefault(part.folder, []).append(part)
                elif form == "archive" and self._wanted(inspect_ai.FORMAT, path):
                    yield inspect_ai.read(path, inspect_ai.header_of(path))
                elif form == "json":
                    json_files.setdefault(trainer.training_folder(path), []).append(path)
        for paths in json_files.values():
            yield from self._json_logs(paths)
        for folder, parts in event_files.items():
            yield from self._event_logs(folder, parts)

    def _walk(self, path: Path) -> Iterator[Path]:
        if not path.is_dir():
            yield path
            return
        seen = {path.resolve()}
        for folder, inner, names in os.walk(path, onerror=self._unlisted, followlinks=True):
            # A link such as `latest` leads to a folder that is read anyway, or in a circle.
            every = sorted(
                (Path(folder, name) for name in inner), key=lambda p: (p.is_symlink(), p)
            )
            inner.clear()
            for each in every:
                is_merged = each.suffix == inspect_ai.SHARDS and f"{each.stem}.eval" in names
                if each.name.startswith(".") or each.name == "__MACOSX" or is_merged:
                    self.skipped.append(each)
                elif each.resolve() not in seen:
                    seen.add(each.resolve())
                    inner.append(each.name)
            yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))

    def _unlisted(self, error: OSError) -> None:
        message = f"{error.filename}: cannot be read: {error.strerror}"
        self.refused.append((Path(error.filename), message))

    def _form(self, path: Path) -> str | None:
        """Tell a file's form by its name and its first bytes."""
        name, head = path.name.lower(), b""
        telling = re.search(r"tfevents|\.eval$|\.json(\.(gz|bz2|xz|zst))?$", name)
        if path in self._named or (telling and path.is_file()):
            with opening(path, settings.TABLE_BYTES), path.open("rb") as file:
                head = file.read(1 << 16)
        if events.begins_as_events(head):
            return "events"
        if name.endswith(".eval") or (head[:2] == b"PK" and b"_journal/" in head):
            return "archive"
        if "tfevents" in name and not name.endswith(".profile-empty"):
            cause = "it is damaged, or is no event file" if head else "this event file is empty"
            raise InputError(f"{path}: {cause}")
        likely = _LIKELY_NAME.search(name) or _LIKELY_START.search(head)
        if (telling and likely) or (path in self._named and (telling or likely)):
            return "json"
        if path.name != "training_args.bin" or path in self._named:  # it is read with its state
            self._foreign(path)
        return None

    def _json_logs(self, paths: list[Path]) -> Iterator[Log]:
        """Read one training's folder. Its largest state comes first, and holds the earlier ones."""
        states: dict[str, list[Row]] = defaultdict(list)  # by the file's name
        for path in sorted(paths, key=_size, reverse=True):
            with self._reading(path):
                document = read_json(path)
                fitting = (r for r in _JSON_READERS if type(document) is dict and r.fits(document))
                if not (reader := next(fitting, None)):
                    self._foreign(path)
                elif not self._wanted(reader.FORMAT, path):
                    continue
                elif reader is not trainer:
                    yield reader.read(path, document)
                elif not any(trainer.continues(each, document) for each in states[path.name]):
                    log = trainer.read(path, document)
                    states[path.name].append(document)
                    yield log

    def _event_logs(self, folder: Path, parts: list[tensorboard.Part]) -> Iterator[Log]:
        stretches, n_refused = [], len(self.refused)
        for part in parts:
            with self._reading(part.path):
                stretches += tensorboard.stretches_of(part)
        unread = [path.name for path, _ in self.refused[n_refused:]]
        for log in tensorboard.trainings(folder, stretches):
            if unread:
                log.incomplete = f"{unread[0]} could not be read"
            if log.series:
                yield log
            elif self._named.isdisjoint(paths := [part.path for part in parts]):
                self.skipped += paths
            else:
                said = "".join(f", and {remark}" for remark in log.remarks[:1])
                self.refused.append((paths[0], f"{paths[0]}: it has no scalars{said}"))

    def _wanted(self, format: str, path: Path) -> bool:
        if self._only not in (None, format):
            self.skipped.append(path)
        return self._only in (None, format)

    def _foreign(self, path: Path) -> None:
        if path not in self._named:
            self.skipped.append(path)
        elif re.match(r"samples_.*\.jsonl", path.name):
            raise InputError(f"{path}: samples are not imported. Give the results_*.json beside it")
        else:
            raise InputError(f"{path}: this is not a log that can be imported. Those are {KNOWN}")

    @contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        """Refuse one file, and go on with the others."""
        try:
            yield
        except InputError as error:
            message = str(error)
            self.refused.append((path, message if str(path) in message else f"{path}: {message}"))
        except Exception as error:  # any part of another program's file may have another shape
            if settings.debugging():
                raise
            cause = f"it lacks {error}" if isinstance(error, KeyError) else f"{error!s:.200}"
            self.refused.append((path, f"{path}: it is not laid out as its format says ({cause})"))


def _size(path: Path) -> int:
    with suppress(OSError):  # a running job deletes its old checkpoints
        return path.stat().st_size
    return 0
