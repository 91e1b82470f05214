"""From a slide's scores to the maps that were asked for, and their top patches."""

import numpy as np

from napari_hcft.exchange.colours import heat_colours, label_colour
from napari_hcft.gui.gallery import Tile
from napari_hcft.gui.heatmaps.controls import ALL_LESIONS
from napari_hcft.gui.overlay import ClassMap
from napari_hcft.gui.thumbnails import Patch
from napari_hcft.metrics.scores import Heatmap, Scores
from napari_hcft.settings import Task
from napari_hcft.slides.grid import Grid

_TOP_PATCHES = 40


def class_maps(task: Task, scores: Scores, shown_class: int | str, kind: Heatmap) -> list[ClassMap]:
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


def top_tiles(slide: str, grid: Grid, maps: list[ClassMap]) -> list[Tile]:
    values = np.column_stack([each.values for each in maps])
    tiles = []
    for patch in np.argsort(-values.max(axis=1), kind="stable")[:_TOP_PATCHES]:
        highest = maps[values[patch].argmax()]
        x, y = grid.coords[patch].tolist()
        caption = f"{values[patch].max():.2f}  {highest.name}"
        tiles.append(Tile(Patch(slide, x, y, grid.span), highest.colour, caption, "Click to go there"))
    return tiles
