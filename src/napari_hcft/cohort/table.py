"""Reading a label table as a spreadsheet saves it. Every cell stays text."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten
from zipfile import BadZipFile

from napari_hcft.errors import HcftError
from napari_hcft.files import unprotect_cell

MAX_ROWS = 100_000
_MAX_BYTES = 64 * 2**20
_MAX_TITLE_ROWS = 20

# Each column's usual names, likeliest first, in lower case and without punctuation.
_USUAL_NAMES = {
    "slide": (
        *("slideid", "slide", "slidename", "wsi", "wsiid", "wsifilename"),
        *("filename", "file", "imageid", "image", "id", "name"),
        *("slideno", "slidenr", "slidenumber"),
    ),
    "label": (
        "label",
        "class",
        "diagnosis",
        "slidelabel",
        "wsilabel",
        "category",
        "target",
        "finaldiagnosis",
    ),
    "patient": (
        *(
            who + what
            for who in ("patient", "case", "subject", "participant", "donor", "pat")
            for what in ("id", "", "no", "nr", "num", "number", "code", "barcode")
        ),
        *("ptid", "ptno", "pid", "mrn"),  # A bare pT is a stage.
    ),
    "split": ("split", "splitinfo", "set", "subset", "partition"),
    "mpp": ("mpp", "slidempp", "micronsperpixel"),
    "file": ("file",),
    "features": ("features",),
}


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

    @property
    def where(self) -> str:
        return f"line {self.line}" + f" of {self.table}" * bool(self.table)


def read_table(path: Path, columns: Mapping[str, str] | None = None) -> list[Row]:
    """The rows under the header. `columns` names those that do not go by a usual name."""
    names = _USUAL_NAMES | {role: (_plain(name),) for role, name in (columns or {}).items()}
    needed = {"slide", "label", *(columns or {})}
    widest: list[str] = []
    for sheet in _readings(path):
        for index, header in enumerate(sheet[:_MAX_TITLE_ROWS]):
            widest = max(widest, list(filter(str.strip, header)), key=len)
            places = _find_columns(path, header, names, needed)
            if places:
                return _rows(path, sheet, index, places)
    wanted = ", ".join(
        f"the {role} ({(columns or {}).get(role) or _example(role)})" for role in sorted(needed)
    )
    raise HcftError(
        f"{path}: found no header row with columns for {wanted}. "
        + f"Its columns seem to be: {shorten(', '.join(widest), 200)}. " * (len(widest) > 1)
        + "Rename them, or name them with --slide-column and --label-column (in napari, under Advanced)."
    )


def read_splits(path: Path) -> dict[str, str]:
    """Each slide's split, from CLAM's lists under train, val and test, or its table of True and False."""
    for sheet in _readings(path):
        for index, header in enumerate(sheet[:_MAX_TITLE_ROWS]):
            places = {
                place: name
                for place, name in enumerate(map(_plain, header))
                if name in ("train", "val", "test")
            }
            if len(places) < 2:
                continue
            splits: dict[str, str] = {}
            for cells in sheet[index + 1 :]:
                for place, split in places.items():
                    cell = "".join(cells[place : place + 1]).strip()
                    slide = {"true": "".join(cells[:1]).strip(), "false": ""}.get(cell.casefold(), cell)
                    if slide and cells != header and splits.setdefault(slide, split) != split:
                        raise HcftError(f"{path}: '{slide}' is in both {splits[slide]} and {split}.")
            return splits
    raise HcftError(f"{path}: found no header row with the columns train, val and test.")


def _example(role: str) -> str:
    return "slide_id" if role == "slide" else role


def _readings(path: Path) -> Iterator[list[list[str]]]:
    """Each way to see the file as a grid: a workbook's sheets, or text split at each usual separator."""
    if not path.is_file():
        raise HcftError(f"{path}: no such file.")
    if path.stat().st_size > _MAX_BYTES:
        raise HcftError(f"{path}: is over {_MAX_BYTES // 2**20} MB, too large for a label table.")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        yield from _sheets(path)
        return
    try:
        text = path.read_text(encoding="utf-8-sig")
        for separator in ",;\t|":
            yield list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
    except (UnicodeDecodeError, csv.Error) as error:
        raise HcftError(f"{path}: is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from error


def _sheets(path: Path) -> list[list[list[str]]]:
    from openpyxl import load_workbook  # Slow to import, and seldom needed.

    try:
        book = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except (BadZipFile, KeyError, OSError) as error:
        raise HcftError(f"{path}: is not an Excel workbook ({error}).") from error
    return [[["" if cell is None else str(cell) for cell in row] for row in sheet.values] for sheet in book]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _find_columns(
    path: Path, header: list[str], names: Mapping[str, tuple[str, ...]], needed: set[str]
) -> dict[str, int]:
    plain = [_plain(cell) for cell in header]
    found = {role: name for role, usual in names.items() for name in reversed(usual) if name in plain}
    if not needed <= found.keys():
        return {}
    for name in found.values():
        if plain.count(name) > 1:
            raise HcftError(f"{path}: two columns are called '{header[plain.index(name)]}'.")
    return {role: plain.index(name) for role, name in found.items()}


def _rows(path: Path, sheet: list[list[str]], header_index: int, places: dict[str, int]) -> list[Row]:
    rows = []
    for line, cells in enumerate(sheet[header_index + 1 :], header_index + 2):
        values = {role: unprotect_cell("".join(cells[at : at + 1]).strip()) for role, at in places.items()}
        if any(values.values()) and cells != sheet[header_index]:
            rows.append(Row(line, **values))
    if not rows:
        raise HcftError(f"{path}: has a header but no slides.")
    if len(rows) > MAX_ROWS:
        raise HcftError(f"{path}: has {len(rows):,} rows; the limit is {MAX_ROWS:,}.")
    return rows
