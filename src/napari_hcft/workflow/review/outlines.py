"""Outlines that teach, as a verdict on each patch that they decide."""

from collections.abc import Callable

import numpy as np
import shapely

from napari_hcft.slides.annotations import Annotation, patch_truth
from napari_hcft.slides.grid import Grid
from napari_hcft.store.verdicts import Verdict
from napari_hcft.workflow.review.marks import Mark
from napari_hcft.workflow.review.regions import patches_within
from napari_hcft.workflow.state import State
from napari_hcft.workflow.teaching import outline_files


def outlined_patches(state: State, grid_of: Callable[[str], Grid | None]) -> dict[str, list[Mark]]:
    """By slide, for the slides that have outlines to teach from and a grid."""
    return {
        slide: outline_marks(
            state.read_annotation(slide, path),
            grid,
            has_normal=state.settings.task.has_normal,
            complete=state.config.complete_outlines,
        )
        for slide, path in outline_files(state).items()
        if (grid := grid_of(slide)) is not None
    }


def outline_marks(annotation: Annotation, grid: Grid, *, has_normal: bool, complete: bool) -> list[Mark]:
    """A patch is a lesion if its centre is in one, or if it lies under one that holds no centre.

    It is normal if no lesion touches it and it is outlined as normal or, if the outlines are `complete`,
    wherever it is. Any other patch is left to the model.
    """
    centres = (grid.coords + grid.span / 2).T
    labels = np.full(len(grid), -1)
    if has_normal:
        said_normal = complete or shapely.contains_xy(annotation.normal, *centres)
        labels[said_normal & (patch_truth(grid, annotation.outlines) < 0)] = 0
    for lesion, area in sorted(annotation.outlines.items()):
        labels[patches_within(area, grid)] = lesion
    decided = labels >= 0
    return [
        Mark(x, y, grid.span, label, Verdict.RELABEL, "outline", "")
        for (x, y), label in zip(grid.coords[decided].tolist(), labels[decided].tolist(), strict=True)
    ]
