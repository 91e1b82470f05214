"""Where another tool's patches lie and how large they are, from all that its files say."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_hcft.settings import PatchSettings
from napari_hcft.slides.grid import MAX_CELLS, Grid
from napari_hcft.slides.slide import MAX_SIDE

Notes = Mapping[str, Any]
"""The attributes of a file and of its datasets."""

# STAMP 1 counted the pixels of a slide that it had scaled to its one size of tile.
_STAMP_PIXELS, _STAMP_MICRONS = 224, 256.0
_MICRONS_AT_1X = 10
_FEWEST_STEPS = 8


@dataclass(frozen=True)
class Scale:
    grid: Grid
    microns: float | None
    """The side of a patch. None if the grid's pixel size or span is only assumed."""
    slide_width: float | None
    """In level-0 pixels, if the files say."""


def read_scale(
    coords: np.ndarray, notes: Notes, slide_mpp: float | None, usual: PatchSettings, *, from_stamp: bool
) -> Scale:
    """With no `slide_mpp`, and none in the `notes`, patches are taken to have the `usual` pixel size."""
    size = int(notes.get("tile_size_px", notes.get("patch_size", usual.size)))
    microns = notes.get("tile_size_um")
    if not microns and notes.get("unit") in ("um", b"um"):  # STAMP 2.0.
        size, microns = (
            int(notes.get("tile_size_px", _STAMP_PIXELS)),
            notes.get("tile_size") or _step(coords)[0],
        )
    elif not microns and from_stamp and _is_stamp_1(coords, notes):
        size, microns, coords = _STAMP_PIXELS, _STAMP_MICRONS, coords * _STAMP_MICRONS / _STAMP_PIXELS
    if microns:  # The coordinates are in microns too.
        slide_mpp = slide_mpp or float(microns) / size
        return Scale(
            _grid(coords / slide_mpp, float(microns) / slide_mpp, size, slide_mpp), float(microns), None
        )

    span, is_sure = _stated_span(notes, size), True
    if not span:
        span, is_sure = _step(coords)
    span = span or size
    known_mpp = slide_mpp or _stated_mpp(notes, size, span)
    grid = _grid(coords, span, size, known_mpp or usual.mpp * size / span)
    return Scale(grid, span * known_mpp if known_mpp and is_sure else None, _slide_width(notes))


def _is_stamp_1(coords: np.ndarray, notes: Notes) -> bool:
    if "tile_size" in notes:
        return round(float(notes["tile_size"])) == _STAMP_PIXELS
    states_size = "patch_size" in notes or "tile_size_px" in notes
    return not states_size and not (coords % _STAMP_PIXELS).any()


def _stated_span(notes: Notes, size: int) -> float | None:
    if "patch_size" not in notes:
        return notes.get("tile_size_px")
    if "patch_size_level0" in notes:
        return float(notes["patch_size_level0"])
    if "level0_magnification" in notes and "target_magnification" in notes:
        return size * float(notes["level0_magnification"]) / float(notes["target_magnification"])
    if "downsample" in notes:  # CLAM's size is in the pixels of the level that it read.
        return size * float(np.ravel(notes["downsample"])[0])
    return None if notes.get("patch_level") else size


def _stated_mpp(notes: Notes, size: int, span: float) -> float | None:
    """TRIDENT gives only nominal magnifications, in which 20x is 0.5 µm per pixel."""
    if "level0_mpp" in notes:
        return float(notes["level0_mpp"])
    if notes.get("target_magnification"):
        return _MICRONS_AT_1X / float(notes["target_magnification"]) * size / span
    if notes.get("level0_magnification"):
        return _MICRONS_AT_1X / float(notes["level0_magnification"])
    return None


def _step(coords: np.ndarray) -> tuple[float | None, bool]:
    """The commonest step from one patch to the next, and whether enough patches agree on it."""
    steps, counts = np.unique(np.abs(np.diff(coords, axis=0)).max(axis=1), return_counts=True)
    if not len(steps):
        return None, False
    return float(steps[counts.argmax()]), bool(counts.max() >= max(_FEWEST_STEPS, counts.sum() / 2))


def _slide_width(notes: Notes) -> float | None:
    if "level0_width" in notes:
        return float(notes["level0_width"])
    if "level_dim" in notes and "downsample" in notes:
        return float(np.ravel(notes["level_dim"])[0] * np.ravel(notes["downsample"])[0])
    return None


def _grid(coords: np.ndarray, span: float, size: int, slide_mpp: float) -> Grid:
    places = np.rint(coords)
    if (
        not (span >= 1 and size >= 1 and places.min() >= -span and places.max() <= MAX_SIDE)
        or np.prod(places.max(axis=0) / span) > MAX_CELLS
    ):
        raise ValueError("they lie outside any slide")
    return Grid(places.clip(0).astype(np.int64), round(span), size, slide_mpp)
