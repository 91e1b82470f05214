"""Decoding the tiles of one image in a TIFF file. A strip counts as a tile as wide as the image."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TiffFileError, TiffPage

from napari_hcft.slides.slide import GLASS, Coords, Pixels
from napari_hcft.slides.tiff.codestreams import shrunken_jpeg
from napari_hcft.slides.tiff.colours import JPEG2000, Colours
from napari_hcft.slides.tiff.metadata import TiffImage

# What the codecs raise for a damaged tile.
DECODING_ERRORS = (RuntimeError, ValueError, IndexError, TiffFileError)
_SAMPLED_TILES = 11  # A prime, so that they seldom fall in one column.


class Tiles:
    """Threads may share one. `like` is another level of the pyramid, whose colours are already known."""

    def __init__(self, image: TiffImage, like: "Tiles | None" = None) -> None:
        page = self._page = image.page
        self.image = image
        self.width, self.height = tile_size(page)
        self.columns = math.ceil(page.imagewidth / self.width)
        self.rows = math.ceil(page.imagelength / self.height)
        self._file = page.parent.filehandle
        self._file.set_lock(True)
        # Each channel that is stored apart: its page, and the number of its first tile there.
        separate = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
        self._planes = [
            (plane, channel * len(plane.dataoffsets) // separate)
            for plane in image.planes
            for channel in range(separate)
        ]
        for plane in image.planes:
            _ = plane.is_jfif  # tifffile reads the file to learn this, and must not do so among threads.
        if like and _encoding(like.image) == _encoding(image):
            self._colours: Colours = like._colours
        else:
            first_tile = self._bytes(page, int(self.stored.argmax())) if page.compression in JPEG2000 else b""
            self._colours = Colours.of(image, first_tile, lambda: self._sampled_values)

    @cached_property
    def stored(self) -> NDArray[np.bool_]:
        """By row and column, which tiles the file holds. Scanners leave out those of bare glass."""
        count = self.rows * self.columns
        return np.array(self._page.databytecounts[:count]).reshape(self.rows, self.columns) > 0

    @cached_property
    def shrinks(self) -> tuple[int, ...]:
        page = self._page
        plain_jpeg = (
            page.compression == COMPRESSION.JPEG
            and page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
            and page.is_tiled
            and page.planarconfig == PLANARCONFIG.CONTIG
            and (page.samplesperpixel, page.bitspersample) == (3, 8)
        )
        if not plain_jpeg:
            return (1,)
        return tuple(shrink for shrink in (1, 2, 4, 8) if self.width % shrink == self.height % shrink == 0)

    def decode(self, column: int, row: int, shrink: int = 1) -> Pixels | None:
        """One tile as RGB, or None if the file leaves it out. A damaged one raises a decoding error."""
        index = row * self.columns + column
        if not self._page.databytecounts[index]:
            return None
        if shrink == 1:
            return self._colours.to_rgb(self._samples(index))
        page, data = self._page, self._bytes(self._page, index)
        if page.jpegtables:
            data = page.jpegtables[:-2] + data[2:]
        # Aperio stores plain RGB without saying so in the tile, where a JFIF header would mean YCbCr.
        is_rgb = page.photometric == PHOTOMETRIC.RGB and not page.is_jfif
        tile = shrunken_jpeg(data, (self.width, self.height), shrink, stored_as_rgb=is_rgb)
        if tile is None:
            return np.asarray(Image.fromarray(self._samples(index)).reduce(shrink))
        return tile

    def fill(
        self, boxes: Pixels, corners: Coords, decode: Callable[[int, int], Pixels | None], shrink: int = 1
    ) -> None:
        """Fill equal boxes from `decode(column, row)`, which is called once for each tile that they touch.

        Each tile is copied while it is in the processor's cache, and then let go.
        """
        height, width = boxes.shape[1:3]
        right, bottom = (math.ceil(side / shrink) for side in self.image.size)
        pieces = defaultdict(list)
        for box, (x, y) in zip(boxes, corners.tolist(), strict=True):
            if min(x, y, right - x - width, bottom - y - height) < 0:
                box[:] = GLASS
            across = list(_overlaps(x, width, self.width // shrink, right))
            for row, box_rows, tile_rows in _overlaps(y, height, self.height // shrink, bottom):
                for column, box_columns, tile_columns in across:
                    pieces[row, column].append((box[box_rows, box_columns], (tile_rows, tile_columns)))
        for (row, column), wanted in sorted(pieces.items()):
            tile = decode(column, row)
            for piece, part in wanted:
                piece[:] = GLASS if tile is None else tile[part]

    def sample(self) -> Pixels:
        """Some pixels from all over the image, as one column."""
        return self._colours.to_rgb(self._sampled_values)

    @cached_property
    def _sampled_values(self) -> np.ndarray:
        stored = np.flatnonzero(self.stored)
        channels = self.image.channel_count
        values = [np.zeros((0, 1, channels), self._page.dtype)]
        for index in stored[:: max(1, len(stored) // _SAMPLED_TILES)].tolist():
            with suppress(*DECODING_ERRORS):
                values.append(self._samples(index)[::4, ::4].reshape(-1, 1, channels))
        return np.concatenate(values)

    def _samples(self, index: int) -> np.ndarray:
        """A tile's stored values, (height, width, channels), without the padding beyond the image."""
        row, column = divmod(index, self.columns)
        height = min(self.height, self._page.imagelength - row * self.height)
        width = min(self.width, self._page.imagewidth - column * self.width)
        parts = [self._segment(page, first + index)[:height, :width] for page, first in self._planes]
        samples = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
        if samples.shape != (height, width, self.image.channel_count):
            raise ValueError("The tile does not have the size that the file gives it.")
        return samples

    def _segment(self, page: TiffPage, index: int) -> np.ndarray:
        data = self._bytes(page, index)
        if page.compression in JPEG2000:  # tifffile refuses these if their tags say that they are subsampled.
            return np.atleast_3d(imagecodecs.jpeg2k_decode(data))
        samples, _, _ = page.decode(data, index, jpegtables=page.jpegtables)
        assert samples is not None
        return samples[0]

    def _bytes(self, page: TiffPage, index: int) -> bytes:
        with self._file.lock:
            self._file.seek(page.dataoffsets[index])
            return self._file.read(page.databytecounts[index])


def tile_size(page: TiffPage) -> tuple[int, int]:
    return (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.rowsperstrip)


def _encoding(image: TiffImage) -> tuple[int, ...]:
    page = image.page
    return page.compression, page.photometric, page.bitspersample, image.channel_count


def _overlaps(start: int, length: int, tile: int, limit: int) -> Iterator[tuple[int, slice, slice]]:
    """Along one axis: each tile's number, and the part it shares with a box, in the box and in the tile."""
    first, last = max(start, 0), min(start + length, limit)
    if first >= last:
        return
    for edge in range(first // tile * tile, last, tile):
        low, high = max(first, edge), min(last, edge + tile)
        yield edge // tile, slice(low - start, high - start), slice(low - edge, high - edge)
