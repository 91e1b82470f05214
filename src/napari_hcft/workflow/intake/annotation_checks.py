"""Reading every annotation file before any compute, and naming whatever in them will not be used."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import shapely

from napari_hcft.cohort.entries import Entry, Split
from napari_hcft.errors import SlideError, some_of
from napari_hcft.execution.batch import each_slide_in_threads
from napari_hcft.progress import Reporter, Stage
from napari_hcft.slides import open_slide
from napari_hcft.slides.annotation_files import Frame
from napari_hcft.slides.annotation_folder import find_slide_files
from napari_hcft.slides.annotations import read_annotation
from napari_hcft.store.config import Config
from napari_hcft.workflow.intake.findings import Intake


@dataclass(frozen=True)
class _Summary:
    has_lesion: bool
    without_area: int
    without_group: int
    outside: int
    """How many lesions lie wholly off the slide."""


def check_annotations(intake: Intake, config: Config, report: Reporter) -> None:
    """The outlines that teach, and then those that score."""
    teaching = _check_teaching(intake, config, config.teach_from, report) if config.teach_from else set()
    if config.annotations:
        _check_scoring(intake, config, config.annotations, teaching, report)


def _check_teaching(intake: Intake, config: Config, folder: Path, report: Reporter) -> set[str]:
    """Returns the slides that will teach."""
    files = _find(intake, config, folder)
    training = {entry.id for entry in intake.entries if entry.split == Split.TRAIN}
    taught = {name: path for name, path in files.items() if name in training}
    _read(intake, config, taught, report)
    if held_out := sorted(path.name for name, path in files.items() if name not in training):
        intake.notes.append(f"Not of training slides, so they teach nothing: {some_of(held_out)}.")
    if not taught:
        intake.blockers.append(f"{folder}: holds no outlines of a training slide to teach from.")
    elif not config.complete_outlines:
        intake.notes.append(
            f"Outlines of {len(taught)} slide(s) will teach. Tissue outside them is left to the model, "
            "unless you say that they are complete."
        )
    return set(taught)


def _check_scoring(
    intake: Intake, config: Config, folder: Path, teaching: set[str], report: Reporter
) -> None:
    files, lesions = _find(intake, config, folder), intake.task.lesions
    unused = teaching | set(config.unannotated)
    read = _read(intake, config, {name: path for name, path in files.items() if name not in unused}, report)
    remarks = {
        "Their outlines teach, so they are left out of patch-level scores": sorted(teaching & files.keys()),
        "No annotation file, so left out of patch-level scores": [
            entry.id for entry in intake.entries if entry.label in lesions and entry.id not in files
        ],
        "No lesion is outlined, so their slides are left out of patch-level scores": [
            file for entry, file, summary in read if entry.label in lesions and not summary.has_lesion
        ],
        "Lesions are outlined, and will count, though their slides are normal": [
            file for entry, file, summary in read if entry.label not in lesions and summary.has_lesion
        ],
    }
    _remark(intake, remarks)


def _find(intake: Intake, config: Config, folder: Path) -> dict[str, Path]:
    found = find_slide_files(folder, {entry.id: entry.file for entry in intake.entries}, config.slides)
    intake.notes += [note for note in found.notes if note not in intake.notes]
    return found.files


def _read(
    intake: Intake, config: Config, files: Mapping[str, Path], report: Reporter
) -> list[tuple[Entry, str, _Summary]]:
    entries = {entry.id: entry for entry in intake.entries}
    outcome = each_slide_in_threads(
        lambda name: _summarise(files[name], entries[name], config), list(files), Stage.INTAKE, report
    )
    intake.blockers += map(str, outcome.failures.values())
    read = [(entries[name], files[name].name, summary) for name, summary in outcome.results.items()]
    remarks = {
        "Points and lines outline nothing, and are not used": [
            f"{summary.without_area} in {file}" for _, file, summary in read if summary.without_area
        ],
        "Outlines in no group, beside named ones, are not taken for lesions": [
            f"{summary.without_group} in {file}" for _, file, summary in read if summary.without_group
        ],
        "Outlines lie outside their slide, so may be another's or in other units": [
            f"{summary.outside} in {file}" for _, file, summary in read if summary.outside
        ],
    }
    _remark(intake, remarks)
    return read


def _remark(intake: Intake, remarks: Mapping[str, list[str]]) -> None:
    intake.notes += [f"{remark}: {some_of(names)}." for remark, names in remarks.items() if names]


def _summarise(path: Path, entry: Entry, config: Config) -> _Summary:
    @cache
    def size() -> tuple[int, int]:
        if not (config.slides and entry.file):
            raise SlideError(path, "is a label picture, which needs its slide to be placed. Give --slides.")
        with open_slide(config.slides / entry.file) as slide:
            return slide.width, slide.height

    frame = Frame(lambda: (0, 0), size)  # No check depends on a shift that is within the slide.
    annotation = read_annotation(path, frame, config.settings.task, entry.label, config.groups)
    outside = 0
    with suppress(SlideError):
        parts = shapely.get_parts(list(annotation.outlines.values()))
        outside = int(shapely.disjoint(parts, shapely.box(0, 0, *size())).sum())
    return _Summary(bool(annotation.outlines), annotation.without_area, annotation.without_group, outside)
