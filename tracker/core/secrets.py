"""Masking keys, tokens and passwords, so that they are never stored or shown.

A secret is recognised by its key (`hf_token`, `Authorization`), by its shape
(`sk-...`, the password of a URL), or by being the value of an environment variable with such a
name. Every secret becomes the same `MASK`, so a rotated key changes no run's identity.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal, TypeVar, cast

T = TypeVar("T")

MASK = "***"

# Names are matched as lower-case words with one space between them.
_ABOUT_A_SECRET = re.compile(
    r"\b(env|var|variable|file|path|dir|name|id|type|len|length|url|header|prompt|word|manager)s?$"
)
_SERVICES = (
    "api|access|auth|secret|private|license|subscription|account|master|admin|client|service|app"
    "|signing|encryption|ssh|functions|bearer|refresh|session|security|bot|hf|hub|huggingface|wandb"
    "|openai|anthropic|claude|gemini|google|azure|aws|openrouter|together|groq|mistral|cohere"
    "|deepseek|github|gh|gitlab|slack|comet|neptune|tracking|litellm|virtual"
)
_ALWAYS = re.compile(
    r"pass(word|wd|phrase)$|api ?keys?\b|\b(authorization|(access|secret|private) keys?)\b"
    rf"|\b({_SERVICES}) ?(key|token|secret)s?$|\b(db|database|smtp|redis|user) (pass|pwd)$"
    r"|(^|\b(basic|http|proxy) )auth$|\b(secret|credential|cookie)s?$|^bearer$"
)
_NO_SECRET = re.compile(
    r"\b(eos|bos|eot|eom|eod|pad|padding|unk|sep|cls|mask|special|stop|start|end|image|video|audio"
    r"|think|answer|target|next|first|last|prefix|suffix|placeholder|trigger|per|max|min) token$"
    r"|\b(cache|sort|run|group|primary|partition|dedup|hash|data|dataset|model|config) key$"
)
_A_MEASURE = re.compile(r"^(n|num|is|has|keeps)\b")
_MAY_BE_A_KEY = re.compile(r"\b(keys?|tokens?|auth|pat)\b(?!.*\b(hash|sha|digest)$)|\bpass$")

_A_SETTING = re.compile(r"(?i)yes|no|true|false|none|null")
_WORD_OR_NUMBER = re.compile(r"[A-Za-z]*|-?[\d.]+")
_PATH_OR_NUMBER = re.compile(r"(?s)([/~.]|[A-Za-z]:[\\/]).*|-?[\d.]*")
_VOCABULARY_TOKEN = re.compile(
    r"(?s).{0,5}|[<\[\u0120\u2581].*|.*\s.*|[A-Z]?[a-z]{0,14}|[A-Z]{0,14}"
)
# A UUID, or a long run of letters and digits that is not just words around one number.
_RANDOM = re.compile(
    r"[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}"
    r"|(?![a-z_-]+\d\d?[a-z_-]*$)(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z0-9]{16})[\w.~+/=-]+",
    re.ASCII,
)

_SHAPES = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        sk-(?!learn)
            (?!(?![\w-]{0,99}(?:key|secret|pass|token))  # a name of short words, as of a run
                [a-z]{1,12}(?:-(?:[a-z]{1,12}\d{0,2}|\d{1,3})){2,20}(?![\w-]))
            (?=[\w-]{0,99}[A-Z]{2}|(?=[\w-]{16})[\w-]{0,99}\d|[\w-]{0,20}[A-Za-z]{20})
            [\w-]{8,}
      | hf_[A-Za-z0-9]{30}[\w-]*
      | (?:gh[pousr]_|github_pat_|glpat-|gsk_|xai-|pplx-|nvapi-|r8_|tgp_v1_|csk-|fw_|dapi
          |wandb_v1_|[sr]k_live_|[sr]k_test_|xox[abeprs]-|pypi-AgE)
            (?=[\w-]{0,40}[A-Za-z0-9]{16})[\w-]+
      | (?:AIza|ya29\.)[\w-]{30,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b
      | (?<![_-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+
    )
    | -----BEGIN[A-Z\ ]{0,20}PRIVATE\ KEY-----[^-]*(?:-----END[A-Z\ ]{0,20}PRIVATE\ KEY-----)?""",
    re.VERBOSE | re.ASCII,
)
# In each of these the first group is kept, and the rest of the match is the secret.
_AFTER = [
    re.compile(pattern)
    for pattern in (
        r"(://[^/\s:]{0,200}:)(?!\d{1,5}/)[^\s\"]{1,500}(?=@)",
        r"(://)(?=[\w-]{0,99}\d)[\w-]{20,200}(?=@)",
        r"(?i)([?&](?:key|token|sig|(?:x-\w+-)?(?:signature|credential))=)[^&\s\"'#]+",
        r"(?i)([?&]code=)[^&\s\"'#]{16,}",
        r"(\bcurl\b.{0,200}? (?:-u|--user) ?[\"']?[^\s:]{1,100}:)[^\s\"']+",
        r"(\blogin )(?=[\w-]{0,99}\d)[\w-]{20,}",
        r"(api\.telegram\.org/bot\d+:)[\w-]+",
        r"(hooks\.slack\.com/services/|discord(?:app)?\.com/api/webhooks/)[\w/-]+",
        r"(?i)(authorization[\"']?\s?[:=]\s?[\"']?(?:bearer|basic|token) )[\w.~+/=-]+",
        r"(\bBearer )(?=[\w.~+/=-]{0,99}[\d_-])[\w.~+/=-]{8,}",
    )
]
_NAME = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{3,80}+)
    (?P<link>["']?[ ]?=[ ]?|["']?:[ ]?|[ ](?!-))""",
    re.VERBOSE,
)
_VALUE = re.compile(r"""(["'])(?P<quoted>.{1,1000}?)\1|(?P<bare>[^\s&"']{0,999}[^\s&"',;)}])""")
_PATH_PART = re.compile(r"(?<=[^/]/)[\w-]{20,}(?=/|$)")
_HINT = re.compile(r"(?i)key|token|pass|pw|pat(?![a-z])|secret|auth|credential|cookie|bearer")


def masked(value: T) -> T:
    """A copy of a text or a JSON-like value, with `MASK` in place of each secret.

    To have a value judged by its name too, give both: `masked({name: value})`.
    """
    return cast("T", _masked(value, "", _in_environment()))


def masked_keys(text: str) -> str:
    """Mask code or data, in which a name such as `password` alone does not show a secret.

    A value after such a name is masked only if it looks random.
    """
    return _in_text(text, _in_environment(), only_random=True)


def _in_environment() -> list[str]:
    return [
        secret
        for name, secret in os.environ.items()
        if _rule(name) and _RANDOM.fullmatch(secret) and is_secret(name, secret)
    ]


def secrets_in(value: Any) -> set[str]:
    """The texts that `masked` hides, so that they can be hidden without their keys too."""
    return set(_hidden(value, masked(value))) - {MASK}


def without(secrets: Iterable[str], text: str) -> str:
    """A text with `MASK` in place of each of these secrets."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def is_secret(name: str, value: Any) -> bool:
    """Whether a text or a number is a secret, given its key."""
    rule = _rule(name)
    if not isinstance(value, str):
        return rule == "always" and type(value) is int and "pass" in name.lower()
    if not rule or not value or _A_SETTING.fullmatch(value):
        return False
    if rule == "always":
        return not (value.isdecimal() and name.lower().endswith("tokens"))
    return looks_random(value) if rule == "random" else not rule.fullmatch(value)


def looks_random(text: str) -> bool:
    """Whether a text is one long word of letters and digits, as generated keys are."""
    return bool(_RANDOM.fullmatch(text))


@lru_cache(maxsize=4096)
def _rule(name: str) -> Literal["always", "random"] | re.Pattern[str] | None:
    """Which values are secrets under a name: all, random ones, or those that miss a pattern."""
    if not _HINT.search(name):
        return None
    words = " ".join(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    if _NO_SECRET.search(words) or (_ABOUT_A_SECRET.search(words) and "access key" not in words):
        return None
    always = _ALWAYS.search(words)
    if always and not _A_MEASURE.match(words):
        return "always"
    if always or re.search("pass(word|wd|phrase)", words):  # as in n_password_leaks
        return _WORD_OR_NUMBER
    last = words.rpartition(" ")[2]
    if last in ("token", "pw", "pwd"):
        return _VOCABULARY_TOKEN if last == "token" else _PATH_OR_NUMBER
    return "random" if _MAY_BE_A_KEY.search(words) else None


def _masked(value: Any, name: str, known: list[str]) -> Any:
    if isinstance(value, Mapping):
        # Within a table such as `credentials`, every text is a secret.
        outer = name if _rule(name) == "always" else None
        return {
            _masked(key, "", known): _masked(item, outer or str(key), known)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        # The name may be the item before, as in ["--api-key", KEY] and ("Authorization", KEY).
        names = (
            before if isinstance(before, str) and _names_the_next(before, len(value)) else name
            for before in (None, *value)
        )
        items = [_masked(item, own, known) for item, own in zip(value, names, strict=False)]
        return items if isinstance(value, list) else tuple(items)
    if is_secret(name, value):
        return MASK
    if not isinstance(value, str):
        return value
    if name.lower().endswith(("base_url", "api_base", "endpoint")):  # a gateway's path has a key
        value = _PATH_PART.sub(lambda part: MASK if looks_random(part[0]) else part[0], value)
    return _in_text(value, known)


def _hidden(value: Any, shown: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for item, own in zip(value.items(), shown.items(), strict=False):
            yield from _hidden(item, own)
    elif isinstance(value, list | tuple):
        for item, own in zip(value, shown, strict=True):
            yield from _hidden(item, own)
    elif isinstance(value, str) and value != shown:
        found = re.fullmatch("(?s)" + "(.+?)".join(map(re.escape, shown.split(MASK))), value)
        yield from found.groups() if found else ()


def _names_the_next(item: str, length: int) -> bool:
    flag, header = r"--[\w-]{1,80}", r"(?i:authorization|[\w-]{0,40}api-key)"
    return bool(re.fullmatch(f"{flag}|{header}" if length == 2 else flag, item) and _rule(item))


def _in_text(text: str, known: list[str], only_random: bool = False) -> str:
    text = without(known, text)
    for pattern in _AFTER:
        text = pattern.sub(rf"\1{MASK}", text)
    text = _SHAPES.sub(MASK, text)
    return _after_names(text, only_random) if _HINT.search(text) else text


def _after_names(text: str, only_random: bool) -> str:
    """Mask the values in NAME=VALUE, "NAME": "VALUE", NAME: VALUE and --NAME VALUE."""
    parts, done = [], 0
    for found in _NAME.finditer(text):
        name, link = found["name"], found["link"]
        if found.start() < done or not _rule(name) or (link == " " and name[:2] != "--"):
            continue
        if not (value := _VALUE.match(text, found.end())):
            continue
        part = "quoted" if value["quoted"] else "bare"
        if only_random and not looks_random(value[part]):
            continue
        # In a sentence, such as "password: none was given", only a word with a digit or a mark is.
        in_prose = part == "bare" and "=" not in link and not re.search(r"\d|.[_-].", value[part])
        setting = part == "bare" and re.fullmatch(r"(?i)true|false|none|null|[\[{].*", value[part])
        if is_secret(name, value[part]) and not (in_prose or setting):
            parts += [text[done : value.start(part)], MASK]
            done = value.end(part)
    return "".join([*parts, text[done:]])
