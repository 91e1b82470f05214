"""TIFF, SVS and OME-TIFF, decoded tile by tile with tifffile."""

import re
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, RESUNIT, TiffFile, TiffPage

from napari_hcft.errors import SlideError
from napari_hcft.slides.slide import GLASS, MAX_UNTILED_PIXELS, Coords, Pixels, Slide, on_glass

_MICRONS_PER_RESOLUTION_UNIT: dict[int, int] = {
    RESUNIT.INCH: 25_400,
    RESUNIT.CENTIMETER: 10_000,
    RESUNIT.MILLIMETER: 1000,
    RESUNIT.MICROMETER: 1,
}
_MICRONS_PER_OME_UNIT = {"nm": 1e-3, "µm": 1, "um": 1, "mm": 1e3, "cm": 1e4, "m": 1e6}


class TiffSlide(Slide):
    def __init__(self, path: Path, file: TiffFile) -> None:
        self._file = file
        weakref.finalize(self, file.close)  # A napari layer never says when it is done with its slide.
        self._file_lock = threading.Lock()
        self._pages = _pyramid(file)
        if not self._pages:
            raise SlideError(path, "is not an RGB picture. Only brightfield slides can be read.")
        for page in self._pages:
            if np.prod(_tile_size(page)) > MAX_UNTILED_PIXELS:
                raise SlideError(path, "is too large to read without tiles. Save it as a tiled pyramid.")
            _ = page.is_jfif  # tifffile reads the file to learn this, and must not do so among threads.
        sizes = [(page.imagewidth, page.imagelength) for page in self._pages]
        super().__init__(path, sizes, _mpp(self._pages[0]))
        for page in self._pages:
            if len(page.dataoffsets) < page.imagewidth * page.imagelength / np.prod(_tile_size(page)):
                raise SlideError(
                    path, f"claims {page.imagewidth} x {page.imagelength} pixels, but holds fewer."
                )

    def close(self) -> None:
        self._file.close()

    def shrinks(self, level: int) -> tuple[int, ...]:
        page = self._pages[level]
        plain_jpeg = (
            page.compression == COMPRESSION.JPEG
            and page.is_tiled
            and page.planarconfig == PLANARCONFIG.CONTIG
            and (page.samplesperpixel, page.bitspersample) == (3, 8)
        )
        return (1, 2, 4, 8) if plain_jpeg else (1,)

    def fill(self, boxes: Pixels, level: int, corners: Coords, shrink: int = 1) -> None:
        """Tile by tile, so that each is copied while it is in the processor's cache, and then let go."""
        page, (height, width) = self._pages[level], boxes.shape[1:3]
        tile_width, tile_height = (side // shrink for side in _tile_size(page))
        right, bottom = -(-page.imagewidth // shrink), -(-page.imagelength // shrink)
        pieces = defaultdict(list)
        for box, (x, y) in zip(boxes, corners.tolist(), strict=True):
            if min(x, y, right - x - width, bottom - y - height) < 0:
                box[:] = GLASS
            across = list(_overlaps(x, width, tile_width, right))
            for row, box_rows, tile_rows in _overlaps(y, height, tile_height, bottom):
                for column, box_columns, tile_columns in across:
                    pieces[row, column].append((box[box_rows, box_columns], (tile_rows, tile_columns)))
        for (row, column), wanted in sorted(pieces.items()):
            tile = self._decode(page, column, row, shrink)
            for piece, part in wanted:
                piece[:] = GLASS if tile is None else tile[part]

    def _decode(self, page: TiffPage, column: int, row: int, shrink: int) -> Pixels | None:
        """One tile as 8-bit RGB, or None if the scanner left it out, or it is damaged."""
        planes = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
        per_plane = len(page.dataoffsets) // planes
        first = row * -(-page.imagewidth // _tile_size(page)[0]) + column
        try:
            if not page.databytecounts[first]:
                return None
            parts = [self._decode_segment(page, first + plane * per_plane, shrink) for plane in range(planes)]
        except OSError as error:
            raise SlideError(self.path, f"can no longer be read ({error}).") from error
        except (RuntimeError, ValueError, IndexError):
            self.damaged.add((page.imagewidth, column, row))
            return None
        samples = parts[0] if planes == 1 else np.concatenate(parts, axis=-1)
        if samples.dtype != np.uint8:
            samples = (samples >> (page.bitspersample - 8)).astype(np.uint8)
        return on_glass(samples) if samples.shape[-1] == 4 else samples

    def _decode_segment(self, page: TiffPage, index: int, shrink: int) -> np.ndarray:
        with self._file_lock:
            self._file.filehandle.seek(page.dataoffsets[index])
            data = self._file.filehandle.read(page.databytecounts[index])
        if shrink > 1:
            return _shrunken_jpeg(page, data, shrink)
        samples, _, _ = page.decode(data, index, jpegtables=page.jpegtables)
        assert samples is not None
        return samples[0]


def _shrunken_jpeg(page: TiffPage, data: bytes, shrink: int) -> Pixels:
    """libjpeg can leave out the fine detail. Of our libraries, only Pillow asks it to."""
    whole = page.jpegtables[:-2] + data[2:] if page.jpegtables else data
    # Aperio stores plain RGB without saying so in the tile, where a JFIF header would mean YCbCr.
    colours = "RGB" if page.photometric == PHOTOMETRIC.RGB and not page.is_jfif else ""
    size = (page.tilewidth // shrink, page.tilelength // shrink)
    return np.asarray(Image.frombytes("RGB", size, whole, "jpeg", "RGB", colours, shrink, 0))


def check_whole(path: Path, file: TiffFile) -> None:
    """A copy that was cut short would open, and decode as grey."""
    ends = [np.add(page.dataoffsets, page.databytecounts) for page in _all_pages(file)]
    if not ends or any(not len(end) or end.max() > file.filehandle.size for end in ends):
        raise SlideError(path, "is cut short, probably by an unfinished copy.")


def _all_pages(file: TiffFile) -> list[TiffPage]:
    pages = [page.aspage() for page in file.pages]
    return pages + [child.aspage() for page in pages for child in page.pages or ()]


def _tile_size(page: TiffPage) -> tuple[int, int]:
    """A strip counts as a tile as wide as the picture."""
    return (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.rowsperstrip)


def _overlaps(start: int, length: int, tile: int, limit: int) -> Iterator[tuple[int, slice, slice]]:
    """Along one axis: each tile's number, and the part it shares with a box, in the box and in the tile."""
    first, last = max(start, 0), min(start + length, limit)
    for edge in range(first // tile * tile, last if first < last else 0, tile):
        low, high = max(first, edge), min(last, edge + tile)
        yield edge // tile, slice(low - start, high - start), slice(low - edge, high - edge)


def _pyramid(file: TiffFile) -> list[TiffPage]:
    """The levels, finest first. tifffile's own `series` loses levels of irregular pyramids."""
    pages = _all_pages(file)
    base = max(pages, key=lambda page: page.imagewidth * page.imagelength)
    if not _is_rgb(base):
        return []
    levels = {base.imagewidth: base}
    for page in pages:
        if _is_rgb(page) and _is_reduction(page, base):
            levels.setdefault(page.imagewidth, page)
    return [levels[width] for width in sorted(levels, reverse=True)]


def _is_rgb(page: TiffPage) -> bool:
    colour = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and page.samplesperpixel in (3, 4)
    return colour and page.dtype in (np.uint8, np.uint16)


def _is_reduction(page: TiffPage, base: TiffPage) -> bool:
    """Whether a page shows the same scene as `base`. Label and macro pictures hold names, and do not."""
    if page.is_tiled != base.is_tiled or re.search(r"^(label|macro)\b", page.description, re.I | re.M):
        return False
    skew = abs(page.imagewidth * base.imagelength - page.imagelength * base.imagewidth)
    return skew <= 2 * max(base.imagewidth, base.imagelength)


def _mpp(page: TiffPage) -> float | None:
    if aperio := re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", page.description):
        return float(aperio[1].replace(",", "."))
    if page.is_ome:
        for pixels in ElementTree.fromstring(page.description).iterfind(".//{*}Pixels[@PhysicalSizeX]"):
            if pixels.get("SizeX") == str(page.imagewidth):
                microns = _MICRONS_PER_OME_UNIT.get(pixels.get("PhysicalSizeXUnit", "µm"), 0)
                return float(pixels.attrib["PhysicalSizeX"]) * microns
    pixels_per_unit = page.resolution[0]
    microns_per_unit = _MICRONS_PER_RESOLUTION_UNIT.get(page.resolutionunit)
    return microns_per_unit / pixels_per_unit if microns_per_unit and pixels_per_unit else None
