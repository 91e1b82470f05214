"""Telling a pen's ink from stains of the same colour.

Haematoxylin and eosin never have a pen's colours, but Alcian blue, trichrome or Sirius red do. Ink on glass
has no texture, and ink on tissue is a solid mark that darkens and dulls what lies under it. Colours are on a
scale of 0 to 255, on neutral glass, and sizes are in the overview's pixels.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from napari_hcft.slides.regions import (
    MIN_TISSUE_TEXTURE,
    Channels,
    Mask,
    Region,
    find_regions,
    majority,
)
from napari_hcft.slides.slide import MAX_BLACK

Rule = Callable[[Channels, Channels, Channels], Mask]
"""From red, green and blue to the pixels that have some colour."""

_MIN_CORE_SHARE = 0.05
_MIN_STAIN_SHARE, _MAX_STRAY_SHARE = 0.15, 0.01
_MIN_REGION = 64
_NARROW, _MAX_INK_TEXTURE = 40, 9
_PALE_STAIN = 60
_LIGHTER = 10


@dataclass(frozen=True)
class _Pen:
    core: Rule
    """Colours that haematoxylin and eosin never have."""
    fringe: Rule
    """Colours of a stroke's thinner parts, which are ink only where they touch a core."""


def _blue_green_fringe(red: Channels, green: Channels, blue: Channels) -> Mask:
    excess = green - red
    return (excess > 8) | ((excess > -18) & (blue - green < 45) & (green < 190))


def _black_fringe(red: Channels, green: Channels, blue: Channels) -> Mask:
    brightest = np.maximum(red, blue)
    is_brown = green - blue > 10  # DAB.
    return (brightest < 125) & (blue - red < 10) & (brightest - green < 55) & ~is_brown


_BLUE_GREEN = _Pen(lambda red, green, blue: green - red > 20, _blue_green_fringe)
_RED = _Pen(
    lambda red, green, blue: (red - blue > 100) & (green < 55),
    lambda red, green, blue: (red - blue > 60) & (red - green > 85),
)
_BLACK = _Pen(lambda red, green, blue: np.maximum(red, blue) < MAX_BLACK, _black_fringe)


def sort_pen_colours(channels: Channels, stained: Mask) -> tuple[Mask, Mask]:
    """Split the pixels that have a pen's colour into ink and stain.

    Parameters
    ----------
    channels
        The overview, on neutral glass.
    stained
        The pixels that have the hue of a usual stain.

    Returns
    -------
    ink, stain : numpy.ndarray
        Masks of the overview.
    """
    ink, stain = np.zeros_like(stained), np.zeros_like(stained)
    found = {
        pen: marks for pen in (_BLUE_GREEN, _RED, _BLACK) if (marks := _marks(pen, channels)) is not None
    }
    for marks in found.values():
        stained = stained & ~marks
    for pen, marks in found.items():
        dyed = _stain_among(marks, channels, stained, pen)
        ink |= marks & ~dyed
        stain |= dyed
    return ink, stain


def _marks(pen: _Pen, channels: Channels) -> Mask | None:
    """The pixels that have this pen's colour, if there are any."""
    if not pen.core(*channels[:, ::3, ::3]).any() or not (cores := majority(pen.core(*channels))).any():
        return None
    from scipy.ndimage import label  # Slow to import, and most slides have no ink.

    # A speck of dust must not take a whole piece of dark tissue with it, so the core needs a share.
    marks = cores | majority(pen.fringe(*channels))
    labels, count = label(marks)
    members = labels[marks]
    core_areas = np.bincount(labels[cores], minlength=count + 1)
    marks[marks] = (core_areas > _MIN_CORE_SHARE * np.bincount(members))[members]
    return marks | cores


def _stain_among(marks: Mask, channels: Channels, tissue: Mask, pen: _Pen) -> Mask:
    """The marks that are not ink. `tissue` is the slide's tissue of other colours."""
    marked, other = int(np.count_nonzero(marks)), int(np.count_nonzero(tissue))
    may_be_stain = marked > _MIN_STAIN_SHARE * (marked + other)
    stain = np.zeros_like(marks)
    if not may_be_stain and pen is not _BLUE_GREEN:
        return stain
    regions = find_regions(marks, channels, _MIN_REGION)
    if may_be_stain:
        is_alone = other < _MAX_STRAY_SHARE * marked
        inked = [region for region in regions if _is_ink(region, tissue, is_alone=is_alone)]
        rest = marked - sum(region.area for region in inked)
        if rest > _MIN_STAIN_SHARE * (rest + other):
            stain |= marks
            for region in inked:
                region.paint(stain, False)
            return stain
    # A little of the colour is a stain only where it cannot be ink, like mucin among red nuclei.
    for region in regions:
        if _has_texture(region) and _is_lighter(region, tissue) and not _is_thin_mark(region):
            region.paint(stain, True)
    return stain


def _is_ink(region: Region, tissue: Mask, *, is_alone: bool) -> bool:
    """`is_alone` says that the slide has next to no tissue of another colour."""
    if is_alone:
        if region.is_stroke:  # A needle biopsy has this shape too.
            return region.texture < 2 * MIN_TISSUE_TEXTURE
        return not _has_texture(region) and region.colour.min() < _PALE_STAIN
    if _is_thin_mark(region):
        return True
    if not region.is_solid:
        return not _has_texture(region)  # It may be a stroke that has run into stained tissue.
    if region.texture < MIN_TISSUE_TEXTURE:
        return True
    if (around := region.tissue_around(tissue)) is None:
        return region.is_stroke and region.texture < _MAX_INK_TEXTURE
    return region.is_duller_than(around) and not _is_lighter(region, tissue)


def _is_thin_mark(region: Region) -> bool:
    """In a narrow mark, the edges and the streaks of the nib pass for a little texture."""
    return region.texture < _MAX_INK_TEXTURE and region.greatest_width <= _NARROW


def _has_texture(region: Region) -> bool:
    return region.texture >= MIN_TISSUE_TEXTURE or region.has_rough_parts


def _is_lighter(region: Region, tissue: Mask) -> bool:
    """Whether it lets more green and blue through than the tissue around it, as ink on that could not."""
    around = region.tissue_around(tissue)
    return around is not None and bool((region.colour > around.colour + _LIGHTER)[1:].all())
