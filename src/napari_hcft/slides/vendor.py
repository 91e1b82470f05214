"""Scanners' own formats (NDPI, MRXS, Philips, Ventana, Leica, DICOM), read with OpenSlide."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import openslide

from napari_hcft.errors import SlideError
from napari_hcft.slides.pixel_size import PixelSize
from napari_hcft.slides.slide import GLASS, Coords, Pixels, Slide, on_glass


def scanned_origin(file: openslide.OpenSlide) -> tuple[int, int]:
    """The corner of OpenSlide's bounds."""
    left = int(file.properties.get(openslide.PROPERTY_NAME_BOUNDS_X, 0))
    top = int(file.properties.get(openslide.PROPERTY_NAME_BOUNDS_Y, 0))
    return left, top


class VendorSlide(Slide):
    def __init__(self, path: Path) -> None:
        self._source = path
        self._file = openslide.OpenSlide(path)
        self._downsamples = self._file.level_downsamples
        properties = self._file.properties
        pixel_size = PixelSize(
            float(properties.get(openslide.PROPERTY_NAME_MPP_X, 0)),
            float(properties.get(openslide.PROPERTY_NAME_MPP_Y, 0)),
        )
        super().__init__(path, self._file.level_dimensions, pixel_size, scanned_origin(self._file))

    def icc_profile(self) -> bytes | None:
        try:
            profile = self._file.color_profile
        except (OSError, openslide.OpenSlideError):  # It is damaged, and the stored colours will do.
            return None
        return profile.tobytes() if profile else None

    def close(self) -> None:
        self._file.close()

    def fill(self, boxes: Pixels, level: int, corners: Coords, shrink: int = 1) -> None:
        # OpenSlide divides by its own downsample; any other would make it blur between pixels.
        locations = np.rint(corners * self._downsamples[level]).astype(int)
        for box, (x, y) in zip(boxes, locations.tolist(), strict=True):
            box[:] = self._read(level, x, y, box.shape[1], box.shape[0])

    def _read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        # One bad tile spoils a handle for good, and for every thread, so only a fresh one's failure counts.
        with suppress(openslide.OpenSlideError):
            return on_glass(np.asarray(self._file.read_region((x, y), level, (width, height))))
        try:
            fresh = openslide.OpenSlide(self._source)
        except openslide.OpenSlideError as error:
            raise SlideError(self.path, f"can no longer be read ({error}).") from error
        try:
            region = fresh.read_region((x, y), level, (width, height))
        except openslide.OpenSlideError:
            self.damaged.add((level, x, y))
            return np.full((height, width, 3), GLASS, np.uint8)
        self._file = fresh
        return on_glass(np.asarray(region))
