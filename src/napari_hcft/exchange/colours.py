"""One colour per class, in the docks and in every export.

The first three lesion colours stand out from haematoxylin and eosin under red, green and blue colour
blindness too. The pinks, purples and oranges of the usual colour-blind-safe sets do not.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import ImageColor

from napari_hcft.metrics.scores import Heatmap
from napari_hcft.settings import Task

Rgb = tuple[int, int, int]

NEUTRAL = "#999999"
_NORMAL = "#14929E"
_LESIONS = ("#A6E600", "#0057FF", "#E84A00", "#006B2E", "#5C3A00", "#00E5FF", "#FFC20A")
_HARD_NEGATIVE_WHITENESS = 0.7
_ATTENTION_RAMP = ("#0057FF", "#00E5FF")
_MOST_OPAQUE = 0.7


def label_colour(task: Task, label: int) -> str:
    """The colour of a class or a patch label. A hard negative has a tint of the class that it resembles.

    Dropped patches and unowned clusters are grey.
    """
    if label < 0:
        return NEUTRAL
    lesion = task.class_of(label)
    if lesion not in task.lesions:
        return _NORMAL
    colour = _LESIONS[task.lesions.index(lesion) % len(_LESIONS)]
    if label < len(task.classes):
        return colour
    tint = (round(value + (255 - value) * _HARD_NEGATIVE_WHITENESS) for value in rgb(colour))
    return "#{:02X}{:02X}{:02X}".format(*tint)


def rgb(colour: str) -> Rgb:
    red, green, blue, *_ = ImageColor.getrgb(colour)
    return red, green, blue


def rgba(colours: ArrayLike) -> NDArray[np.uint8]:
    """Many colours, given as text, as opaque rows of bytes."""
    distinct, index = np.unique(colours, return_inverse=True)
    return np.array([(*rgb(str(colour)), 255) for colour in distinct], np.uint8)[index]


def fading(low: str, high: str) -> NDArray[np.float64]:
    """256 RGBA steps from 0 to 1, along an S-curve that leaves low values clear and is steepest at 0.5."""
    values = np.linspace(0, 1, 256)
    opacity = _MOST_OPAQUE * values**2 * (3 - 2 * values)
    return np.column_stack([np.linspace(rgb(low), rgb(high), 256) / 255, opacity])


def heat_colours(task: Task, shown_class: int, kind: Heatmap) -> NDArray[np.float64]:
    """256 RGBA steps from 0 to 1. Attention has colours of its own, so that it is not read as probability."""
    if kind == Heatmap.ATTENTION:
        return fading(*_ATTENTION_RAMP)
    colour = label_colour(task, shown_class)
    return fading(colour, colour)
