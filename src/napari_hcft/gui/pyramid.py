"""A slide as lazy arrays, one per level. Importing dask would take longer than the first picture."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import groupby, product
from typing import Any

import numpy as np

from napari_hcft.slides.slide import Pixels, Slide

_CHUNK = 512
_CACHED_CHUNKS = 256  # 200 MB. napari's own cache would take a quarter of the machine's memory.
_MAX_COARSEST_SIDE = 2048
_READERS = ThreadPoolExecutor(thread_name_prefix="hcft-tiles")


@dataclass(frozen=True)
class LazyLevel:
    """A part of a level. Slicing gives a smaller part, and `numpy.asarray` reads it."""

    read: Callable[[int, int, int, int], Pixels]
    rows: range
    columns: range
    dtype = np.dtype(np.uint8)
    ndim = 3

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.rows), len(self.columns), 3

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, key: Any) -> Any:
        keys = list(np.index_exp[key])
        at = next((index for index, each in enumerate(keys) if each is Ellipsis), len(keys))
        keys[at : at + 1] = [slice(None)] * (3 - len(keys) + (at < len(keys)))
        down, across = (
            each if isinstance(each, slice) else slice(each, each + 1 or None) for each in keys[:2]
        )
        part = replace(self, rows=self.rows[down], columns=self.columns[across])
        rest = (*(slice(None) if isinstance(each, slice) else 0 for each in keys[:2]), keys[2])
        return (
            part
            if all(isinstance(each, slice) and each == slice(None) for each in rest)
            else np.asarray(part)[rest]
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        pixels = np.empty(self.shape, np.uint8)

        def fill(pair: tuple[tuple[int, slice, slice], ...]) -> None:
            (top, rows, chunk_rows), (left, columns, chunk_columns) = pair
            pixels[rows, columns] = self.read(left, top, _CHUNK, _CHUNK)[chunk_rows, chunk_columns]

        list(_READERS.map(fill, product(_pieces(self.rows), _pieces(self.columns))))
        return pixels.astype(dtype or np.uint8, copy=False)


def _pieces(places: range) -> list[tuple[int, slice, slice]]:
    """Along one axis: each chunk's start, which of the places lie in it, and where in it they lie."""
    pieces, done = [], 0
    for chunk, run in groupby(places, lambda place: place // _CHUNK):
        count, start = len(list(run)), chunk * _CHUNK
        inside = places[done : done + count]
        stop = inside.stop - start
        pieces.append(
            (
                start,
                slice(done, done + count),
                slice(inside.start - start, stop if stop >= 0 else None, places.step),
            )
        )
        done += count
    return pieces


def lazy_pyramid(slide: Slide) -> list[LazyLevel]:
    """The stored levels, then shrunken ones until the last is small: napari loads the last one whole."""
    read = lru_cache(_CACHED_CHUNKS)(slide.read_reduced)

    def level(index: int, factor: int) -> LazyLevel:
        stored = slide.levels[index]
        rows, columns = (range(math.ceil(side / factor)) for side in (stored.height, stored.width))
        return LazyLevel(partial(read, level=index, factor=factor), rows, columns)

    levels, factor = [level(index, 1) for index in range(len(slide.levels))], 1
    while max(levels[-1].shape) > _MAX_COARSEST_SIDE or len(levels) < 2:
        factor *= 2
        levels.append(level(len(slide.levels) - 1, factor))
    return levels
