"""Resolving the local model that a spec names to an exact revision, while planning."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tracker.core.messages import warn
from tracker.core.rows import Row
from tracker.engine.instruments.readings import Asking
from tracker.errors import InputError, TrackerError
from tracker.models import checksums, inspection, sources
from tracker.models.sources import ADAPTER_CONFIG, CONFIG, Source
from tracker.models.templates import Template


class _ResolvedModel(NamedTuple):
    """A model or an adapter. `name` and `revision` are what a run records of it."""

    source: Source
    name: str
    revision: str

    def keys(self, prefix: str = "") -> tuple[Row, Row]:
        folder = {f"{prefix}folder": self.source.name} if self.source.folder else {}
        return {f"{prefix}model": self.name, f"{prefix}revision": self.revision}, folder


class LocalModels:
    """Resolves and inspects each model once, however many points of a sweep use it."""

    def __init__(self, locate: Callable[[str], Path]) -> None:
        """`locate` gives the path that a name in the spec refers to."""
        self._locate = locate
        self.find, self._outline = cache(self._find_once), cache(self._outline_once)

    def resolve(
        self,
        name: str,
        revision: str | None,
        base: str | None,
        asking: Asking,
        base_revision: str | None = None,
    ) -> tuple[Row, Row, inspection.Outline]:
        """The settings that identify the model, the paths of any folders, and its outline.

        A TrackerError says why the model cannot be read.
        """
        model = self.find(name, revision)
        settings, folders = model.keys()
        if under := self.base_of(model, base, base_revision):
            more, folder = under.keys("base_")
            settings, folders = settings | more, folders | folder
        outline = self._outline(*([under.source, model.source] if under else [model.source]))
        (template := Template(outline.tokenizer)).check(asking)
        # Only where they apply, so that the identities of all other models stay as they were.
        if outline.borrowed_template or template.differs_from_prompt(asking):
            settings["begun_reply"] = True
        if outline.quantization:
            settings["quantization"] = outline.quantization
        return settings, folders, outline

    def check_folder(self, name: str, revision: str | None, key: str) -> None:
        """Refuse a stored run's model if its folder is gone, or holds other weights by now.

        `key` is the dotted key with which the user can name a folder.
        """
        if not (revision or "").startswith("sha256:"):
            return
        if not self._locate(name).is_dir():
            raise InputError(
                f"the model {name} was read from a folder, whose path is not stored. Name it with "
                f"--set {key}=PATH"
            )
        if revision != self.find(name, revision).revision:
            raise InputError(
                f"the folder {name} no longer holds the model of that run. To use what it holds "
                f"now, or another folder, add --set {key}=PATH"
            )

    def _find_once(self, name: str, revision: str | None) -> _ResolvedModel:
        path = self._locate(name)
        if path.is_dir() or name.startswith(("/", ".", "~")):
            checksums.refuse_changed(path)
            now = sources.folder_revision(path)
            return _ResolvedModel(Source(str(path.resolve())), path.resolve().name, now)
        commit = sources.hub_revision(name, revision)
        return _ResolvedModel(Source(name, commit), name, commit)

    def base_of(
        self, model: _ResolvedModel, given: str | None, revision: str | None
    ) -> _ResolvedModel | None:
        """Find an adapter's base model: the spec's, the one beside it, or the one it names."""
        if (adapter := model.source.json(ADAPTER_CONFIG)) is None:
            return None
        if not given and model.source.json(CONFIG) is not None:
            return model
        advice = "Name the model that it was tuned from with reader.base_model"
        if not (name := given or adapter.get("base_model_name_or_path")):
            raise TrackerError(f"{model.name} is an adapter that names no model. {advice}")
        try:
            base = self.find(name, revision if given else adapter.get("revision"))
        except TrackerError as error:
            raise TrackerError(f"{model.name} is an adapter, and {error}. {advice}") from None
        if base != model and base.source.json(ADAPTER_CONFIG) is not None:
            raise TrackerError(f"the base model {name} has an adapter of its own. Merge that first")
        return base

    def _outline_once(self, model: Source, adapter: Source | None = None) -> inspection.Outline:
        outline = inspection.outline(model, adapter)
        if (
            model.folder
            and not adapter
            and (inner := min(model.folder.glob(f"*/{ADAPTER_CONFIG}"), default=None))
        ):
            warn(
                f"{model.name} is read without the adapter in its folder {inner.parent.name}. To "
                "read that, name it as the model."
            )
        return outline
