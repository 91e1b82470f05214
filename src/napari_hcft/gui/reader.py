"""File > Open, and File > Open Sample."""

import atexit
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import napari

from napari_hcft.errors import SlideError
from napari_hcft.finding import study_at
from napari_hcft.gui.layers import slide_layer
from napari_hcft.slides import Slide, open_slide
from napari_hcft.slides.opening import scenes_of

_SAMPLE_SIDE = 2304


def get_reader(path: str | list[str]) -> Callable[[str], list[Any]] | None:
    if not isinstance(path, str):
        return None
    target = Path(path)
    if study := study_at(target):
        return lambda _: _open_study(study)
    try:
        slide = open_slide(target)
    except SlideError:
        if target.is_dir() or target.suffix.lower() in (".tif", ".tiff"):
            return None  # These are often not slides, and another reader may know them.
        raise
    scenes = scenes_of(target)
    return lambda _: _layers(*map(open_slide, scenes)) if len(scenes) > 1 else _layers(slide)


def _layers(slide: Slide, *others: Slide) -> list[Any]:
    """A file's further scenes are hidden at first, since they would lie over the first."""
    if (viewer := napari.current_viewer()) and slide.mpp:
        viewer.canvas.overlays.scale_bar.visible = True
    hidden = [(data, options | {"visible": False}, kind) for data, options, kind in map(slide_layer, others)]
    return [slide_layer(slide), *hidden]


def _open_study(path: Path) -> list[Any]:
    from napari_hcft.gui.docks import open_docks

    open_docks(napari.current_viewer()).open_study(path)
    return [(None,)]  # napari's sign for "read, with no layers".


def sample_slide() -> list[Any]:
    return _layers(open_slide(_sample_file()))


@cache
def _sample_file() -> Path:
    from napari_hcft.demo.cohort import draw_slide, write_pyramid

    folder = mkdtemp(prefix="hcft-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path = Path(folder) / "synthetic_sample.tif"
    write_pyramid(path, draw_slide(1000, tumour=True, side=_SAMPLE_SIDE)[0])
    return path
