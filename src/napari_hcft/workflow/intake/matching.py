"""Finding the file, or the files, that each row of a label table names."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from napari_hcft.cohort.entries import tcga_patient
from napari_hcft.cohort.patients import patient_key
from napari_hcft.cohort.table import Row, Table
from napari_hcft.cohort.vocabulary import marks_no_label, marks_no_value
from napari_hcft.errors import did_you_mean, some_of
from napari_hcft.exchange.features import feature_id, find_features
from napari_hcft.slides.opening import find_slides, scene_holder
from napari_hcft.store.config import Config
from napari_hcft.workflow.intake.findings import Intake

# Looking for near matches takes time in proportion to the square of the cohort.
_MAX_HINTS = 50
_TCGA_PATIENT_OR_SAMPLE = re.compile(r"tcga-\w\w-\w{4}(-\d\d\w?)?")
_TCGA_NORMAL_TISSUE = re.compile(r"tcga-\w\w-\w{4}-1\d")


@dataclass(frozen=True)
class _Claim:
    """A row that stands for a slide."""

    row: Row
    exactness: float
    """Infinite if it names the slide itself. Else the length of the sample's, patient's or file's name."""


def name_key(name: str) -> str:
    """What a slide is matched by: its name without folder, ending or case."""
    file_name = name.replace("\\", "/").rpartition("/")[2]
    return unicodedata.normalize("NFC", feature_id(file_name)).casefold()  # macOS splits accented letters.


class Files:
    """The slides or feature files in a folder, as paths relative to it."""

    def __init__(self, folder: Path, paths: Iterable[Path]) -> None:
        self.folder = folder
        self.by_key: dict[str, list[str]] = {}
        self.scenes: dict[str, list[str]] = {}
        """The slides of a file that has several, by that file's key."""
        for path in paths:
            file = path.relative_to(folder).as_posix()
            self.by_key.setdefault(name_key(path.name), []).append(file)
            if holder := scene_holder(path):
                self.scenes.setdefault(name_key(holder.name), []).append(file)

    @classmethod
    def of(cls, config: Config) -> "Files":
        """The files that a study's rows need: its imported features, or else its slides."""
        if config.features:
            return cls(config.features, find_features(config.features))
        assert config.slides
        return cls(config.slides, find_slides(config.slides))

    def id_of(self, file: str) -> str:
        return feature_id((self.folder / file).name)

    def apart_from(self, files: Iterable[str]) -> list[str]:
        keys = {name_key(self.id_of(file)) for file in files}
        return [file for key, found in self.by_key.items() if key not in keys for file in found]

    @cached_property
    def by_prefix(self) -> Mapping[str, list[str]]:
        """By each start of a name that a separator follows, as a patient's id starts their slides' names."""
        files: dict[str, list[str]] = defaultdict(list)
        for key, found in self.by_key.items():
            for separator in re.finditer(r"[-_. ]|$", key):
                files[key[: separator.start()]] += found
        return files

    @cached_property
    def _by_loose_key(self) -> dict[tuple[str, ...], str]:
        return {patient_key(key): self.id_of(found[0]) for key, found in self.by_key.items()}

    def hint(self, name: str, candidates: Iterable[str]) -> str:
        """A slide that differs only in zeros and separators, as after Excel has saved it, or a near one."""
        if respelt := self._by_loose_key.get(patient_key(name_key(name))):
            return f" Did you mean '{respelt}'?"
        return did_you_mean(name, candidates)


