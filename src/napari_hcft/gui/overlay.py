"""A slide's scores as a picture to lay over it. This is plain NumPy, and runs off the main thread."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import contourpy
import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

from napari_hcft.exchange.geojson import Shape, tile
from napari_hcft.gui.outlines import Outlines, Saveable, outlines_of
from napari_hcft.slides import Slide
from napari_hcft.slides.grid import Grid

# White fades the tissue that has no score, and does not show on glass.
UNSCORED = (244, 244, 244, 170)
_ALL_BUT_CLEAR = 12
_WANTED_SIDE = 900  # The screen smooths further.
_MOST_PIXELS_PER_PATCH = 16
_OPACITY_WITHIN_OUTLINES = 0.15  # Just enough to tell inside from outside.


class Style(StrEnum):
    SMOOTH = "Smooth"
    OUTLINE = "Outline"
    PATCHES = "Patches"


@dataclass(frozen=True)
class ClassMap:
    name: str
    measure: str
    """What its values are called in a saved file."""
    values: NDArray[np.floating]
    """One for each patch, from 0 to 1."""
    colour: str
    ramp: NDArray[np.float64]
    """256 RGBA steps."""


@dataclass(frozen=True)
class Overlay:
    title: str
    maps: Sequence[ClassMap]
    style: Style
    threshold: float
    pixels: NDArray[np.uint8]
    """RGBA, from the slide's corner to its edges."""
    pixel: float
    """The side of one of them, in the slide's pixels."""
    cells: NDArray[np.float32]
    """The values as they are, by class, row and column. They are NaN where there is no patch."""
    cell: float
    contours: Outlines | None
    saveable: Saveable

    @property
    def smooth(self) -> bool:
        return self.style != Style.PATCHES

    def values_at(self, x: float, y: float) -> NDArray[np.float32]:
        row, column = int(y // self.cell), int(x // self.cell)
        if 0 <= row < self.cells.shape[1] and 0 <= column < self.cells.shape[2]:
            return self.cells[:, row, column]
        return np.full(len(self.maps), np.nan, np.float32)


def draw_overlay(
    slide: Slide, grid: Grid, maps: Sequence[ClassMap], title: str, style: Style, threshold: float
) -> Overlay:
    """Each place takes the colour of its highest class, unless that scores under `threshold`."""
    patches_across = max(slide.width, slide.height) / grid.span
    pixel = grid.span / min(_MOST_PIXELS_PER_PATCH, max(1, round(_WANTED_SIDE / patches_across)))
    # Rounded down, so that a patch which overhangs the slide's edge is cut off there.
    size = (max(1, math.floor(slide.width / pixel)), max(1, math.floor(slide.height / pixel)))
    rasters = np.stack([grid.raster(each.values) for each in maps])
    scored = _enlarged(~np.isnan(rasters[0]), grid.cell / pixel, size, smooth=False) > 0
    colours = np.zeros(scored.shape, np.uint32)
    highest = np.full(scored.shape, -1, np.float32)
    lesions: list[Shape] = []
    for each, raster in zip(maps, rasters, strict=True):
        values = _enlarged(_spread(raster), grid.cell / pixel, size, smooth=style != Style.PATCHES).clip(0, 1)
        painted = _colour_table(each.ramp, style, threshold)[(values * 255).astype(np.uint8)]
        np.copyto(colours, painted, where=values > highest)
        np.maximum(highest, values, out=highest)
        if style == Style.OUTLINE:
            areas = _areas_above(threshold, values * scored, pixel)
            lesions += [Shape(area, each.name, each.colour, "annotation") for area in areas]
    colours[~scored] = np.array(UNSCORED, np.uint8).view(np.uint32)[0]
    saveable = Saveable(
        lambda: lesions if style == Style.OUTLINE else _tiles(grid, maps, threshold),
        slide.origin,
        rasters[0] if len(rasters) == 1 else rasters,
        grid.cell * grid.slide_mpp,
    )
    pixels = colours.view(np.uint8).reshape(*colours.shape, 4)
    return Overlay(
        title, maps, style, threshold, pixels, pixel, rasters, grid.cell, outlines_of(lesions), saveable
    )


def _colour_table(ramp: NDArray[np.float64], style: Style, threshold: float) -> NDArray[np.uint32]:
    """Each RGBA step as one number, which NumPy looks up several times faster than four."""
    table = (ramp * 255).round().astype(np.uint8)
    if style == Style.OUTLINE:
        table[:, 3] = round(255 * _OPACITY_WITHIN_OUTLINES)
    table[: math.floor(threshold * 255), 3] = 0
    table[table[:, 3] < _ALL_BUT_CLEAR, :3] = UNSCORED[:3]  # Or the screen blends a rim around the tissue.
    return table.view(np.uint32).ravel()


def _spread(raster: NDArray[np.float32]) -> NDArray[np.float32]:
    """Give unscored cells their scored neighbours' mean, or smoothing would fade the edge of the tissue."""
    from scipy.ndimage import uniform_filter

    unscored = np.isnan(raster)
    values = np.where(unscored, np.float32(0), raster)
    weights = uniform_filter((~unscored).astype(np.float32), 3)
    return np.where(unscored, uniform_filter(values, 3) / np.maximum(weights, 0.1), values)


def _enlarged(
    cells: np.ndarray, factor: float, size: tuple[int, int], *, smooth: bool
) -> NDArray[np.float32]:
    """Cubic interpolation passes through each cell's own value, so a lesion of one patch stays."""
    height, width = (max(1, round(side * factor)) for side in cells.shape)
    method = Image.Resampling.BICUBIC if smooth else Image.Resampling.NEAREST
    picture = Image.fromarray(cells.astype(np.float32)).resize((width, height), method)
    return np.asarray(picture.crop((0, 0, *size)))


def _areas_above(threshold: float, values: NDArray[np.float32], pixel: float) -> Sequence[shapely.Polygon]:
    height, width = values.shape
    # A border of zeros closes the outlines that reach the slide's edge.
    x, y = ((np.arange(side + 2) - 0.5) * pixel for side in (width, height))
    tracer = contourpy.contour_generator(x, y, np.pad(values, 1), fill_type="ChunkCombinedOffsetOffset")
    chunks: Any = tracer.filled(threshold, np.inf)
    (points,), (rings,), (polygons,) = chunks
    if points is None:
        return []
    points = points.clip(0, (width * pixel, height * pixel))
    offsets = (rings.astype(np.int64), polygons.astype(np.int64))
    areas = shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, offsets)
    return shapely.simplify(areas, pixel / 8)


def _tiles(grid: Grid, maps: Sequence[ClassMap], threshold: float) -> Iterator[Shape]:
    values = np.column_stack([each.values for each in maps])
    for (x, y), scores in zip(grid.coords.tolist(), values, strict=True):
        if scores.max() >= threshold:
            highest = maps[scores.argmax()]
            measures = {each.measure: score for each, score in zip(maps, scores, strict=True)}
            yield tile(x, y, grid.span, highest.name, highest.colour, measures)
