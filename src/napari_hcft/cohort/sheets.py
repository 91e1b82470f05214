"""A CSV file or a workbook as rows of text."""

import csv
import io
import re
import warnings
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from napari_hcft.cohort.cell_formats import shown_text, stored_text
from napari_hcft.errors import HcftError
from napari_hcft.files import unprotect_cell

MAX_ROWS = 100_000
MAX_TITLE_ROWS = 20
_MAX_BYTES = 64 * 2**20
_MAX_UNPACKED_BYTES = 512 * 2**20
_WORKBOOKS = (".xlsx", ".xlsm")
_MERGED_RANGE = re.compile(rb"<(?:\w+:)?mergeCell\s[^>]*?ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")
_LAST_LINE = "\x03"

Cells = dict[int, str]
"""The cells of a row that are not blank, by column from 0."""


@dataclass
class Sheet:
    rows: dict[int, Cells] = field(default_factory=dict)
    """The rows that are not blank, as they are shown, by line from 1."""
    name: str = ""
    """A text file's one sheet has none."""
    hidden: bool = False
    stored: dict[tuple[int, int], str] = field(default_factory=dict)
    """By line and column, the values that a format shows otherwise, as 1 is shown as 1.00."""
    widths: dict[int, int] = field(default_factory=dict)
    """In a text file, how many cells each line has, blank or not."""
    open_quote: int | None = None
    """In a text file, a line whose quotation mark is never closed, and so takes in all that follows."""

    def check_quotes(self, path: Path) -> None:
        if self.open_quote:
            raise HcftError(f"{path}: line {self.open_quote} has a quotation mark that is never closed.")


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in _WORKBOOKS


def read_sheets(path: Path) -> Iterator[Sheet]:
    """A workbook's sheets, or a text file split at each usual separator in turn."""
    if not path.is_file():
        raise HcftError(f"{path}: no such file.")
    if path.stat().st_size > _MAX_BYTES:
        raise HcftError(f"{path}: is over {_MAX_BYTES // 2**20} MB, too large for a label table.")
    return _workbook_sheets(path) if is_workbook(path) else _text_sheets(path)


def _add_row(path: Path, sheet: Sheet, line: int, cells: Cells) -> None:
    if filled := {column: unprotect_cell(text) for column, cell in cells.items() if (text := cell.strip())}:
        sheet.rows[line] = filled
    if len(sheet.rows) > MAX_ROWS + MAX_TITLE_ROWS:
        raise HcftError(f"{path}: has more than {MAX_ROWS:,} rows, which is the limit.")


def _text_sheets(path: Path) -> Iterator[Sheet]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise HcftError(f"{path}: is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from error
    for separator in ",;\t|":
        sheet = Sheet()
        lines = csv.reader(io.StringIO(f"{text}\n{_LAST_LINE}"), delimiter=separator, skipinitialspace=True)
        line = 0
        try:
            for line, cells in enumerate(lines, 1):
                if cells == [_LAST_LINE]:
                    break
                sheet.widths[line] = len(cells)
                _add_row(path, sheet, line, dict(enumerate(cells)))
            else:
                sheet.open_quote = line
        except csv.Error:  # A cell of over 128 KB.
            sheet.open_quote = line + 1
        yield sheet


def _workbook_sheets(path: Path) -> Iterator[Sheet]:
    from openpyxl import load_workbook  # Slow to import, and seldom needed.

    content = io.BytesIO(path.read_bytes())
    try:
        with ZipFile(content) as archive:
            if sum(part.file_size for part in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise HcftError(f"{path}: unpacks to over {_MAX_UNPACKED_BYTES // 2**20} MB, the limit.")
        # openpyxl warns of styles and drop-down lists that it would lose in saving.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            book = load_workbook(content, read_only=True, data_only=True)
            sheets = [_worksheet(path, page) for page in book.worksheets]
    except (BadZipFile, zlib.error, LookupError, OSError, SyntaxError, TypeError, ValueError) as error:
        raise HcftError(f"{path}: is not an Excel workbook ({error}).") from error
    return iter(sheets)


def _worksheet(path: Path, page: Any) -> Sheet:
    sheet = Sheet(name=page.title, hidden=page.sheet_state != "visible")
    page.reset_dimensions()  # The stated size may be too small, or reach to the last formatted cell.
    for line, row in enumerate(page.rows, 1):
        if not row:
            continue
        cells = {}
        for column, cell in enumerate(row):
            if cell.value is not None:
                cells[column] = shown_text(cell.value, cell.number_format or "")
                if cells[column] != (stored := stored_text(cell.value)):
                    sheet.stored[line, column] = stored
        _add_row(path, sheet, line, cells)
    _fill_merged_cells(sheet, page)
    return sheet


def _fill_merged_cells(sheet: Sheet, page: Any) -> None:
    """A cell that is merged downwards holds its value for each row, though only the first stores it."""
    from openpyxl.utils import range_boundaries

    # openpyxl lists merged cells only for a sheet that it has loaded whole, blank cells included.
    with page._get_source() as source:
        ranges = _MERGED_RANGE.findall(source.read())
    lines = list(sheet.rows)
    for merged in ranges:
        left, top, _, bottom = range_boundaries(merged.decode())
        column = left - 1
        if value := sheet.rows.get(top, {}).get(column):
            for line in lines[bisect_left(lines, top) : bisect_right(lines, bottom)]:
                sheet.rows[line][column] = value
                sheet.stored[line, column] = sheet.stored.get((top, column), value)
