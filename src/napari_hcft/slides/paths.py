"""How a slide is named.

A slide's path is its file, or its folder of DICOM files. Where these hold several slides, scene 2 of
`x.ome.tif` is `x.ome.tif#2`, with the id `x-scene2`, and a DICOM series is named by its largest file.
"""

import re
from pathlib import Path

from napari_hcft.errors import SlideError

# Longer endings first, so that x.ome.tif is the slide x.
TIFF_SUFFIXES = (".ome.tiff", ".ome.tif", ".ome.btf", ".tiff", ".tif", ".btf", ".qptiff")
VENDOR_SUFFIXES = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".czi", ".dcm")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
_WITH_QUPATH = "Convert it to OME-TIFF, as with `QuPath convert-ome IN OUT.ome.tif`."
_WITH_PHILIPS = "Export it as TIFF from Philips' software, or convert it with isyntax2raw and raw2ometiff."
_WITH_SCANNER = "Export it as SVS or TIFF from the scanner's software."
_UNSUPPORTED = {
    ".vsi": ("Olympus VSI", _WITH_QUPATH),
    ".isyntax": ("Philips iSyntax", _WITH_PHILIPS),
    ".i2syntax": ("Philips iSyntax", _WITH_PHILIPS),
    ".ome.zarr": ("OME-Zarr", _WITH_QUPATH),
    ".zarr": ("Zarr", _WITH_QUPATH),
    ".nd2": ("Nikon ND2", _WITH_QUPATH),
    ".lif": ("Leica LIF", _WITH_QUPATH),
    ".kfb": ("KFBio", _WITH_SCANNER),
    ".sdpc": ("Sqray SDPC", _WITH_SCANNER),
}
_SUFFIXES = (*TIFF_SUFFIXES, *VENDOR_SUFFIXES, *PICTURE_SUFFIXES, *_UNSUPPORTED)


def slide_id(name: str) -> str:
    """A file's name without its slide ending. Other dots stay: a.b.svs is the slide a.b."""
    file_name, scene = _split_name(name)
    if scene is not None:
        return f"{slide_id(file_name)}-scene{scene}"
    for suffix in _SUFFIXES:
        if name.lower().endswith(suffix):
            return name[: -len(suffix)]
    return name


def how_to_convert(path: Path) -> str | None:
    """What to tell a user about a slide in a format that cannot be read. None for any other path."""
    for suffix, (name, advice) in _UNSUPPORTED.items():
        if path.name.lower().endswith(suffix):
            return f"the {name} format is not supported. {advice}"
    return None


def scene_path(file: Path, number: int) -> Path:
    """The path of a file's scene, counted from 1."""
    return file.with_name(f"{file.name}#{number}")


def scene_number(path: Path) -> int | None:
    """The scene that a path names, if it names one."""
    return _split_name(path.name)[1]


def scene_holder(path: Path) -> Path | None:
    """The file or DICOM folder that holds this slide beside others, for a path from `find_slides`."""
    if scene_number(path) is not None:
        return path.with_name(_split_name(path.name)[0])
    if path.suffix.lower() == ".dcm":
        return path.parent
    return None


def main_file(path: Path) -> Path:
    """The real file behind any slide path. It opens no file.

    Parameters
    ----------
    path
        A slide file, one of its scenes, or a folder of DICOM files.

    Returns
    -------
    Path
        The file itself, or the folder's largest. If it is missing, empty or in a format that
        cannot be read, `SlideError` is raised.
    """
    if path.exists() and (advice := how_to_convert(path)):
        raise SlideError(path, advice)
    if path.is_dir():
        if not (parts := dicom_files(path)):
            raise SlideError(path, "is a folder, not a slide.")
        return max(parts, key=lambda part: part.stat().st_size)
    file = path.with_name(_split_name(path.name)[0])
    if not file.exists():
        raise SlideError(path, "no such file.")
    if not file.stat().st_size:
        raise SlideError(path, "the file is empty.")
    return file


def dicom_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.[dD][cC][mM]"))


def _split_name(name: str) -> tuple[str, int | None]:
    scene = re.fullmatch(r"(.+)#([0-9]{1,6})", name)
    if scene and scene[1].lower().endswith(TIFF_SUFFIXES):
        return scene[1], int(scene[2])
    return name, None