def match_rows(
    intake: Intake, table: Table, files: Files, known: Mapping[str, str] | None = None
) -> list[Row]:
    """One row for each slide that the table labels, with that slide's id and its `file` in `files`.

    `known` gives the file of each slide that a study has already, by the key of its id.
    """
    known = known or {}
    keys = {name_key(row.slide) for row in table}
    unlisted = [files.id_of(found[0]) for key, found in files.by_key.items() if key not in keys]
    claims: dict[str, list[_Claim]] = defaultdict(list)
    without_slides = []
    for row in table:
        key = name_key(row.slide)
        named = [known[key]] if key in known else _named_files(row, files)
        is_patient = table.by_patient or bool(_TCGA_PATIENT_OR_SAMPLE.fullmatch(key))
        if not row.slide:
            intake.unusable.append(f"{row.where}: names no slide.")
        elif len(named) > 1:
            intake.unusable.append(f"{row.where}: '{row.slide}' could be {_either(files, named)}.")
        elif found := _files_of(key, named, files, is_patient):
            for file in found:
                claims[file].append(_Claim(row, math.inf if file in named else len(key)))
        elif is_patient:
            without_slides.append(row.slide)
        else:
            hint = files.hint(row.slide, unlisted) if len(intake.unusable) < _MAX_HINTS else ""
            intake.unusable.append(f"{row.where}: there is no slide '{row.slide}' in {files.folder}.{hint}")
    if patients := list(dict.fromkeys(without_slides)):
        findings = intake.notes if claims else intake.unusable
        findings.append(f"{len(patients)} patient(s) have no slide in {files.folder}: {some_of(patients)}.")
    if left_out := files.apart_from([*claims, *known.values()]):
        intake.notes.append(f"Not listed, and left out: {some_of(list(map(files.id_of, left_out)))}.")
    rows = [row for file in claims for row in _rows_for(intake, file, claims[file], files)]
    return _labelled(intake, rows)


def _named_files(row: Row, files: Files) -> list[str]:
    """By the slide's name or else its `file` column. A folder in either tells namesakes apart."""
    paths = [path.replace("\\", "/") for path in (row.slide, row.features, row.file) if path]
    found = next((files.by_key[key] for key in map(name_key, paths) if key in files.by_key), [])
    return [file for file in found if file in paths and "/" in file] or found


def _either(files: Files, found: Iterable[str]) -> str:
    return " or ".join(str(files.folder / file) for file in found)


def _files_of(key: str, named: list[str], files: Files, is_patient: bool) -> list[str]:
    if is_patient:
        return list(dict.fromkeys([*named, *files.by_prefix.get(key, [])]))
    if named or key in files.scenes:
        return named or files.scenes[key]
    # A slide's barcode, without the UUID that GDC adds to its file's name.
    return files.by_prefix.get(key, []) if tcga_patient(key) else []


def _rows_for(intake: Intake, file: str, claims: list[_Claim], files: Files) -> list[Row]:
    """The most exact of the rows that stand for a slide."""
    slide, exactness = files.id_of(file), max(claim.exactness for claim in claims)
    rows = [claim.row for claim in claims if claim.exactness == exactness]
    key, namesakes = name_key(rows[0].slide), files.by_key.get(name_key(slide), [])
    if exactness < math.inf and len(namesakes) > 1:
        intake.unusable.append(f"{rows[0].where}: '{slide}' could be {_either(files, namesakes)}.")
        return []
    if key == tcga_patient(key).casefold() and _TCGA_NORMAL_TISSUE.match(name_key(slide)):
        intake.notes.append(f"Normal tissue by its barcode, so not given its patient's label: {slide}.")
        return []
    if barcode := tcga_patient(rows[0].slide):
        rows = [replace(row, patient=barcode) if marks_no_value(row.patient) else row for row in rows]
    return [replace(row, slide=slide, file=file) for row in rows]


def _labelled(intake: Intake, rows: list[Row]) -> list[Row]:
    """Without the rows whose label says that it is missing, unless the user made that a class."""
    classes = {name.casefold() for name in intake.task.classes}
    markers = {row.label for row in rows if marks_no_label(row.label) and row.label.casefold() not in classes}
    labelled = [row for row in rows if row.label not in markers]
    used = {row.slide for row in labelled}
    if slides := list(dict.fromkeys(row.slide for row in rows if row.slide not in used)):
        intake.notes.append(
            f"{len(slides)} slide(s) are unlabelled ({', '.join(sorted(markers))}), "
            f"so their rows are left out: {some_of(slides)}."
        )
    return labelled
