"""Regions that a person has drawn, as the patches that they decide."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_hcft.errors import HcftError
from napari_hcft.slides.grid import Grid

MAX_POINTS = 1_000_000


@dataclass(frozen=True)
class Region:
    """A verdict on an area of a slide.

    Attributes
    ----------
    area : shapely.Geometry
        As it was drawn, in level-0 pixels.
    verdict : str
    label : int
        Its patch label's number, or -1 if the verdict gives none.
    """

    area: shapely.Geometry
    verdict: str
    label: int


def as_drawn(area: shapely.Geometry) -> str:
    """The text to store for an area. An outline that crosses itself is mended."""
    if shapely.get_num_coordinates(area) > MAX_POINTS:
        raise HcftError(f"A region may have at most {MAX_POINTS:,} points.")
    if np.isfinite(shapely.get_coordinates(area)).all():
        area = shapely.set_precision(shapely.make_valid(area, method="structure", keep_collapsed=False), 0.1)
    if not 0 < area.area < np.inf:
        raise HcftError("This region encloses nothing.")
    return shapely.to_wkt(area, rounding_precision=1)


def patches_within(area: shapely.Geometry, grid: Grid) -> NDArray[np.intp]:
    """The patches whose centres are in the area. A part without a centre has the patch under its middle."""
    centres = grid.coords + grid.span / 2
    rows = []
    for part in shapely.get_parts(area):
        left, top, right, bottom = part.bounds
        near = np.flatnonzero(((centres >= (left, top)) & (centres <= (right, bottom))).all(axis=1))
        rows.append(inside := near[shapely.contains_xy(part, *centres[near].T)])
        if not len(inside) and (under := grid.patch_at(*part.point_on_surface().coords[0])) is not None:
            rows.append(np.array([under]))
    return np.unique(np.concatenate([np.empty(0, np.intp), *rows]))
