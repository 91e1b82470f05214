"""Telling stained tissue from glass, pen and the dark edges of a scan."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_hcft.errors import SlideError
from napari_hcft.slides.slide import Pixels, Slide, check_damage, looks_like_fluorescence

Mask = NDArray[np.bool_]
Channel = NDArray[np.int16]

_MASK_MPP = 8.0
_MAX_MASK_SIDE = 3072
_THUMBNAIL_SIDE = 512
_VALUES_PER_PATCH = 16 * 16 * 3  # In an overview, for a patch of the usual size.
# Fixed thresholds, on a scale of 0 to 255: an adaptive one would cut an all-tissue field in half.
_MIN_STAIN = 7
_MIN_GLASS = 200
_MAX_BLACK = 50
_MIN_CORE_SHARE = 0.05


@dataclass(frozen=True)
class Tissue:
    mask: Mask
    downsample: float
    """Level-0 pixels per pixel of the mask."""

    def touches(self, x: int, y: int, span: int) -> bool:
        left, top, right, bottom = (round(edge / self.downsample) for edge in (x, y, x + span, y + span))
        return bool(self.mask[top : max(bottom, top + 1), left : max(right, left + 1)].any())


def required_mpp(slide: Slide) -> float:
    if slide.mpp is None and slide.pixel_size:
        raise SlideError(
            slide.path,
            f"its pixels are not square ({slide.pixel_size.x:.3g} x {slide.pixel_size.y:.3g} µm). "
            "Resample it, or, if the file is wrong, give the right size in an 'mpp' column.",
        )
    if slide.mpp is None:
        raise SlideError(
            slide.path,
            "the file gives no believable pixel size (mpp). "
            "Give it with --slide-mpp, or in an 'mpp' column of the label table.",
        )
    return slide.mpp


def detect_tissue(slide: Slide) -> tuple[Tissue, Pixels]:
    """The slide's tissue, and a thumbnail of the slide for people to look at."""
    wanted = max(_MASK_MPP / required_mpp(slide), max(slide.width, slide.height) / _MAX_MASK_SIDE)
    overview, downsample = slide.read_overview(wanted)
    check_damage(slide.path, slide.damaged, overview.size // _VALUES_PER_PATCH)
    if looks_like_fluorescence(overview[::8, ::8]):
        raise SlideError(
            slide.path, "has a dark background, like fluorescence. Only brightfield is analysed."
        )
    # Shrunk first, as a profile is slow to apply.
    thumbnail = Image.fromarray(overview).reduce(max(1, max(overview.shape) // _THUMBNAIL_SIDE))
    return Tissue(tissue_mask(overview), downsample), slide.for_display(np.asarray(thumbnail))


def tissue_mask(overview: Pixels) -> Mask:
    """Stain has colour where glass, dust and shadow are grey; ink has colours that no stain has."""
    red, green, blue = (overview[..., c].astype(np.int16) + tint for c, tint in enumerate(_tint(overview)))
    brightest = np.maximum(np.maximum(red, green), blue)
    colour = brightest - np.minimum(np.minimum(red, green), blue)
    # Both stains absorb green, so green is never the brightest channel of tissue.
    stained = (colour >= _MIN_STAIN) & (brightest - green >= _MIN_STAIN // 2 + 1)
    return _majority(stained) & (_neighbours(_ink(red, green, blue)) == 0)


def _ink(red: Channel, green: Channel, blue: Channel) -> Mask:
    """A stroke's core has a colour that no stain has. Its thinner parts are known by touching the core."""
    brightest = np.maximum(red, blue)
    inks = (
        (green - red > 20, (green - red > -18) & (blue - green < 45)),
        ((red - blue > 100) & (green < 55), (red - blue > 60) & (red - green > 85)),
        (brightest < _MAX_BLACK, (brightest < 125) & (blue - red < 10) & (brightest - green < 55)),
    )
    found = np.zeros(red.shape, bool)
    for core, fringe in inks:
        if (stroke := _majority(core)).any():
            from scipy.ndimage import label  # Slow to import, and most slides have no ink.

            # A speck of dust must not take a whole piece of dark tissue with it, so the core needs a share.
            pieces, count = label(stroke | _majority(fringe))
            cores, sizes = (np.bincount(pieces[where], minlength=count + 1) for where in (stroke, pieces > 0))
            found |= stroke | (cores > _MIN_CORE_SHARE * sizes)[pieces]
    return found


def _tint(overview: Pixels) -> NDArray[np.int16]:
    """What to add to each channel to make this scanner's glass grey."""
    sample = overview[::4, ::4].reshape(-1, 3).astype(np.int16)
    red, green, blue = sample.T
    # Pure white is padding, not scanned glass; a green dip is faint stain.
    glass = sample[
        (sample.min(axis=1) > _MIN_GLASS) & (sample.min(axis=1) < 255) & (red + blue - 2 * green < 8)
    ]
    if len(glass) < 0.05 * len(sample):
        return np.zeros(3, np.int16)
    colour = np.median(glass, axis=0)
    return (colour.max() - colour).astype(np.int16)


def _majority(mask: Mask) -> Mask:
    """Drops specks and closes pinholes."""
    return _neighbours(mask) > 4


def _neighbours(mask: Mask) -> NDArray[np.uint8]:
    """How many pixels are set in the 3 x 3 square around each."""
    padded = np.pad(mask, 1, "edge").view(np.uint8)
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]
