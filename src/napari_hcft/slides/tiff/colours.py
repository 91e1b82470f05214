"""Turning a TIFF's stored samples into 8-bit RGB, or saying why that cannot be done."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TIFF, TiffPage

from napari_hcft.slides.slide import GLASS, Pixels, on_glass
from napari_hcft.slides.tiff.codestreams import jpeg2000_is_subsampled, jpeg2000_names_its_colours
from napari_hcft.slides.tiff.metadata import TiffImage

JPEG = (6, 7, 33007, 34892)
JPEG2000 = (33003, 33004, 33005, 34712)
# Under these, Aperio and libvips store YCbCr and other writers RGB. The photometric tag says RGB for all.
_JPEG2000_YCBCR = (33003, 33004)
_CAMERA_BITS = (8, 10, 12, 14, 16)
_FULL_RANGE = (0, 255, 128, 255, 128, 255)
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
_MAX_CHROMA_SLOPE = 0.5
_GAMUT_MARGIN, _MIN_GLASS, _MIN_GLASS_SHARE = 16, 200, 0.02
_UNNAMED_CHANNEL = r"(c|ch|channel)?[\s\d:_-]*|.*(bright|rgb).*|(tl|bf)\b.*"
BRIGHTFIELD_ONLY = "Only brightfield RGB slides can be read."


def reason_to_refuse(image: TiffImage) -> str | None:
    """Why an image cannot be read as RGB, going by its tags."""
    page, channels = image.page, image.channel_count
    if page.photometric == PHOTOMETRIC.MINISBLACK:
        if channels != 3 or _channel_order(image) is None:
            names = f" ({', '.join(image.channel_names)})" if any(image.channel_names) else ""
            return f"has {channels} greyscale or fluorescence channel(s){names}. {BRIGHTFIELD_ONLY}"
    elif (page.photometric, channels) not in (
        (PHOTOMETRIC.RGB, 3),
        (PHOTOMETRIC.RGB, 4),
        (PHOTOMETRIC.YCBCR, 3),
        (PHOTOMETRIC.PALETTE, 1),
    ):
        name = "CMYK" if page.photometric == PHOTOMETRIC.SEPARATED else _name(page.photometric)
        return f"stores its colours as {name}, in {channels} channel(s). {BRIGHTFIELD_ONLY}"
    if page.dtype not in (np.uint8, np.uint16) or not isinstance(page.bitspersample, int):
        return f"has {page.bitspersample}-bit {page.dtype} samples. Save it as 8-bit or 16-bit RGB."
    if page.compression != COMPRESSION.NONE and page.compression not in TIFF.DECOMPRESSORS:
        return f"has a compression that cannot be decoded ({_name(page.compression)}). Save it with JPEG."
    if page.is_subsampled and not (_is_interleaved_jpeg(page) or page.compression in JPEG2000):
        return "has subsampled YCbCr colours, which can be read only from JPEG or JPEG 2000 tiles."
    return None


def _significant_bits(image: TiffImage, brightest: int) -> int:
    """How many bits of a 16-bit sample are in use, given the brightest value in some of its tiles.

    Cameras of 10 to 14 bits often fill only the low ones, and their files do not always say so.
    """
    stated = image.significant_bits
    if stated and 8 <= stated < 16 and brightest < 2**stated:
        return stated
    return next(bits for bits in _CAMERA_BITS if brightest < 2**bits) if brightest else 16


@dataclass(frozen=True)
class Colours:
    """How one image's samples stand for colours."""

    bits: int
    order: tuple[int, ...] | None = None
    """Which channels are red, green and blue, if not the first three."""
    palette: Pixels | None = None
    ycbcr_range: tuple[float, ...] | None = None
    """If the samples are YCbCr, each channel's black and white on a scale of 255."""
    luma_weights: tuple[float, ...] = _LUMA_WEIGHTS
    alpha: int = EXTRASAMPLE.UNASSALPHA

    @classmethod
    def of(cls, image: TiffImage, first_tile: bytes, sample: Callable[[], np.ndarray]) -> "Colours":
        """Go by the tags. Where writers mean different things by them, `sample()` gives values to go by."""
        page, bits = image.page, image.page.bitspersample
        if page.photometric == PHOTOMETRIC.PALETTE:
            palette = np.asarray(page.colormap).T
            return cls(8, palette=(palette >> 8 if palette.max() > 255 else palette).astype(np.uint8))
        if bits == 16:
            bits = _significant_bits(image, int(sample()[..., :3].max(initial=0)))
        if page.photometric == PHOTOMETRIC.MINISBLACK:
            return cls(bits, order=_channel_order(image))
        if _may_decode_as_ycbcr(page, first_tile) and (
            page.compression not in JPEG2000 or _fits_ycbcr(cls(bits).to_rgb(sample()))
        ):
            stored_range = _fractions(page, "ReferenceBlackWhite") if page.bitspersample == 8 else ()
            weights = _fractions(page, "YCbCrCoefficients") or _LUMA_WEIGHTS
            return cls(bits, ycbcr_range=stored_range or _FULL_RANGE, luma_weights=weights)
        return cls(bits, alpha=page.extrasamples[0] if page.extrasamples else EXTRASAMPLE.UNASSALPHA)

    def to_rgb(self, samples: np.ndarray) -> Pixels:
        """Samples of shape (height, width, channels) as 8-bit RGB. What is transparent becomes glass."""
        if self.palette is not None:
            return self.palette[samples[..., 0]]
        if self.bits < 8:
            samples = (samples * (255 / (2**self.bits - 1))).astype(np.uint8)
        elif samples.dtype != np.uint8:
            samples = np.minimum(samples >> (self.bits - 8), 255).astype(np.uint8)
        if self.ycbcr_range:
            rgb = _from_ycbcr(samples, self.ycbcr_range, self.luma_weights)
            return np.rint(rgb).clip(0, 255).astype(np.uint8)
        if self.order:
            return samples[..., self.order]
        if samples.shape[-1] == 3:
            return samples
        if self.alpha == EXTRASAMPLE.UNSPECIFIED:
            return samples[..., :3]
        if self.alpha == EXTRASAMPLE.ASSOCALPHA:
            opacity = samples[..., 3:]
            return np.minimum(samples[..., :3], opacity) + (GLASS - opacity)
        return on_glass(samples)


