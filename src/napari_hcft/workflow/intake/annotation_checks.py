"""Reading every annotation file before any compute, and naming whatever in them will not be used."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import shapely

from napari_hcft.cohort.entries import Entry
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
    assert config.annotations
    entries, lesions = {entry.id: entry for entry in intake.entries}, intake.task.lesions
    found = find_slide_files(config.annotations, {name: e.file for name, e in entries.items()}, config.slides)
    outcome = each_slide_in_threads(
        lambda name: _summarise(found.files[name], entries[name], config),
        [name for name in found.files if name not in config.unannotated],
        Stage.INTAKE,
        report,
    )
    intake.blockers += map(str, outcome.failures.values())
    read = [(entries[name], found.files[name].name, summary) for name, summary in outcome.results.items()]
    remarks = {
        "No annotation file, so left out of patch-level scores": [
            name for name, entry in entries.items() if entry.label in lesions and name not in found.files
        ],
        "No lesion is outlined, so their slides are left out of patch-level scores": [
            file for entry, file, summary in read if entry.label in lesions and not summary.has_lesion
        ],
        "Lesions are outlined, and will count, though their slides are normal": [
            file for entry, file, summary in read if entry.label not in lesions and summary.has_lesion
        ],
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
    intake.notes += found.notes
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
