"""Choosing the results and series that sentences and pictures lead with."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from tracker.analysis.answer import UnmatchedOptionError
from tracker.core.text import suggest

# What a trainer counts or is told, which varies without saying how well it did.
_BOOKKEEPING = re.compile(
    r"(?i)(^|[^a-z])(epochs?|(global_)?steps?|lr|learning_rate|runtime|time|per_second|flos|usage"
    r"|num_(input_)?tokens|samples|stderr|hp_metric|sps|fps)($|[^a-z])"
)
_SPREAD = re.compile(r"(?i)(^|[^a-z])(std|var|min|max|low|high)($|[^a-z])")
_LEADING = [
    re.compile(rf"(?i)^((eval|val|valid|validation|test|train)[/_.])?({words})$")
    for words in (
        r"reward|return|worst_gain|gain\..*",
        r"acc|accuracy|score|rewards/(accuracies|margins)",
        r"loss",
        r"kl|objective/kl",
    )
]
_OF_QUALITY = re.compile(r"(?i)reward|gain|acc|score|match|loss|error|f1|return")


def is_bookkeeping(name: str) -> bool:
    # Keras puts "epoch_" before the name of each measure.
    return bool(
        _BOOKKEEPING.search(re.sub(r"(^|/)epoch_|_(step|epoch)$(?<!global_step)", "", name))
    )


def by_interest(names: Iterable[str], varying: set[str]) -> list[str]:
    """Order names: first those that vary, and of these first the usual measures of a training."""

    def place(name: str) -> tuple[object, ...]:
        leading = next((n for n, each in enumerate(_LEADING) if each.match(name)), len(_LEADING))
        minor = bool(_SPREAD.search(name)), not _OF_QUALITY.search(name)
        return name not in varying, is_bookkeeping(name), leading, *minor, name

    return sorted(set(names), key=place)


def matching(patterns: Sequence[str], names: Sequence[str]) -> list[str]:
    """The names that a user asked for, in their order. A pattern may hold * and ?."""
    found: list[str] = []
    for pattern in map(str, patterns):
        own = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
        if not own and names:
            raise UnmatchedOptionError(
                "series", f"no series or result is named {pattern!r}. {suggest(pattern, names)}"
            )
        found += own
    return list(dict.fromkeys(found))
