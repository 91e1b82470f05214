"""What an annotation file holds, whichever program saved it."""

from collections.abc import Iterator
from dataclasses import dataclass

import shapely
from shapely import affinity

EXCLUSION = "exclusion"


@dataclass(frozen=True)
class Drawn:
    group: str
    """Empty if the outline is in no group."""
    area: shapely.Geometry
    """Empty for a point, a line or anything else that outlines nothing."""


def polygon(points: list[list[float]]) -> shapely.Geometry:
    return repaired(shapely.Polygon(points)) if len(points) >= 3 else shapely.Polygon()


def repaired(area: shapely.Geometry) -> shapely.Geometry:
    """Only what has an area. A hand's outline often crosses itself."""
    parts = [shapely.make_valid(part, method="structure", keep_collapsed=False) for part in _polygons(area)]
    return parts[0] if len(parts) == 1 else shapely.union_all(parts)


def _polygons(area: shapely.Geometry) -> Iterator[shapely.Geometry]:
    if isinstance(area, shapely.GeometryCollection):
        for part in area.geoms:
            yield from _polygons(part)
    elif isinstance(area, shapely.Polygon | shapely.MultiPolygon):
        yield area


def ellipse(x: float, y: float, width: float, height: float) -> shapely.Geometry:
    """About the centre (x, y)."""
    return repaired(affinity.scale(shapely.Point(x, y).buffer(0.5), width, height))
