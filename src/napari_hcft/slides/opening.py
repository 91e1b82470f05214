"""Finding slides, and choosing the library that reads each."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path

import openslide
from tifffile import COMPRESSION, TiffFile, TiffFileError

from napari_hcft.errors import HcftError, SlideError
from napari_hcft.files import PathLike
from napari_hcft.slides.dicom import dicom_slides
from napari_hcft.slides.paths import (
    PICTURE_SUFFIXES,
    TIFF_SUFFIXES,
    dicom_files,
    how_to_convert,
    main_file,
    scene_holder,
    scene_number,
    scene_path,
    slide_id,
)
from napari_hcft.slides.picture import PictureSlide
from napari_hcft.slides.pixel_size import believable
from napari_hcft.slides.slide import Slide
from napari_hcft.slides.tiff.metadata import page_pixel_size
from napari_hcft.slides.tiff.reader import TiffSlide, check_whole
from napari_hcft.slides.tiff.scenes import largest_scene, read_scenes
from napari_hcft.slides.vendor import VendorSlide

__all__ = [
    "find_slides",
    "fingerprint",
    "main_file",
    "open_slide",
    "scene_holder",
    "scenes_of",
    "slide_id",
]

_PLAIN_TIFF_VENDORS = (None, "aperio", "generic-tiff")
_NEVER_TIFF = (".mrxs", ".vms", ".vmu", ".svslide", ".czi", ".dcm")
_FINGERPRINT_BYTES = 2**16


def open_slide(path: PathLike, *, mpp: float | None = None, fallback_mpp: float | None = None) -> Slide:
    """Open a slide.

    Parameters
    ----------
    path
        A slide file, or a folder of DICOM files. Scene 2 of a file with several is `x.ome.tif#2`, and
        the file's plain name stands for its largest scene.
    mpp
        Microns per pixel, in place of what the file states.
    fallback_mpp
        Microns per pixel, used only if the file states none.

    Returns
    -------
    Slide
        Close it, or use it in a `with` statement.

    Examples
    --------
    >>> with open_slide("slides/tumor_7.svs") as slide:
    ...     patch = slide.read_region(0, 0, 256, 256)
    """
    path = Path(path)
    for given in (mpp, fallback_mpp):
        if given is not None and not believable(given):
            raise SlideError(path, f"{given} microns per pixel is not a believable pixel size.")
    with _naming_the_slide(path):
        slide = _open(main_file(path), scene_number(path))
    slide.path = path
    if mpp:
        slide.mpp = mpp
    elif slide.pixel_size is None:
        slide.mpp = fallback_mpp
    return slide


@contextmanager
def _naming_the_slide(path: Path) -> Iterator[None]:
    try:
        yield
    except SlideError as error:
        raise SlideError(path, error.args[1]) from error.__cause__
    except Exception as error:  # A damaged header can make the readers raise almost anything.
        raise SlideError(path, f"is not a slide that can be read ({error}).") from error


def _open(path: Path, scene: int | None) -> Slide:
    suffix = path.suffix.lower()
    if suffix in PICTURE_SUFFIXES:
        return PictureSlide(path)
    if suffix == ".mrxs" and not (path.with_suffix("") / "Slidedat.ini").is_file():
        raise SlideError(
            path, f"its pixels belong in the folder {path.with_suffix('')}, which is missing or incomplete."
        )
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor in _PLAIN_TIFF_VENDORS and suffix not in _NEVER_TIFF:
        return _open_tiff(path, scene, vendor)
    if vendor == "philips":  # It pads its levels, so that only OpenSlide knows their scale.
        with TiffFile(path) as file:
            check_whole(path, file)
    slide = VendorSlide(path)
    if slide.pixel_size is None and suffix not in _NEVER_TIFF:
        with suppress(TiffFileError), TiffFile(path) as file:
            if file.pages.first.imagewidth == slide.width:
                slide.state_pixel_size(page_pixel_size(file.pages.first))
    return slide


def _open_tiff(path: Path, number: int | None, vendor: str | None) -> Slide:
    with ExitStack() as cleanup:
        file = cleanup.enter_context(TiffFile(path))
        check_whole(path, file)
        scenes = read_scenes(file)
        if number is not None and not 1 <= number <= len(scenes):
            raise SlideError(path, f"the file has {len(scenes)} scene(s), counted from 1.")
        scene = scenes[(number or largest_scene(scenes)) - 1]
        slide: Slide
        # Decoders differ in how they enlarge this format's chroma, and other tools use OpenSlide's.
        if vendor == "aperio" and file.pages.first.compression == COMPRESSION.APERIO_JP2000_YCBC:
            slide = VendorSlide(path)
            slide.state_pixel_size(scene[0].pixel_size)
        else:
            slide = TiffSlide(path, file, scene)
            cleanup.pop_all()
        return slide


def scenes_of(path: Path) -> list[Path]:
    """The slides in one file, or in one folder of DICOM files.

    Parameters
    ----------
    path
        Any slide path.

    Returns
    -------
    list of Path
        A path for each scene or DICOM series, if there are several. Otherwise just `path`, even if it
        cannot be read: opening it says why.
    """
    if path.is_dir():
        return dicom_slides(path) if dicom_files(path) else [path]
    if not path.name.lower().endswith(TIFF_SUFFIXES):
        return [path]
    with suppress(SlideError), _naming_the_slide(path), TiffFile(path) as file:
        count = len(read_scenes(file))
        if count > 1 and openslide.OpenSlide.detect_format(path) in _PLAIN_TIFF_VENDORS:
            return [scene_path(path, number) for number in range(1, count + 1)]
    return [path]


def find_slides(folder: Path) -> list[Path]:
    """The slides in a folder and those below it, with a path for each scene and each DICOM series.

    Slides in a format that cannot be read are listed too, so that they are named and not passed over.
    """
    if not folder.is_dir():
        raise HcftError(f"{folder}: no such folder.")
    found = set(_slide_files(folder))
    readable = {
        slide_id(path.name).casefold() for path in found if not _is_picture(path) and not how_to_convert(path)
    }
    # An original is left out once it has been converted.
    found = {
        path for path in found if not (how_to_convert(path) and slide_id(path.name).casefold() in readable)
    }
    # Beside real slides, pictures are their thumbnails or masks.
    slides = [path for path in found if not _is_picture(path)] or found
    return [scene for path in sorted(slides) for scene in scenes_of(path)]


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def _slide_files(folder: Path) -> Iterator[Path]:
    visited: set[Path] = set()
    for parent, children, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        if how_to_convert(here):  # A Zarr store is a folder.
            children.clear()
            yield here
            continue
        visited.add(here.resolve())
        children[:] = [c for c in children if not c.startswith(".") and (here / c).resolve() not in visited]
        for name in names:
            if not name.startswith(".") and slide_id(name) != name:
                yield here if name.lower().endswith(".dcm") else here / name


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
    if (number := scene_number(path)) is not None:
        with _naming_the_slide(path), TiffFile(main) as tiff:
            # The largest scene is the same slide whether it is named by its number or by the file.
            if number != largest_scene(read_scenes(tiff)):
                digest.update(f"scene {number}".encode())
    return digest.hexdigest()[:16]