def _channel_order(image: TiffImage) -> tuple[int, ...] | None:
    """Which of three separate channels are red, green and blue. None if they are named as something else."""
    names = [name.strip().casefold() for name in image.channel_names]
    colours = [re.search(r"(?<![a-z])(red|green|blue|r|g|b)(?![a-z])", name) for name in names]
    initials = [colour[1][0] for colour in colours if colour]
    if sorted(initials) == ["b", "g", "r"]:
        return tuple(initials.index(initial) for initial in "rgb")
    return (0, 1, 2) if all(re.fullmatch(_UNNAMED_CHANNEL, name) for name in names) else None


def _may_decode_as_ycbcr(page: TiffPage, tile: bytes) -> bool:
    tagged = page.photometric == PHOTOMETRIC.YCBCR
    if page.compression in JPEG2000 and page.planarconfig == PLANARCONFIG.CONTIG:
        if page.samplesperpixel != 3 or jpeg2000_is_subsampled(tile):
            return False
        return tagged or (page.compression in _JPEG2000_YCBCR and not jpeg2000_names_its_colours(tile))
    return tagged and not _is_interleaved_jpeg(page)


def _fits_ycbcr(sample: Pixels) -> bool:
    """Whether pixels can be YCbCr, and not RGB.

    In RGB, glass is high in all three channels, and they rise and fall together, which luma and chroma do
    not. Taken for YCbCr, most of it gives colours that cannot exist. Strong compression gives some too.
    """
    values = sample[sample.any(axis=-1)]  # Zeros are padding in either.
    if len(values) < 2:
        return True
    rgb = _from_ycbcr(values, _FULL_RANGE, _LUMA_WEIGHTS)
    impossible = ((rgb < -_GAMUT_MARGIN) | (rgb > 255 + _GAMUT_MARGIN)).any(axis=-1)
    variance, *covariances = np.cov(values.T)[0]
    together = min(covariances) > _MAX_CHROMA_SLOPE * variance + 1
    has_glass = (values.min(axis=1) > _MIN_GLASS).mean() > _MIN_GLASS_SHARE
    return not (has_glass or together or impossible.mean() > 0.5)


def _is_interleaved_jpeg(page: TiffPage) -> bool:
    return page.compression in JPEG and page.planarconfig == PLANARCONFIG.CONTIG


def _from_ycbcr(samples: Pixels, stored_range: tuple[float, ...], weights: tuple[float, ...]) -> np.ndarray:
    """As in section 21 of the TIFF specification."""
    black, white = np.array(stored_range, np.float32).reshape(3, 2).T
    scaled = (samples - black) * (np.array([255, 127, 127], np.float32) / (white - black))
    luma, blue_chroma, red_chroma = np.moveaxis(scaled, -1, 0)
    red_weight, green_weight, blue_weight = weights
    red = luma + red_chroma * (2 - 2 * red_weight)
    blue = luma + blue_chroma * (2 - 2 * blue_weight)
    green = (luma - red_weight * red - blue_weight * blue) / green_weight
    return np.dstack([red, green, blue])


def _fractions(page: TiffPage, tag: str) -> tuple[float, ...]:
    values = page.tags.valueof(tag, ())
    return tuple(top / bottom for top, bottom in zip(values[::2], values[1::2], strict=True))


def _name(code: int) -> str:
    return getattr(code, "name", str(code))
