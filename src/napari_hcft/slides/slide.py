"""The one interface to a slide, whatever library reads its file."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from napari_hcft.errors import SlideError
from napari_hcft.slides.pixel_size import PixelSize, first_believable
from napari_hcft.slides.profiles import to_srgb

Pixels = NDArray[np.uint8]
Coords = NDArray[np.int64]
Damage = set[tuple[int, ...]]

GLASS = 255
MAX_BLACK = 50
_MIN_BRIGHT = 200
MAX_SIDE = 1_000_000
MAX_UNTILED_PIXELS = 170_000_000
# Patches are read in squares of this many pixels; only tiles on a square's edge decode twice.
_BLOCK_SIDE = 4096
_LEVEL_TOLERANCE = 1.01
_FORGIVEN_TILES, _FORGIVEN_SHARE = 4, 0.01


def room(shape: tuple[int, ...]) -> Pixels:
    return np.empty(shape, np.uint8)


@dataclass(frozen=True)
class Level:
    width: int
    height: int
    downsample: float


class Slide(ABC):
    """An RGB pyramid. Anything outside it, or missing from it, reads as white glass."""

    def __init__(
        self,
        path: Path,
        sizes: Sequence[tuple[int, int]],
        pixel_size: PixelSize | None,
        origin: tuple[int, int] = (0, 0),
    ) -> None:
        self.path = path
        self.width, self.height = sizes[0]
        if max(sizes[0]) > MAX_SIDE:
            raise SlideError(
                path, f"claims {self.width} x {self.height} pixels; the limit is {MAX_SIDE} a side."
            )
        self.levels = tuple(Level(*size, _downsample(sizes[0], size)) for size in sizes)
        self.pixel_size: PixelSize | None = None
        """What the file states, across and down, if it is believable."""
        self.mpp: float | None = None
        """Microns per level-0 pixel. None if the file gives no believable value, or its pixels are oblong."""
        self.state_pixel_size(pixel_size)
        self.damaged: Damage = set()
        """The tiles, so far, that could not be decoded and were read as glass."""
        self.origin = origin
        """Where the scanned area starts. QuPath counts its coordinates from here."""

    def state_pixel_size(self, size: PixelSize | None) -> None:
        """Take a pixel size that was found in the file, unless one was found before."""
        self.pixel_size = first_believable([self.pixel_size, size])
        if self.pixel_size and self.pixel_size.is_square:
            self.mpp = self.pixel_size.x

    @abstractmethod
    def fill(self, boxes: Pixels, level: int, corners: Coords, shrink: int = 1) -> None:
        """Read equal boxes of `level`. Those that share a stored tile share its decoding.

        `shrink` is one of `shrinks(level)`, and `corners` are in pixels of the shrunken level.
        """

    def tile_width(self, level: int) -> int | None:
        """That of the tiles which a level is stored in, if it is known."""
        return None

    def shrinks(self, level: int) -> tuple[int, ...]:
        """The factors by which a level can be shrunk while it is decoded, for less than decoding it whole."""
        return (1,)

    def icc_profile(self) -> bytes | None:
        """The colour profile that the file holds, if any."""
        return None

    def for_display(self, pixels: Pixels) -> Pixels:
        """This slide's pixels as a person should see them: in sRGB, through its ICC profile.

        Parameters
        ----------
        pixels
            Stored values, of any shape (..., 3), from one of the `read_` methods.

        Returns
        -------
        numpy.ndarray
            The same shape. If the slide has no profile, it is `pixels` itself.

        Examples
        --------
        >>> picture = slide.for_display(slide.read_region(0, 0, 512, 512))
        """
        return to_srgb(pixels, self._profile)

    @cached_property
    def _profile(self) -> bytes | None:
        return self.icc_profile()

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def level_for(self, downsample: float) -> int:
        """The coarsest level that has at least the detail asked for."""
        enough = [
            i for i, level in enumerate(self.levels) if level.downsample <= downsample * _LEVEL_TOLERANCE
        ]
        return max(enough, default=0)

    def read_region(self, x: int, y: int, width: int, height: int, *, level: int = 0) -> Pixels:
        """Read one box.

        Parameters
        ----------
        x, y, width, height : int
            Its top-left corner and its size, in the pixels of `level`.
        level : int

        Returns
        -------
        numpy.ndarray
            Height x width x 3 bytes.
        """
        box = room((1, height, width, 3))
        self.fill(box, level, np.array([[x, y]]))
        return box[0]

    def read_reduced(self, x: int, y: int, width: int, height: int, *, level: int, factor: int) -> Pixels:
        """A box of `level` shrunk `factor` times, in bounded memory. The box is in shrunken pixels."""
        pixels = room((height, width, 3))
        step = max(1, _BLOCK_SIDE // 2 // factor)
        for top in range(0, height, step):
            for left in range(0, width, step):
                piece = pixels[top : top + step, left : left + step]
                box = (x + left, y + top, piece.shape[1], piece.shape[0])
                full = self.read_region(*(value * factor for value in box), level=level)
                piece[:] = full if factor == 1 else np.asarray(Image.fromarray(full).reduce(factor))
        return pixels

    def read_overview(self, downsample: float) -> tuple[Pixels, float]:
        """The whole slide at about `downsample`, and the downsample that it really has."""
        for index in range(self.level_for(downsample), -1, -1):
            level, known_damage = self.levels[index], set(self.damaged)
            factor = max(1, round(downsample / level.downsample))
            width, height = math.ceil(level.width / factor), math.ceil(level.height / factor)
            pixels = self.read_reduced(0, 0, width, height, level=index, factor=factor)
            if self.damaged == known_damage or not index:
                break
            self.damaged = known_damage  # A coarse tile covers much tissue, which a finer level still has.
        return pixels, level.downsample * factor

    def read_patches(self, coords: ArrayLike, span: int, size: int | None = None) -> Pixels:
        """Read many squares. Those that share a stored tile share its decoding.

        Parameters
        ----------
        coords : array_like
            Their top-left corners, x then y, in level-0 pixels.
        span : int
            Their side, in level-0 pixels.
        size : int, optional
            The side to resize them to.

        Returns
        -------
        numpy.ndarray
            N x size x size x 3 bytes.
        """
        corners = np.asarray(coords, np.int64).reshape(-1, 2)
        size = size or span
        patches = room((len(corners), size, size, 3))
        for rows, pixels in self.stream_patches(corners, span, size):
            patches[rows] = pixels
        return patches

    def is_damaged_at(self, corner: Coords, span: int, size: int) -> bool:
        """Whether a patch that has been read lies on a damaged tile."""
        if not self.damaged:
            return False
        known, self.damaged = self.damaged, set()
        self.read_patches(corner, span, size)
        found, self.damaged = self.damaged, known
        return bool(found)

    def stream_patches(
        self, coords: Coords, span: int, size: int
    ) -> Iterator[tuple[NDArray[np.intp], Pixels]]:
        """Like `read_patches`, one neighbourhood at a time. Yields rows of `coords`, and their pixels."""
        for rows in neighbourhoods(coords, span, size):
            patches = room((len(rows), size, size, 3))
            self.fill_patches(patches, coords[rows], span)
            yield rows, patches

    def fill_patches(self, patches: Pixels, coords: Coords, span: int) -> None:
        """Read one neighbourhood into `patches`, at their size."""
        size = patches.shape[1]
        level = self.level_for(span / size)
        downsample = self.levels[level].downsample
        corners = np.rint(coords / downsample).astype(np.int64)
        side = max(1, round(span / downsample))
        shrink = max(
            n for n in self.shrinks(level) if n == 1 or (side == n * size and not (corners % n).any())
        )
        corners, side = corners // shrink, side // shrink
        if side == size:
            self.fill(patches, level, corners, shrink)
            return
        for rows in neighbourhoods(corners, side, side):
            boxes = room((len(rows), side, side, 3))
            self.fill(boxes, level, corners[rows])
            for row, box in zip(rows, boxes, strict=True):
                patches[row] = _resized(box, size)


def check_damage(path: Path, damaged: Damage, patch_count: int) -> None:
    """A few damaged tiles are lived with, but not many."""
    if len(damaged) > max(_FORGIVEN_TILES, _FORGIVEN_SHARE * patch_count):
        raise SlideError(path, f"is damaged: {len(damaged)} of its tiles cannot be decoded.")


def on_glass(rgba: Pixels) -> Pixels:
    """Lay a picture with transparency over white glass."""
    if rgba[..., 3].min() == 255:
        return rgba[..., :3]
    opacity = rgba[..., 3:].astype(np.uint16)
    return (GLASS - (GLASS - rgba[..., :3]) * opacity // 255).astype(np.uint8)


def looks_like_fluorescence(sample: Pixels) -> bool:
    """Whether pixels from all over a slide are mostly black, with no bright glass among them."""
    brightness = sample.max(axis=-1)
    if not brightness.size:
        return False
    return bool(np.median(brightness) < MAX_BLACK and (brightness > _MIN_BRIGHT).mean() < 0.01)


def _downsample(base: tuple[int, int], size: tuple[int, int]) -> float:
    """Levels are rounded to whole pixels, so a ratio of 4.0003 means 4."""
    ratio = max(base) / max(size)
    return float(round(ratio)) if abs(max(base) / round(ratio) - max(size)) <= 1 else ratio


def neighbourhoods(coords: Coords, span: int, size: int) -> Iterator[NDArray[np.intp]]:
    """Groups of rows, each rising, whose patches lie together and fit in memory at `size`."""
    most = max(1, _BLOCK_SIDE // size) ** 2
    columns, rows = (coords * size // span // _BLOCK_SIDE).T
    order = np.lexsort((columns, rows))
    starts = np.flatnonzero(np.diff(columns[order]) | np.diff(rows[order])) + 1
    for block in np.split(order, starts):
        yield from (block[start : start + most] for start in range(0, len(block), most))


def _resized(box: Pixels, size: int) -> Pixels:
    picture = Image.fromarray(box)
    if len(box) % size == 0:
        return np.asarray(picture.reduce(len(box) // size))
    return np.asarray(picture.resize((size, size), Image.Resampling.BILINEAR))
