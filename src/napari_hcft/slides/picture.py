"""A PNG or JPEG picture, as a slide with one level and no pixel size."""

import threading
from pathlib import Path

import numpy as np
from PIL import Image

from napari_hcft.errors import SlideError
from napari_hcft.slides.slide import MAX_UNTILED_PIXELS, Coords, Pixels, Slide, on_glass


class PictureSlide(Slide):
    def __init__(self, path: Path) -> None:
        with Image.open(path) as picture:
            super().__init__(path, [picture.size], None)
            in_colour = picture.mode in ("RGB", "RGBA", "P")
            self._icc_profile = picture.info.get("icc_profile") if in_colour else None
        if self.width * self.height > MAX_UNTILED_PIXELS:
            raise SlideError(path, "is too large to read without tiles. Save it as a tiled pyramid.")
        self._picture: Image.Image | None = None
        self._loading = threading.Lock()

    def icc_profile(self) -> bytes | None:
        return self._icc_profile

    def close(self) -> None:
        self._picture = None

    def fill(self, boxes: Pixels, level: int, corners: Coords, shrink: int = 1) -> None:
        with self._loading:
            try:
                self._picture = picture = self._picture or Image.open(self.path).convert("RGBA")
            except OSError as error:
                raise SlideError(self.path, f"cannot be decoded ({error}).") from error
        for box, (x, y) in zip(boxes, corners.tolist(), strict=True):
            box[:] = on_glass(np.asarray(picture.crop((x, y, x + box.shape[1], y + box.shape[0]))))
