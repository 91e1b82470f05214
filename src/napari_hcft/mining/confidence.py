"""Splitting a slide's patches into the few that take its label, and the rest."""

import math

import numpy as np
from numpy.typing import NDArray

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def confident_count(patch_count: int, iteration: int, base: int) -> int:
    """How many of a slide's patches take its label (K_t, Eq. 9 of the HC-FT paper)."""
    return max(1, math.floor(min((iteration + 1) * base * math.log10(patch_count), patch_count / 3)))


def most_confident(confidence: NDArray[np.floating], count: int) -> NDArray[np.intp]:
    """The best `count` patches, best first. Ties go to the earlier patch."""
    return np.argsort(-confidence, kind="stable")[:count]


def evenly(patches: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    """At most `count` of the patches, from all over. Golden-ratio steps never fall in with a grid's rows."""
    return patches[np.sort(np.argsort(np.arange(len(patches)) * _GOLDEN_RATIO % 1)[:count])]
