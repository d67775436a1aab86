"""Running a user's reward as its files are now, whatever this process has imported before.

Python imports a module once for a process, so in a notebook an edited file would go on running in
its old form. Each `Code` therefore has its own copies of the user's modules, which are in
`sys.modules` only while it runs. Installed libraries are shared as usual.
"""

import importlib
import shutil
import site
import sys
import sysconfig
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp
from threading import RLock
from types import CodeType, ModuleType
from typing import Any

from tracker.core.text import digest

_SHARED = ("tracker", "__main__", "__mp_main__")
_one_at_a_time = RLock()


def file_of(module: str) -> Path | None:
    """The file from which a module would be imported. None of it, or of its packages, is run."""
    top, *inner = names = module.split(".")
    if not all(map(str.isidentifier, names)):
        return None
    importlib.invalidate_caches()
    try:
        found = find_spec(top)
    except ValueError:  # it was made in memory
        return None
    for name in inner:
        places = found and found.submodule_search_locations
        found = PathFinder.find_spec(name, list(places)) if places else None
    return Path(found.origin) if found and found.has_location and found.origin else None


class Code:
    """A reward's `module`, with those of the user's modules that it imports."""

    module: ModuleType

    def __init__(self, file: Path, folder: Path | None) -> None:
        """The user's modules are `file`, those under `folder`, and any that have been edited."""
        self._file, self._folder = file, folder
        self._path: list[str] = []
        self._modules: dict[str, ModuleType] = {}
        # What the program imported itself stays in use, with its state, unless a file has changed.
        imported = {name: path for name in list(sys.modules) if (path := self._own_file(name))}
        self._outdated = set(imported) if any(map(_is_edited, imported.values())) else set()

    @classmethod
    def of_source(cls, source: str, file: Path) -> "Code":
        """Run some source as if it were this file, whose neighbours it may import.

        It is imported through a temporary module, so that the processes of a pool find it too.
        """
        code, name = cls(file, file.parent), f"tracker_reward_{digest([source, str(file)])}"
        temporary = mkdtemp(prefix="tracker-reward-")
        weakref.finalize(code, shutil.rmtree, temporary, ignore_errors=True)
        Path(temporary, f"{name}.py").write_text(
            f"__file__ = {str(file)!a}\nexec(compile({source!a}, __file__, 'exec'))\n", "ascii"
        )
        code._path = [str(file.parent), temporary]
        return code._imported(name)

    @classmethod
    def of_module(cls, name: str, file: Path) -> "Code":
        """Import a module, whose `file_of` is given."""
        depth = name.count(".") + (file.stem == "__init__")
        return cls(file, file.parents[depth])._imported(name)

    def _imported(self, name: str) -> "Code":
        importlib.invalidate_caches()
        with self.running():
            self.module = importlib.import_module(name)
        return self

    @contextmanager
    def running(self) -> Iterator[None]:
        """Let the block import from the reward's folder, and see the reward's own modules."""
        with _one_at_a_time:
            names = (self._outdated | self._modules.keys()) & sys.modules.keys()
            hidden = {name: sys.modules.pop(name) for name in names}
            before = set(sys.modules)
            sys.modules.update(self._modules)
            sys.path[:0] = self._path
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                for place in set(self._path) & set(sys.path):
                    sys.path.remove(place)
                own = [name for name in sys.modules.keys() - before if self._own_file(name)]
                self._modules = {name: sys.modules.pop(name) for name in own}
                sys.modules.update(hidden)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """For Python's import system: have the user's modules compiled from their source."""
        found = PathFinder.find_spec(name, path, target)
        if not (found and found.origin and self._is_own(name, found.origin)):
            return None
        found.loader = _FromSource(name, found.origin)
        return found

    def _own_file(self, name: str) -> Path | None:
        """The file, or a namespace package's folder, of a module that is the user's."""
        known: Any = getattr(sys.modules.get(name), "__dict__", {})  # wakes no lazy module
        if isinstance(file := known.get("__file__"), str):
            return Path(file) if self._is_own(name, file) else None
        if (spec := known.get("__spec__")) and spec.origin is None:
            # Its `__path__` would look for the parent, which may be set aside.
            for place in getattr(spec.submodule_search_locations, "_path", ()):
                if self._is_own(name, f"{place}/__init__.py"):
                    return Path(place, "__init__.py")
        return None

    def _is_own(self, name: str, file: str) -> bool:
        if not file.endswith(".py") or name.partition(".")[0] in _SHARED:
            return False
        if name.startswith("tracker_reward_"):
            return True
        if file.startswith(_installed()):
            return file == str(self._file)
        path = Path(file).absolute()
        return bool(self._folder and path.is_relative_to(self._folder)) or _is_edited(path)


class _FromSource(SourceFileLoader):
    """Ignores cached bytecode, which an edit of the same length within a second leaves valid."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


@cache
def _installed() -> tuple[str, ...]:
    folders = [sysconfig.get_path(key) for key in ("stdlib", "platstdlib", "purelib", "platlib")]
    return (*folders, *site.getsitepackages(), site.getusersitepackages())


def _is_edited(file: Path) -> bool:
    """Whether a file has been written since this process began."""
    import psutil

    return file.is_file() and file.stat().st_ctime >= psutil.Process().create_time()
