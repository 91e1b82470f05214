"""A study's slides, each with its patient, class and split."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from napari_hcft.cohort.table import OtherColumns, Row
from napari_hcft.cohort.vocabulary import marks_no_label, split_named
from napari_hcft.errors import HcftError, did_you_mean
from napari_hcft.settings import Task


class Split(StrEnum):
    TRAIN = "train"
    VAL = "val"
    TEST = "test"


_NORMAL_NAMES = {
    "0",
    "normal",
    "normal_tissue",
    "negative",
    "neg",
    "benign",
    "healthy",
    "control",
    "no",
    "false",
}


@dataclass(frozen=True)
class Entry:
    id: str
    patient: str
    label: int
    split: Split | None
    """None only until the splits have been drawn."""
    file: str
    """Relative to the slide folder. With imported features there may be none."""
    mpp: float | None = None
    """Overrides the file's own pixel size."""
    features: str = ""
    """Relative to the folder of imported features, if the study has one."""
    others: OtherColumns = field(default=(), compare=False, repr=False)
    """The table's other columns, as (heading, cell). They may name people, so no export has them."""


def tcga_patient(slide: str) -> str:
    """The patient in a TCGA barcode, or nothing if the name holds none."""
    barcode = re.search(r"TCGA-\w\w-\w{4}(?![^\W_])", slide, re.I)
    return barcode[0] if barcode else ""


def parse_entry(row: Row, task: Task) -> Entry:
    classes = [name.casefold() for name in task.classes]
    if not row.label:
        raise HcftError(f"{row.where}: the slide '{row.slide}' has no label.")
    if row.label.casefold() not in classes:
        raise HcftError(
            f"{row.where}: the label '{row.label}' is none of the classes ({', '.join(task.classes)})."
            + did_you_mean(row.label, task.classes)
        )
    split = split_named(row.split)
    if row.split and not split:
        raise HcftError(f"{row.where}: the split '{row.split}' is not train, val or test.")
    try:
        mpp = float(row.mpp.replace(",", ".")) if row.mpp else None
    except ValueError:
        raise HcftError(f"{row.where}: the mpp '{row.mpp}' is not a number.") from None
    label = classes.index(row.label.casefold())
    return Entry(
        row.slide,
        row.patient or tcga_patient(row.slide) or row.slide,
        label,
        Split(split) if split else None,
        row.file,
        mpp,
        row.features,
        row.others,
    )


def grouped(rows: Iterable[Row], groups: Mapping[str, Sequence[str]]) -> list[Row]:
    """The rows, with each label that is in a group replaced by the group's name."""
    names = {label.strip().casefold(): name for name, labels in groups.items() for label in labels}
    if len(names) < sum(map(len, groups.values())):
        raise HcftError("A label can be in only one group.")
    return [replace(row, label=names.get(row.label.casefold(), row.label)) for row in rows]


def class_names(rows: Iterable[Row]) -> list[str]:
    """The labels as first spelt, with one that plainly means normal in front."""
    spellings: dict[str, str] = {}
    for row in rows:
        if row.label and not marks_no_label(row.label):
            spellings.setdefault(row.label.casefold(), row.label)
    return [spellings[key] for key in sorted(spellings, key=lambda key: (key not in _NORMAL_NAMES, key))]


def order_is_obvious(classes: Sequence[str]) -> bool:
    return [name.casefold() in _NORMAL_NAMES for name in classes] == [True, False]


def misplaced_normal(classes: Sequence[str]) -> str | None:
    """A class that can only be the mildest, and yet is listed after one that cannot."""
    if not classes or classes[0].casefold() in _NORMAL_NAMES:
        return None
    if classes[-1].casefold() in _NORMAL_NAMES:
        return classes[-1]
    # In the middle, benign or 0 may follow something milder still.
    return next((name for name in classes if name.casefold() in ("normal", "normal_tissue", "healthy")), None)


def by_patient(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    patients = defaultdict(list)
    for entry in entries:
        patients[entry.patient.casefold()].append(entry)
    return patients
