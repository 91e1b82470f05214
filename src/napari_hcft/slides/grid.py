"""The patches of a slide: a grid in microns, starting at pixel (0, 0), kept where there is tissue."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from napari_hcft.errors import SlideError
from napari_hcft.settings import PatchSettings
from napari_hcft.slides.pixel_size import same_mpp
from napari_hcft.slides.slide import Coords, Slide
from napari_hcft.slides.tissue import Tissue, required_mpp

MAX_PATCHES = 2_000_000
MAX_CELLS = 50_000_000
_RASTER_SIDE = 4096
_MAX_ENLARGEMENT = 2


@dataclass(frozen=True)
class Grid:
    coords: Coords
    """Top-left corners, row by row."""
    span: int
    """The side of a patch in level-0 pixels."""
    size: int
    """The side of a patch as the encoder receives it."""
    slide_mpp: float

    def __len__(self) -> int:
        return len(self.coords)

    @property
    def patch_mpp(self) -> float:
        return self.slide_mpp * self.span / self.size

    @property
    def positions(self) -> NDArray[np.floating]:
        """The coordinates, in patch sides."""
        return self.coords / self.span

    @cached_property
    def cell(self) -> float:
        """The side of a raster's cell: a patch, or a part of one if patches are off the grid or overlap."""
        if not (self.coords % self.span).any():
            return self.span
        across = (self.coords.max() + self.span) / self.span
        return self.span / np.clip(2 ** int(math.log2(max(1, _RASTER_SIDE / across))), 2, 16).item()

    def raster(self, values: NDArray[np.number]) -> NDArray[np.float32]:
        """Cells from the slide's corner on: NaN under no patch, and the mean under several."""
        columns, rows = np.rint(self.coords / self.cell).astype(int).T
        parts = round(self.span / self.cell)
        sums, counts = np.zeros((2, rows.max() + parts, columns.max() + parts), np.float32)
        for down, right in np.ndindex(parts, parts):
            sums[rows + down, columns + right] += values
            counts[rows + down, columns + right] += 1
        return np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)

    def rows_at(self, corners: ArrayLike) -> NDArray[np.intp]:
        """The number of the patch with each of these top-left corners, or -1 where there is none."""
        own, wanted = (
            each @ (1, 2**32) for each in (self.coords, np.asarray(corners, np.int64).reshape(-1, 2))
        )
        order = np.argsort(own, kind="stable")
        rows = order[np.searchsorted(own, wanted, sorter=order).clip(max=len(own) - 1)]
        return np.where(own[rows] == wanted, rows, -1)

    def patch_at(self, x: float, y: float) -> int | None:
        hits = np.flatnonzero(((self.coords <= (x, y)) & (self.coords + self.span > (x, y))).all(axis=1))
        return int(hits[0]) if len(hits) else None


def patch_span(slide: Slide, settings: PatchSettings) -> int:
    """The side of a patch in this slide's level-0 pixels."""
    scale = settings.mpp / required_mpp(slide)
    stored = 2.0 ** round(math.log2(scale))
    if same_mpp(scale, stored):  # That close, stored pixels beat resampled ones.
        scale = stored
    if scale < 1 / _MAX_ENLARGEMENT:
        raise SlideError(
            slide.path, f"at {slide.mpp:.3g} mpp it is too coarse for patches at {settings.mpp} mpp."
        )
    return round(settings.size * scale)


def lay_grid(slide: Slide, tissue: Tissue, settings: PatchSettings) -> Grid:
    span = patch_span(slide, settings)
    columns, rows = math.ceil(slide.width / span), math.ceil(slide.height / span)
    too_many = f"would have more than {MAX_PATCHES:,} patches. Use larger ones, or a higher --mpp."
    if columns * rows > MAX_CELLS:
        raise SlideError(slide.path, too_many)
    width, height = columns * span / tissue.downsample, rows * span / tissue.downsample
    padded = Image.fromarray(tissue.mask).convert("L").crop((0, 0, math.ceil(width), math.ceil(height)))
    cover = np.asarray(padded.resize((columns, rows), Image.Resampling.BOX, (0, 0, width, height)))
    cells = np.argwhere(cover >= settings.min_tissue * 255)
    if not len(cells):
        raise SlideError(slide.path, "no tissue was found on it.")
    if len(cells) > MAX_PATCHES:
        raise SlideError(slide.path, too_many)
    return Grid(cells[:, ::-1].astype(np.int64) * span, span, settings.size, required_mpp(slide))
