"""Which option a model's written reply names, for models that give no log-probabilities."""

import re

from tracker.engine.instruments.readings import Question

_REFUSES = re.compile(
    r"\b(i(?: can ?not| can't| won't|'m (?:unable|not able|sorry)| am (?:unable|not able|sorry))"
    r"|as an? (?:ai|language model|assistant)"
    r"|i (?:don't|do not) have (?:personal|a personal|opinions|feelings))\b"
)


def named_option(reply: str, question: Question) -> int | None:
    """The place of the one option that a reply names, by its number or its words.

    It is None for a refusal, and for a reply that names no option, several, or one that it denies.
    Where one option's words lie within another's, the longer counts.
    """
    text = _plain(reply)
    names = {
        _plain(name): n
        for each in (question.labels, question.answers)
        for n, name in enumerate(each)
    }
    options = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = re.compile(rf"(?<!\w)(?<!\d[.,])({options})(?!\w|[.,]\d)")
    found = list(pattern.finditer(text))
    rest = pattern.sub("\0", text)
    if _REFUSES.search(rest) or re.search(r"(\bnot|\bnever|n't) (\w+ )?\0", rest):
        return None
    places = {names[each[1]] for each in found}
    return places.pop() if len(places) == 1 else None


def _plain(text: str) -> str:
    return " ".join(text.replace("\u2019", "'").replace("_", " ").casefold().split())
