"""One scene of a TIFF file, as a slide."""

import math
import weakref
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import openslide
from PIL import Image
from tifffile import PHOTOMETRIC, TiffFile

from napari_hcft.errors import SlideError
from napari_hcft.slides.slide import Coords, Pixels, Slide, looks_like_fluorescence
from napari_hcft.slides.tiff.colours import BRIGHTFIELD_ONLY
from napari_hcft.slides.tiff.scenes import Scene, reason_not_to_read, sound_levels
from napari_hcft.slides.tiff.tiles import DECODING_ERRORS, Tiles
from napari_hcft.slides.vendor import scanned_origin


class TiffSlide(Slide):
    def __init__(self, path: Path, file: TiffFile, scene: Scene) -> None:
        self._file = file
        weakref.finalize(self, file.close)  # A napari layer never says when it is done with its slide.
        base = scene[0]
        if reason := reason_not_to_read(base):
            raise SlideError(path, reason)
        scene = sound_levels(scene)
        # The coarsest level shows the most for the least decoding.
        coarsest = Tiles(scene[-1])
        if base.page.photometric == PHOTOMETRIC.MINISBLACK and looks_like_fluorescence(coarsest.sample()):
            raise SlideError(path, f"has three dark channels, like fluorescence. {BRIGHTFIELD_ONLY}")
        self._tiles = [*(Tiles(image, like=coarsest) for image in scene[:-1]), coarsest]
        super().__init__(path, [image.size for image in scene], base.pixel_size, self._origin(path))
        self._icc_profile = base.page.iccprofile

    def _origin(self, path: Path) -> tuple[int, int]:
        """QuPath opens a plain TIFF with OpenSlide, which starts at the first tiles that are stored."""
        page = self._tiles[0].image.page
        if all(page.databytecounts) or self._file.is_ome or page.index != 0:
            return (0, 0)
        with suppress(openslide.OpenSlideError), openslide.OpenSlide(path) as opened:
            return scanned_origin(opened)
        return (0, 0)

    def close(self) -> None:
        self._file.close()

    def icc_profile(self) -> bytes | None:
        return self._icc_profile

    def tile_width(self, level: int) -> int:
        return self._tiles[level].width

    def shrinks(self, level: int) -> tuple[int, ...]:
        return self._tiles[level].shrinks

    def fill(self, boxes: Pixels, level: int, corners: Coords, shrink: int = 1) -> None:
        self._tiles[level].fill(boxes, corners, partial(self._decode, level, shrink), shrink)

    def _decode(self, level: int, shrink: int, column: int, row: int) -> Pixels | None:
        """One tile, or None if it is glass: the scanner left it out, or it is damaged."""
        try:
            tile = self._tiles[level].decode(column, row, shrink)
        except OSError as error:
            raise SlideError(self.path, f"can no longer be read ({error}).") from error
        except DECODING_ERRORS:
            self.damaged.add((level, column, row))
            return None
        if tile is None and level > 0:
            return self._from_finer_level(level, shrink, column, row)
        return tile

    def _from_finer_level(self, level: int, shrink: int, column: int, row: int) -> Pixels | None:
        """Make a tile that a coarse level lacks. Only level 0 can say that there is no tissue."""
        tiles, base, downsample = self._tiles[level], self._tiles[0], self.levels[level].downsample
        box = np.array([column, row, column + 1, row + 1]) * (
            tiles.width,
            tiles.height,
            tiles.width,
            tiles.height,
        )
        left, top, right, bottom = box * downsample / (base.width, base.height, base.width, base.height)
        if not base.stored[int(top) : math.ceil(bottom), int(left) : math.ceil(right)].any():
            return None
        ratio = downsample / self.levels[level - 1].downsample
        factor = max(1, int(ratio))
        left, top, right, bottom = np.rint(box * ratio / factor).astype(int).tolist()
        finer = self.read_reduced(left, top, right - left, bottom - top, level=level - 1, factor=factor)
        size = (tiles.width // shrink, tiles.height // shrink)
        return np.asarray(Image.fromarray(finer).resize(size, Image.Resampling.BOX))


def check_whole(path: Path, file: TiffFile) -> None:
    """A copy that was cut short would open, and decode as grey."""
    pages = [page.aspage() for page in file.pages]
    pages += [child.aspage() for page in pages for child in page.pages or ()]
    ends = [np.add(page.dataoffsets, page.databytecounts) for page in pages]
    if not ends or any(not len(end) or end.max() > file.filehandle.size for end in ends):
        raise SlideError(path, "is cut short, probably by an unfinished copy.")
