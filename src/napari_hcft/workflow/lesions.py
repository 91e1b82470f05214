"""A slide's lesions as objects: the connected parts of its heatmap that pass the threshold."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import shapely

from napari_hcft.settings import Task
from napari_hcft.slides.tracing import trace
from napari_hcft.store.bags import ScoredSlide

THRESHOLD = 0.5
TABLE_COLUMNS = ("slide_id", "class", "area_mm2", "longest_mm", "confidence", "tissue_share", "x", "y")


@dataclass(frozen=True)
class Lesion:
    """Patches of one class that touch, at a side or a corner. Its measures are as coarse as a patch.

    Attributes
    ----------
    label : str
        Its class.
    outline : shapely.Geometry
        In level-0 pixels.
    area_mm2, longest_mm : float
        Its area, and the greatest distance between two of its points.
    confidence : float
        The mean probability within it.
    tissue_share : float
        Its share of the slide's tissue.
    """

    label: str
    outline: shapely.Geometry
    area_mm2: float
    longest_mm: float
    confidence: float
    tissue_share: float


def find_lesions(scored: ScoredSlide, task: Task) -> list[Lesion]:
    """Find the lesions in a slide's default heatmap, at a probability of 0.5.

    Parameters
    ----------
    scored : ScoredSlide or Prediction
        From `study.scores` or `model.predict`.
    task : Task
        The classes: `study.settings.task` or `model.spec.task`.

    Returns
    -------
    list of Lesion
        The largest first.

    Examples
    --------
    >>> lesions = find_lesions(study.scores("tumor_7"), study.settings.task)
    >>> tumour_share = sum(lesion.tissue_share for lesion in lesions)
    """
    from scipy import ndimage  # Slow to import.

    grid, lesions = scored.grid, []
    millimetres = grid.slide_mpp / 1000
    for number in task.lesions:
        probability = grid.raster(scored.scores.heatmap(number))
        tissue_cells = np.count_nonzero(~np.isnan(probability))
        parts, _ = ndimage.label(probability > THRESHOLD, structure=np.ones((3, 3)))
        for part, (rows, columns) in enumerate(ndimage.find_objects(parts), 1):
            inside = parts[rows, columns] == part
            outline = _placed(inside, (columns.start, rows.start), grid.cell)
            lesions.append(
                Lesion(
                    label=task.classes[number],
                    outline=outline,
                    area_mm2=outline.area * millimetres**2,
                    longest_mm=_longest(outline) * millimetres,
                    confidence=float(probability[rows, columns][inside].mean()),
                    tissue_share=float(np.count_nonzero(inside) / tissue_cells),
                )
            )
    return sorted(lesions, key=lambda lesion: (-lesion.area_mm2, -lesion.confidence))


def table_rows(lesions_by_slide: Mapping[str, Iterable[Lesion]]) -> Iterator[list[object]]:
    """Under `TABLE_COLUMNS`. x and y are a point within the lesion, in level-0 pixels."""
    for slide, lesions in lesions_by_slide.items():
        for lesion in lesions:
            measures = (lesion.area_mm2, lesion.longest_mm, lesion.confidence, lesion.tissue_share)
            point = lesion.outline.point_on_surface()
            yield [
                slide,
                lesion.label,
                *(float(f"{m:.5g}") for m in measures),
                round(point.x),
                round(point.y),
            ]


def _placed(inside: np.ndarray, corner: tuple[int, int], cell: float) -> shapely.Geometry:
    # A noisy map has thousands of single cells, which need no tracing.
    outline = shapely.box(0, 0, *inside.shape[::-1]) if inside.all() else trace(inside)
    return shapely.transform(outline, lambda points: (points + corner) * cell)


def _longest(outline: shapely.Geometry) -> float:
    corners = shapely.get_coordinates(outline.convex_hull)
    return float(np.linalg.norm(corners[:, None] - corners, axis=2).max())
