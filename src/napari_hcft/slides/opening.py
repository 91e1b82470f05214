"""Finding slide files, and choosing the library that reads each."""

import os
from collections.abc import Collection
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path

import openslide
from tifffile import COMPRESSION, TiffFile

from napari_hcft.errors import HcftError, SlideError
from napari_hcft.files import PathLike
from napari_hcft.slides.paths import PICTURE_SUFFIXES, main_file, scene_holder, slide_id
from napari_hcft.slides.picture import PictureSlide
from napari_hcft.slides.slide import Slide, believable
from napari_hcft.slides.tiff import TiffSlide, check_whole
from napari_hcft.slides.vendor import VendorSlide

__all__ = [
    "files_by_slide",
    "find_slides",
    "fingerprint",
    "main_file",
    "open_slide",
    "scene_holder",
    "slide_id",
]

_PLAIN_TIFF_VENDORS = (None, "aperio", "generic-tiff")
_FINGERPRINT_BYTES = 2**16


def open_slide(path: PathLike, *, mpp: float | None = None, fallback_mpp: float | None = None) -> Slide:
    """Open a slide file, or a folder of DICOM files.

    `mpp` overrides the file's pixel size; `fallback_mpp` is used only if the file gives none.
    """
    path = Path(path)
    for given in (mpp, fallback_mpp):
        if given is not None and not believable(given):
            raise SlideError(path, f"{given} microns per pixel is not a believable pixel size.")
    try:
        slide = _open(main_file(path))
    except SlideError:
        raise
    except Exception as error:  # A damaged header can make the readers raise almost anything.
        raise SlideError(path, f"is not a slide that can be read ({error}).") from error
    slide.path = path
    slide.mpp = mpp or slide.mpp or fallback_mpp
    return slide


def _open(path: Path) -> Slide:
    if path.suffix.lower() in PICTURE_SUFFIXES:
        return PictureSlide(path)
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor not in (*_PLAIN_TIFF_VENDORS, "philips"):
        return VendorSlide(path)
    with ExitStack() as cleanup:
        file = cleanup.enter_context(TiffFile(path))
        check_whole(path, file)
        # Philips pads its levels, and tifffile can get this JPEG 2000's colours wrong.
        if vendor == "philips" or file.pages.first.compression == COMPRESSION.APERIO_JP2000_YCBC:
            return VendorSlide(path)
        slide = TiffSlide(path, file)
        cleanup.pop_all()
        return slide


def find_slides(folder: Path) -> list[Path]:
    """The slides in a folder and those below it. A folder of DICOM files is one slide."""
    if not folder.is_dir():
        raise HcftError(f"{folder}: no such folder.")
    found: list[Path] = []
    visited: set[Path] = set()
    for parent, children, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        visited.add(here.resolve())
        children[:] = [c for c in children if not c.startswith(".") and (here / c).resolve() not in visited]
        files = [here / name for name in names if not name.startswith(".") and slide_id(name) != name]
        found += {here if file.suffix.lower() == ".dcm" else file for file in files}
    # Beside real slides, pictures are their thumbnails or masks.
    return sorted([path for path in found if path.suffix.lower() not in PICTURE_SUFFIXES] or found)


def fingerprint(path: Path) -> str:
    """Tells a replaced slide from the same one copied elsewhere, without reading gigabytes."""
    main = main_file(path)
    try:
        size = main.stat().st_size
        digest = sha256(str(size).encode())
        with main.open("rb") as file:
            for start in (0, size // 2, max(0, size - _FINGERPRINT_BYTES)):
                file.seek(start)
                digest.update(file.read(_FINGERPRINT_BYTES))
    except OSError as error:
        raise SlideError(path, f"cannot be read ({error.strerror}).") from error
    return digest.hexdigest()[:16]


def files_by_slide(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """Files named after slides, in a folder and those below it, by case-folded slide id."""
    if not folder.is_dir():
        raise HcftError(f"{folder}: no such folder.")
    found: dict[str, Path] = {}
    for path in sorted(folder.rglob("[!.]*")):
        if path.suffix.lower() in suffixes and found.setdefault(slide_id(path.stem).casefold(), path) != path:
            raise HcftError(f"{path} and {found[slide_id(path.stem).casefold()]} are for the same slide.")
    return found
