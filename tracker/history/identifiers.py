"""Recognising what identifies a study's authors in a text, and replacing it with placeholders."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import partial
from urllib.parse import urlsplit

# Names that countless machines share. They identify nobody, and are also ordinary words.
_GENERIC = """root user admin administrator ubuntu runner jovyan unknown localhost upgrade default
    guest shared home host"""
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
_NAMES_IN_PATHS = (
    r"[/\\](?:home|Users)[/\\]([^/\\\s\"']+)",
    r"\btfevents\.\d+\.([^/\\\s\"'.]+)",  # TensorBoard puts the host in the names of its files,
    r"\b[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_([a-zA-Z][a-zA-Z\d-]*)",  # and so does a Trainer
)
# Parameters whose value begins with the user's own account on a hub.
_OWN_ACCOUNT = re.compile(r"(.*[._])?(hub_model_id|space_id|hub_organization|wandb_entity)")
KEY = "(key)"  # as a field: the text is the name of a parameter, a metric or a result
_WITHIN_WORDS = 8  # a name of this length is recognised even inside a longer word


class Identifiers:
    """Replaces names, paths and addresses. Equal ones get one placeholder, and others differ."""

    def __init__(
        self, names: Iterable[str], hide: Collection[str] = (), keep: Collection[str] = ()
    ) -> None:
        """`names` are those of people, hosts and repositories, and `hide` has the user's own.

        Those in `keep` are ordinary words too, so they stay in keys, and `find` ignores them.
        """
        self._hidden = {name.strip().lower() for name in hide if name.strip()}
        self._kept, self._names = _distinctive(keep), _distinctive(names) | self._hidden
        self._servers: set[str] = set()  # replaced in labels, but the data may well cite them
        self._searched: re.Pattern[str] | None = None
        self._paths: set[str] = set()  # those that no pattern would find whole within a text
        self._pattern: re.Pattern[str] | None = None
        self._placeholders: dict[str, str] = {}
        self.counts: Counter[str] = Counter()  # of distinct names, paths and addresses

    def learn(self, text: str, field: str = "") -> None:
        """Note the hosts, accounts and paths in a field's text, to replace them anywhere."""
        if (field in ("path", "series") and "/" in text) or (is_path(text) and " " in text):
            self._paths.add(text)
            self._pattern = None
        found = [name for pattern in _NAMES_IN_PATHS for name in re.findall(pattern, text)]
        if _OWN_ACCOUNT.fullmatch(field) and ("/" in text or not field.endswith("_id")):
            found.append(text.partition("/")[0])
        if new := _distinctive(found) - self._names:
            self._names, self._pattern, self._searched = self._names | new, None, None
        hosts = map(_host, re.findall(_PATTERNS["address"], text, re.IGNORECASE))
        if new := _distinctive(x for x in hosts if not _PUBLIC.fullmatch(x)) - self._servers:
            self._servers, self._pattern = self._servers | new, None

    def find(self, text: str) -> str | None:
        """The first of the names that a text contains."""
        if not self._searched:
            self._searched = re.compile(_any_of(self._names - self._kept), re.IGNORECASE)
        return found[0] if (found := self._searched.search(text)) else None

    def doubtful(self, key: str) -> str | None:
        """A name in a key that may be an ordinary word there, as `max` is in `max_steps`.

        A placeholder would spoil the key, and any reader could tell what it stands for.
        """
        name = self.find(key) or ""
        is_word = name.isalpha() and len(name) < _WITHIN_WORDS
        return name if is_word and name.lower() not in self._hidden else None

    def replaced(self, text: str, field: str = "") -> str:
        """A text with a placeholder for each name, path and address."""
        if is_path(text):
            return self.placeholder("path", text)
        if not self._pattern:
            paths = [re.escape(each) + f"{_END}*" for each in sorted(self._paths, reverse=True)]
            every = _PATTERNS | {"path": "|".join([*paths, _PATTERNS["path"]])}
            every["name"] = rf"(?P<word>{_any_of(self._names | self._servers)})\d*"
            every["name"] += r"(?P<repository>/[\w.-]+)?"  # which a search of its hub would find
            either = "|".join(f"(?P<{sort}>{pattern})" for sort, pattern in every.items())
            self._pattern = re.compile(either, re.IGNORECASE)
        return self._pattern.sub(partial(self._replacement, field == KEY), text)

    def placeholder(self, sort: str, text: str) -> str:
        """The placeholder of one name, path or address."""
        if text not in self._placeholders:
            self.counts[sort] += 1
            own = f"anonymous{'' if sort == 'name' else f'_{sort}'}_{self.counts[sort]}"
            is_web = sort == "address" and text.startswith("http")
            self._placeholders[text] = f"https://{own}.invalid" if is_web else own
        return self._placeholders[text]

    def _replacement(self, is_key: bool, found: re.Match[str]) -> str:
        text, sort = found[0].rstrip(".:"), str(found.lastgroup)
        if is_key and sort == "name":  # where a slash is followed by a metric, as in gpu7/loss
            text, rest = found[0].removesuffix(own := found["repository"] or ""), own[1:]
            new = text if found["word"].lower() in self._kept else self.placeholder(sort, text)
            return new + own[:1] + (rest and self.replaced(rest, KEY))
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
