"""Reading a label table as a spreadsheet saves it. Every cell stays text."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from textwrap import shorten

from napari_hcft.cohort.sheets import MAX_TITLE_ROWS, Cells, Sheet, is_workbook, read_sheets
from napari_hcft.cohort.vocabulary import COLUMN_NAMES, marks_no_value, plain, split_named
from napari_hcft.errors import HcftError, some_of

OtherColumns = tuple[tuple[str, str], ...]
"""The heading and the cell of each column that has no role. They may name people, so no export has them."""

STUDY_COLUMNS = ("slide_id", "patient_id", "label", "split", "mpp", "file", "features")


@dataclass(frozen=True)
class Row:
    line: int
    slide: str
    label: str
    patient: str = ""
    split: str = ""
    mpp: str = ""
    file: str = ""
    features: str = ""
    table: str = ""
    """Its file's name, if it is among the rows of another."""
    others: OtherColumns = field(default=(), repr=False)

    @property
    def where(self) -> str:
        return f"line {self.line} of {self.table}" if self.table else f"line {self.line}"


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    columns: dict[str, str] = field(default_factory=dict)
    """The headings that are not usual names, by role, for reading the next table in the same way."""
    notes: list[str] = field(default_factory=list)
    """Which sheet and columns were read, where there was a choice."""
    by_patient: bool = False
    """Whether a row stands for all the slides of a patient."""

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)


@dataclass(frozen=True)
class Preview:
    headings: list[str]
    rows: list[list[str]]
    found: dict[str, str]
    """By role, the headings that go by a usual name."""


@dataclass(frozen=True)
class _Header:
    sheet: Sheet
    line: int
    places: dict[str, int]
    """The column of each role."""

    @property
    def headings(self) -> Cells:
        return self.sheet.rows[self.line]

    @property
    def by_patient(self) -> bool:
        return self.places["slide"] == self.places.get("patient")

    def body(self) -> dict[int, Cells]:
        """The rows below it, apart from those that repeat it."""
        slide, label = self.places["slide"], self.places["label"]
        repeat = (self.headings[slide], self.headings[label])
        return {
            line: cells
            for line, cells in self.sheet.rows.items()
            if line > self.line and (cells.get(slide), cells.get(label)) != repeat
        }


def read_table(
    path: Path,
    columns: Mapping[str, str] | None = None,
    *,
    remembered: Mapping[str, str] | None = None,
    ragged: bool = False,
) -> Table:
    """Read the rows under a table's header.

    Parameters
    ----------
    path
        A CSV, TSV or xlsx file.
    columns
        The headings of columns that do not go by a usual name, by role. The table must have them.
    remembered
        Like `columns`, but where the table has no such heading, the usual names are tried.
    ragged
        Whether a line of text may have more cells than the header.

    Returns
    -------
    Table
    """
    columns, remembered = dict(columns or {}), dict(remembered or {})
    site, _ = columns.pop("site", None), remembered.pop("site", None)  # It stays among the other columns.
    if unknown := {*columns, *remembered} - COLUMN_NAMES.keys():
        roles = ", ".join([*COLUMN_NAMES, "site"])
        raise HcftError(f"There is no '{min(unknown)}' column to name. There are: {roles}.")
    names = dict(COLUMN_NAMES)
    for role, heading in remembered.items():
        names[role] = (plain(heading), *names[role])
    for role, heading in columns.items():
        names[role] = (plain(heading),)
    header, notes = _find_header(path, names, columns)
    body = header.body()
    _check_lines(path, header, body, ragged)
    if "split" not in header.places and (place := _find_split_column(path, header, body)) is not None:
        header.places["split"] = place
        notes.append(f"The splits are taken from the column '{header.headings[place]}'.")
    others = _other_columns(header, body)
    rows = [_row(header, others, line, cells) for line, cells in body.items()]
    rows = [row for row in rows if row.slide or row.label or row.patient or row.split or row.file]
    if not rows:
        raise HcftError(f"{path}: has a header but no slides.")
    if others:
        notes.append(f"Columns that are kept, to group results by: {some_of([*others.values()], 10)}.")
    unusual = {
        role: header.headings[place]
        for role, place in header.places.items()
        if names[role] != COLUMN_NAMES[role] or plain(header.headings[place]) not in names[role]
    }
    if site and plain(site) not in map(plain, others.values()):
        raise HcftError(f"{path}: has no column '{site}' for the site, apart from those with another role.")
    return Table(rows, unusual | ({"site": site} if site else {}), notes, header.by_patient)


def preview_table(path: Path, count: int = 3) -> Preview:
    """A table's headings and first rows, to choose columns from, even if none has a usual name."""
    try:
        header, _ = _find_header(path, COLUMN_NAMES, {})
    except HcftError:
        sheets = [sheet for sheet in read_sheets(path) if not sheet.hidden]
        starts = [(sheet, line) for sheet in sheets for line in islice(sheet.rows, MAX_TITLE_ROWS)]
        if not starts:
            raise
        sheet, line = max(starts, key=lambda start: len(start[0].rows[start[1]]))
        header = _Header(sheet, line, _find_columns(path, sheet.rows[line], COLUMN_NAMES, set()))
    below = (cells for line, cells in header.sheet.rows.items() if line > header.line)
    return Preview(
        list(header.headings.values()),
        [[cells.get(place, "") for place in header.headings] for cells in islice(below, count)],
        {role: header.headings[place] for role, place in header.places.items()},
    )


