"""Writing rows as a LaTeX table for a paper. It needs the package booktabs and no other."""

import math
import re
from collections.abc import Sequence
from typing import Any

from tracker.core.messages import warn
from tracker.core.text import cell, is_number, listing, number, printable

_DIGITS, _MOST_DECIMALS = 3, 4
# In characters: a page's width in normal and in small type, and a cell that is never wrapped.
_LINE, _SMALL_LINE, _SHORT_TEXT = 80, 98, 14
_WIDEST = 125  # what fits between margins of an inch, in small type
_NUMERIC = re.compile(r"([-+\d.,%()\[\] e]|to|inf)*")
_LOWER_END = re.compile(r"(.*)(low|lower)")
_GREEK = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi
    rho varsigma sigma tau upsilon phi chi psi omega"""
_SIGNS = {"\u2212": "-", "≤": r"\leq", "≥": r"\geq", "≈": r"\approx", "→": r"\to", "∞": r"\infty"}
_ESCAPES = (
    {each: rf"\{each}" for each in "#$%&_{}"}
    | {each: f"{{{each}}}" for each in "[*"}  # which the end of the row before would swallow
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    | {chr(0x3B1 + n): rf"$\{name}$" for n, name in enumerate(_GREEK.split())}
    | {"\u03bf": "o", "\n": " "}
    | {sign: f"${command}$" for sign, command in _SIGNS.items()}
)
# What pdfLaTeX sets with its default fonts: most accented Latin letters, and common punctuation.
_SETTABLE = re.compile(
    r"(?![«»\xadÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų])"
    r"[ -~\xa0-\u017e\u2013\u2014\u2018\u2019\u201c\u201d\u2022\u2026\u20ac]"
)
_TOKENS = re.compile(
    r"""(?P<minus>(?<![^\s(\[=])-(?=\.?\d|inf\b))|(?P<opening>(?<![^\s(\[])"(?=\S))"""
    r"|(?P<ligature>([-,'])(?=\4))|.",
    re.DOTALL,
)


def table(columns: Sequence[str], rows: Sequence[Sequence[Any]], title: str = "") -> str:
    """Return a `tabular` environment, with its title in a comment above it."""
    names, cells = zip(*_columns(columns, rows), strict=True)
    headings = [[name] for name in names]
    alignment, width = _alignment(headings, cells)
    if width > _LINE:
        headings = [_stacked(name, own) for name, own in zip(names, cells, strict=True)]
        alignment, narrowed = _alignment(headings, cells)
        if narrowed > _WIDEST:
            which = f"The LaTeX table {title!r:.60}" if title else "The LaTeX table"
            warn(f"{which} is wider than a page. `tracker sql` can select fewer columns.")
    header, *body = (
        " & ".join(row) + r" \\"
        for row in (map(_heading, headings), *(map(escaped, x) for x in zip(*cells, strict=True)))
    )
    lines = [
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"),
    ]
    if width > _LINE:
        lines = [r"\begingroup\footnotesize\setlength{\tabcolsep}{4pt}", *lines, r"\endgroup"]
    if other := re.findall(r"\\Umathchar (.)", "".join(lines)):
        warn(
            f"pdfLaTeX cannot set {listing(list(dict.fromkeys(other)), 5)}, and will show the "
            "Unicode number instead. XeLaTeX and LuaLaTeX can, with a font that has them."
        )
    comment = [f"% {' '.join(printable(title).split())}"] if title else []
    return "\n".join([*comment, *lines, ""])


def escaped(text: str) -> str:
    """Escape a text, so that LaTeX prints it and never runs any of it."""

    def token(found: re.Match[str]) -> str:
        own = found[0]
        if found["minus"]:
            return "$-$"
        if found["ligature"]:  # two hyphens would become a dash
            return f"{own}{{}}"
        if own == '"':
            return "``" if found["opening"] else "''"
        if own in _ESCAPES or _SETTABLE.match(own):
            return _ESCAPES.get(own, own)
        return rf"\ifdefined\Umathchar {own}\else{{[}}U+{ord(own):04X}]\fi{{}}"

    return _TOKENS.sub(token, text)


def _columns(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[tuple[str, list[str]]]:
    """Each column's heading, and its cells as text.

    Neighbours such as `ci_low` and `ci_high` become one column of intervals.
    """
    found, values = [], list(zip(*rows, strict=True))
    numeric = [all(is_number(x) or x is None for x in own) for own in values]
    places = iter(range(len(columns)))
    for n in places:
        name, lower = columns[n], _LOWER_END.fullmatch(columns[n])
        uppers = [f"{lower[1]}{end}" for end in ("high", "upper")] if lower else []
        if lower and columns[n + 1 :] and columns[n + 1] in uppers and all(numeric[n : n + 2]):
            heading = f"{lower[1].strip('_ ').removesuffix('ci').strip('_ ')} interval".strip()
            found.append((heading, _intervals(values[n], values[next(places)])))
        else:
            texts = _rounded(values[n], name, _decimals(values[n]))
            found.append((printable(name), texts))
    return found


def _decimals(values: Sequence[Any]) -> int | None:
    """One number of decimals for a column: three digits of its largest value, or those typed.

    It is None for a column that mixes numbers with text, since they will be unrelated, and for
    numbers that are already rounded, if padding would claim digits that they lack.
    """
    if not all(is_number(x) or x is None for x in values):
        return None
    finite = [x for x in values if x and math.isfinite(x)]
    for decimals in range(_MOST_DECIMALS + 1):
        if all(round(x, decimals) == x for x in finite):
            own = [len(f"{abs(x):.{decimals}f}".replace(".", "").strip("0")) for x in finite]
            padded = len(
                f"{max(map(abs, finite), default=0):.{decimals}f}".replace(".", "").lstrip("0")
            )
            return decimals if not decimals or padded <= max(_DIGITS, *own) else None
    return min(max(_DIGITS - 1 - math.floor(math.log10(max(map(abs, finite)))), 0), _MOST_DECIMALS)


def _rounded(values: Sequence[Any], name: str, decimals: int | None) -> list[str]:
    def text(x: Any) -> str:
        if not isinstance(x, float) or not math.isfinite(x):
            return cell(x, name)
        own = (_decimals([x]) or 0) if decimals is None else decimals
        # A small p-value must not read as 0, nor 1.4 as 1 because the column also has 500.
        if (abs(x) < 10 ** (1 - own) and round(x, own) != x) or abs(x) >= 1e9:
            return f"{x:#.2g}".rstrip(".")
        return number(x) if x != 1 == round(x, own) and x < 1 else f"{x:z.{own}f}"

    return [*map(text, values)]


def _intervals(lows: Sequence[Any], highs: Sequence[Any]) -> list[str]:
    """Write intervals, with enough decimals to tell the ends of each apart."""
    decimals = _decimals([*lows, *highs])
    pairs = [(a, b) for a, b in zip(lows, highs, strict=True) if None not in (a, b) and a != b]
    while decimals in range(6) and any(len({*_rounded(x, "", decimals)}) == 1 for x in pairs):
        decimals = (decimals or 0) + 1
    ends = zip(_rounded(lows, "", decimals), _rounded(highs, "", decimals), strict=True)
    return [low if low == high == cell(None) else f"[{low}, {high}]" for low, high in ends]


def _stacked(name: str, cells: Sequence[str]) -> list[str]:
    """The lines of a heading, which is broken in two if it is wider than its numbers."""
    spaces = [n for n, each in enumerate(name) if each == " "]
    if not spaces or not all(_NUMERIC.fullmatch(x) and len(x) < len(name) for x in cells):
        return [name]
    middle = min(spaces, key=lambda n: abs(2 * n - len(name)))
    return [name[:middle], name[middle + 1 :]]


def _heading(lines: Sequence[str]) -> str:
    text = r"\\".join(map(escaped, lines))
    return rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{text}\end{{tabular}}" if lines[1:] else text


def _alignment(
    headings: Sequence[Sequence[str]], cells: Sequence[Sequence[str]]
) -> tuple[str, int]:
    """The columns' alignment, and the table's width in characters.

    Numbers go right and text left. Texts wrap, the widest first, until the table fits a page.
    """
    numeric = [all(map(_NUMERIC.fullmatch, own)) for own in cells]
    texts = [[*lines, *own] for lines, own in zip(headings, cells, strict=True)]
    natural = [max(map(len, own)) for own in texts]
    widths = [min(width, _LINE) for width in natural]
    least = {
        n: max(_SHORT_TEXT, *(min(len(word), _LINE // 2) for word in " ".join(own).split(" ")))
        for n, own in enumerate(texts)
        if not numeric[n]
    }
    while (total := sum(widths) + 2 * len(widths)) > _SMALL_LINE:
        if not (wide := [n for n in least if widths[n] > least[n]]):
            break
        widths[max(wide, key=widths.__getitem__)] -= 1
    alignment = "".join(
        f"p{{{width / 2:g}em}}" if width < whole else "lr"[right]
        for width, whole, right in zip(widths, natural, numeric, strict=True)
    )
    return alignment, total
