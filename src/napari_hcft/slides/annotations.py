"""Lesion outlines, and the true class of each patch."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_hcft.errors import SlideError
from napari_hcft.settings import Task
from napari_hcft.slides.annotation_files import Frame, is_picture, read_drawings
from napari_hcft.slides.drawings import EXCLUSION
from napari_hcft.slides.grid import Grid

Outlines = dict[int, shapely.Geometry]
"""The area of each lesion class."""

_CUT_OUT, _NOT_LESION = -1, -2
# CAMELYON16's names, and QuPath's.
_LESION_GROUPS = {"_0", "_1", "tumor", "tumour", "metastasis"}
_EXCLUSION_GROUPS = {"_2", EXCLUSION, "negative", "ignore*"}
_NEUTRAL_GROUPS = {"region*", "normal", "stroma"}
_DEFAULT_LAYER = re.compile(r"(layer|annotation) [\d\-: ]+")


@dataclass(frozen=True)
class Annotation:
    outlines: Outlines
    """Only of the classes that have some area."""
    normal: shapely.Geometry
    """What is outlined as normal, or as a region that was searched for lesions."""
    without_area: int
    """How many points, lines and the like the file has."""
    without_group: int
    """How many outlines are no lesion because they are in no group, while others are."""


def read_annotation(
    path: Path, frame: Frame, task: Task, slide_class: int, groups: Mapping[str, Sequence[str]] | None = None
) -> Annotation:
    """Read the lesions in an annotation file.

    Parameters
    ----------
    path
        Outlines, or a label picture.
    frame
        How to place them on the slide.
    task, slide_class
        The classes, and the slide's own. A lesion that names no class is of the slide's.
    groups
        Other names for each class, or for 'tumor', 'normal' or 'exclusion'.
    """
    everything = read_drawings(path, frame)
    drawings = [drawn for drawn in everything if not drawn.area.is_empty]
    own_lesion = max(slide_class, task.lesions[0])
    meanings = _meanings(task, own_lesion, groups or {})
    names = {drawn.group.casefold() for drawn in drawings}
    kept = [name for name in names if meanings.get(name) != _CUT_OUT]
    if len(kept) == 1 and _is_anonymous(kept[0], path, meanings, slide_class in task.lesions):
        meanings.setdefault(kept[0], own_lesion)
    without_group = 0 if "" in meanings else sum(not drawn.group for drawn in drawings)
    meanings.setdefault("", _NOT_LESION)
    areas = defaultdict(list)
    for drawn in drawings:
        if drawn.group.casefold() not in meanings:
            raise SlideError(
                path,
                f"the group '{drawn.group}' is none of the classes ({', '.join(task.classes)}). "
                f'Say which it is with --group "CLASS={drawn.group}".',
            )
        areas[meanings[drawn.group.casefold()]].append(drawn.area)
    normal = [each.area for each in drawings if each.group and meanings[each.group.casefold()] == _NOT_LESION]
    return Annotation(
        _lesions(areas), shapely.union_all(normal), len(everything) - len(drawings), without_group
    )


def _meanings(task: Task, own_lesion: int, groups: Mapping[str, Sequence[str]]) -> dict[str, int]:
    meanings = {
        **dict.fromkeys(_LESION_GROUPS, own_lesion),
        **dict.fromkeys(_EXCLUSION_GROUPS, _CUT_OUT),
        **dict.fromkeys(_NEUTRAL_GROUPS, _NOT_LESION),
    }
    for index, name in enumerate(task.classes):
        meanings[name.casefold()] = index if index in task.lesions else _NOT_LESION
    return meanings | {
        alias.casefold(): meanings[name.casefold()]
        for name, aliases in groups.items()
        if name.casefold() in meanings
        for alias in aliases
    }


def _is_anonymous(group: str, path: Path, meanings: Mapping[str, int], has_lesion: bool) -> bool:
    """Whether a file's only group has no name of a person's choosing, and so marks the slide's lesion."""
    if is_picture(path):
        # A picture's one value may be its normal tissue, if the slide is normal or values have meanings.
        return has_lesion and not any(name.startswith(("value ", "#")) for name in meanings)
    return not group or bool(_DEFAULT_LAYER.fullmatch(group))


def _lesions(areas: Mapping[int, list[shapely.Geometry]]) -> Outlines:
    lesions = {lesion: _union(parts) for lesion, parts in areas.items() if lesion >= 0}
    shapely.prepare(list(lesions.values()))
    # Something else that is drawn inside a lesion is a hole in it.
    holes = [
        other
        for other in areas.get(_NOT_LESION, [])
        if any(area.contains(other) for area in lesions.values())
    ]
    if cuts := areas.get(_CUT_OUT, []) + holes:
        cut_out = _union(cuts)
        lesions = {lesion: area.difference(cut_out) for lesion, area in lesions.items()}
    return {lesion: area for lesion, area in lesions.items() if not area.is_empty}


def _union(parts: list[shapely.Geometry]) -> shapely.Geometry:
    return parts[0] if len(parts) == 1 else shapely.union_all(parts)


def patch_truth(grid: Grid, outlines: Outlines) -> NDArray[np.int64]:
    """Each patch's class: the highest whose outline shares some area with it, or -1 for none."""
    truth = np.full(len(grid), -1)
    # Outlines that only touch a patch's edge do not count, so the patch shrinks by a hair.
    near, far = grid.coords + 1e-3, grid.coords + grid.span - 1e-3
    patches = shapely.STRtree(shapely.box(near[:, 0], near[:, 1], far[:, 0], far[:, 1]))
    for lesion in sorted(outlines):
        truth[patches.query(shapely.get_parts(outlines[lesion]), predicate="intersects")[1]] = lesion
    return truth
