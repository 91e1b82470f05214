"""CLAM's split files."""

from itertools import islice
from pathlib import Path

from napari_hcft.cohort.sheets import MAX_TITLE_ROWS, Sheet, is_workbook, read_sheets
from napari_hcft.cohort.vocabulary import marks_no_value, split_named
from napari_hcft.errors import HcftError


def read_splits(path: Path) -> dict[str, str]:
    """Each slide's split, from lists under train, val and test, or from a table of True and False."""
    found = []
    for sheet in read_sheets(path):
        if not sheet.hidden and (line := _header_line(sheet)):
            found.append((sheet, line))
            if not is_workbook(path):
                break
    if not found:
        raise HcftError(f"{path}: found no header row with the columns train, val and test.")
    if len(found) > 1:
        names = ", ".join(f"'{sheet.name}'" for sheet, _ in found)
        raise HcftError(f"{path}: has splits on several sheets ({names}). Hide or delete all but one.")
    return _splits(path, *found[0])


def _header_line(sheet: Sheet) -> int | None:
    for line, cells in islice(sheet.rows.items(), MAX_TITLE_ROWS):
        if len(set(map(split_named, cells.values())) - {None}) > 1:
            return line
    return None


def _splits(path: Path, sheet: Sheet, header_line: int) -> dict[str, str]:
    sheet.check_quotes(path)
    header = sheet.rows[header_line]
    places = {place: split for place, heading in header.items() if (split := split_named(heading))}
    splits: dict[str, str] = {}
    for line, cells in sheet.rows.items():
        if line <= header_line or cells == header:
            continue
        for place, split in places.items():
            slide = cells.get(place, "")
            if slide.casefold() == "true":
                slide = cells[min(cells)]
            if marks_no_value(slide) or slide.casefold() == "false":
                continue
            if splits.setdefault(slide, split) != split:
                raise HcftError(f"{path}: '{slide}' is in both {splits[slide]} and {split}.")
    if not splits:
        raise HcftError(f"{path}: has a header but no slides.")
    return splits
