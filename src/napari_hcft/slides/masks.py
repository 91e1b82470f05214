"""Tissue masks that people bring, and how far a detected one is to be doubted."""

from pathlib import Path

import numpy as np
import shapely

from napari_hcft.errors import SlideError
from napari_hcft.slides.annotation_files import Frame, is_picture, read_drawings
from napari_hcft.slides.drawings import EXCLUSION
from napari_hcft.slides.label_pictures import read_label_picture
from napari_hcft.slides.slide import Pixels, Slide
from napari_hcft.slides.tissue import Tissue

_LEFT_OUT = (EXCLUSION, "ignore*")


def read_mask(path: Path, slide: Slide, detected: Tissue) -> Tissue:
    """A picture of the whole slide, at any size, is the tissue itself. Outlines limit the detected tissue."""
    size = (slide.width, slide.height)
    y, x = ((np.arange(cells) + 0.5) * detected.downsample for cells in detected.mask.shape)
    if is_picture(path):
        mask = read_label_picture(path, size).marked_at(x, y)
    else:
        drawings = read_drawings(path, Frame(lambda: slide.origin, lambda: size))
        kept = [drawn.area for drawn in drawings if drawn.group.casefold() not in _LEFT_OUT]
        left_out = [drawn.area for drawn in drawings if drawn.group.casefold() in _LEFT_OUT]
        if left_out and not kept:
            kept = [shapely.box(0, 0, *size)]
        region = shapely.union_all(kept).difference(shapely.union_all(left_out))
        mask = detected.mask.copy()
        rows, columns = np.nonzero(mask)
        mask[rows, columns] = shapely.contains_xy(region, x[columns], y[rows])
    if not mask.any():
        raise SlideError(path, "marks no tissue.")
    return Tissue(mask, detected.downsample)


def mask_doubt(thumbnail: Pixels, mask: np.ndarray) -> float:
    """From 0 to 1. High if there is hardly any tissue, it is faint, or much that is dark was left out."""
    if not mask.any():
        return 1
    darkness = 1 - thumbnail.min(axis=-1) / 255
    left_out = (darkness[~mask] > 0.3).sum() / mask.sum()
    return float(
        np.clip(max(1 - mask.mean() / 0.02, 1 - darkness[mask].mean() / 0.25, 2 * left_out), 0, 0.99)
    )
