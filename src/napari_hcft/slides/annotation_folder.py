"""Finding each slide's annotation or mask file, by its name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from napari_hcft.errors import HcftError, some_of
from napari_hcft.slides import label_pictures
from napari_hcft.slides.annotation_files import XML_SUFFIXES, is_picture
from napari_hcft.slides.paths import slide_id

# Of several files for one slide, the lowest is read. A .json file may be about anything.
_RANKS = {
    **dict.fromkeys((*XML_SUFFIXES, ".geojson"), 0),
    ".json": 1,
    **dict.fromkeys(label_pictures.SUFFIXES, 2),
}
_ENDING = re.compile(r"[-_. ](masks?|labels?|annotations?|segmentation)$")
_TISSUE_ENDING = re.compile(r"[-_. ](tissue(_mask)?|masks?|labels?|annotations?|segmentation)$")


@dataclass(frozen=True)
class SlideFiles:
    files: dict[str, Path]
    """By slide id."""
    notes: list[str]
    """The files that are not read, and why."""


def find_slide_files(
    folder: Path, slides: Mapping[str, str], slide_folder: Path | None, *, tissue: bool = False
) -> SlideFiles:
    """Match the files in a folder, and below it, with slides.

    Parameters
    ----------
    folder
        Holds files named after a slide's id or its file, perhaps with an ending such as `_mask`.
    slides
        The file of each slide, by id. It may be empty.
    slide_folder
        Where the slides are.
    tissue
        Whether masks of tissue are wanted, rather than annotations.
    """
    if not folder.is_dir():
        raise HcftError(f"{folder}: no such folder.")
    ids = {_key(Path(file).name): slide for slide, file in slides.items() if file}
    ids |= {_key(slide): slide for slide in slides}
    own_files = {slide_folder / file for file in slides.values() if file} if slide_folder else set()
    among_slides = any(file.is_relative_to(folder) for file in own_files)
    ending = _TISSUE_ENDING if tissue else _ENDING
    found: dict[str, list[Path]] = defaultdict(list)
    unknown_names, unknown_kinds, thumbnails = [], [], []
    for path in sorted(set(folder.rglob("[!.]*")) - own_files):
        key = _key(path.name if is_picture(path) else path.stem)
        slide = ids.get(key) or ids.get(_key(ending.sub("", key)))
        if path.suffix.lower() not in _RANKS:
            if (slide or not among_slides) and path.is_file():
                unknown_kinds.append(path.name)
        elif not slide:
            if not (among_slides and is_picture(path)):
                unknown_names.append(path.name)
        elif among_slides and not tissue and is_picture(path) and key in ids:
            thumbnails.append(path.name)
        else:
            found[slide].append(path)
    outlined = {slide: paths for slide, paths in found.items() if not all(map(is_picture, paths))}
    # A download such as CAMELYON16's has pictures made from its outlines, for normal slides too.
    wanted = outlined if outlined and among_slides and not tissue else found
    files = {slide: _best(paths) for slide, paths in wanted.items()}
    spare = [path.name for slide, paths in found.items() for path in paths if path != files.get(slide)]
    reasons = {
        "named after none of the study's slides": unknown_names,
        "not ASAP, ImageScope, HALO, HistomicsUI, GeoJSON, PNG or TIFF": unknown_kinds,
        "beside the slides, a label picture needs an ending such as _mask": thumbnails,
        "there are outlines in other files": spare,
    }
    return SlideFiles(
        files, [f"Not read in {folder} ({why}): {some_of(names)}." for why, names in reasons.items() if names]
    )


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", slide_id(name)).casefold()


def _best(paths: list[Path]) -> Path:
    lowest = min(_RANKS[path.suffix.lower()] for path in paths)
    first, *rivals = [path for path in paths if _RANKS[path.suffix.lower()] == lowest]
    if rivals:
        raise HcftError(f"{rivals[0]} and {first} are for the same slide.")
    return first
