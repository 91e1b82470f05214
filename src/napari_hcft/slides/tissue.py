"""Telling stained tissue from glass, pen and the dark edges of a scan."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from napari_hcft.errors import SlideError
from napari_hcft.slides.glass import USUAL_GLASS, balanced
from napari_hcft.slides.ink import sort_pen_colours
from napari_hcft.slides.regions import MIN_TISSUE_TEXTURE, Channels, Mask, find_regions, grown, majority
from napari_hcft.slides.slide import Pixels, Slide, check_damage, looks_like_fluorescence
from napari_hcft.slides.strokes import find_strokes

_MASK_MPP = 8.0
_MAX_MASK_SIDE = 3072
_THUMBNAIL_SIDE = 512
_VALUES_PER_PATCH = 16 * 16 * 3  # In an overview, for a patch of the usual size.
# Fixed thresholds, on a scale of 0 to 255: an adaptive one would cut an all-tissue field in half.
_MIN_STAIN, _MIN_GREEN_DIP = 7, 4
_SHADOW_PER_COLOUR = 6
_MIN_OTHER_STAIN, _MAX_GREY_STAIN = 12, 205
_MIN_OTHER_SHARE, _MIN_OTHER_REGION = 0.25, 400


@dataclass(frozen=True)
class Tissue:
    mask: Mask
    downsample: float
    """Level-0 pixels per pixel of the mask."""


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
    """Whatever is not glass, shadow or ink."""
    channels = balanced(overview)
    red, green, blue = channels
    brightest = np.maximum(np.maximum(red, green), blue)
    colour = brightest - np.minimum(np.minimum(red, green), blue)
    # The usual stains absorb green, so even a trace of colour is tissue if green is not its brightest.
    # A shadow has a trace too, but far less than a stain that is as dark.
    is_coloured = (colour >= _MIN_STAIN) & (_SHADOW_PER_COLOUR * colour + brightest >= USUAL_GLASS)
    stained = majority(is_coloured & (brightest - green >= _MIN_GREEN_DIP))
    ink, pen_coloured_stain = sort_pen_colours(channels, stained)
    if ink.any():
        ink = grown(ink)
    tissue = (stained | pen_coloured_stain) & ~ink
    rest = ((colour >= _MIN_OTHER_STAIN) | (brightest < _MAX_GREY_STAIN)) & ~(tissue | ink)
    _add_other_stains(tissue, rest, channels)
    return tissue & ~find_strokes(channels, tissue)


def _add_other_stains(tissue: Mask, rest: Mask, channels: Channels) -> None:
    """Grey, yellow or pale green is tissue if there is much of it and it has texture, as shadows do not."""
    least = _MIN_OTHER_SHARE * np.count_nonzero(tissue)
    if np.count_nonzero(rest) <= least:
        return
    regions = find_regions(majority(rest), channels, _MIN_OTHER_REGION)
    textured = [region for region in regions if region.texture >= MIN_TISSUE_TEXTURE]
    if sum(region.area for region in textured) > least:
        for region in textured:
            region.paint(tissue, True)
