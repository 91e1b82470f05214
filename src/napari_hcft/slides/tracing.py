"""From marked cells to their outline."""

import numpy as np
import shapely
from numpy.typing import NDArray


def trace(mask: NDArray[np.bool_]) -> shapely.Geometry:
    """Exactly the marked cells: the faces that their edges enclose, less those that are holes."""
    edges = np.concatenate([_level_edges(mask), _level_edges(mask.T)[..., ::-1]])
    faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(edges)))
    columns, rows = shapely.get_coordinates(shapely.point_on_surface(faces)).astype(int).T
    return shapely.multipolygons(faces[mask[rows, columns]])


def _level_edges(mask: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Each horizontal stretch of the boundary, as its two ends (x, y)."""
    sides = np.diff(np.pad(mask, 1).astype(np.int8), axis=0)  # 1 above a marked cell, and -1 below one.
    rows, columns = np.nonzero(np.diff(sides, axis=1))
    changes = np.column_stack([columns, rows]).astype(float)
    starts = np.flatnonzero(sides[rows, columns + 1])
    return np.stack([changes[starts], changes[starts + 1]], axis=1)
