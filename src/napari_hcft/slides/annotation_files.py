"""Reading any kind of annotation file as outlines in a slide's level-0 pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from napari_hcft.errors import SlideError
from napari_hcft.slides import label_pictures
from napari_hcft.slides.annotation_json import read_json
from napari_hcft.slides.annotation_xml import read_xml
from napari_hcft.slides.drawings import Drawn

XML_SUFFIXES = (".xml", ".annotations")
_MAX_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Frame:
    """How to place a file on its slide. Each is asked only if the file needs it, as it may open the slide."""

    origin: Callable[[], tuple[int, int]]
    """Where the scanned area starts."""
    size: Callable[[], tuple[int, int]]
    """The slide's width and height."""


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in label_pictures.SUFFIXES


def read_drawings(path: Path, frame: Frame) -> list[Drawn]:
    """All that is drawn in a file of ASAP, ImageScope, HALO, GeoJSON or HistomicsUI, or a label picture."""
    if is_picture(path):
        return label_pictures.outline_values(path, label_pictures.read_label_picture(path, frame.size()))
    if path.stat().st_size > _MAX_BYTES:
        raise SlideError(path, f"is over {_MAX_BYTES // 2**20} MB, too large for an annotation file.")
    try:
        with np.errstate(invalid="raise"):
            drawings = (
                read_xml(path) if path.suffix.lower() in XML_SUFFIXES else read_json(path, frame.origin)
            )
        return [Drawn(drawn.group.strip(), drawn.area) for drawn in drawings]
    except (
        SyntaxError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        shapely.errors.ShapelyError,
    ) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise SlideError(
            path, f"is not a readable ASAP, ImageScope, HALO, HistomicsUI or GeoJSON file ({cause})."
        ) from error
