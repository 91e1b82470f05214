"""From a slide's scores to the maps that were asked for, and their top patches."""

import numpy as np

from napari_hcft.exchange.colours import fading, heat_colours, label_colour
from napari_hcft.gui.gallery import Tile
from napari_hcft.gui.heatmaps.controls import ALL_LESIONS, UNFAMILIAR
from napari_hcft.gui.overlay import ClassMap
from napari_hcft.gui.thumbnails import Patch
from napari_hcft.metrics.scores import Heatmap, Scores
from napari_hcft.settings import Task
from napari_hcft.slides.grid import Grid

_TOP_PATCHES = 40
_RISEN, _FALLEN = "#E84A00", "#0057FF"
_UNFAMILIAR = "#009E73"


def class_maps(task: Task, scores: Scores, shown_class: int | str, kind: Heatmap) -> list[ClassMap]:
    if shown_class == UNFAMILIAR:
        assert scores.unfamiliarity is not None
        values = scores.unfamiliarity**4 / (1 + scores.unfamiliarity**4)  # Its bound of 1 becomes 0.5.
        return [ClassMap(UNFAMILIAR, UNFAMILIAR, values, _UNFAMILIAR, fading(_UNFAMILIAR, _UNFAMILIAR))]
    if shown_class != ALL_LESIONS:
        classes = [int(shown_class)]
    elif kind == Heatmap.ATTENTION:  # It has one set of colours, so it shows one class: the likeliest.
        classes = [max(task.lesions, key=scores.slide_probability.__getitem__)]
    else:
        classes = list(task.lesions)
    return [
        ClassMap(
            name=task.classes[number],
            measure=f"{task.classes[number]} {kind}",
            values=scores.heatmap(number, kind),
            colour=label_colour(task, number),
            ramp=heat_colours(task, number, kind),
        )
        for number in classes
    ]


def difference_maps(task: Task, before: Scores, after: Scores, shown_class: int | str) -> list[ClassMap]:
    """Where the default map has risen, and where it has fallen. Of several lesions, the highest counts."""
    classes = task.lesions if shown_class in (ALL_LESIONS, UNFAMILIAR) else [int(shown_class)]
    earlier, later = (
        np.max([each.heatmap(number) for number in classes], axis=0) for each in (before, after)
    )
    maps = []
    for name, change, colour in (
        ("risen by", later - earlier, _RISEN),
        ("fallen by", earlier - later, _FALLEN),
    ):
        ramp = fading(colour, colour)
        ramp[:, 3] = np.sqrt(ramp[:, 3] * ramp[-1, 3])  # Changes are mostly small, and must still show.
        maps.append(ClassMap(name, name, change.clip(0, 1), colour, ramp))
    return maps


def top_tiles(slide: str, grid: Grid, maps: list[ClassMap]) -> list[Tile]:
    values = np.column_stack([each.values for each in maps])
    tiles = []
    for patch in np.argsort(-values.max(axis=1), kind="stable")[:_TOP_PATCHES]:
        highest = maps[values[patch].argmax()]
        x, y = grid.coords[patch].tolist()
        caption = f"{values[patch].max():.2f}  {highest.name}"
        tiles.append(Tile(Patch(slide, x, y, grid.span), highest.colour, caption, "Click to go there"))
    return tiles
