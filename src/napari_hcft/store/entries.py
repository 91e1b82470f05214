"""`slides.csv`: a study's slides, with their patients, labels and splits. People edit it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from napari_hcft.cohort.entries import Entry, parse_entry
from napari_hcft.cohort.sites import headings_of
from napari_hcft.cohort.splits import patients_in_two_splits
from napari_hcft.cohort.table import STUDY_COLUMNS, Row, read_table
from napari_hcft.errors import HcftError, bulleted
from napari_hcft.files import write_csv
from napari_hcft.settings import Task


def read_rows(path: Path) -> list[Row]:
    return read_table(path, ragged=True).rows


def read_entries(path: Path, task: Task) -> list[Entry]:
    entries, problems = [], []
    for row in read_rows(path):
        try:
            if not (row.split and (row.file or row.features)):
                raise HcftError(f"{row.where}: the slide '{row.slide}' needs a split and a file.")
            if not row.slide or set(row.slide) & set("/\\\0"):
                raise HcftError(f"{row.where}: '{row.slide}' cannot be a slide id; ids name files.")
            entries.append(parse_entry(row, task))
        except HcftError as error:
            problems.append(str(error))
    repeats = Counter(entry.id.casefold() for entry in entries)
    problems += [
        f"the slide '{name}' is listed {count} times." for name, count in repeats.items() if count > 1
    ]
    if problems := problems + patients_in_two_splits(entries):
        raise HcftError(bulleted(f"{path}: these rows cannot be used.", problems))
    return entries


def write_entries(path: Path, entries: Sequence[Entry], task: Task) -> None:
    headings = headings_of(entries)
    rows = []
    for entry in entries:
        label, others = task.classes[entry.label], dict(entry.others)
        own = (entry.id, entry.patient, label, entry.split, entry.mpp, entry.file, entry.features)
        rows.append((*own, *(others.get(heading, "") for heading in headings)))
    write_csv(path, (*STUDY_COLUMNS, *headings), rows)
