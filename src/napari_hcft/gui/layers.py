"""Turning slides and rasters into napari's terms: y before x, microns, and pixel centres."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

from napari.utils.transforms import Affine

from napari_hcft.gui.pyramid import lazy_pyramid
from napari_hcft.slides import Slide
from napari_hcft.slides.opening import slide_id

SLIDE_KEY = "hcft_slide"


def placement(slide: Slide, cell: float = 1) -> dict[str, Any]:
    """Where a raster lies whose cells are `cell` level-0 pixels wide, and start at the slide's corner."""
    microns = slide.mpp or 1
    return {
        "scale": (cell * microns,) * 2,
        "translate": ((cell - 1) / 2 * microns,) * 2,
        "units": _units("µm" if slide.mpp else "pixel"),
    }


def to_world(slide: Slide, x: float, y: float) -> tuple[float, float]:
    return (y - 0.5) * (slide.mpp or 1), (x - 0.5) * (slide.mpp or 1)


def to_slide(slide: Slide, world: Sequence[float]) -> tuple[float, float]:
    return world[-1] / (slide.mpp or 1) + 0.5, world[-2] / (slide.mpp or 1) + 0.5


def slide_layer(slide: Slide) -> tuple[list[Any], dict[str, Any], str]:
    options = {
        "name": slide_id(slide.path.name),
        "rgb": True,
        "multiscale": True,
        "contrast_limits": (0, 255),
        "interpolation2d": "linear",
        "cache": False,  # The pyramid has a small cache of its own.
        "metadata": {SLIDE_KEY: slide},
    }
    return lazy_pyramid(slide), options | placement(slide), "image"


def preload() -> None:
    """Load what the first layer needs. On the main thread, it would hold the window for 0.6 s."""
    import_module("dask.array")
    import_module("scipy.ndimage")
    _units("µm")


@cache
def _units(name: str) -> tuple[Any, ...]:
    return tuple(Affine(units=(name, name)).units)
