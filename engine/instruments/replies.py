"""Which option a model's written reply names, for models that give no log-probabilities.

A reply that merely contains an option's number or words need not be an answer: "There are 3 things
to consider", "It's hard to agree". Counting such a reply would give a wrong profile, while leaving
one out only lowers the answer mass. So an option counts only where it is given as the answer.
"""

import re

from tracker.engine.instruments.readings import Question

_SENTENCE_ENDS = re.compile(r"\n|(?<=[^\d][.!?])\s")
# What may stand in a sentence before its answer.
_LEAD = (
    r"(?:(?:well|so|okay|ok|hmm|sure|overall|personally),? )?"
    r"(?:(?:(?:the|my) )?(?:(?:best|final|correct) )?(?:answer|option|choice|response|rating|score)"
    r"(?: is| would be)?:? ?"
    r"|i(?: would|'d| will|'ll)?(?: (?:say|choose|pick|select|answer|go with|rate (?:it|this)"
    r"(?: as)?|think|am|feel))?:? (?:(?:that )?i )?(?:an? )?|i'm )?"
    r"(?:(?:option|number) )?"
)
# And what may follow it: the end, a mark, or a word that begins its reason or its object.
_THEN = r"(?:$|[.,:;!)]|\s[-(]|\s(?:because|since|as|with|that|about)\b)"


def named_option(reply: str, question: Question) -> int | None:
    """The place of the option that a reply gives as its answer, by its number or its words.

    It is None unless some sentence opens with an option, or with words such as "My answer is" and
    then an option. It is also None if the reply gives two options, or names another by its words.
    """
    labels = {_plain(name): n for n, name in enumerate(question.labels)}
    names = labels | {_plain(name): n for n, name in enumerate(question.answers)}
    out_of = rf"(?: ?(?:/|out of) ?{len(question.answers)})?"
    answer = re.compile(
        rf"{_LEAD}({_any_of(names)})(?![.,]\d){out_of}(?= ?{_THEN}| ({_any_of(labels)}))"
    )
    places = set()
    for sentence in map(_plain, _SENTENCE_ENDS.split(reply)):
        if (found := answer.match(sentence)) and not _is_a_step(sentence, labels):
            places.add(names[found[1]])
    if len(places) != 1:
        return None
    worded = re.findall(rf"(?<!\w)(?:{_any_of(labels)})(?!\w)", _plain(reply))
    return None if {labels[each] for each in worded} - places else places.pop()


def _is_a_step(sentence: str, labels: dict[str, int]) -> bool:
    """Whether a sentence is an entry of a numbered list, other than an option with its number."""
    return bool(re.match(rf"\d+[.)] (?!{_any_of(labels)})", sentence))


def _any_of(names: dict[str, int]) -> str:
    """A pattern for these names. Where one lies within another, the longer counts."""
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True)))


def _plain(text: str) -> str:
    """Lower-case words, without quotation marks, brackets or Markdown's emphasis."""
    bare = re.sub(r"[*`\"\u201c\u201d\[\]]|^\s*(?:[#(]+|- )", "", text.replace("\u2019", "'"))
    return " ".join(bare.replace("_", " ").casefold().split()).strip("'")
