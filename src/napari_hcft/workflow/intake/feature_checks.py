"""Checking that imported features fit their slides, and are all of one magnification."""

from collections.abc import Container, Mapping
from pathlib import Path

from napari_hcft.errors import SlideError
from napari_hcft.exchange.features import FeatureFile
from napari_hcft.slides import Slide
from napari_hcft.store.config import Config
from napari_hcft.workflow.features.importing import check_magnification, common_microns
from napari_hcft.workflow.intake.findings import Intake

_MAX_WIDTH_ERROR = 0.05


def check_fit(path: Path, described: FeatureFile, slide: Slide) -> None:
    """Features of a rescan, or of a smaller copy, would be drawn in the wrong places."""
    if described.slide_width and abs(described.slide_width / slide.width - 1) > _MAX_WIDTH_ERROR:
        raise SlideError(
            path,
            f"was made from a slide {described.slide_width:.0f} pixels wide, "
            f"but {slide.path} is {slide.width}.",
        )


def other_magnifications(
    intake: Intake, files: Mapping[str, tuple[Path, FeatureFile]], config: Config, earlier: Container[str]
) -> list[str]:
    """Name as unusable the new slides whose patches differ in size from the study's, and return them."""
    study = [described for name, (_, described) in files.items() if name in earlier]
    microns = (
        config.settings.encoder.imported_microns
        or common_microns(study)
        or common_microns([described for _, described in files.values()])
    )
    refused = []
    for name, (path, described) in files.items():
        try:
            check_magnification(path, described, microns)
        except SlideError as error:
            if name in earlier:
                intake.notes.append(str(error))
            else:
                intake.unusable.append(str(error))
                refused.append(name)
    if unknown := [name for name, (_, described) in files.items() if not described.microns]:
        intake.notes.append(
            f"{len(unknown)} feature file(s), such as {unknown[0]}, do not give their magnification, "
            "so it is assumed and cannot be checked. --slides or --slide-mpp may tell it."
        )
    return refused
