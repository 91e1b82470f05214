"""Pen strokes that have no colour of their own: the ink is thin, or as blue or purple as the stain."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from napari_hcft.slides.regions import (
    MIN_TISSUE_TEXTURE,
    Channels,
    Mask,
    Region,
    find_regions,
    grown,
    majority,
)

# A larger overview is searched at half its size. Areas are in the pixels that are searched.
_MAX_FULL_SIZE = 100_000
_MIN_STROKE, _MIN_INTERIOR = 100, 50
_MOST_STROKES = 30
_DARKENING = 0.62
"""Ink lets no more than this share through, in at least one channel."""
_MAX_SMOOTH_STEP = 4
_PALEST_INK = 190


def find_strokes(channels: Channels, tissue: Mask) -> Mask:
    """Long, solid marks of even width that are much darker or smoother than the tissue.

    Parameters
    ----------
    channels
        The overview, on neutral glass.
    tissue
        What has been taken for tissue so far.

    Returns
    -------
    numpy.ndarray
        A mask of the overview.
    """
    step = 1 if tissue.size <= _MAX_FULL_SIZE else 2
    pixels, searched = np.ascontiguousarray(channels[:, ::step, ::step]), tissue[::step, ::step]
    sample = pixels[:, ::4, ::4][:, searched[::4, ::4]]
    strokes = np.zeros_like(searched)
    if sample.size:
        usual = np.median(sample, axis=1)
        for dark in _darkened(pixels, usual):
            for region in _solid_regions(dark & searched, pixels):
                if _is_dark_veil(region, searched) and region.is_stroke:
                    region.paint(strokes, True)
        smooth_strokes = _smooth_strokes(pixels, searched, is_stained_blue=usual[1] > usual[0])
        if smooth_strokes.any():
            strokes |= grown(smooth_strokes)  # Their edges are not smooth.
    if not strokes.any():
        return np.zeros_like(tissue)
    return grown(strokes).repeat(step, axis=0).repeat(step, axis=1)[: tissue.shape[0], : tissue.shape[1]]


def _solid_regions(mask: Mask, channels: Channels) -> list[Region]:
    """The regions of a mask, unless it is all specks, as on most slides."""
    if np.count_nonzero(mask) < _MIN_STROKE or not _has_interior(mask := majority(mask)):
        return []
    return find_regions(mask, channels, _MIN_STROKE, _MOST_STROKES)


def _has_interior(mask: Mask) -> bool:
    return int(np.count_nonzero(~grown(~mask))) >= _MIN_INTERIOR


def _darkened(channels: Channels, usual: NDArray[np.float64]) -> Iterator[Mask]:
    """The pixels that could be tissue of the `usual` colour under each kind of ink."""
    red, green, blue = channels
    dark_red, dark_green, dark_blue = (int(_DARKENING * value) for value in usual)
    # Blue and green ink absorb red. Dense nuclei do too, but they absorb far more green.
    yield (red < dark_red) & (green - red > min(-18, int(usual[1] - usual[0]) // 4))
    # Black ink absorbs blue as well, which of the stains only brown DAB does.
    yield (red < dark_red) & (blue < dark_blue) & (green - blue <= 10)
    if usual[1] > usual[0]:  # Over a blue or green stain, red and blue ink show by absorbing green.
        yield (green < dark_green) & (red < int(usual[0]) + 10)


def _is_dark_veil(region: Region, tissue: Mask) -> bool:
    if (around := region.tissue_around(tissue)) is None:
        return False
    red, green, blue = passed = region.colour / np.maximum(around.colour, 1)
    # Denser haematoxylin or eosin takes out green above all, and spares blue.
    is_like_stain = red > 0.8 * green and blue > 1.2 * green and around.colour[0] > around.colour[1]
    return bool(passed.min() < _DARKENING and not is_like_stain) and region.is_duller_than(around)


def _smooth_strokes(channels: Channels, tissue: Mask, *, is_stained_blue: bool) -> Mask:
    """Ink of any colour on glass, and opaque ink on a blue or green stain.

    Within other tissue, a smooth band may be colloid or serum, and is left alone.
    """
    red, green, blue = channels
    steps = np.zeros_like(green)
    steps[1:] = np.abs(green[1:] - green[:-1])
    steps[:, 1:] += np.abs(green[:, 1:] - green[:, :-1])
    coloured = tissue & (np.minimum(np.minimum(red, green), blue) < _PALEST_INK)
    smooth, strokes = steps <= _MAX_SMOOTH_STEP, np.zeros_like(tissue)
    regions = _solid_regions(coloured & smooth, channels)
    if regions and _has_interior(majority(coloured & ~smooth)):
        for region in regions:
            if region.texture < MIN_TISSUE_TEXTURE and region.is_stroke:
                around = region.tissue_around(coloured)
                if around is None or (is_stained_blue and around.texture >= 2 * MIN_TISSUE_TEXTURE):
                    region.paint(strokes, True)
    return strokes
