"""Pictures of a whole slide whose pixels are labels, read at a bounded size however large they are."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngImageFile
from tifffile import TiffFile, TiffPage

from napari_hcft.errors import SlideError
from napari_hcft.slides.drawings import Drawn
from napari_hcft.slides.tracing import trace

SUFFIXES = (".png", ".tif", ".tiff")
_MAX_SIDE = 4096
_MAX_PIECE_BYTES = 2 * 2**30
_QUICK_PIXELS = 2**28
_MAX_SKEW = 0.03
_MAX_VALUES = 64
_MAX_EDGES = 4_000_000
_BAND_PIXELS = 2**22
_COLOUR = 2**24
"""Added to a colour's number, to tell it from a grey value."""

Values = NDArray[np.uint32]
Piece = tuple[int, int, np.ndarray]
"""The top and left of part of a picture, and its pixels as rows x columns x channels."""


@dataclass(frozen=True)
class LabelPicture:
    values: Values
    """Each cell has the highest value among its pixels, so that nothing small is lost."""
    cell: tuple[float, float]
    """A cell's width and height in the slide's level-0 pixels."""

    def marked_at(self, x: NDArray[np.floating], y: NDArray[np.floating]) -> NDArray[np.bool_]:
        """Whether the picture is other than zero, for each of these level-0 rows and columns."""
        rows = np.minimum(y // self.cell[1], self.values.shape[0] - 1).astype(int)
        columns = np.minimum(x // self.cell[0], self.values.shape[1] - 1).astype(int)
        return self.values[np.ix_(rows, columns)] > 0


def read_label_picture(path: Path, slide_size: tuple[int, int]) -> LabelPicture:
    """Read a PNG or TIFF that shows, at any scale, all of a slide of this width and height."""
    try:
        if path.suffix.lower() == ".png":
            # Image.open refuses large pictures, by a limit that is shared with the whole process.
            with PngImageFile(path) as picture:
                return _pooled(path, picture.size, _png_pieces(picture), slide_size)
        with TiffFile(path) as file:
            page = _level_to_read(file)
            return _pooled(path, (page.imagewidth, page.imagelength), _tiff_pieces(page), slide_size)
    except (OSError, SyntaxError, ValueError, LookupError, RuntimeError) as error:
        raise SlideError(path, f"is not a picture that can be read ({error}).") from error


def _check_piece(size: int) -> None:
    if size > _MAX_PIECE_BYTES:
        raise ValueError(f"it is over {_MAX_PIECE_BYTES // 2**30} GB in one piece; save it as a tiled TIFF")


def _png_pieces(picture: Image.Image) -> Iterator[Piece]:
    _check_piece(picture.width * picture.height * (1 if picture.mode in ("1", "L", "P") else 4))
    rows = max(1, _BAND_PIXELS // picture.width)
    for top in range(0, picture.height, rows):
        band = picture.crop((0, top, picture.width, min(top + rows, picture.height)))
        yield top, 0, np.atleast_3d(np.asarray(band))


def _level_to_read(file: TiffFile) -> TiffPage:
    """The finest level that is quick to read. In coarser ones, labels may have been averaged."""
    first = file.pages.first
    pages = [page.aspage() for page in (*file.pages, *(first.pages or ()))]
    if sum(page.shape == first.shape for page in pages) > 1:
        raise ValueError("it has several planes, where one picture of labels is needed")
    shape = first.imagewidth / first.imagelength
    levels = [page for page in pages if abs(page.imagewidth / page.imagelength / shape - 1) < 0.001]
    levels = [page for page in levels if max(page.imagewidth, page.imagelength) >= _MAX_SIDE] or [first]
    quick = [page for page in levels if page.imagewidth * page.imagelength <= _QUICK_PIXELS]
    if quick:
        return max(quick, key=lambda page: page.imagewidth)
    return min(levels, key=lambda page: page.imagewidth)


def _tiff_pieces(page: TiffPage) -> Iterator[Piece]:
    _check_piece(math.prod(page.chunks) * math.ceil(page.bitspersample / 8))
    if page.shaped[0] > 1:  # Each channel is stored by itself.
        _check_piece(page.nbytes)
        yield 0, 0, np.moveaxis(page.asarray(), 0, -1)
        return
    for pixels, (_, _, top, left, _), _ in page.segments(maxworkers=1, buffersize=2**20):
        if pixels is not None:
            yield top, left, pixels[0, : page.imagelength - top, : page.imagewidth - left]


def _pooled(
    path: Path, size: tuple[int, int], pieces: Iterator[Piece], slide_size: tuple[int, int]
) -> LabelPicture:
    width, height = size
    across, down = slide_size[0] / width, slide_size[1] / height
    if abs(across / down - 1) > _MAX_SKEW:
        raise SlideError(
            path,
            f"at {width} x {height}, does not have the proportions of its slide "
            f"({slide_size[0]} x {slide_size[1]}).",
        )
    step = 2 ** max(0, math.ceil(math.log2(max(size) / _MAX_SIDE)))
    values = np.zeros((math.ceil(height / step), math.ceil(width / step)), np.uint32)
    for top, left, pixels in pieces:
        if pixels.any():
            block = _pool_rows(_pool_rows(_numbers(pixels), top, step).T, left, step).T
            cells = values[top // step :, left // step :][: block.shape[0], : block.shape[1]]
            np.maximum(cells, block.astype(np.uint32), out=cells)
    return LabelPicture(values, (across * step, down * step))


def _pool_rows(values: np.ndarray, start: int, step: int) -> np.ndarray:
    """The highest in each cell of `step` rows, given rows that begin at row `start`."""
    before, after = start % step, -(start + len(values)) % step
    if before or after:
        values = np.pad(values, ((before, after), (0, 0)))
    return np.ascontiguousarray(values).reshape(-1, step, values.shape[1]).max(axis=1)


def _numbers(pixels: np.ndarray) -> np.ndarray:
    """One number for each pixel, and 0 where it is transparent. PANDA's labels are in the red channel."""
    if pixels.dtype.kind != "u":
        pixels = np.ceil(np.nan_to_num(pixels.astype(np.float32)).clip(0, _COLOUR - 1)).astype(np.uint32)
    numbers = pixels[..., 0]
    if pixels.shape[-1] >= 3 and pixels[..., 1:3].any():
        red, green, blue = (pixels[..., channel].astype(np.uint32) for channel in range(3))
        colours = _COLOUR + (red << 16) + (green << 8) + blue
        is_grey = (red == green) & (red == blue) & (red < 255)  # White must differ from pure red.
        numbers = np.where(is_grey | (green + blue == 0), red, colours)
    if pixels.shape[-1] in (2, 4):
        numbers = np.where(pixels[..., -1] > 0, numbers, 0)
    return numbers


def outline_values(path: Path, picture: LabelPicture) -> list[Drawn]:
    """The area of each value but 0, in a group that is named like 'value 2' or, for a colour, '#00ff00'."""
    marked = picture.values[picture.values > 0]
    if len(numbers := np.unique(marked).tolist()) > _MAX_VALUES:
        raise SlideError(path, f"has {len(numbers):,} different values, so it is no picture of labels.")
    values = picture.values
    if np.count_nonzero(values[1:] != values[:-1]) > _MAX_EDGES / 2:
        raise SlideError(path, f"is too speckled: its outlines would have over {_MAX_EDGES:,} edges.")
    return [
        Drawn(
            f"value {number}" if number < _COLOUR else f"#{number - _COLOUR:06x}",
            shapely.transform(trace(values == number), lambda points: points * picture.cell),
        )
        for number in numbers
    ]
