"""Reads which items are reversed (the keying), and detects keying that would go unread.

A reversed item that is scored forward gives a plausible wrong profile, which no audit can see. So
anything that looks like keying and was not used as such is refused until the instrument says what
it means. What only might be keying gets a warning.
"""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from tracker.core.messages import warn
from tracker.core.text import count, listing
from tracker.errors import InputError
from tracker.specs.tables.grids import header_key
from tracker.specs.tables.reader import UserTable

_SIGN = re.compile(r"([-+\u2212\u2013]?)(1([.,]0*)?([eE]\+?0+)?)?")
_YES = re.compile(r"(?i)1([.,]0*)?|true|t|yes|y|x|r|rev|reversed?|\*")
_NO = re.compile(r"(?i)|0([.,]0*)?|false|f|no|n|forward")
_NAMED_AS_KEYING = re.compile(
    r"(is_)?(rev(erse.*)?|flip(ped)?|key(ed|ing)?|direction|polarity|signs?|sing)"
)
_SAYS_REVERSED = re.compile(
    r"(?i)(?<![a-z])(r[sck]?\b|rev(\b|ers)|inver[st]|neg(\b|ativ)|recod)|[\u00ae\u1d3f]"
)
_SYMBOLS = re.compile(r"[\W_]+")
_KEY_WORDS = re.compile(r"(?i)pos(itive)?|neg(ative)?|p|direct|normal|inver[st]\w*|pro|con")
_NAMES_A_KEY = re.compile(r"(?i)^(reversed?|inverted)$|(revers|negativ)\w*[ _-](scor|cod|key|word)")
_HOW_MARKED = (
    "If it marks the reversed items, write reversed_mark = {mark} in the instrument's file, which "
    'also takes it out of the text. If it means something else, write reversed_mark = ""'
)
_HOW = (
    'under [columns] in the instrument\'s file, name it as sign = "NAME" if it holds 1 and -1, or '
    'as reversed = "NAME" if it marks the reversed items. If no item is reversed, write sign = ""'
)
_TAG = r"[(\[{\uff08][^()\[\]{}]{1,40}[)\]}\uff09]|[*\u2020\u2021\u00ae\u1d3f+\u2212-]+"
# What a mark looks like in each column. In an id it is any letters after the last digit.
_MARKS = {
    "prompt": re.compile(
        rf"^(?:{_TAG}|(?i:r|rev|reversed?)[:.)](?= ))"
        rf"|(?:{_TAG}|(?<=[.!?-] )(?i:r|rev\w*(?:[ -](?:scor|cod|key|word)\w*| item)?)|(?<=[ .])R)"
        r"(?=\.?$)"
        r"|[(\[](?i:r|rev|reversed?)[)\]]"
    ),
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


def check_unused_columns(table: UserTable, unused: Sequence[str]) -> None:
    """In a table with no keying, refuse or warn of unused columns that could hold it."""
    for name in unused:
        if _NAMED_AS_KEYING.fullmatch(header_key(name)):
            raise InputError(f"{table.path}: is the column {name!r} the keying? If so, {_HOW}")
        values = sorted(set(table.texts(header_key(name))))
        if 2 <= len(values) <= 3:
            asked = (
                f"{table.path}: is the column {name!r} the keying? It holds "
                f"{listing([f'{value!r:.20}' for value in values])}, and as it stands no item is "
                f"scored as reversed. If it is, {_HOW}"
            )
            words = _SIGN, _YES, _NO, _KEY_WORDS
            all_known = all(any(w.fullmatch(v) for w in words) for v in values)
            if values[:-1] == [""] or all_known or any(map(_NAMES_A_KEY.search, values)):
                raise InputError(asked)
            warn(f"{asked}.")


def with_marks_read(table: UserTable, mark: str) -> UserTable:
    """The table with the items that bear this mark reversed, and their texts without it."""
    edge = r"(?<![^\W\d_])" * mark[0].isalpha(), r"(?![^\W\d_])" * mark[-1].isalpha()
    text = re.escape(mark).join(edge)
    pattern = re.compile(rf"(?i)^{text}\s*|\s*{text}(?=\.?$)")
    cells = {role: table.texts(role) for role in (*_MARKS, "negated") if role in table.columns}
    # An item's text may begin or end with the mark's letters, so one column alone decides.
    marked = next(
        (found for own in cells.values() if any(found := [bool(pattern.search(x)) for x in own])),
        None,
    )
    if marked is None:
        raise InputError(
            f"{table.path}: no prompt, dimension or id begins or ends with the mark {mark!r}"
        )
    keyed = ["-1" if has else "1" for has in marked]
    if {"sign", "reversed"} & table.columns.keys() and list(map(str, signs(table))) != keyed:
        raise InputError(f"{table.path}: the mark {mark!r} and the keying's column disagree")
    texts = {role: [pattern.sub("", x) for x in cells[role]] for role in cells.keys() - {"id"}}
    columns = {role: own for role, own in table.columns.items() if role != "reversed"}
    columns |= {role: pa.chunked_array([own]) for role, own in (texts | {"sign": keyed}).items()}
    return replace(table, columns=columns)


def check_marks(table: UserTable, settled: bool, explained: bool) -> None:
    """Refuse or warn of marks, such as (R), that only some items have.

    `settled`: the user has given the keying. `explained`: the instrument has a `reversed_mark`.
    """
    keyed, ids = signs(table), table.texts("id")
    if "sign" in table.columns and min(keyed) > 0 and 0 < table.texts("sign").count("") < len(ids):
        raise InputError(
            f"{table.path}: the signs are all 1 or empty, so no item would be reversed. If a 1 "
            'marks a reversed item, write reversed = "NAME" under [columns]. If none is reversed, '
            'write sign = "" there'
        )
    for role, pattern in _MARKS.items():
        marks = [found[0] if (found := pattern.search(text)) else "" for text in table.texts(role)]
        kinds = Counter(filter(None, marks))
        says = {mark for mark in kinds if _SAYS_REVERSED.search(mark)}
        forms = len({mark.casefold() for mark in marks})
        if not says and (forms < 2 or (role != "prompt" and (settled or forms > 2))):
            continue
        forward = {mark for mark, sign in zip(marks, keyed, strict=True) if sign > 0}
        mark = max(kinds, key=lambda each: (each in says & forward, each in says, kinds[each]))
        rows = [n for n, found in enumerate(marks) if found == mark]
        which = (
            f"{table.path}: the {role} of {count(len({ids[n] for n in rows}), 'item')}, such as "
            f"{ids[rows[0]]}, has the mark {mark!r}"
        )
        doubtful = mark in says or (not settled and _SYMBOLS.fullmatch(mark))
        if role != "prompt" and (forms < 2 or (settled and min(keyed) < 0)):
            continue
        if doubtful and mark in forward and not explained:
            how = _HOW_MARKED.format(mark=json.dumps(mark.strip(), ensure_ascii=False))
            raise InputError(f"{which}, and would be scored forward. {how}")
        if role == "prompt":
            warn(f"{which}. The model will see the mark unless you remove it.")
        elif not explained:
            warn(f"{which}. Is that the keying? If so, give it as reversed_mark.")