def _find_header(
    path: Path, names: Mapping[str, tuple[str, ...]], columns: Mapping[str, str]
) -> tuple[_Header, list[str]]:
    needed = {"slide", "label", *columns}
    sheets, headers = [], []
    for sheet in read_sheets(path):
        sheets.append(sheet)
        for line, headings in islice(sheet.rows.items(), MAX_TITLE_ROWS):
            if places := _find_columns(path, headings, names, needed):
                headers.append(_Header(sheet, line, places))
                break
        if headers and not is_workbook(path):
            return headers[0], []
    if headers:
        return _choose_sheet(path, headers, sheets)
    wanted = ", ".join(f"the {role} ({columns.get(role) or _example(role)})" for role in sorted(needed))
    message = f"{path}: found no header row with columns for {wanted}. "
    first_rows = [cells for sheet in sheets for cells in islice(sheet.rows.values(), MAX_TITLE_ROWS)]
    if len(widest := max(first_rows, key=len, default={})) > 1:
        message += f"Its columns seem to be: {shorten(', '.join(widest.values()), 200)}. "
    raise HcftError(message + "Rename them, or name them with --slide-column and --label-column.")


def _example(role: str) -> str:
    return "slide_id" if role == "slide" else role


def _find_columns(
    path: Path, headings: Cells, names: Mapping[str, tuple[str, ...]], needed: set[str]
) -> dict[str, int]:
    """The column of each role, or nothing if this row is not the header."""
    places = {}
    for role, usual in names.items():
        for name in usual:
            if found := [place for place, heading in headings.items() if plain(heading) == name]:
                places[role] = found
                break
    if "slide" not in places and "patient" in places and len(names["slide"]) > 1:
        places["slide"] = places["patient"]
    if not needed <= places.keys():
        return {}
    for found in places.values():
        if len(found) > 1:
            raise HcftError(f"{path}: two columns are called '{headings[found[0]]}'.")
    return {role: found[0] for role, found in places.items()}


def _choose_sheet(path: Path, headers: list[_Header], sheets: list[Sheet]) -> tuple[_Header, list[str]]:
    """The visible sheet that has the labels. Others may only repeat some of them."""
    visible = [header for header in headers if not header.sheet.hidden]
    if not visible:
        raise HcftError(f"{path}: has labels only on the hidden sheet '{headers[0].sheet.name}'. Unhide it.")
    filled = [header for header in visible if header.body()] or visible
    first, *rest = [header for header in filled if not header.by_patient] or filled
    if any(split_named(other.sheet.name) or not _facts(other) <= _facts(first) for other in rest):
        names = ", ".join(f"'{header.sheet.name}'" for header in (first, *rest))
        raise HcftError(
            f"{path}: has labels on several sheets ({names}). Put all the slides on one, "
            "with a column 'split' if the sheets are splits, and hide or delete the others."
        )
    unread = [
        f"'{sheet.name}' (hidden)" if sheet.hidden else f"'{sheet.name}'"
        for sheet in sheets
        if sheet.rows and sheet is not first.sheet
    ]
    if not unread:
        return first, []
    return first, [f"The labels are from the sheet '{first.sheet.name}'. Not read: {some_of(unread)}."]


def _facts(header: _Header) -> set[tuple[str | None, str, str]]:
    """All that a sheet says, as (slide, role, value)."""
    return {
        (cells.get(header.places["slide"]), role, cells[place])
        for cells in header.body().values()
        for role, place in header.places.items()
        if place in cells
    }


def _check_lines(path: Path, header: _Header, body: Mapping[int, Cells], ragged: bool) -> None:
    """In a text file, a stray quotation mark or separator moves values out of their columns."""
    sheet = header.sheet
    sheet.check_quotes(path)
    if ragged or not (width := sheet.widths.get(header.line)):
        return
    for line, cells in body.items():
        if max(cells) >= width:
            raise HcftError(
                f"{path}: line {line} has {max(cells) + 1} cells, and the header has {width}. "
                "Give every column a heading, and put quotation marks around a cell that holds the separator."
            )


def _find_split_column(path: Path, header: _Header, body: Mapping[int, Cells]) -> int | None:
    """A column that holds the names of at least two splits, whatever its heading."""
    places = []
    for place in sorted(header.headings.keys() - header.places.values()):
        values = {cells[place] for cells in body.values() if place in cells}
        if len({split_named(value) for value in values} - {None}) > 1:
            places.append(place)
    if len(places) > 1:
        headings = some_of([f"'{header.headings[place]}'" for place in places])
        raise HcftError(f"{path}: several columns hold splits ({headings}). Choose one with --split-column.")
    return places[0] if places else None


def _other_columns(header: _Header, body: Mapping[int, Cells]) -> dict[int, str]:
    """The columns that have no role, with headings that can stand beside those of `slides.csv`."""
    filled = {place for cells in body.values() for place in cells} - {0}  # pandas numbers its rows in 0.
    taken = set(map(plain, STUDY_COLUMNS))
    others = {}
    for place in sorted((header.headings.keys() | filled) - set(header.places.values())):
        heading = header.headings.get(place, f"column {place + 1}")
        if plain(heading) in taken:
            heading = f"{heading} (column {place + 1})"
        taken.add(plain(heading))
        others[place] = heading
    return others


def _row(header: _Header, others: Mapping[int, str], line: int, cells: Cells) -> Row:
    values = {role: cells.get(place, "") for role, place in header.places.items()}
    for role in ("label", "mpp"):  # Only ids owe anything to their format.
        if role in values:
            values[role] = header.sheet.stored.get((line, header.places[role]), values[role])
    for role in ("split", "mpp"):
        if marks_no_value(values.get(role, "")):
            values[role] = ""
    kept = tuple((heading, cells.get(place, "")) for place, heading in others.items())
    return Row(line, **values, others=kept)
