"""The public data sets of the two papers, read from their folders as they are downloaded."""

import csv
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from napari_hcft.cohort.table import Row, read_table
from napari_hcft.errors import HcftError
from napari_hcft.settings import DatasetName, TaskKind
from napari_hcft.slides.opening import find_slides, slide_id


@dataclass(frozen=True)
class Dataset:
    read_rows: Callable[[Path], list[Row]]
    classes: Sequence[str]
    kind: TaskKind = "ordered"
    settings: Mapping[str, Any] = field(default_factory=dict)
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    has_annotations: bool = False
    unannotated: tuple[str, ...] = ()


def _names(folder: Path) -> dict[str, Path]:
    return {slide_id(path.name): path.relative_to(folder) for path in find_slides(folder)}


def _find(folder: Path, pattern: str, purpose: str) -> Path:
    if not (found := sorted(folder.rglob(pattern))):
        raise HcftError(f"{folder}: holds no {pattern}, which gives {purpose}. It comes with the download.")
    return found[0]


def _camelyon16(folder: Path) -> list[Row]:
    """Training slides are named after their class. `reference.csv` has the rest, and perhaps a header."""
    text = _find(folder, "reference.csv", "the test slides' labels").read_text(encoding="utf-8-sig")
    reference = {slide_id(row[0]).casefold(): row[1] for row in csv.reader(text.splitlines()) if len(row) > 1}
    rows: list[Row] = []
    for name in _names(folder):
        kind = re.fullmatch(r"(normal|tumor|test)_\d+", name.casefold())
        if kind and kind[0] not in ("normal_086", "test_049"):  # The organisers withdrew these.
            label, split = (reference.get(kind[0], ""), "test") if kind[1] == "test" else (kind[1], "train")
            rows.append(Row(len(rows) + 1, name, label, split=split))
    return rows


def _bracs(folder: Path) -> list[Row]:
    present = _names(folder)
    rows = [
        row
        for row in read_table(_find(folder, "BRACS.xlsx", "the labels and splits"))
        if row.slide in present
    ]
    # A patient in two of the official splits keeps only the slides of the later one.
    order = {"tra": 0, "val": 1, "tes": 2}
    latest = {
        row.patient: row.split for row in sorted(rows, key=lambda row: order.get(row.split[:3].casefold(), 0))
    }
    return [row for row in rows if row.split == latest[row.patient]]


def _tcga_lung(folder: Path) -> list[Row]:
    """Diagnostic slides of tumours. The class is in GDC's sample sheet, or else in a folder's name."""
    sheets = (
        read_table(path, {"slide": "File Name", "label": "Project ID"})
        for path in folder.rglob("gdc_sample_sheet*.tsv")
    )
    projects = {slide_id(row.slide): row.label for sheet in sheets for row in sheet}
    rows: list[Row] = []
    for name, path in _names(folder).items():
        if re.match(r"TCGA-\w\w-\w{4}-0\d\w?-\w\w-DX", name):
            named = re.findall("LUAD|LUSC", projects.get(name, str(path.parent)).upper())
            rows.append(Row(len(rows) + 1, name, "".join(named[-1:])))
    return rows


DATASETS: dict[DatasetName, Dataset] = {
    "camelyon16": Dataset(_camelyon16, ("normal", "tumor"), has_annotations=True, unannotated=("test_114",)),
    "bracs": Dataset(
        _bracs,
        ("benign", "atypical", "malignant"),
        settings={"patches": {"mpp": 2.0}},
        groups={"benign": ("N", "PB", "UDH"), "atypical": ("FEA", "ADH"), "malignant": ("DCIS", "IC")},
    ),
    "tcga-lung": Dataset(_tcga_lung, ("LUAD", "LUSC"), "subtypes"),
}
