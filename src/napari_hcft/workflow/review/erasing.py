"""Telling which squares lie on tissue that a person has painted out since."""

import numpy as np
from numpy.typing import NDArray

from napari_hcft.slides.tissue import Tissue
from napari_hcft.store.tissue import read_painted
from napari_hcft.workflow.state import State


def erased(
    state: State, slide: str, mask_then: str | None, squares: NDArray[np.integer]
) -> NDArray[np.bool_]:
    """For each square (x, y, side), whether it has lost so much tissue that it would no longer be a patch.

    `mask_then` is the digest of the painted mask that the slide then had, if it had one.
    """
    if mask_then == state.mask_digest(slide):
        return np.zeros(len(squares), bool)
    store, painted = state.folder.tissue, state.mask_file(slide)
    now = read_painted(painted) if painted else store.read_detected(slide)
    then = store.read_earlier(mask_then) if mask_then else store.read_detected(slide)
    cover_now, cover_then = _cover(now, squares), _cover(then, squares)
    return (cover_now < state.settings.patches.min_tissue) & (cover_now < cover_then)


def _cover(tissue: Tissue | None, squares: NDArray[np.integer]) -> NDArray[np.floating]:
    """The share of each square that is tissue. Where the mask is lost, all of it."""
    if tissue is None:
        return np.ones(len(squares))
    cover = []
    for x, y, side in squares / tissue.downsample:
        left, top = round(x), round(y)
        right, bottom = max(round(x + side), left + 1), max(round(y + side), top + 1)
        cover.append(tissue.mask[top:bottom, left:right].sum() / ((right - left) * (bottom - top)))
    return np.array(cover)
