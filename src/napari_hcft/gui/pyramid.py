"""A slide as lazy dask arrays, one per level."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING
from uuid import uuid4

import numpy as np

from napari_hcft.slides.slide import Pixels, Slide

if TYPE_CHECKING:
    import dask.array as da

_CHUNK = 512
_CACHED_CHUNKS = 256  # 200 MB. napari's own dask cache would take a quarter of the machine's memory.
_MAX_COARSEST_SIDE = 2048


def lazy_pyramid(slide: Slide) -> list["da.Array"]:
    """The stored levels, then shrunken ones until the last is small: napari loads the last one whole.

    Each level's graph is one symbolic layer, so making it and slicing it cost the same for any size of slide.
    """
    import dask.array as da  # Slow, so the docks import it in the background while their window opens.

    def size_of(level: int, factor: int) -> tuple[int, int]:
        stored = slide.levels[level]
        return math.ceil(stored.height / factor), math.ceil(stored.width / factor)

    def chunk_side(level: int) -> int:
        """A whole number of stored tiles, so that none is decoded twice."""
        tile = min(_CHUNK, slide.tile_width(level) or _CHUNK)
        return _CHUNK // tile * tile

    @lru_cache(_CACHED_CHUNKS)
    def read_chunk(level: int, factor: int, block_id: tuple[int, ...]) -> Pixels:
        height, width = size_of(level, factor)
        side = chunk_side(level)
        top, left = block_id[0] * side, block_id[1] * side
        box = (left, top, min(side, width - left), min(side, height - top))
        pixels = slide.for_display(slide.read_reduced(*box, level=level, factor=factor))
        pixels.flags.writeable = False  # It is shared with whoever asks next.
        return pixels

    def lazy_level(level: int, factor: int) -> da.Array:
        side = chunk_side(level)
        return da.map_blocks(
            lambda block_id: read_chunk(level, factor, block_id),
            chunks=da.core.normalize_chunks((side, side, 3), (*size_of(level, factor), 3)),
            meta=np.empty((0, 0, 0), np.uint8),
            name=f"slide-{uuid4().hex}",
        )

    levels = [lazy_level(level, 1) for level in range(len(slide.levels))]
    factor = 1
    while max(levels[-1].shape) > _MAX_COARSEST_SIDE or len(levels) < 2:
        factor *= 2
        levels.append(lazy_level(len(slide.levels) - 1, factor))
    return levels
