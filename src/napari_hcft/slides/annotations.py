"""Lesion outlines, and the true class of each patch. They score; they never train."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_hcft.errors import HcftError
from napari_hcft.settings import Task
from napari_hcft.slides.annotation_files import EXCLUSION, read_drawings
from napari_hcft.slides.grid import Grid

Outlines = dict[int, shapely.Geometry]
"""The area of each lesion class."""

_CUT_OUT, _NOT_LESION = -1, -2
# CAMELYON16's names, and QuPath's.
_LESION_GROUPS = {"_0", "_1", "tumor", "tumour", "metastasis"}
_EXCLUSION_GROUPS = {"_2", EXCLUSION, "negative", "ignore*"}
_NEUTRAL_GROUPS = {"region*", "normal", "stroma"}


def read_outlines(
    path: Path,
    task: Task,
    slide_class: int,
    groups: Mapping[str, Sequence[str]] | None = None,
    origin: tuple[int, int] = (0, 0),
) -> Outlines:
    """Outlines in no group are lesions only if the file has no groups at all."""
    drawings, own_lesion = read_drawings(path, origin), max(slide_class, task.lesions[0])
    meanings = {"": _NOT_LESION if any(drawn.group for drawn in drawings) else own_lesion}
    for names, meaning in (
        (_LESION_GROUPS, own_lesion),
        (_EXCLUSION_GROUPS, _CUT_OUT),
        (_NEUTRAL_GROUPS, _NOT_LESION),
    ):
        meanings |= dict.fromkeys(names, meaning)
    for index, name in enumerate(task.classes):
        for alias in (name, *(groups or {}).get(name, ())):
            meanings[alias.casefold()] = index if index in task.lesions else _NOT_LESION
    areas = defaultdict(list)
    for drawn in drawings:
        if drawn.group.casefold() not in meanings:
            raise HcftError(
                f"{path}: the group '{drawn.group}' is none of the classes ({', '.join(task.classes)}). "
                f'Say which it is with --group "CLASS={drawn.group}".'
            )
        areas[meanings[drawn.group.casefold()]].append(drawn.area)
    cut_out, others = areas.pop(_CUT_OUT, []), areas.pop(_NOT_LESION, [])
    lesions = {lesion: shapely.union_all(parts) for lesion, parts in areas.items()}
    # Something else that is drawn inside a lesion is a hole in it.
    holes = [other for other in others if any(area.contains(other) for area in lesions.values())]
    return {lesion: area.difference(shapely.union_all(cut_out + holes)) for lesion, area in lesions.items()}


def patch_truth(grid: Grid, outlines: Outlines) -> NDArray[np.int64]:
    """Each patch's class: the highest whose outline shares some area with it, or -1 for none."""
    truth = np.full(len(grid), -1)
    # Outlines that only touch a patch's edge do not count, so the patch shrinks by a hair.
    near, far = grid.coords + 1e-3, grid.coords + grid.span - 1e-3
    patches = shapely.STRtree(shapely.box(near[:, 0], near[:, 1], far[:, 0], far[:, 1]))
    for lesion in sorted(outlines):
        truth[patches.query(shapely.get_parts(outlines[lesion]), predicate="intersects")[1]] = lesion
    return truth
