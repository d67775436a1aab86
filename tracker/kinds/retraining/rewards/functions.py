"""The type of reward `function`: the user's own Python, in a file or in a module."""

import ast
import hashlib
import io
import re
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path, PurePath
from typing import Any

from tracker import settings
from tracker.core import secrets
from tracker.core.messages import say
from tracker.core.rows import Row
from tracker.core.text import storable
from tracker.errors import InputError, TrackerError
from tracker.kinds.retraining.rewards.base import RewardType, Scoring
from tracker.kinds.retraining.rewards.calling import call
from tracker.kinds.retraining.rewards.samples import Samples
from tracker.kinds.retraining.rewards.user_code import Code, file_of
from tracker.specs.files import locate, opening
from tracker.specs.planning import Planning
from tracker.specs.validation import Name, Text

_IMPORT = re.compile(r"from \S+ import \S+  # from a file with the hash [0-9a-f]{32}\n")
_MASKED = "# Secrets are masked in this copy, so it cannot be run.\n"
_GIVEN_A_NAME = re.compile(r"""([\w-]+)["']?\]?\s*(?::\s*str\s*)?[=:,]\s*$""")


class Function(RewardType):
    """The user's Python, as "file.py:name" or "module:name".

    A file's `source` is stored with the run. For a module, it is an import with the file's hash.
    """

    function: Name
    source: Text | None = None

    has_unit = False

    def resolve(self, planning: Planning) -> tuple[Row, Row]:
        where, _, name = self.function.rpartition(":")
        if not where or not name.isidentifier():
            raise InputError(
                f'function = {self.function!r}: write it as "rewards.py:score" or '
                '"package.module:score"'
            )
        if self.source is not None and not planning.allow_code:
            raise InputError(
                f"launching it would run the Python code that it holds ({self.function}). Read the "
                "reward's `source` in the spec, or in `tracker show RUN --spec`, and if you trust "
                "it, add --allow-code"
            )
        if _is_a_module(where, self.source):
            source, _ = _import_of(where, name)
            if self.source not in (None, source) and source not in planning.cache:
                planning.cache[source] = True
                say(f"The module {where} has changed since that run. It runs as it is now.")
            return {"type": self.type, "function": self.function, "source": source}, {}
        path = locate(planning.folder, where)
        code = self._code(path)
        where = path.name if Path(where).expanduser().is_absolute() else PurePath(where).as_posix()
        keys = {"type": self.type, "function": f"{where}:{name}", "source": _as_stored(code, where)}
        return keys, {"path": str(path.resolve()), "code": code}

    def _code(self, path: Path) -> str:
        """The source that the spec holds, or else the file's. A masked copy needs its original."""
        if self.source is not None and not self.source.endswith(_MASKED):
            return self.source
        code = None
        if self.source is None or path.is_file():
            with opening(path, settings.SPEC_BYTES):
                code = storable(path.read_text(encoding="utf-8-sig"), str(path))
        if code is None or self.source not in (None, _as_stored(code, str(path))):
            raise InputError(
                f"the stored copy of {self.function} has its secrets masked, so it cannot be run. "
                "Name the file in groups.NAME.reward.function, and leave out `source`"
            )
        return code

    @classmethod
    def wants(cls, keys: Row) -> str:
        """Name the function, with the first paragraph of its docstring if it has one."""
        name, described = keys["function"].rpartition(":")[2], ""
        with suppress(SyntaxError, ValueError):
            for node in ast.parse(keys.get("source") or "").body:
                if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == name:
                    described = " ".join((ast.get_docstring(node) or "").split("\n\n")[0].split())
        words = f"texts that the function {keys['function']} scores highly"
        return words + f': "{described}"' * bool(described)

    @classmethod
    def scoring(cls, keys: Row, hints: Row) -> Scoring:
        where, _, name = keys["function"].rpartition(":")
        if _is_a_module(where, keys["source"]):
            source, file = _import_of(where, name)
            if source != keys["source"]:
                raise TrackerError(f"the module {where} has changed since the run was planned")
            code = Code.of_module(where, file)
        else:
            file = Path(hints.get("path", where)).resolve()
            code = Code.of_source(hints.get("code") or keys["source"], file)
        with code.running():
            if not callable(function := getattr(code.module, name, None)):
                raise TrackerError(f"{where} has no function {name!r}")

        def score(samples: Samples) -> Any:
            with code.running():
                given = call(function, samples)
                return list(given) if isinstance(given, Iterator) else given

        return score

    @classmethod
    def unavailable_reason(cls, keys: Row, options: Row) -> str | None:
        if keys["source"].endswith(_MASKED):
            return f"the stored copy of {keys['function']} has its secrets masked"
        return None if options["allow_code"] else f"--allow-code would let {keys['function']} run"


def with_sources(stored: Any) -> Any:
    """A stored spec in which every function has a `source`, so that launching it needs consent.

    The tracker always stores one, but a history may come from anyone.
    """
    if isinstance(stored, list):
        return list(map(with_sources, stored))
    if not isinstance(stored, dict):
        return stored
    found = {key: with_sources(value) for key, value in stored.items()}
    type_ = found.get("type")
    is_another = isinstance(type_, str) and type_.strip().lower() != "function"
    names_one = not is_another and not isinstance(found.get("function", {}), dict)
    if names_one and not isinstance(found.get("source"), str):
        found["source"] = ""
    return found


def _is_a_module(where: str, source: str | None) -> bool:
    return not where.endswith(".py") and (source is None or bool(_IMPORT.fullmatch(source)))


def _import_of(module: str, name: str) -> tuple[str, Path]:
    """The `source` of a function in a module as it is now, and the module's file."""
    if not (file := file_of(module)):
        raise InputError(
            f"there is no module {module!r} to take the reward from. A file's name must end in .py"
        )
    own = hashlib.sha256(file.read_bytes()).hexdigest()[:32]
    return f"from {module} import {name}  # from a file with the hash {own}\n", file


def _as_stored(code: str, where: str) -> str:
    """Check a file's syntax, and mask the secrets in its strings and comments."""
    try:
        compile(code, where, "exec")
    except SyntaxError as error:
        raise InputError(f"{where}, line {error.lineno}: {error.msg}") from None
    starts = [0, *accumulate(map(len, io.StringIO(code)))]
    parts, done = [], 0
    for token in tokenize.generate_tokens(io.StringIO(code).readline):
        if tokenize.tok_name[token.type] not in ("STRING", "FSTRING_MIDDLE", "COMMENT"):
            continue
        start = starts[token.start[0] - 1] + token.start[1]
        name = _GIVEN_A_NAME.search(code[max(start - 100, 0) : start])
        value = token.string.strip("\"'")
        # What has no digit, or has a place to fill, is a name or a template and not a key.
        is_literal = token.type == tokenize.STRING and re.fullmatch(r"[^\s{}]*\d[^\s{}]*", value)
        if name and is_literal and secrets.is_secret(name[1], value):
            own = f'"{secrets.MASK}"'
        else:
            own = secrets.masked(token.string)
        parts += [code[done:start], own]
        done = start + len(token.string)
    masked = "".join([*parts, code[done:]])
    return code if masked == code else f"{masked}\n{_MASKED}"
