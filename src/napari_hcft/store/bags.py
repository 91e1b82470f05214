"""A slide's features and scores: HDF5 files with one row per patch, in the layout that other tools read."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from napari_hcft.files import writing
from napari_hcft.metrics.scores import Floats, Scores
from napari_hcft.slides.grid import Grid

FeatureBlocks = Iterable[tuple[NDArray[np.intp] | slice, Floats]]
"""Rows of a grid, and their features."""


@dataclass(frozen=True)
class ScoredSlide:
    """A slide's patches, and what a model makes of them."""

    grid: Grid
    scores: Scores


def open_hdf5(path: Path) -> h5py.File:
    # Files never change once named, and HDF5's locks fail on many cluster file systems.
    return h5py.File(path, locking=False)


def is_whole_hdf5(path: Path) -> bool:
    try:
        with open_hdf5(path):
            return True
    except OSError:
        return False


@contextmanager
def creating_hdf5(path: Path) -> Iterator[h5py.File]:
    # Through a Python file: HDF5's own driver buries a full disk in errors that it cannot recover from.
    with writing(path) as temporary, temporary.open("w+b") as raw:
        try:
            with h5py.File(raw, "w") as file:
                yield file
        except SystemError as error:  # h5py goes on writing as it closes, and so wraps the disk's error.
            raise error.__cause__ or error from None


def write_features(
    path: Path, grid: Grid, blocks: FeatureBlocks, *, encoder: str, precision: str, width: int, key: str
) -> None:
    """Write blocks as they come, so that memory does not grow with the slide."""
    with creating_hdf5(path) as file:
        _write_grid(file, grid)
        file.attrs["key"] = key
        features = file.create_dataset("features", (len(grid), width), np.float32)
        features.attrs.update(encoder=encoder, precision=precision)
        for rows, block in blocks:
            features[rows] = block


def stored_key(path: Path) -> str | None:
    """What a file's features were made from, if it exists and is readable."""
    with suppress(OSError), open_hdf5(path) as file:
        return file.attrs.get("key")
    return None


def stored_precision(path: Path) -> str | None:
    """What a file's features were computed in, if we wrote it."""
    with suppress(OSError, KeyError), open_hdf5(path) as file:
        return str(file["features"].attrs.get("precision", "float")) if "key" in file.attrs else None
    return None


def read_features(path: Path, rows: NDArray[np.intp] | slice = slice(None)) -> Floats:
    with open_hdf5(path) as file:
        if isinstance(rows, slice):
            return file["features"][rows]
        rising, order = np.unique(rows, return_inverse=True)  # HDF5 takes rows in no other order.
        return file["features"][rising][order]


def write_scores(path: Path, scored: ScoredSlide, embedding: Floats | None = None, pixels: str = "") -> None:
    with creating_hdf5(path) as file:
        if pixels:
            file.attrs["pixels"] = pixels
        _write_grid(file, scored.grid)
        for name, values in vars(scored.scores).items():
            if values is not None:
                file[name] = values
        if embedding is not None:
            file["embedding"] = embedding.astype(np.float16)


def scored_pixels(path: Path) -> str | None:
    """The slide as it was when it was scored."""
    with open_hdf5(path) as file:
        return file.attrs.get("pixels")


def read_scores(path: Path) -> ScoredSlide:
    with open_hdf5(path) as file:
        arrays = {field.name: file[field.name][()] for field in fields(Scores) if field.name in file}
        return ScoredSlide(_read_grid(file), Scores(**arrays))


def read_grid(path: Path) -> Grid:
    with open_hdf5(path) as file:
        return _read_grid(file)


def read_embedding(path: Path) -> tuple[Grid, Floats]:
    with open_hdf5(path) as file:
        return _read_grid(file), file["embedding"][()].astype(np.float32)


def _write_grid(file: h5py.File, grid: Grid) -> None:
    coords = file.create_dataset("coords", data=grid.coords)
    coords.attrs.update(patch_size=grid.size, patch_size_level0=grid.span, level0_mpp=grid.slide_mpp)


def _read_grid(file: h5py.File) -> Grid:
    coords = file["coords"]
    notes = coords.attrs
    return Grid(
        coords[()], int(notes["patch_size_level0"]), int(notes["patch_size"]), float(notes["level0_mpp"])
    )
