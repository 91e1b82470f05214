"""Shapes as edges that napari can draw, and as shapes that it can save."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import ArrayLike

from napari_hcft.exchange.colours import rgba
from napari_hcft.exchange.geojson import Shape

SHAPES_KEY = "hcft_shapes"
_DASHES_ACROSS = 16


@dataclass(frozen=True)
class Saveable:
    """Kept in a layer's metadata, for File > Save."""

    shapes: Callable[[], Iterable[Shape]]
    origin: tuple[int, int]
    cells: np.ndarray | None = None
    """A heatmap's values."""
    cell_microns: float = 1


@dataclass(frozen=True)
class Outlines:
    """Shapes for a Vectors layer, which draws thousands where a Shapes layer stalls."""

    shapes: Callable[[], Iterable[Shape]]
    edges: np.ndarray
    """Each as a start and a step."""
    colours: np.ndarray


def outlines_of(shapes: Sequence[Shape]) -> Outlines | None:
    return trace([shape.geometry for shape in shapes], [shape.colour for shape in shapes], lambda: shapes)


def marker_of(x: int, y: int, span: int) -> Outlines | None:
    return dashed(shapely.box(x, y, x + span, y + span), "This patch")


def dashed(area: shapely.Geometry, name: str) -> Outlines | None:
    """An outline in black and white dashes, which show on any stain and are no class's colour."""
    left, top, right, bottom = area.bounds
    dash = max(right - left, bottom - top) / _DASHES_ACROSS
    shape = Shape(area, name, "#000000", "annotation")
    outlines = trace([shapely.segmentize(area, dash)], [shape.colour], lambda: [shape])
    if outlines:
        outlines.colours[1::2] = 1
    return outlines


def trace(areas: ArrayLike, colours: ArrayLike, shapes: Callable[[], Iterable[Shape]]) -> Outlines | None:
    """The edges of some areas, each in its colour. `shapes` is called only if the layer is saved."""
    if not np.size(colours):
        return None
    parts, area_of_part = shapely.get_parts(areas, return_index=True)
    rings, part_of_ring = shapely.get_rings(parts, return_index=True)
    points, ring_of_point = shapely.get_coordinates(rings, return_index=True)
    points = points[:, ::-1] - 0.5
    joined = ring_of_point[:-1] == ring_of_point[1:]
    edges = np.stack([points[:-1], np.diff(points, axis=0)], axis=1)[joined]
    area_of_edge = area_of_part[part_of_ring[ring_of_point[:-1][joined]]]
    return Outlines(shapes, edges, rgba(colours)[area_of_edge] / 255)
