"""Spreadsheets: Excel's and OpenDocument's."""

import re
import zipfile
from collections.abc import Iterator
from typing import IO
from xml.etree.ElementTree import ParseError, iterparse

from tracker import settings
from tracker.core.text import suggest
from tracker.errors import InputError
from tracker.specs.files import File
from tracker.specs.tables.grids import Grid, as_text

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")

# A sheet is read as the rectangle around its cells, at 32 bytes or more for each empty one too.
_SMALL_AREA, _MOST_AREA_FOR_A_CELL = 500_000, 50
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Z]+)(\d+)["'][^>]*(?<!/)>(?!</)""")
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

Extent = tuple[int, int, int]  # the last row and column that hold something, and how many cells do


def grids(file: File, wanted: str | None) -> Iterator[Grid]:
    """Read each sheet of a workbook, or the one that is wanted, as a grid of cells."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _refuse_stray_cells(file)
        with file.content.open("rb") as content:
            book = CalamineWorkbook.from_filelike(content)
        if wanted is not None and wanted not in book.sheet_names:
            raise InputError(f"{file}: no sheet {wanted!r}. {suggest(wanted, book.sheet_names)}")
        for name in book.sheet_names if wanted is None else [wanted]:
            rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            yield Grid(((n, [*map(as_text, row)]) for n, row in enumerate(rows, 1)), sheet=name)
    except (CalamineError, ParseError) as error:
        raise InputError(f"{file}: not a readable workbook ({error})") from None


def _refuse_stray_cells(file: File) -> None:
    """The old binary .xls is no archive. It ends at 65,536 rows of 256 cells, which bounds it."""
    if not zipfile.is_zipfile(file.content):
        return
    with zipfile.ZipFile(file.content) as archive:
        size = sum(part.file_size for part in archive.infolist())
        settings.TABLE_BYTES.check(size, f"{file}, unpacked")
        for name in archive.namelist():
            if name != "content.xml" and not re.search(r"worksheets/[^/]+\.xml$", name):
                continue
            with archive.open(name) as xml:
                for rows, columns, cells in (_ods if name == "content.xml" else _xlsx)(xml):
                    if rows * columns > max(_SMALL_AREA, _MOST_AREA_FOR_A_CELL * cells):
                        raise InputError(
                            f"{file}: a sheet has {cells:,} filled cells, but they reach row "
                            f"{rows:,} and column {columns:,}. Delete the stray ones (Ctrl+End "
                            "goes there), or save the table as CSV"
                        )


def _xlsx(xml: IO[bytes]) -> Iterator[Extent]:
    rows, cells, letters, rest = 0, 0, {b"A"}, b""
    while text := rest + (block := xml.read(1 << 22)):
        end = max(text.rfind(b"<"), 0) if block else len(text)  # a tag may span two blocks
        if found := _FILLED_CELL.findall(text, 0, end):
            rows, cells = max(rows, *(int(row) for _, row in found)), cells + len(found)
            letters.update(column for column, _ in found)
        rest = text[end:]
    last = max(letters, key=lambda column: (len(column), column))
    yield rows, sum((letter - 64) * 26**n for n, letter in enumerate(reversed(last))), cells


def _ods(xml: IO[bytes]) -> Iterator[Extent]:
    row = rows = columns = cells = 0
    for _, element in iterparse(xml):
        if element.tag == f"{_ODS}table-row":
            row, column = row + int(element.get(f"{_ODS}number-rows-repeated", 1)), 0
            for cell in element:
                column += int(cell.get(f"{_ODS}number-columns-repeated", 1))
                if len(cell) or any(key.endswith("}value-type") for key in cell.attrib):
                    rows, columns, cells = row, max(columns, column), cells + 1
            element.clear()
        elif element.tag == f"{_ODS}table":
            yield rows, columns, cells
            row = rows = columns = cells = 0
