"""Recognising what identifies a study's authors in a text, and replacing it with placeholders."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from urllib.parse import urlsplit

# Names that countless machines share. They identify nobody, and are also ordinary words.
_GENERIC = """root user admin administrator ubuntu runner jovyan unknown localhost upgrade default
    guest shared home"""
# Addresses that credit a source, or that everyone uses.
_PUBLIC = re.compile(
    r"(\w+\.)?(doi\.org|arxiv\.org|creativecommons\.org|openai\.com|anthropic\.com|w3\.org)"
)
_END = r"""[^\s"'`<>|,;()\[\]{}]"""
_ROOT = r"(?:~[\w.-]*[/\\]|/[\w.@+-]+/|[A-Za-z]:[/\\]|\\\\[\w.-]+\\)"
_WHOLE_PATH = re.compile(rf"{_ROOT}[^\n]*")
_PATTERNS = {
    "address": rf"\b[a-z][a-z0-9+]{{1,15}}://{_END}+|(?<![\w.+-])[\w.+-]+@[a-z][\w-]*\.[a-z]{_END}*"
    rf"|\b(?:github\.com|gitlab\.com|bitbucket\.org|huggingface\.co|hf\.co|wandb\.ai)[/:]{_END}+"
    r"|(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?![\w.]*\w)",
    # Within quotation marks, a path may have spaces.
    "path": rf"""(?<=["']){_ROOT}[^"'\n]*(?=["'])|(?<![\w./)\]~]){_ROOT}{_END}*""",
}
_ACCOUNT = re.compile(r"[/\\](?:home|Users)[/\\]([^/\\\s\"']+)")
_WITHIN_WORDS = 8  # a name of this length is recognised even inside a longer word


class Identifiers:
    """Replaces names, paths and addresses. Equal ones get one placeholder, and others differ."""

    def __init__(self, names: Iterable[str], harmless: Collection[str] = ()) -> None:
        """`names` are those of people, hosts and repositories. `find` ignores the `harmless`."""
        self._names = _distinctive(names)
        self._searched = re.compile(_any_of(self._names - _distinctive(harmless)), re.IGNORECASE)
        self._paths: set[str] = set()  # those that no pattern would find whole within a text
        self._pattern: re.Pattern[str] | None = None
        self._placeholders: dict[str, str] = {}
        self.counts: Counter[str] = Counter()  # of distinct names, paths and addresses

    def learn(self, text: str, field: str = "") -> None:
        """Note the hosts, accounts and paths in a field's text, to replace them anywhere."""
        if (field in ("path", "series") and "/" in text) or (is_path(text) and " " in text):
            self._paths.add(text)
            self._pattern = None
        found = _ACCOUNT.findall(text)
        for address in re.findall(_PATTERNS["address"], text, re.IGNORECASE):
            if (host := _host(address)) and not _PUBLIC.fullmatch(host):
                found.append(host)
        if new := _distinctive(found) - self._names:
            self._names, self._pattern = self._names | new, None

    def find(self, text: str) -> str | None:
        """The first of the given names that a text contains."""
        return found[0] if (found := self._searched.search(text)) else None

    def replaced(self, text: str) -> str:
        """A text with a placeholder for each name, path and address."""
        if is_path(text):
            return self.placeholder("path", text)
        if not self._pattern:
            paths = [re.escape(each) + f"{_END}*" for each in sorted(self._paths, reverse=True)]
            every = _PATTERNS | {"path": "|".join([*paths, _PATTERNS["path"]])}
            every["name"] = rf"(?:{_any_of(self._names)})\d*"
            either = "|".join(f"(?P<{sort}>{pattern})" for sort, pattern in every.items())
            self._pattern = re.compile(either, re.IGNORECASE)
        return self._pattern.sub(self._replacement, text)

    def placeholder(self, sort: str, text: str) -> str:
        """The placeholder of one name, path or address."""
        if text not in self._placeholders:
            self.counts[sort] += 1
            own = f"anonymous{'' if sort == 'name' else f'_{sort}'}_{self.counts[sort]}"
            is_web = sort == "address" and text.startswith("http")
            self._placeholders[text] = f"https://{own}.invalid" if is_web else own
        return self._placeholders[text]

    def _replacement(self, found: re.Match[str]) -> str:
        text, sort = found[0].rstrip(".:"), str(found.lastgroup)
        if sort == "address" and _PUBLIC.fullmatch(_host(text)) and not self.find(text):
            return found[0]
        return self.placeholder(sort, text) + found[0][len(text) :]


def is_anonymised(text: str) -> bool:
    """Whether a text has a placeholder."""
    return bool(re.search(r"anonymous(_path|_address)?_\d", text))


def is_path(text: str) -> bool:
    """Whether a text is an absolute path, and nothing else."""
    return bool(_WHOLE_PATH.fullmatch(text))


def _host(address: str) -> str:
    try:
        return urlsplit(address).hostname or ""
    except ValueError:
        return ""


def _distinctive(names: Iterable[str]) -> set[str]:
    return {name.strip().lower() for name in names if name.strip()[1:]} - {*_GENERIC.split()}


def _any_of(names: Collection[str]) -> str:
    """A pattern for these names. A short one must not be part of a longer word or of a hash."""
    each = (
        re.escape(name)
        if len(name) >= _WITHIN_WORDS
        else rf"(?<![^\W_]){re.escape(name)}(?![^\W\d_])(?![0-9a-f]{{6}})"
        for name in sorted(names, key=lambda name: (-len(name), name))
    )
    return "|".join(each) or "(?!)"
