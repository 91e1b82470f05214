"""The images in a TIFF file, and what the file says about each."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from xml.etree import ElementTree

import numpy as np
from tifffile import FILETYPE, PHOTOMETRIC, RESUNIT, TiffFile, TiffPage, TiffPageSeries

from napari_hcft.slides.pixel_size import PixelSize, first_believable

_MICRONS_PER_RESOLUTION_UNIT: dict[int, float] = {
    RESUNIT.INCH: 25_400,
    RESUNIT.CENTIMETER: 10_000,
    RESUNIT.MILLIMETER: 1000,
    RESUNIT.MICROMETER: 1,
}
# As OME and ImageJ spell them, case-folded, which turns the micro sign into a Greek mu.
_MICRONS_PER_UNIT = {
    **dict.fromkeys(("\u03bcm", "\\u00b5m", "um", "micron", "microns", "micrometer", "micrometre"), 1.0),
    "pm": 1e-6,
    "å": 1e-4,
    "nm": 1e-3,
    "mm": 1e3,
    "cm": 1e4,
    "dm": 1e5,
    "m": 1e6,
    **dict.fromkeys(("in", "inch"), 25_400.0),
}
_NUMBER = r"(\d*[.,]?\d+(?:[eE][-+]?\d+)?)"
_ASSOCIATED = "(label|macro|overview|thumbnail|preview)"


@dataclass(frozen=True, eq=False)
class TiffImage:
    """One picture at one size."""

    planes: tuple[TiffPage, ...]
    """One page, or one for each channel."""
    pixel_size: PixelSize | None = None
    is_reduced: bool = False
    """The file says that it is a smaller copy of another image."""
    is_associated: bool = False
    """The file says that it is a label, a thumbnail or the like. These may show a patient's name."""
    channel_names: tuple[str, ...] = ()
    significant_bits: int | None = None

    @property
    def page(self) -> TiffPage:
        return self.planes[0]

    @property
    def size(self) -> tuple[int, int]:
        return self.page.imagewidth, self.page.imagelength

    @property
    def area(self) -> int:
        return self.page.imagewidth * self.page.imagelength

    @property
    def channel_count(self) -> int:
        return len(self.planes) * self.page.samplesperpixel

    def sub_images(self) -> list["TiffImage"]:
        """The images in its SubIFDs, where OME-TIFF keeps a pyramid."""
        children = [[child.aspage() for child in plane.pages or ()] for plane in self.planes]
        return [
            replace(
                self, planes=planes, pixel_size=None, is_reduced=True, is_associated=_is_associated(planes[0])
            )
            for planes in zip(*children, strict=False)
        ]


def read_images(file: TiffFile) -> list[TiffImage]:
    """A file's images in order, without their SubIFDs. Of several focal planes or times, only the first."""
    pages = [page.aspage() for page in file.pages]
    images, in_series = [], set()
    # Elsewhere a page is an image, and tifffile's series would be a guess from the pages' shapes.
    if file.is_ome or file.is_imagej or pages[0].photometric == PHOTOMETRIC.MINISBLACK:
        described = _ome_images(file)
        for series in (level for each in file.series for level in each.levels):
            members = [page for page in series if page is not None and page.parent is file]
            if members and members[0].treeindex[1:]:
                continue  # A SubIFD.
            in_series |= {page.offset for page in members}
            same_size = described[series.keyframe.imagewidth, series.keyframe.imagelength]
            ome = same_size.pop(0) if same_size else None
            if planes := _first_planes(series, file):
                images.append(_describe(planes, ome))
    images += [_describe((page,), None) for page in pages if page.offset not in in_series]
    return sorted(images, key=lambda image: image.page.treeindex)


def _first_planes(series: TiffPageSeries, file: TiffFile) -> tuple[TiffPage, ...]:
    """The pages of each channel at the first focal plane and time, as far as this file holds them."""
    page_axes = len(series.axes) - len(series.keyframe.axes)
    axes, shape = series.axes[:page_axes], series.shape[:page_axes]
    numbers = [0]
    if series.keyframe.samplesperpixel == 1 and np.prod(shape) == len(series):
        # tifffile calls an axis Q or I when the file does not name it.
        channel_axis = "C" if "C" in axes else "SQI"
        wanted = tuple(slice(None) if axis in channel_axis else 0 for axis in axes)
        numbers = np.arange(len(series)).reshape(shape)[wanted].ravel().tolist()
    pages = [series[number] for number in numbers]
    return tuple(page.aspage() for page in pages if page is not None and page.parent is file)


