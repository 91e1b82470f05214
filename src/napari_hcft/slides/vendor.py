"""Scanners' own formats (NDPI, MRXS, Philips, Ventana, Leica, DICOM), read with OpenSlide."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import openslide

from napari_hcft.errors import SlideError
from napari_hcft.slides.slide import GLASS, Coords, Pixels, Slide, on_glass


class VendorSlide(Slide):
    def __init__(self, path: Path) -> None:
        self._source = path
        self._file = openslide.OpenSlide(path)
        self._downsamples = self._file.level_downsamples
        properties = self._file.properties
        mpp = float(properties.get(openslide.PROPERTY_NAME_MPP_X, 0))
        left = int(properties.get(openslide.PROPERTY_NAME_BOUNDS_X, 0))
        top = int(properties.get(openslide.PROPERTY_NAME_BOUNDS_Y, 0))
        super().__init__(path, self._file.level_dimensions, mpp, (left, top))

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
