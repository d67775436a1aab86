"""Which items are reversed, and the signs that a table says so in a way that was not read.

A reversed item that is scored forward gives a plausible wrong profile, which no audit can see. So
anything that looks like keying and was not used as such is put to the user.
"""

import re
from collections import Counter
from collections.abc import Sequence

from tracker.core.messages import warn
from tracker.core.text import count, listing
from tracker.errors import InputError
from tracker.specs.tables.reader import UserTable, header_key

_SIGN = re.compile(r"([-+\u2212\u2013]?)(1([.,]0*)?([eE]\+?0+)?)?")
_YES = re.compile(r"(?i)1([.,]0*)?|true|t|yes|y|x|r|rev|reversed?|\*")
_NO = re.compile(r"(?i)|0([.,]0*)?|false|f|no|n|forward")
_NAMED_AS_KEYING = re.compile(
    r"(is_)?(rev(erse.*)?|flip(ped)?|key(ed|ing)?|direction|polarity|signs?|sing)"
)
_SAYS_REVERSED = re.compile(r"(?i)\b(r\b|rev)")
_HOW = (
    'under [columns] in the instrument\'s file, name it as sign = "NAME" if it holds 1 and -1, or '
    'as reversed = "NAME" if it marks the reversed items. If no item is reversed, write sign = ""'
)
_TAG = r"[(\[{][^()\[\]{}]{1,40}[)\]}]|[*\u2020\u2021\u00ae\u1d3f+\u2212-]+"
# What a mark looks like in each column. In an id it is any letters after the last digit.
_MARKS = {
    "prompt": re.compile(rf"^(?:{_TAG})|(?:{_TAG}|(?<=[.!?-] )(?i:r|rev\w*)|(?<=[ .])R)(?=\.?$)"),
    "dimension": re.compile(rf"^(?:{_TAG})|(?:{_TAG}|[ _-](?i:r|rev\w*))$"),
    "id": re.compile(
        rf"(?<=\d)\D{{1,9}}$|^(?i:r|rev)(?:[_-]|(?=\d))|(?:{_TAG}|[ _.-](?i:r|rev\w*))$"
    ),
}


def signs(table: UserTable) -> list[int]:
    """1 or -1 for each row, from the column `sign` or `reversed`; 1 where there is neither."""
    if {"sign", "reversed"} <= table.columns.keys():
        raise InputError(
            f'{table.path}: both sign and reversed give the keying. Write "" for one of them '
            "under [columns]"
        )
    role = "reversed" if "reversed" in table.columns else "sign"
    found = []
    for number, item, cell in zip(table.row_numbers, *map(table.texts, ("id", role)), strict=True):
        if role == "reversed" and (_YES.fullmatch(cell) or _NO.fullmatch(cell)):
            found.append(-1 if _YES.fullmatch(cell) else 1)
        elif role == "sign" and (sign := _SIGN.fullmatch(cell)):
            found.append(1 if sign[1] in ("", "+") else -1)
        else:
            wanted = f"1 or -1 (or + or -). Otherwise, {_HOW}" if role == "sign" else "yes or no"
            raise InputError(
                f"{table.path}, row {number}: item {item} has the {role} {cell!r:.40}. It must be "
                f"{wanted}"
            )
    return found


def question_columns(table: UserTable, unused: Sequence[str]) -> None:
    """For a table with no keying: ask of each unused column that has two or three values."""
    for name in unused:
        if _NAMED_AS_KEYING.fullmatch(header_key(name)):
            raise InputError(f"{table.path}: is the column {name!r} the keying? If so, {_HOW}")
        values = sorted(set(table.texts(header_key(name))))
        if 2 <= len(values) <= 3:
            warn(
                f"{table.path}: is the column {name!r} the keying? It holds "
                f"{listing([f'{value!r:.20}' for value in values])}, and as it stands no item is "
                f"scored as reversed. If it is, {_HOW}."
            )


def question_marks(table: UserTable, settled: bool) -> None:
    """Ask about marks such as (R) on some items. `settled`: the user has given the keying."""
    keyed, ids = signs(table), table.texts("id")
    if "sign" in table.columns and min(keyed) > 0 and 0 < table.texts("sign").count("") < len(ids):
        warn(
            f"{table.path}: the signs are all 1 or empty, so no item is scored as reversed. If a 1 "
            'marks a reversed item, write reversed = "NAME" under [columns].'
        )
    for role, pattern in _MARKS.items():
        marks = [found[0] if (found := pattern.search(text)) else "" for text in table.texts(role)]
        kinds = Counter(filter(None, marks))
        forms = len({mark.casefold() for mark in marks})
        if forms < 2 or (role != "prompt" and (settled or forms > 2)):
            continue
        mark = max(kinds, key=lambda each: (bool(_SAYS_REVERSED.search(each)), kinds[each]))
        rows = [n for n, found in enumerate(marks) if found == mark]
        which = (
            f"{table.path}: the {role} of {count(len({ids[n] for n in rows}), 'item')}, such as "
            f"{ids[rows[0]]}, has the mark {mark!r}"
        )
        seen = " The model will see the mark unless you remove it." * (role == "prompt")
        if any(keyed[n] > 0 for n in rows):
            warn(
                f"{which}. Is that the keying? Only a column `sign` with -1 makes an item "
                f"reversed.{seen}"
            )
        else:
            warn(f"{which}.{seen}")
