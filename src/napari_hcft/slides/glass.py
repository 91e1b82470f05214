"""The colour of a slide's bare glass, which differs with the scanner's lamp and exposure."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_hcft.slides.regions import Channels
from napari_hcft.slides.slide import Pixels

# All on a scale of 0 to 255.
USUAL_GLASS = 235
_DIMMEST_GLASS = 100
_PADDING = 253
_MAX_UNEVENNESS = 2
_GLASS_SPREAD = 12
_MIN_GREEN_DIP = 8
_MAX_TINT = 0.2
_MIN_GLASS_SHARE = 0.03
_SAMPLE_SIDE, _MIN_BLOCK = 256, 4


def balanced(overview: Pixels) -> Channels:
    """The overview as it would be on neutral glass of the usual brightness."""
    picture = Image.fromarray(overview)
    glass = glass_colour(np.asarray(picture.reduce(max(_MIN_BLOCK, max(picture.size) // _SAMPLE_SIDE))))
    if glass is not None and glass.min() < (level := max(glass.max(), USUAL_GLASS)):
        table = np.rint(np.outer(level / glass, np.arange(256))).clip(0, 255).astype(int)
        overview = np.asarray(picture.point(table.ravel().tolist()))
    return np.moveaxis(overview, -1, 0).astype(np.int16, order="C")


def glass_colour(picture: Pixels) -> NDArray[np.float64] | None:
    """The brightest colour that is even, nearly grey and not rare. None if the picture shows no glass."""
    channels = np.moveaxis(picture, -1, 0).astype(np.int16, order="C")
    green, brightest, darkest = channels[1], channels.max(axis=0), channels.min(axis=0)
    even = np.ones(green.shape, bool)
    even[1:] &= np.abs(np.diff(green, axis=0)) <= _MAX_UNEVENNESS
    even[:, 1:] &= np.abs(np.diff(green, axis=1)) <= _MAX_UNEVENNESS
    scanned = darkest < _PADDING  # Pure white is padding, or glass that needs no correction.
    possible = even & scanned & (darkest > _DIMMEST_GLASS) & (brightest - darkest < _MAX_TINT * brightest)
    if possible.mean() < _MIN_GLASS_SHARE:
        return None
    # The level that the brightest few percent of the picture reach.
    level = np.quantile(green[possible], 1 - _MIN_GLASS_SHARE / 2 / possible.mean())
    glass = possible & (green > level - _GLASS_SPREAD)
    if glass.mean() < _MIN_GLASS_SHARE:
        return None
    colour = np.median(picture[glass], axis=0)
    if colour[0] + colour[2] - 2 * colour[1] >= _MIN_GREEN_DIP:
        # A faint stain has this tint too. Glass has nothing brighter beside it, and tissue on it.
        brighter = scanned & (green > level + _GLASS_SPREAD)
        stained = darkest < level - 3 * _GLASS_SPREAD
        if brighter.mean() > 0.01 or not stained.any():
            return None
    return colour
