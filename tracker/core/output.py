"""Writing rows as a table, CSV, JSON or LaTeX.

In each format a user's text stays text: it is never taken for markup or a formula.
"""

import csv
import json
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from textwrap import fill
from types import SimpleNamespace
from typing import Any, TextIO

from tracker.core import latex
from tracker.core.messages import say
from tracker.core.rows import Rows
from tracker.core.text import cell, count, is_number, plain, printable, to_json
from tracker.errors import InputError, TrackerError

TABLE_ROWS = 100
_WIDTH_OFF_TERMINAL = 100
_NARROWEST_TEXT, _WIDEST_NUMBER, _FEW_COLUMNS = 12, 24, 6
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_BY_SUFFIX = {".csv": "csv", ".json": "json", ".tex": "latex"}
_PLAIN_TEXT = ("", ".txt", ".text", ".log", ".out")
_NAMES_A_FORMAT = (
    *(".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".toml", ".xml", ".html"),
    *(".htm", ".md", ".tex", ".rst", ".xlsx", ".xls", ".ods", ".docx", ".parquet", ".feather"),
    *(".arrow", ".pkl", ".npy", ".npz", ".db", ".pdf", ".png", ".svg", ".jpg", ".gz", ".zip"),
)


@dataclass
class Output:
    """Where a command's answer goes, and in which format.

    With CSV, JSON or LaTeX, sentences go to stderr, so that the output holds only the rows.
    """

    format: str
    file: TextIO
    limit: int | None = None  # None: TABLE_ROWS in a table, otherwise all; 0: all
    suffix: str = ""  # of the file that the user named, in lower case

    @property
    def is_table(self) -> bool:
        """Whether rows are laid out for people: in a terminal, or in LaTeX."""
        return self.format in ("table", "latex")

    @property
    def is_text(self) -> bool:
        """Whether the output is plain text, with sentences between its tables."""
        return self.format == "table"

    @property
    def most(self) -> int | None:
        """The number of rows to write at most, or None for all."""
        return (TABLE_ROWS if self.is_text and self.limit is None else self.limit) or None

    def sentence(self, text: str = "", bullet: bool = False) -> None:
        """Write a line of prose.

        A bullet is wrapped to the width. Other lines are not, since they may be commands.
        """
        text = printable(text)
        if bullet:
            text = fill(
                f"- {text}", _width(self.file), subsequent_indent="  ", break_on_hyphens=False
            )
        if self.is_text:
            print(text, file=self.file)
        elif text:
            say(text)

    def rows(self, rows: Rows, title: str = "", only: Sequence[str] = ()) -> int:
        """Write rows up to the limit, and return how many were written.

        `only` picks the columns of a table. CSV and JSON always have all columns.
        """
        stream, written = iter(rows.rows), 0

        def counted() -> Iterator[Sequence[Any]]:
            nonlocal written
            for row in islice(stream, self.most):
                written += 1
                yield row

        if self.is_table:
            places = [rows.columns.index(name) for name in only] or range(len(rows.columns))
            shown = [[row[place] for place in places] for row in counted()]
            names = [rows.columns[place] for place in places]
            if shown and self.is_text:
                if title:
                    self.sentence(f"\n{title}")
                _table(names, shown, self.file)
            elif shown:
                print(latex.table(names, shown, title), file=self.file)
        else:
            (_csv if self.format == "csv" else _json)(rows.columns, counted(), self.file)
        if next(stream, None) is not None:
            self.cut()
        return written

    def cut(self) -> None:
        """Tell the user that the limit left some rows out."""
        self.sentence(f"Cut after {count(self.most or 0, 'row')}. --limit 0 gives them all.")


@contextmanager
def opened(
    format: str | None, path: Path | None, limit: int | None, documents: Sequence[str] = ()
) -> Iterator[Output]:
    """Open the output of a command, which is stdout or else the file at `path`.

    A file's name must fit its content. `documents` has the suffixes of what the command writes in
    place of rows, if it does. A file is replaced only once the whole answer is written.
    """
    suffix = path.suffix.lower() if path else ""
    fitting = documents or [own for own, named in _BY_SUFFIX.items() if format in (None, named)]
    names_no_format = suffix in _PLAIN_TEXT or (format and suffix not in _NAMES_A_FORMAT)
    if suffix not in fitting and not names_no_format:
        raise InputError(
            f"--output {path}: this is not written as {suffix}. End the name in "
            f"{' or '.join(fitting) or '.txt'}"
        )
    format = format or _BY_SUFFIX.get(suffix, "table")
    if path is None:
        yield Output(format, sys.stdout, limit)
        return
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        yield Output(format, file, limit, suffix)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and move it to `path` if the block succeeds.

    It refuses to overwrite a SQLite database.
    """
    if path.exists() and not path.is_file() and not path.is_dir():  # such as /dev/stdout
        yield path
        return
    target = path.resolve()
    partial = target.with_name(f".{target.stem}.{os.getpid()}.partial{target.suffix}")
    try:
        if target.exists():
            with target.open("rb") as file:
                if file.read(15) == b"SQLite format 3":
                    raise InputError(f"{path} is a database, and will not be overwritten")
        partial.touch()
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    try:
        yield partial
        partial.replace(target)
    except OSError as error:
        if isinstance(error, BrokenPipeError):
            raise
        raise TrackerError(f"{error.filename or path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)


def _width(file: TextIO) -> int:
    if file.isatty() or "COLUMNS" in os.environ:
        return shutil.get_terminal_size((_WIDTH_OFF_TERMINAL, 25)).columns
    return _WIDTH_OFF_TERMINAL


def _table(columns: Sequence[str], rows: list[list[Any]], file: TextIO) -> None:
    """Print rows as a table that fits the width.

    Text wraps and numbers never do. A table that still does not fit is shown a record at a time.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    width = _width(file)
    console = Console(file=file, width=width, height=25, highlight=False, markup=False, emoji=False)
    cells = [[cell(value, name) for name, value in zip(columns, row, strict=True)] for row in rows]
    names = [printable(name) for name in columns]

    widths = _fitted(names, cells, width)
    if sum(widths) + 2 * (len(widths) - 1) > width:
        table = Table.grid(padding=(0, 2))
        table.add_column(style="bold", overflow="fold")
        table.add_column(overflow="fold")
        for index, row in enumerate(cells):
            if index:
                table.add_row()
            for name, text in zip(names, row, strict=True):
                table.add_row(Text(name), Text(text))
    else:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for place, name in enumerate(names):
            numeric = all(is_number(row[place]) or row[place] is None for row in rows)
            justify: Any = "right" if numeric else "left"
            table.add_column(Text(name), justify=justify, overflow="fold", width=widths[place])
        for row in cells:
            table.add_row(*map(Text, row))
    with console.capture() as captured:
        console.print(table)
    file.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def _fitted(names: Sequence[str], cells: Sequence[Sequence[str]], room: int) -> list[int]:
    """The columns' widths. Headings wrap first, and then texts, each down to its longest word."""
    from rich.cells import cell_len

    widths, whole_cells, least = [], [], []
    for name, texts in zip(names, zip(*cells, strict=True), strict=True):
        lines = [line for text in texts for line in text.split("\n")]
        widths.append(max(map(cell_len, [*name.split("\n"), *lines])))
        whole_cells.append(max(map(cell_len, [*name.split(), *lines])))
        word = max((cell_len(word) for line in (name, *lines) for word in line.split()), default=0)
        least.append(min(whole_cells[-1], max(min(word, 40), _NARROWEST_TEXT)))
    room -= 2 * (len(names) - 1)
    if len(names) <= _FEW_COLUMNS and sum(least) > room:
        least = [min(each, _WIDEST_NUMBER) for each in least]  # a hash or a path may fold
    for floors in whole_cells, least:
        while sum(widths) > room and (wide := [n for n, w in enumerate(widths) if w > floors[n]]):
            widest = max(wide, key=widths.__getitem__)
            widths[widest] = max(floors[widest], min(widths[widest] - 1, room))
    return widths


def _csv(columns: Sequence[str], rows: Iterator[Sequence[Any]], file: TextIO) -> None:
    def field(value: Any) -> Any:
        if isinstance(value, str):  # the apostrophe keeps a spreadsheet from running it
            return f"'{value}" if value.startswith(_FORMULA_STARTS) else value
        if isinstance(value, bool | dict | list):
            return to_json(value)
        return plain(value)

    # The writer quotes a cell that holds any character of its own line end, so that stays CRLF.
    writer = csv.writer(SimpleNamespace(write=lambda line: file.write(f"{line[:-2]}\n")))
    writer.writerow(map(field, columns))
    writer.writerows(map(field, row) for row in rows)


def _json(columns: Sequence[str], rows: Iterator[Sequence[Any]], file: TextIO) -> None:
    names: list[str] = []
    for name in columns:  # a join can give two columns one name
        taken = (name, *(f"{name}_{n}" for n in range(2, len(columns) + 2)))
        names.append(next(free for free in taken if free not in names))
    encode = json.JSONEncoder(allow_nan=False).encode
    lead = "[\n"
    for row in rows:
        file.write(lead + encode(dict(zip(names, map(plain, row), strict=True))))
        lead = ",\n"
    file.write("[]\n" if lead == "[\n" else "\n]\n")