def _ome_images(file: TiffFile) -> dict[tuple[int, int], list[ElementTree.Element]]:
    """OME's `Image` elements, by width and height."""
    images = defaultdict(list)
    try:
        for image in ElementTree.fromstring(file.ome_metadata or "<none/>").iterfind("{*}Image"):
            for pixels in image.iterfind("{*}Pixels"):
                images[int(pixels.get("SizeX", 0)), int(pixels.get("SizeY", 0))].append(image)
    except ElementTree.ParseError:
        pass  # tifffile has logged it, and reads the file as a plain TIFF.
    return images


def _describe(planes: tuple[TiffPage, ...], ome: ElementTree.Element | None) -> TiffImage:
    page = planes[0]
    pixels = None if ome is None else ome.find("{*}Pixels")
    if ome is None or pixels is None:
        is_reduced = bool(page.subfiletype & FILETYPE.REDUCEDIMAGE)
        return TiffImage(planes, page_pixel_size(page), is_reduced, _is_associated(page))
    return TiffImage(
        planes,
        first_believable([_ome_pixel_size(pixels), page_pixel_size(page)]),
        is_associated=bool(re.search(rf"(^|[\s_-]){_ASSOCIATED}( image)?$", ome.get("Name", ""), re.I)),
        channel_names=tuple(channel.get("Name", "") for channel in pixels.iterfind("{*}Channel")),
        significant_bits=int(pixels.get("SignificantBits", 0)) or None,
    )


def _is_associated(page: TiffPage) -> bool:
    """Aperio starts a line of the description with the word. QPTIFF gives it as the `ImageType`."""
    text = f"{page.description}\n{page.tags.valueof('PageName', '')}"
    return bool(re.search(rf"(^|<ImageType>){_ASSOCIATED}\b(?!\s*[=:])", text, re.I | re.M))


def _ome_pixel_size(pixels: ElementTree.Element) -> PixelSize:
    def microns(axis: str) -> float:
        unit = pixels.get(f"PhysicalSize{axis}Unit", "um").casefold()
        number = re.fullmatch(_NUMBER, pixels.get(f"PhysicalSize{axis}", "").strip())
        return _as_float(number[1]) * _MICRONS_PER_UNIT.get(unit, 0) if number else 0

    return PixelSize(microns("X") or microns("Y"), microns("Y") or microns("X"))


def page_pixel_size(page: TiffPage) -> PixelSize | None:
    """The first believable pixel size in a page's text or tags."""
    return first_believable(_stated_pixel_sizes(page))


def _stated_pixel_sizes(page: TiffPage) -> Iterator[PixelSize]:
    # tifffile leaves a description that it cannot decode as bytes.
    text = "\n".join(str(tag.value) for tag in page.tags.getall("ImageDescription") or ())
    # Aperio's fields are repeated when a slide is saved again. As in OpenSlide, the last counts.
    for number in reversed(re.findall(rf"\|\s*MPP\s*=\s*\+?{_NUMBER}", text)):
        yield PixelSize(_as_float(number), _as_float(number))

    across, down = page.resolution
    if "YResolution" not in page.tags:
        down = across
    if across and down:
        imagej_unit = str((page.parent.imagej_metadata or {}).get("unit", "")).casefold()
        for microns in (
            _MICRONS_PER_UNIT.get(imagej_unit, 0),
            _MICRONS_PER_RESOLUTION_UNIT.get(page.resolutionunit, 0),
        ):
            yield PixelSize(microns / across, microns / down)

    for number in re.findall(f"<PixelSizeMicrons>{_NUMBER}<", text):  # QPTIFF.
        yield PixelSize(_as_float(number), _as_float(number))


def _as_float(number: str) -> float:
    return float(number.replace(",", "."))
