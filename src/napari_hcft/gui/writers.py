"""File > Save, for our layers."""

from pathlib import Path
from typing import Any

import numpy as np
from napari_builtins.io import napari_write_image

from napari_hcft.errors import HcftError
from napari_hcft.exchange.geojson import write_geojson
from napari_hcft.exchange.heatmaps import write_scaled_tiff
from napari_hcft.gui.outlines import SHAPES_KEY, Saveable


def write_tiff(path: str, data: np.ndarray, attributes: dict[str, Any]) -> list[str]:
    saveable: Saveable | None = attributes["metadata"].get(SHAPES_KEY)
    if not saveable or saveable.cells is None:  # napari may offer us any image that is saved as .tif.
        written = napari_write_image(path, data, attributes)
        return [written] if written else []
    write_scaled_tiff(Path(path), saveable.cells, saveable.cell_microns)
    return [path]


def write_qupath(path: str, data: np.ndarray, attributes: dict[str, Any]) -> list[str]:
    saveable: Saveable | None = attributes["metadata"].get(SHAPES_KEY)
    if not saveable:
        raise HcftError(
            f"'{attributes['name']}' is not an HC-FT heatmap or outline. Choose another file type."
        )
    write_geojson(Path(path), saveable.shapes(), saveable.origin)
    return [path]
